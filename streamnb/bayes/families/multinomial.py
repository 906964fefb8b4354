"""The multinomial family. Over the values of one field, it is also the categorical family."""

import numpy as np

from ..arrays import Classes, Floats, Ints, Keys, Records, kernel
from ..table.cells import Cells
from .sparse import Sparse, SparseTerms


class Multinomial(Sparse):
    def compute_terms(self) -> SparseTerms:
        smoothing, (totals, pooled) = self._smoothing(), self._class_totals()
        totals = np.where(pooled, totals.sum(axis=1, keepdims=True), totals)
        base = np.log(smoothing / (totals + self._total_smoothing(smoothing)))
        return SparseTerms(smoothing, base, np.zeros(self.reading.class_count), pooled)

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
                for j in range(np.uint64(slot["start"]), np.uint64(slot["start"]) + np.uint64(slot["count"])):
                    terms[j] = np.log1p(max(sums[j], 0.0) * scale / smoothing)
                slot["stamp"] = stamp

    def _pooled_terms(self, cells: Cells, keys: Keys) -> Floats:
        return np.log1p(cells.totals(self.reading.scale) / self._smoothing_of(keys))

    def _shared_terms(self, cells: Cells, keys: Keys) -> Floats | None:
        return np.log(self._smoothings[keys] / self.terms.smoothing) if len(self._smoothings) > 1 else None
