"""The `[snapshots]` table."""

from typing import Annotated

from msgspec import Meta

from .section import Section, seconds


class SnapshotsConfig(Section, frozen=True):
    every: str | float = "1h"
    keep: Annotated[int, Meta(ge=0)] = 24
    """How many automatic snapshots are kept. With 0 the merger takes none."""
    max_bytes: Annotated[int, Meta(ge=1)] = 256 << 20
    """Fewer are kept if together they are larger than this, but always the newest."""

    def __post_init__(self) -> None:
        seconds(self.every)
