import os

from kafka import KafkaConsumer, KafkaProducer

broker = os.environ["BROKER"]
producer = KafkaProducer(bootstrap_servers=broker)
for i in 1, 2, 3:
    producer.send("out", key=b"k%d" % i, value=b"v%d" % i).get()
producer.close()

consumer = KafkaConsumer("in", bootstrap_servers=broker, group_id="g", auto_offset_reset="earliest")
for record in consumer:
    print(record.value.decode())
    if record.value == b"last":
        break
consumer.close()
