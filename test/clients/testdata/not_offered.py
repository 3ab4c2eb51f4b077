import os

from confluent_kafka import Consumer

broker = {"bootstrap.servers": os.environ["BROKER"]}
consumer = Consumer(broker | {"group.id": "g", "group.protocol": "consumer"})
consumer.subscribe(["in"])
if consumer.poll().error():
    print("no KIP-848")
