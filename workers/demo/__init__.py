"""The demos, on a synthetic stream."""
