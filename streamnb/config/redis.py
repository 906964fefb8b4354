"""The `[redis]` table."""

from .section import Secret, Section


class RedisConfig(Section, frozen=True):
    url: Secret | None = None
