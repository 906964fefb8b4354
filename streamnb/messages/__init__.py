"""Bytes, and what Python callers pass, to events."""
