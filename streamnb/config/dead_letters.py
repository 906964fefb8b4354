"""The `[dead_letters]` table."""

from .section import Section


class DeadLettersConfig(Section, frozen=True):
    pass
