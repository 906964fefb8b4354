"""The driver for confluent-kafka, which wraps the C library librdkafka."""
