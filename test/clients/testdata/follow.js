// Does what goreaders does.
const { Kafka } = require("kafkajs");

process.env.LIMITS.split(" ").forEach(async (limit) => {
  const kafka = new Kafka({ brokers: [process.env.BROKER] });
  const consumer = kafka.consumer({ groupId: `g${limit}`, maxBytesPerPartition: Number(limit), maxWaitTimeInMs: 200 });
  await consumer.connect();
  await consumer.subscribe({ topics: process.argv.slice(2), fromBeginning: true });
  await consumer.run({ eachMessage: async ({ topic, message }) => console.log(`${limit} ${topic} ${message.offset}`) });
});
