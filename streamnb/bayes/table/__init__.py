"""A sparse field's state."""
