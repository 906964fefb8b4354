"""A state in transit: one batch's sums, or a piece of a checkpoint.

K is the number of labels. An axis of length 2 holds what was added and what was removed, kept apart so
that the order of arrival does not matter.
"""

from msgspec import Struct

from .arrays import Classes, Floats, Keys
from .sample import Sample

RESIDUE = 1e-12
"""What is left after a subtraction is rounding error if it is below this share of what was subtracted."""


class CellDelta(Struct, frozen=True, tag="cells"):
    """A sparse field. Cell i adds `sums[i]`, which is negative for a removal, to (keys[i], classes[i])."""

    size: int
    rows: Floats
    """Shape (2, K): the weight of the rows that had the field."""
    keys: Keys
    classes: Classes
    sums: Floats
    peak: float = 0.0
    """The largest sum that has been subtracted from, which bounds the rounding residue."""


class MomentDelta(Struct, frozen=True, tag="moments"):
    moments: Floats
    """Shape (2, K, size, 3): weight, mean and M2."""


class Delta(Struct, frozen=True):
    labels: list[str]
    weights: Floats
    """Shape (2, K)."""
    fields: dict[str, CellDelta | MomentDelta]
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
