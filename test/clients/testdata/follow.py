"""Does what goreaders does, and also says when it has first reached a log's end."""
import os
import sys

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition

consumers, ended = {}, set()
for limit in os.environ["LIMITS"].split():
    consumers[limit] = Consumer({
        "bootstrap.servers": os.environ["BROKER"], "group.id": "unused", "enable.auto.commit": False, "auto.offset.reset": "error",
        "max.partition.fetch.bytes": limit, "fetch.wait.max.ms": 200, "enable.partition.eof": True, "check.crcs": True,
    })
    consumers[limit].assign([TopicPartition(topic, 0, OFFSET_BEGINNING) for topic in sys.argv[1:]])

while True:
    for limit, consumer in consumers.items():
        for message in consumer.consume(1000, 0.05):
            if not message.error():
                print(limit, message.topic(), message.offset(), flush=True)
            elif message.error().code() != KafkaError._PARTITION_EOF:
                sys.exit(str(message.error()))
            elif (limit, message.topic()) not in ended:
                ended.add((limit, message.topic()))
                print(limit, message.topic(), "end", flush=True)
