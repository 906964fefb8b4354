"""A first configuration, inferred from a file."""
