"""The broker on Kafka.

broker.py, consumer.py and producer.py hold the logic. In confluent/ and kafka_python/, driver.py subclasses each
with the calls to one client library, and client.py starts clients and translates their errors.
"""
