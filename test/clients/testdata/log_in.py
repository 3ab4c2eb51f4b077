import sys

from confluent_kafka import KafkaError, Producer

for login in sys.argv[1:]:
    address, protocol, mechanism, password = login.split()
    errors = []
    producer = Producer({
        "bootstrap.servers": address, "security.protocol": protocol, "sasl.mechanism": mechanism,
        "sasl.username": "ann", "sasl.password": password, "ssl.ca.location": "ca.crt",
        "error_cb": lambda error: errors.append(error.code()),
    })
    producer.produce("logins", login)
    while producer.flush(0.05):
        if KafkaError._AUTHENTICATION in errors:
            print("refused")
            producer.purge()
