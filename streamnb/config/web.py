"""The `[web]` table."""

from .section import Section


class WebConfig(Section, frozen=True):
    pass
