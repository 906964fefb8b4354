"""The broker on Kafka.

broker.py, consumer.py and producer.py hold the logic. A driver, confluent/ or kafka_python/, subclasses each with
the calls to its client library, and its client.py starts clients and translates their errors.
"""
