"""A bounded random sample of the rows learned, for tuning, live metrics and feature names.

Every row draws a rank, and a sample is the rows of lowest rank. Samples therefore merge in any order, and
a stream sorted by class gives the same kind of sample as a shuffled one.
"""

import math
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from .arrays import Floats, Ints
from .rows import Rows, Targets
from .sums import net

MAX_ROWS = 3000
MAX_FEATURES = 1_500_000
MAX_ROW_FEATURES = 50_000
MIN_ROWS_PER_BATCH = 128
_MAX_RARE_ROWS = 30


class Sample(Struct, frozen=True):
    rows: Rows
    labels: list[str]
    weights: Floats
    times_s: Floats
    """Zero in a model without a half-life."""
    ranks: Floats
    values: list[bytes]
    """Each row's field values as msgpack, which name its features. Blank with `keep_names = false`."""

    def take(self, rows: Ints) -> "Sample":
        picked = rows.tolist()
        labels, values = [self.labels[i] for i in picked], [self.values[i] for i in picked]
        return Sample(
            self.rows.take(rows), labels, self.weights[rows], self.times_s[rows], self.ranks[rows], values
        )


def draw(
    rows: Rows, targets: Targets, half_life_s: float | None, earlier_rows: int, random: np.random.Generator
) -> tuple[Ints, Floats]:
    """Choose the entries of `targets` that may make it into the sample, and their ranks.

    `earlier_rows` is a lower bound on the rows already learned. The more there are, the fewer of this
    batch can displace one, so a long stream pays next to nothing.
    """
    added = (targets.weights > 0).nonzero()[0]
    ranks = random.standard_exponential(len(added))
    expected = MAX_ROWS * len(added) / max(len(added) + earlier_rows, 1)
    if half_life_s and targets.times_s is not None:
        # A row is sampled in proportion to the weight that it has left.
        ranks = np.log(ranks + 1e-300) - targets.times_s[added] * (math.log(2) / half_life_s)
        expected = max(expected, len(added) / 20)
    wanted = min(MAX_ROWS, max(MIN_ROWS_PER_BATCH, int(1.5 * expected)))
    lowest = np.argpartition(ranks, wanted)[:wanted] if wanted < len(added) else np.arange(len(added))
    lowest = lowest[_fitting(rows.features()[targets.rows[added[lowest]]], ranks[lowest])]
    return added[lowest], ranks[lowest]


def _fitting(features: Ints, ranks: Floats) -> Ints:
    """The indices of the lowest ranks that fit in a sample, for rows with so many features each."""
    order = ranks.argsort()
    order = order[features[order] <= MAX_ROW_FEATURES][:MAX_ROWS]
    fitting: Ints = order[features[order].cumsum() <= MAX_FEATURES]
    return fitting


def _join(samples: Sequence[Sample]) -> Sample:
    return Sample(
        Rows.join([sample.rows for sample in samples]),
        [label for sample in samples for label in sample.labels],
        np.concatenate([sample.weights for sample in samples]),
        np.concatenate([sample.times_s for sample in samples]),
        np.concatenate([sample.ranks for sample in samples]),
        [value for sample in samples for value in sample.values],
    )


class Reservoir:
    """The merge of many samples, worked out only when it is read or too many are waiting.

    It also keeps one row of each class that is too rare to be drawn, or tuning would never favour that class.
    """

    def __init__(self) -> None:
        self._parts: list[Sample] = []
        self._waiting_share = 0.0
        self._highest_rank = math.inf
        self._labels: set[str] = set()

    def add(self, sample: Sample) -> None:
        if sample.rows.count and (
            sample.ranks.min() < self._highest_rank or not self._labels.issuperset(sample.labels)
        ):
            self._parts.append(sample)
            features = sum(len(column.keys) for column in sample.rows.columns.values())
            self._waiting_share += max(sample.rows.count / MAX_ROWS, features / MAX_FEATURES, 1 / 200)
            if self._waiting_share > 2:
                self.sample()

    def sample(self) -> Sample | None:
        if self._waiting_share:
            joined = _join(self._parts)
            drawn = _fitting(joined.rows.features(), joined.ranks)
            if 0 < len(drawn) < joined.rows.count:
                self._highest_rank = float(joined.ranks[drawn[-1]])
            common = {joined.labels[row] for row in drawn.tolist()}
            rare = {label: row for row, label in enumerate(joined.labels) if label not in common}
            self._labels |= common | rare.keys()
            kept = joined.take(np.append(drawn, np.array(sorted(rare.values())[-_MAX_RARE_ROWS:], np.int64)))
            self._parts, self._waiting_share = [kept], 0.0
        return self._parts[0] if self._parts else None


class LeftOut(Struct, frozen=True):
    """Sampled rows that are to be scored as if the model had not learned them."""

    rows: Rows
    classes: Ints
    weights: Floats
    """How much of each row is in the state, in the state's own scale."""

    def class_weights(self, gross: Floats, candidates: Ints, scale: float) -> tuple[Floats, Floats]:
        """The candidates' weights without each row, and what was taken off them, both times `scale`."""
        weights = net(gross) * scale
        active = weights[weights > 0]
        # Among classes of equal size, the one that is a row short would give the answer away.
        unequal = len(active) > 0 and active.var() > active.mean() / 4
        taken = (candidates == self.classes[:, None]) * (self.weights * scale * unequal)[:, None]
        return np.maximum(weights[candidates] - taken, 0), taken
