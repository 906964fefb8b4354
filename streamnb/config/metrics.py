"""The `[metrics]` table."""

from .section import Section


class MetricsConfig(Section, frozen=True):
    pass
