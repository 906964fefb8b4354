"""Refused events: delivering them with their reasons, and replaying them."""
