"""The broker on Kafka, through kafka-python or confluent-kafka."""
