"""The `[feedback]` table."""

from .section import Section


class FeedbackConfig(Section, frozen=True):
    pass
