"""The log likelihood of Gaussian fields. `add` is as in `likelihood`."""

from collections.abc import Sequence

import numpy as np

from ..arrays import Floats, Ints, Keys, inline, kernel
from ..rows import Column
from ..terms import GaussianTerms, Terms
from .likelihood import CALIBRATED_FLOOR

_ROWS_AT_ONCE = 128


class GaussianLikelihood:
    def __init__(self, name: str, terms: Terms) -> None:
        own = _own(name, terms)
        self._curves = _curves(own.mean, own.variance)
        self.weight, self._floor = _calibration(name, terms)

    def amounts(self, column: Column) -> Floats:
        """A number counts by its value, so the field's weight stays in `add`."""
        return column.amounts()

    def add(
        self, column: Column, scores: Floats, known: Ints, shared: Floats, as_given: bool = False
    ) -> None:
        _add_column(
            *self._curves, column.starts, column.keys, column.amounts(), self.weight, self._floor,
            np.empty(scores.shape[1]), scores, known, shared,
        )  # fmt: skip


class TableLikelihood:
    """Of all the fields in a `TabledRows`' table."""

    def __init__(self, names: Sequence[str], terms: Terms) -> None:
        mean, variance = np.zeros((2, len(names), len(terms.pi)))
        for at, name in enumerate(names):
            if len((own := _own(name, terms)).mean):
                mean[at], variance[at] = own.mean[0], own.variance[0]
        self._curves = _curves(mean, variance)
        self._calibrations = np.array([_calibration(name, terms) for name in names])

    def add(self, table: Floats, first: int, scores: Floats, known: Ints, shared: Floats) -> None:
        """For as many of the table's rows, from `first`, as `scores` has."""
        totals = np.empty((scores.shape[1], min(len(scores), _ROWS_AT_ONCE)))
        _add_table(
            *self._curves,
            self._calibrations,
            table,
            first,
            totals,
            np.empty(totals.shape[1]),
            scores,
            known,
            shared,
        )


def _own(name: str, terms: Terms) -> GaussianTerms:
    own = terms.fields[name]
    assert isinstance(own, GaussianTerms)
    return own


def _curves(mean: Floats, variance: Floats) -> tuple[Floats, Floats, Floats]:
    """Mean, precision and the log of the height. A dimension that was never seen has precision 0."""
    variance = np.where(variance > 0, variance, np.inf)
    return mean, 0.5 / variance, -0.5 * np.log(2 * np.pi * variance)


def _calibration(name: str, terms: Terms) -> tuple[float, float]:
    """The field's weight and floor."""
    weights = terms.tuning.fields
    return (weights[name], CALIBRATED_FLOOR) if name in weights else (1.0, -np.inf)


@inline
def _log_density(value: float, mean: float, precision: float, log_height: float) -> float:
    return log_height - (value - mean) * (value - mean) * precision


@inline
def _term(log_density: float, highest: float, weight: float, floor: float) -> float:
    # A value far from every class gives huge, nearly equal logs that would round the other fields away.
    return weight * max(log_density - highest, floor)


@kernel
def _add_column(
    mean: Floats, precision: Floats, log_height: Floats, starts: Ints, dimensions: Keys, values: Floats,
    weight: float, floor: float, logs: Floats, scores: Floats, known: Ints, shared: Floats,
) -> None:  # fmt: skip
    for row in range(len(starts) - 1):
        for i in range(starts[row], starts[row + 1]):
            d = dimensions[i]
            if d >= np.uint64(len(mean)) or precision[d, 0] == 0:
                continue
            highest = -np.inf
            for c in range(len(logs)):
                logs[c] = _log_density(values[i], mean[d, c], precision[d, c], log_height[d, c])
                highest = max(highest, logs[c])
            for c in range(len(logs)):
                scores[row, c] += _term(logs[c], highest, weight, floor)
            known[row] += 1
            if len(shared):
                shared[row] += weight * highest


@kernel
def _add_table(
    mean: Floats, precision: Floats, log_height: Floats, calibrations: Floats, table: Floats, first: int,
    totals: Floats, highest: Floats, scores: Floats, known: Ints, shared: Floats,
) -> None:  # fmt: skip
    """The inner loops run along the rows, where the processor takes several at once."""
    for begin in range(0, len(scores), len(highest)):
        at, rows = np.uint64(begin), np.uint64(min(len(highest), len(scores) - begin))
        source = np.uint64(first + begin)
        for c in range(len(totals)):
            for r in range(rows):
                totals[c, r] = scores[at + r, c]
        for f in range(len(table)):
            if precision[f, 0] == 0:
                continue
            weight, floor = calibrations[f, 0], calibrations[f, 1]
            for r in range(rows):
                highest[r] = -np.inf
                known[at + r] += not np.isnan(table[f, source + r])
            for c in range(len(totals)):
                curve = mean[f, c], precision[f, c], log_height[f, c]
                for r in range(rows):
                    log = _log_density(table[f, source + r], curve[0], curve[1], curve[2])
                    highest[r] = max(highest[r], log)
            for c in range(len(totals)):
                curve = mean[f, c], precision[f, c], log_height[f, c]
                for r in range(rows):
                    value = table[f, source + r]
                    term = _term(_log_density(value, curve[0], curve[1], curve[2]), highest[r], weight, floor)
                    totals[c, r] += 0.0 if np.isnan(value) else term
            for r in range(rows if len(shared) else np.uint64(0)):
                shared[at + r] += 0.0 if np.isnan(table[f, source + r]) else weight * highest[r]
        for c in range(len(totals)):
            for r in range(rows):
                scores[at + r, c] = totals[c, r]
