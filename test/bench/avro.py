"""Usage: avro.py SCHEMA COUNT FILE. Writes Avro records to FILE for append.jsonl, and prints how many a second are deserialized."""
import base64
import json
import random
import sys
import time

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

schema, count, path = sys.argv[1], int(sys.argv[2]), sys.argv[3]
client, conf = SchemaRegistryClient.new_client({"url": "mock://"}), {"subject.name.strategy.type": "TOPIC"}
serializer, deserializer = AvroSerializer(client, schema, conf=conf), AvroDeserializer(client, conf=conf)
context, rng = SerializationContext("orders", MessageField.VALUE), random.Random(1)
values = [serializer({
    "id": n, "at": 1766656800000 + n, "customer": f"customer-{rng.randrange(10**6)}", "status": rng.choice(["NEW", "PAID"]),
    "amount": rng.randrange(10**5) / 100, "quantity": rng.randrange(10), "note": rng.choice([None, "leave it at the door, and ring twice"]),
    "tags": ["web", "returning", "express"], "address": {"city": "Springfield", "street": f"{rng.randrange(999)} Evergreen Terrace"},
}, context) for n in range(count)]
with open(path, "w") as out:
    for value in values:
        print(json.dumps({"value_base64": base64.b64encode(value).decode()}), file=out)

deserializer(values[0], context)  # This one fetches the schema.
start = time.perf_counter()
for value in values:
    deserializer(value, context)
print(count / (time.perf_counter() - start))
