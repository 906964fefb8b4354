"""What the encoders of the field types share: their result, and each row's list laid end to end."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from msgspec import Struct

from ..bayes.arrays import Bools, Floats, Ints, Keys, starts_of
from ..bayes.rows import Column
from .quoting import quoted
from .refusals import Code, Refusal, Refused
from .values import LARGEST_VALUE, numbers


class Encoded(Struct, frozen=True):
    column: Column
    lengths: Ints | None = None
    """The size that each row gives the field, or 0 where it gives none."""
    reaches: Ints | None = None
    """One more than each row's highest index."""
    scalar: bool = False
    """Set where no length is above 1, which saves looking."""


class Whole(Struct, frozen=True):
    """For a field of one value that every event has. Fields and batches share these, so none may change."""

    present: Bools
    starts: Ints
    dimensions: Keys
    lengths: Ints


@lru_cache(maxsize=4)
def whole(count: int) -> Whole:
    return Whole(
        np.ones(count, bool), np.arange(count + 1), np.zeros(count, np.uint64), np.ones(count, np.int64)
    )


def presence(values: list[Any]) -> Bools:
    return np.array([value is not None for value in values], bool)


def joined(lists: Iterable[Iterable[Any]]) -> list[Any]:
    flat: list[Any] = []
    for items in lists:
        flat.extend(items)
    return flat


def lengths_of(lists: Sequence[Any]) -> Ints:
    return np.fromiter(map(len, lists), np.int64, len(lists))


def positions(lengths: Ints) -> tuple[Ints, Ints]:
    """Each element's row, and its place in its list."""
    rows = np.arange(len(lengths)).repeat(lengths)
    return rows, np.arange(len(rows)) - starts_of(lengths)[rows]


def amounts_of(flat: list[Any], rows: Ints, key: str, refused: Refused, part: str) -> Floats:
    """`rows` says whose each number is. NaN where there is none."""
    amounts = numbers(flat, key, refused, rows, part)
    for at in (np.abs(amounts) > LARGEST_VALUE).nonzero()[0].tolist():
        if (row := int(rows[at])) not in refused:
            refused[row] = Refusal(
                Code.NUMBER_TOO_LARGE, key, value=quoted(flat[at]), part=part, limit=LARGEST_VALUE
            )
        amounts[at] = np.nan
    return amounts
