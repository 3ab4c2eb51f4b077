"""Writes records with confluent-kafka's serializers, and what its deserializers make of them.

Leaves records.jsonl, for append.jsonl, and expected.jsonl, with each key and value. Then it prints the
registry's URL, and keeps that up.
"""
import base64
import datetime as dt
import json
import math
import os
import random
import signal
import uuid
from decimal import Decimal

from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory, text_format
from google.protobuf import duration_pb2, struct_pb2, timestamp_pb2, wrappers_pb2  # noqa: F401 (they fill the pool)
from google.type import money_pb2  # noqa: F401
from registry import Registry

registry = Registry("reader:registry-secret", "registry.pem")
client = SchemaRegistryClient({
    "url": registry.url, "basic.auth.user.info": registry.user_info, "ssl.ca.location": "registry.crt",
})
rng = random.Random(1)
records, expected = open("records.jsonl", "w"), open("expected.jsonl", "w")
BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}
IN_HEADER = {**BY_TOPIC, "schema.id.serializer": header_schema_id_serializer}


def text():
    return "".join(rng.choices('ab "\\\n\x00é日😀', k=rng.randrange(20)))


def long():
    return rng.choice([0, -1, 2**53 + 1, 2**63 - 1, -2**63, rng.getrandbits(40)])


def double():
    return rng.choice([0.0, -1.5, 1e300, 5e-324, math.nan, math.inf, -math.inf, rng.random()])


def b64(data):
    return base64.b64encode(data).decode()


