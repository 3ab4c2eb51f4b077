import os
import sys

from confluent_kafka import Consumer, Producer

broker = {"bootstrap.servers": os.environ["BROKER"]}
producer = Producer(broker)
for i in 1, 2, 3:
    producer.produce("out", key=f"k{i}", value=f"v{i}")
producer.flush()

consumer = Consumer(broker | {"group.id": "g", "auto.offset.reset": "earliest"} | {"group.protocol": name for name in sys.argv[1:]})
consumer.subscribe(["in"])
value = None
while value != "last":
    value = consumer.poll().value().decode()
    print(value)
consumer.close()
