"""The Bernoulli family: a feature is present or absent, and its absence counts too.

`bias` is the score of a row in which every feature is absent, and a feature that is present adds its log odds.
"""

from functools import cached_property

import numpy as np

from ..arrays import Classes, Floats, Ints, Keys, Records, inline, kernel
from ..sums import net
from ..table.cells import Cells
from ..table.slots import SEEN
from .sparse import Sparse, SparseTerms


class Bernoulli(Sparse):
    @cached_property
    def _rows(self) -> Floats:
        """The weight of the rows that had the field in each class, and last in all classes together."""
        rows = net(self.sums.rows) * self.reading.scale
        return np.append(rows, rows.sum())

    def compute_terms(self) -> SparseTerms:
        table, rows, smoothing, pooled = self.sums, self._rows, self._smoothing(), self._class_totals()[1]
        absences = self._feature_space() * np.log((rows + smoothing) / (rows + 2 * smoothing))
        _add_absences(
            table.slots, table.classes, table.sums, self.reading.scale, rows, smoothing,
            bool(pooled.any()), absences,
        )  # fmt: skip
        base = np.log(smoothing / (np.where(pooled, rows[-1], rows[:-1]) + smoothing))
        return SparseTerms(smoothing, base, np.where(pooled[0], absences[-1], absences[:-1]), pooled)

    @cached_property
    def _inputs(self) -> tuple[Floats, float, float]:
        return self._rows, self.terms.smoothing, self.reading.scale

    @staticmethod
    @kernel
    def _refresh(
        found: Ints, slots: Records, classes: Classes, sums: Floats, terms: Floats, notes: Floats, stamp: int,
        rows: Floats, smoothing: float, scale: float,
    ) -> None:  # fmt: skip
        for i in range(len(found)):
            if found[i] >= 0 and slots[found[i]]["stamp"] != stamp:
                slot = slots[found[i]]
                for j in range(np.uint64(slot["start"]), np.uint64(slot["start"]) + np.uint64(slot["count"])):
                    terms[j] = _cell_term(max(sums[j], 0.0) * scale, rows[classes[j]], smoothing)
                slot["stamp"] = stamp

    def _pooled_terms(self, cells: Cells, keys: Keys) -> Floats:
        terms = cells.totals(self.reading.scale)
        _to_cell_terms(terms, self._rows[-1], self.terms.smoothing)
        return terms

    def theta(self, keys: Keys) -> Floats:
        return -np.logaddexp(0, -super().theta(keys))


@inline
def _absence(present: float, rows: float, smoothing: float) -> float:
    """log(1 - p) for a feature with the sum `present`, less that for an empty cell."""
    return float(np.log((max(rows - present, 0.0) + smoothing) / (rows + smoothing)))


@inline
def _cell_term(present: float, rows: float, smoothing: float) -> float:
    return float(np.log1p(present / smoothing) - _absence(present, rows, smoothing))


@kernel
def _to_cell_terms(sums: Floats, rows: float, smoothing: float) -> None:
    for i in range(len(sums)):
        sums[i] = _cell_term(sums[i], rows, smoothing)


@kernel
def _add_absences(
    slots: Records, classes: Classes, sums: Floats, scale: float, rows: Floats, smoothing: float,
    pool: bool, absences: Floats,
) -> None:  # fmt: skip
    """Correct each class's sum of log(1 - p) for its stored cells. The last class is the pooled one."""
    for at in range(len(slots)):
        if slots[at]["use"] == SEEN:
            start, total = np.int64(slots[at]["start"]), 0.0
            for j in range(start, start + np.int64(slots[at]["count"])):
                present = max(sums[j] * scale, 0.0)
                absences[classes[j]] += _absence(present, rows[classes[j]], smoothing)
                total += present
            if pool:
                absences[-1] += _absence(total, rows[-1], smoothing)
