"""A set of row numbers, kept as ranges: all the rows of a file are one range."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise

import numpy as np

from ..bayes import wire
from ..bayes.arrays import Bools, Ints


class RowSet:
    """`edges` rises, and holds in turn the first number of a range and the one after its last.

    >>> rows = RowSet([0, 3, 7, 9])
    >>> rows.add([3, 5])
    >>> rows.edges, 4 in rows, 5 in rows
    ([0, 5, 7, 9], True, False)
    """

    def __init__(self, edges: Iterable[int] = ()) -> None:
        self.edges = list(edges)

    @staticmethod
    def of(firsts: Ints, lasts: Ints) -> "RowSet":
        """The union of these ranges, each with both its ends."""
        if not len(firsts):
            return RowSet()
        order = np.argsort(firsts, kind="stable")
        firsts, stops = firsts[order], np.maximum.accumulate(lasts[order]) + 1
        apart = np.flatnonzero(firsts[1:] > stops[:-1])
        ranges = np.stack([firsts[np.append(0, apart + 1)], stops[np.append(apart, -1)]], 1)
        return RowSet(ranges.ravel().tolist())

    @staticmethod
    def decode(stored: bytes | None) -> "RowSet":
        return RowSet(accumulate(wire.decode(stored, list[int])) if stored else ())

    def encode(self) -> bytes:
        return wire.encode([later - earlier for earlier, later in pairwise([0, *self.edges])])

    def add(self, edges: list[int]) -> None:
        for first, stop in _ranges(edges):
            before, after = bisect_left(self.edges, first), bisect_right(self.edges, stop)
            self.edges[before:after] = [first] * (before % 2 == 0) + [stop] * (after % 2 == 0)

    def remove(self, edges: list[int]) -> None:
        for first, stop in _ranges(edges):
            before, after = bisect_left(self.edges, first), bisect_right(self.edges, stop)
            self.edges[before:after] = [first] * (before % 2) + [stop] * (after % 2)

    def overlaps(self, edges: list[int]) -> bool:
        return any(
            (before := bisect_right(self.edges, first)) % 2 or before < bisect_left(self.edges, stop)
            for first, stop in _ranges(edges)
        )

    def has(self, numbers: Ints) -> Bools:
        places: Ints = np.searchsorted(np.array(self.edges, np.int64), numbers, "right")
        return (places % 2).astype(bool)

    def __contains__(self, number: int) -> bool:
        return bisect_right(self.edges, number) % 2 == 1


def _ranges(edges: list[int]) -> Iterator[tuple[int, int]]:
    return zip(edges[::2], edges[1::2], strict=True)
