"""The broker in one SQLite file."""
