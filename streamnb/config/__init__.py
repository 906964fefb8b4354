"""Settings: their types, and where they come from."""
