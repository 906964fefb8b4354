"""Events to arrays."""
