"""Index arrays for rows of different lengths, whose items are laid end to end."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from msgspec import Struct

from ..bayes.arrays import Bools, Ints, Keys, starts_of


class OneEach(Struct, frozen=True):
    """The arrays for rows of exactly one item each. Fields and batches share these, so none may change."""

    present: Bools
    starts: Ints
    dimensions: Keys
    lengths: Ints


@lru_cache(maxsize=4)
def one_each(count: int) -> OneEach:
    return OneEach(
        np.ones(count, bool), np.arange(count + 1), np.zeros(count, np.uint64), np.ones(count, np.int64)
    )


def presence(values: list[Any]) -> Bools:
    return np.array([value is not None for value in values], bool)


def lengths_of(lists: Sequence[Any]) -> Ints:
    return np.fromiter(map(len, lists), np.int64, len(lists))


def positions(lengths: Ints) -> tuple[Ints, Ints]:
    """Each element's row, and its place in its list."""
    rows = np.arange(len(lengths)).repeat(lengths)
    return rows, np.arange(len(rows)) - starts_of(lengths)[rows]
