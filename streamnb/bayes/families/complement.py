"""The complement family: a class scores by how badly all the other classes explain the row."""

import numpy as np

from ..arrays import Classes, Floats, Ints, Keys, Records, kernel
from ..table.cells import Cells
from .sparse import Sparse, SparseTerms


class Complement(Sparse):
    def compute_terms(self) -> SparseTerms:
        smoothing, (totals, _) = self._smoothing(), self._class_totals()
        others = np.maximum(totals.sum(axis=1, keepdims=True) - totals, 0)
        base = np.log(others + self._total_smoothing(smoothing))
        # No class is pooled: the complement of one without the field is all the classes already.
        return SparseTerms(smoothing, base, np.zeros(self.reading.class_count), np.zeros(base.shape, bool))

    @staticmethod
    @kernel
    def _refresh(
        found: Ints, slots: Records, classes: Classes, sums: Floats, terms: Floats, notes: Floats, stamp: int,
        smoothings: Floats, scale: float,
    ) -> None:  # fmt: skip
        for i in range(len(found)):
            if found[i] >= 0 and slots[found[i]]["stamp"] != stamp:
                slot = slots[found[i]]
                smoothing = smoothings[min(slot["key"], np.uint64(len(smoothings) - 1))]
                start, total = np.uint64(slot["start"]), 0.0
                for j in range(start, start + np.uint64(slot["count"])):
                    total += max(sums[j], 0.0)
                for j in range(start, start + np.uint64(slot["count"])):
                    own = max(sums[j], 0.0) * scale
                    terms[j] = np.log1p(own / (max(total * scale - own, 0.0) + smoothing))
                slot["stamp"] = stamp

    def _shared_terms(self, cells: Cells, keys: Keys) -> Floats:
        scored = (cells.found >= 0) | self._scores_unseen
        return -np.log(cells.totals(self.reading.scale) + self._smoothing_of(keys)) * scored
