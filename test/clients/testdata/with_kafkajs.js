const { Kafka } = require("kafkajs");

async function main() {
  const kafka = new Kafka({ brokers: [process.env.BROKER] });
  const producer = kafka.producer();
  await producer.connect();
  await producer.send({ topic: "out", messages: [1, 2, 3].map((i) => ({ key: `k${i}`, value: `v${i}` })) });
  await producer.disconnect();

  const consumer = kafka.consumer({ groupId: "g" });
  await consumer.connect();
  await consumer.subscribe({ topic: "in", fromBeginning: true });
  await consumer.run({
    eachMessage: async ({ message }) => {
      console.log(message.value.toString());
      if (message.value.toString() === "last") {
        consumer.disconnect(); // not awaited, since it waits for this handler
      }
    },
  });
}

main();
