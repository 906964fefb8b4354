"""Moving a store from format 1 to format 2, in place. Only this package reads format 1."""

MIGRATING = "migrating_from"
"""A key of the meta table: while a migration is under way, the generation that it converts."""


def needs_migration(meta: dict[str, bytes]) -> bool:
    return meta.get("format") == b"1" or MIGRATING in meta
