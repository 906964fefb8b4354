"""Sending events: validate them, identify them, publish them and wait for the model."""
