"""The `[dead_letters]` table."""

from typing import Annotated

from msgspec import Meta

from .section import Section


class DeadLettersConfig(Section, frozen=True):
    payload: bool = True
    """False keeps everything that the sender wrote out of the letters."""
    max_share: Annotated[float, Meta(ge=0, le=1)] | None = None
    """A worker halts rather than refuse more than this share of its latest events."""
    window: Annotated[int, Meta(ge=1)] = 100
    """The fewest events over which that share is judged."""
