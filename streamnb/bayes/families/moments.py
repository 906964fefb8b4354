"""A Gaussian field's state: weight, mean and M2 per class and dimension, merged pairwise."""

import numpy as np

from ..arrays import Floats, Ints, Keys, grown, inline, kernel
from ..delta import RESIDUE, MomentDelta, net
from ..rows import Column


class Moments:
    def __init__(self) -> None:
        self.moments: Floats = np.zeros((2, 0, 0, 3))

    @property
    def size(self) -> int:
        return int(self.moments.shape[2])

    def merge(self, delta: MomentDelta, places: Ints, factor: float) -> None:
        """`places` gives each of the delta's classes its index here, or -1 to leave it out."""
        self.moments = grown(
            self.moments, (2, self.moments.shape[1], max(self.size, delta.moments.shape[2]), 3)
        )
        _merge(self.moments, delta.moments, places, factor)

    def widen(self, classes: int) -> None:
        self.moments = grown(self.moments, (2, classes, self.size, 3))

    def rescale(self, factor: float) -> None:
        self.moments[..., 0::2] *= factor
        self.moments[self.moments[..., 0] == 0] = 0

    def net(self) -> tuple[Floats, Floats, Floats]:
        """Weight, mean and M2, each of shape (K, size), of the rows added and not removed."""
        added, removed = self.moments
        if not removed.any():
            return added[..., 0], added[..., 1], added[..., 2]
        weight = net(self.moments[..., 0])
        gap = added[..., 1] - removed[..., 1]
        share = np.divide(removed[..., 0], weight, out=np.zeros_like(weight), where=weight > 0)
        m2 = added[..., 2] - removed[..., 2] - gap * gap * share * added[..., 0]
        m2[(m2 <= RESIDUE / 100 * added[..., 2]) | (weight == 0)] = 0
        return weight, added[..., 1] + gap * share, m2


def fold_moments(column: Column, rows: Ints, sides: Ints, weights: Floats, classes: int) -> Floats:
    moments = np.zeros((2 * classes, column.size, 3))
    _fold(moments, column.starts, column.keys, column.amounts(), rows, sides, weights)
    return moments.reshape(2, classes, column.size, 3)


def fold_table(table: Floats, rows: Ints, sides: Ints, weights: Floats, classes: int) -> Floats:
    """`fold_moments` for each field of a `TabledRows`' table, along a new first axis."""
    moments = np.zeros((len(table), 2 * classes, 3))
    _fold_table(moments, table, rows, sides, weights)
    return moments.reshape(len(table), 2, classes, 1, 3)


@inline
def _combine(
    weight: float, mean: float, m2: float, more: float, its_mean: float, its_m2: float
) -> tuple[float, float, float]:
    total = weight + more
    gap = its_mean - mean
    # Stepping from the heavier side keeps the error small, and a constant exactly constant.
    merged = mean + gap * (more / total) if weight >= more else its_mean - gap * (weight / total)
    return total, merged, m2 + its_m2 + gap * gap * (weight * (more / total))


@kernel
def _fold(
    moments: Floats, starts: Ints, dimensions: Keys, values: Floats, rows: Ints, sides: Ints, weights: Floats
) -> None:
    for target in range(len(rows)):
        side, weight = sides[target], weights[target]
        if weight > 0:
            for i in range(starts[rows[target]], starts[rows[target] + 1]):
                d = dimensions[i]
                moments[side, d, 0], moments[side, d, 1], moments[side, d, 2] = _combine(
                    moments[side, d, 0], moments[side, d, 1], moments[side, d, 2], weight, values[i], 0.0
                )


@kernel
def _fold_table(moments: Floats, table: Floats, rows: Ints, sides: Ints, weights: Floats) -> None:
    for target in range(len(rows)):
        row, side, weight = np.uint64(rows[target]), np.uint64(sides[target]), weights[target]
        if weight > 0:
            for f in range(np.uint64(len(table))):
                if not np.isnan(table[f, row]):
                    moments[f, side, 0], moments[f, side, 1], moments[f, side, 2] = _combine(
                        moments[f, side, 0], moments[f, side, 1], moments[f, side, 2], weight, table[f, row], 0.0
                    )  # fmt: skip


@kernel
def _merge(into: Floats, more: Floats, places: Ints, factor: float) -> None:
    for side in range(2):
        for theirs in range(len(places)):
            c = places[theirs]
            for d in range(more.shape[2]):
                weight = more[side, theirs, d, 0] * factor
                if c >= 0 and weight > 0:
                    into[side, c, d, 0], into[side, c, d, 1], into[side, c, d, 2] = _combine(
                        into[side, c, d, 0], into[side, c, d, 1], into[side, c, d, 2],
                        weight, more[side, theirs, d, 1], more[side, theirs, d, 2] * factor,
                    )  # fmt: skip
