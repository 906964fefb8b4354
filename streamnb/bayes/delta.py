"""A state in transit: one batch's sums, or a piece of a checkpoint.

K is the number of labels. An axis of length 2 holds what was added and what was removed, kept apart so
that the order of arrival does not matter.
"""

from typing import TYPE_CHECKING

from msgspec import Struct

from .arrays import Floats
from .sample import Sample

RESIDUE = 1e-12
"""What is left after a subtraction is rounding error if it is below this share of what was subtracted."""


class FieldDelta:
    """One field's part of a delta. A subclass is also a Struct, whose tag names it in stored data."""

    __slots__ = ()

    if TYPE_CHECKING:

        @property
        def size(self) -> int:
            """The field's size, or 0 if it has none."""

    def is_sound(self, classes: int) -> bool:
        """Whether its shapes and values are safe for a kernel. Asked of whatever was read from storage."""
        raise NotImplementedError


class Delta(Struct, frozen=True):
    labels: list[str]
    weights: Floats
    """Shape (2, K)."""
    fields: dict[str, FieldDelta]
    examples: int = 0
    """Rows learned less rows unlearned."""
    changes: int = 0
    """Rows learned plus rows unlearned."""
    pruned: int = 0
    """Features dropped to stay within the budget."""
    reference_s: float | None = None
    """With a half-life, the event time at which a row counts with its plain weight in these sums."""
    latest_s: float | None = None
    sample: Sample | None = None


def net(gross: Floats) -> Floats:
    """Added less removed, with nothing below zero and no residue."""
    left: Floats = gross[0] - gross[1]
    left[left <= RESIDUE * gross[1]] = 0
    return left
