"""The `[snapshots]` table."""

from .section import Section


class SnapshotsConfig(Section, frozen=True):
    pass
