import os

from confluent_kafka import Consumer, KafkaException, Producer

broker = {"bootstrap.servers": os.environ["BROKER"]}
try:
    Producer(broker | {"transactional.id": "x"}).init_transactions(3600)
except KafkaException:
    print("no transactions")

consumer = Consumer(broker | {"group.id": "g", "group.protocol": "consumer"})
consumer.subscribe(["in"])
if consumer.poll().error():
    print("no KIP-848")
