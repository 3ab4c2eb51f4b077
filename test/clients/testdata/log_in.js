const { readFileSync } = require("fs");
const { Kafka } = require("kafkajs");

async function main() {
  for (const login of process.argv.slice(2)) {
    const [address, protocol, mechanism, password] = login.split(" ");
    const producer = new Kafka({
      brokers: [address],
      ssl: protocol === "SASL_SSL" && { ca: readFileSync("ca.crt") },
      sasl: { mechanism, username: "ann", password },
    }).producer();
    try {
      await producer.connect();
      await producer.send({ topic: "logins", messages: [{ value: login }] });
    } catch (error) {
      console.log(error.name === "KafkaJSSASLAuthenticationError" ? "refused" : error);
    }
    await producer.disconnect();
  }
}

main();
