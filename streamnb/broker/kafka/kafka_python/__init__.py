"""The driver for kafka-python, which is always installed."""
