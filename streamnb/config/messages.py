"""The `[messages]` table."""

from .section import Section


class MessagesConfig(Section, frozen=True):
    pass