def plain(value):
    """Turns what a deserializer gives into JSON's values, as the manual describes them."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, (dt.datetime, dt.time)):  # The records' microseconds are never whole milliseconds.
        return value.isoformat(timespec="microseconds" if value.microsecond % 1000 else "milliseconds").replace("+00:00", "Z")
    if isinstance(value, (dt.date, uuid.UUID)):
        return str(value)
    if isinstance(value, bytes):
        return b64(value)
    if isinstance(value, Decimal):
        return {"decimal": str(value)}
    return plain_message(value) if hasattr(value, "DESCRIPTOR") else value


def plain_message(message):
    if message.DESCRIPTOR.file.name == "google/protobuf/wrappers.proto":
        return message.value
    if message.DESCRIPTOR.file.package == "google.protobuf":
        return json_format.MessageToDict(message)
    if message.DESCRIPTOR.full_name == "confluent.type.Decimal":
        return plain(Decimal(f"{int.from_bytes(message.value, 'big', signed=True)}E{-message.scale}"))
    fields = {}
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.has_presence and not message.HasField(field.name):
            if not field.containing_oneof:
                fields[field.name] = None
        elif field.enum_type:
            fields[field.name] = field.enum_type.values_by_number[value].name
        elif field.is_repeated:
            fields[field.name] = plain({str(key): value[key] for key in value} if hasattr(value, "keys") else list(value))
        else:
            fields[field.name] = plain(value)
    return fields


def write(topic, serializer, deserializer, value):
    headers, line, want = [], {}, {}
    for name, field, codec, item in (
        ("key", MessageField.KEY, (key_serializer, avro_deserializer), text()),
        ("value", MessageField.VALUE, (serializer, deserializer), value),
    ):
        context = SerializationContext(topic, field, headers)
        data = codec[0](item, context)
        line[name + "_base64"], want[name] = b64(data), plain(codec[1](data, context))
    line["headers"] = [{"key": name, "value_base64": b64(content)} for name, content in headers]
    print(json.dumps(line), file=records)
    print(json.dumps(want), file=expected)


def record(name, /, **fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


def logical(kind, name, /, **more):
    return {"type": kind, "logicalType": name, **more}


def moment(micros):
    return dt.datetime(1, 1, 2, microsecond=micros) + dt.timedelta(seconds=rng.randrange(315_000_000_000))


key_serializer, avro_deserializer = AvroSerializer(client, '"string"', conf=BY_TOPIC), AvroDeserializer(client, conf=BY_TOPIC)
client.register_schema("shop/country", Schema(json.dumps({"type": "enum", "name": "geo.Country", "symbols": ["DE", "IN"]}), "AVRO"))
client.register_schema("address", Schema(json.dumps(record("geo.Address", city="string", country="Country")), "AVRO",
                                         [SchemaReference("geo.Country", "shop/country", 1)]))
order = Schema(json.dumps(record(
    "shop.Order", id="long", count="int", paid="boolean", weight="double", ratio="float", note=["null", "string"], blob="bytes",
    tags={"type": "array", "items": "string"}, stock={"type": "map", "values": ["null", "long", "geo.Address"]},
    digest={"type": "fixed", "name": "Digest", "size": 3}, again="Digest", home="geo.Address", parent=["null", "Order"],
    price=logical("bytes", "decimal", precision=38, scale=4), fee=logical("fixed", "decimal", name="Fee", size=4, precision=9, scale=2),
    day=logical("int", "date"), at=logical("long", "timestamp-millis"), exactly=logical("long", "timestamp-micros"),
    local=logical("long", "local-timestamp-micros"), opens=logical("int", "time-millis"), closes=logical("long", "time-micros"),
    ticket=logical("string", "uuid"), odd=logical("long", "unheard-of"),
)), "AVRO", [SchemaReference("geo.Address", "address", 1)])


def new_order(depth):
    home = {"city": text(), "country": rng.choice(["DE", "IN"])}
    return dict(
        id=long(), count=rng.randrange(-2**31, 2**31), paid=rng.random() < 0.5, weight=double(), ratio=rng.randrange(-99, 99) / 8,
        note=rng.choice([None, text()]), blob=rng.randbytes(rng.randrange(5)), tags=[text() for _ in range(rng.randrange(3))],
        stock={text(): rng.choice([None, long(), home]) for _ in range(rng.randrange(4))}, digest=rng.randbytes(3), again=b"abc",
        home=home, parent=new_order(depth - 1) if depth else None,
        price=Decimal(f"{rng.randrange(-10**rng.randrange(1, 38), 10**rng.randrange(1, 38))}E-4"), fee=Decimal(f"{rng.randrange(-999, 999)}E-2"),
        day=moment(0).date(), at=moment(7000).replace(tzinfo=dt.timezone.utc), exactly=moment(7).replace(tzinfo=dt.timezone.utc),
        local=dt.datetime(1969, 12, 31, 23, 59, rng.randrange(60), 999_001), opens=moment(0).time(), closes=moment(12).time(),
        ticket=uuid.UUID(int=rng.getrandbits(128)), odd=long(),
    )


for conf in BY_TOPIC, IN_HEADER:
    serializer = AvroSerializer(client, order, conf=conf)
    for _ in range(100):
        write("avro", serializer, avro_deserializer, new_order(rng.randrange(3)))
write("bytes", AvroSerializer(client, '"bytes"', conf=BY_TOPIC), avro_deserializer, b"\x02\xff")

pool = descriptor_pool.Default()
for source in '''
    name: "geo/place.proto" package: "geo" syntax: "proto3"
    enum_type { name: "Country" value { name: "DE" number: 0 } value { name: "IN" number: 1 } }
    message_type { name: "Place"
        field { name: "city_name" number: 1 type: TYPE_STRING } field { name: "country" number: 2 type_name: "Country" } }
''', '''
    name: "order.proto" package: "shop" syntax: "proto3"
    dependency: ["geo/place.proto", "google/protobuf/timestamp.proto", "google/protobuf/duration.proto", "google/protobuf/wrappers.proto",
        "google/protobuf/struct.proto", "google/type/money.proto", "confluent/type/decimal.proto"]
    message_type { name: "Order"
        field { name: "id" number: 1 type: TYPE_SINT64 } field { name: "serial" number: 2 type: TYPE_FIXED64 }
        field { name: "weight" number: 3 type: TYPE_DOUBLE } field { name: "paid" number: 4 type: TYPE_BOOL }
        field { name: "blob" number: 5 type: TYPE_BYTES } field { name: "counts" number: 6 type: TYPE_INT64 label: LABEL_REPEATED }
        field { name: "home" number: 7 type_name: ".geo.Place" }
        field { name: "stock" number: 8 type_name: "StockEntry" label: LABEL_REPEATED }
        field { name: "card" number: 9 type: TYPE_STRING oneof_index: 0 } field { name: "cash" number: 10 type: TYPE_INT32 oneof_index: 0 }
        field { name: "at" number: 11 type_name: ".google.protobuf.Timestamp" } field { name: "took" number: 12 type_name: ".google.protobuf.Duration" }
        field { name: "limit" number: 13 type_name: ".google.protobuf.Int64Value" } field { name: "extra" number: 14 type_name: ".google.protobuf.Struct" }
        field { name: "fee" number: 15 type_name: ".google.type.Money" } field { name: "price" number: 16 type_name: ".confluent.type.Decimal" }
        oneof_decl { name: "payment" }
        nested_type { name: "StockEntry" options { map_entry: true }
            field { name: "key" number: 1 type: TYPE_INT32 } field { name: "value" number: 2 type_name: ".geo.Place" } }
        nested_type { name: "Line" field { name: "sku" number: 1 type: TYPE_STRING } } }
    message_type { name: "Refund" field { name: "order" number: 1 type_name: "Order" } }
''':
    pool.AddSerializedFile(text_format.Parse(source, descriptor_pb2.FileDescriptorProto()).SerializeToString())


def new_message():
    fields = dict(
        id=long(), serial=rng.choice([0, 2**64 - 1]), weight=double(), paid=True, blob=rng.randbytes(3), counts=[long(), long()],
        home={"city_name": text(), "country": "IN"}, stock={n: {"city_name": text()} for n in rng.sample(range(-20, 20), 3)},
        at={"seconds": rng.getrandbits(31), "nanos": 5}, took={"seconds": 3}, limit={"value": long()}, extra={"a": [1.5, None, text()]},
        fee={"currency_code": "EUR", "units": long()}, price=decimal_pb2.Decimal(value=rng.randbytes(rng.randrange(12)), scale=rng.randrange(-2, 9)),
        **rng.choice([{"card": text()}, {"cash": 0}]),
    )
    return {name: value for name, value in fields.items() if rng.random() < 0.7}


for name, make in ("Order", new_message), ("Refund", lambda: {"order": new_message()}), ("Order.Line", lambda: {"sku": text()}):
    kind = message_factory.GetMessageClass(pool.FindMessageTypeByName("shop." + name))
    for conf in BY_TOPIC, IN_HEADER:
        serializer, deserializer = ProtobufSerializer(kind, client, conf), ProtobufDeserializer(kind, BY_TOPIC)
        for _ in range(30):
            write("protobuf", serializer, deserializer, kind(**make()))

document = json.dumps({"title": "Note", "type": "object", "properties": {"id": {"type": "integer"}}})
serializer = JSONSerializer(document, client, conf=BY_TOPIC, json_encode=lambda value: json.dumps(value, indent=2))
deserializer = JSONDeserializer(document, schema_registry_client=client, conf=BY_TOPIC)
for _ in range(30):
    write("json", serializer, deserializer, {"id": long(), "text": text(), "more": [rng.random(), None, {}]})

records.close()
expected.close()
os.remove("requests.log")
print(registry.url, flush=True)
signal.pause()
