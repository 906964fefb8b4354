"""The one scoring path: gather a row's cells, apply the family's terms, add up.

`add` adds each row's log likelihood, times the field's weight, to `scores` (n, K) and counts its known
features in `known` (n,). The part that is the same for all classes goes to `shared` (n,), unless that is
empty. With `as_given`, a column's values are taken as its final amounts.
"""

import numpy as np

from ...config.model import Field
from ..arrays import Bools, Classes, Floats, Ints, Keys, Records, inline, kernel, prefetch
from ..delta import net
from ..rows import Column
from ..table.cells import Cells, Table
from ..terms import SparseTerms, Terms
from . import blend

_MULTINOMIAL, _COMPLEMENT, _BERNOULLI = range(3)
_FAMILY_CODES = {"complement": _COMPLEMENT, "bernoulli": _BERNOULLI}

_AHEAD = np.uint64(8)

NOT_WANTED: Floats = np.empty(0)

CALIBRATED_FLOOR = -30.0
"""In a calibrated model, the most that one number can count against a class."""


class SparseLikelihood:
    def __init__(self, name: str, field: Field, table: Table, terms: Terms, scale: float) -> None:
        own = terms.fields[name]
        assert isinstance(own, SparseTerms)
        self.table, self._own = table, own
        self._family = _FAMILY_CODES.get(field.family, _MULTINOMIAL)
        self._weight = terms.tuning.fields.get(name, 1.0)
        self._blend = terms.tuning.blends.get(name)
        self._classes = len(terms.order)
        self._scale = scale if self._blend is None else scale / terms.tuning.unit
        self._rows = net(table.rows) * scale if self._family == _BERNOULLI else NOT_WANTED
        # Within a size, a feature that was never seen still has its smoothed probability.
        self._sized = field.type == "counts" and table.size > 0
        self._pools = bool(own.pooled.any())
        rest = self._rows if self._blend is None else np.append(self._blend, self._classes)
        self._parameters = np.append(rest, [self._family, own.smoothing, self._scale]).tobytes()

    def amounts(self, column: Column) -> Floats:
        """How much each of the column's features counts."""
        cells = self.table.gather(column.keys, self._parameters)
        self._refresh(cells)
        amounts = self._amounts(cells, column)
        return self._weight * (amounts if len(amounts) else column.amounts())

    def add(
        self, column: Column, scores: Floats, known: Ints, shared: Floats, as_given: bool = False
    ) -> None:
        cells = self.table.gather(column.keys, self._parameters)
        self.add_cells(cells, column, 1.0 if as_given else self._weight, scores, known, shared, as_given)

    def add_cells(
        self,
        cells: Cells,
        column: Column,
        weight: float,
        scores: Floats,
        known: Ints,
        shared: Floats,
        as_given: bool = False,
    ) -> None:
        own, mask = self._own, self.table.group_mask
        if not len(own.base):
            return
        self._refresh(cells)
        amounts = column.values if as_given else self._amounts(cells, column)
        _add_cells(
            cells.slots, cells.classes, cells.terms, mask, cells.found, column.present, column.starts,
            column.keys, amounts, self._sized, own.base, own.bias, weight, np.zeros(len(own.base)),
            scores, known,
        )  # fmt: skip
        if self._pools or (self._family == _COMPLEMENT and len(shared)):
            terms = self._pooled_terms(cells) * weight * (amounts if len(amounts) else 1)
            if self._pools:
                _add_pooled(column.starts, column.keys, mask, terms, own.pooled, scores)
            else:
                shared += np.bincount(column.row_of_each(), terms, len(shared))

    def _refresh(self, cells: Cells) -> None:
        if self._blend is None:
            _refresh(
                cells.slots, cells.classes, cells.sums, cells.terms, cells.found, cells.stamp,
                self._family, self._own.smoothing, self._scale, self._rows,
            )  # fmt: skip
        else:
            blend.refresh(
                cells.slots, cells.sums, cells.terms, cells.notes, cells.found, cells.stamp,
                self._blend, self._scale, self._classes,
            )  # fmt: skip

    def _amounts(self, cells: Cells, column: Column) -> Floats:
        if self._blend is None:
            return column.values
        amounts = np.empty(len(column.keys))
        blend.normalise(cells.slots, cells.notes, cells.found, column.starts, column.keys, amounts)
        return amounts

    def _pooled_terms(self, cells: Cells) -> Floats:
        """For each feature, the term that depends on its sum over all classes."""
        terms = np.zeros(len(cells.found))
        if self._blend is None:
            _pooled_terms(
                cells.slots, cells.sums, cells.found, self._sized, self._family, self._own.smoothing,
                self._scale, self._rows.sum(), terms,
            )  # fmt: skip
        else:
            blend.pooled_terms(
                cells.slots, cells.sums, cells.found, self._blend, self._scale, self._classes, terms
            )
        return terms


@kernel
def _cell_term(family: int, own: float, total: float, rows: float, smoothing: float) -> float:
    """For a cell with the sum `own`, of a feature with the sum `total`, in a class of weight `rows`."""
    if family == _COMPLEMENT:
        return float(np.log1p(own / (max(total - own, 0.0) + smoothing)))
    term = np.log1p(own / smoothing)
    if family == _BERNOULLI:
        term -= np.log((max(rows - own, 0.0) + smoothing) / (rows + smoothing))
    return float(term)


@inline
def _total(sums: Floats, start: np.uint64, stop: np.uint64) -> float:
    total = 0.0
    for j in range(start, stop):
        total += max(sums[j], 0.0)
    return total


@kernel
def _refresh(
    slots: Records, classes: Classes, sums: Floats, terms: Floats, found: Ints, stamp: int,
    family: int, smoothing: float, scale: float, rows: Floats,
) -> None:  # fmt: skip
    for i in range(len(found)):
        if found[i] >= 0 and slots[found[i]]["stamp"] != stamp:
            slot = slots[found[i]]
            start = np.uint64(slot["start"])
            stop = start + np.uint64(slot["count"])
            total = _total(sums, start, stop) * scale
            for j in range(start, stop):
                weight = rows[classes[j]] if len(rows) else 0.0
                terms[j] = _cell_term(family, max(sums[j], 0.0) * scale, total, weight, smoothing)
            slot["stamp"] = stamp


@kernel
def _add_cells(
    slots: Records, classes: Classes, terms: Floats, group_mask: np.uint64, found: Ints, present: Bools,
    starts: Ints, keys: Keys, values: Floats, sized: bool, base: Floats, bias: Floats, weight: float,
    mass: Floats, scores: Floats, known: Ints,
) -> None:  # fmt: skip
    width = np.uint64(scores.shape[1])
    for row in range(np.uint64(len(present))):
        if not present[row]:
            continue
        seen = 0
        for i in range(np.uint64(starts[row]), np.uint64(starts[row + np.uint64(1)])):
            if i + _AHEAD + _AHEAD < np.uint64(len(found)):
                prefetch(slots, found[i + _AHEAD + _AHEAD])
                coming = np.int64(slots[np.uint64(max(found[i + _AHEAD], 0))]["start"])
                prefetch(terms, coming)
                prefetch(classes, coming)
            amount = weight * values[i] if len(values) else weight
            if found[i] >= 0:
                slot = slots[np.uint64(found[i])]
                start, count = np.uint64(slot["start"]), np.uint64(slot["count"])
                if count == width:
                    for c in range(width):
                        scores[row, c] += amount * terms[start + c]
                else:
                    for j in range(start, start + count):
                        scores[row, classes[j]] += amount * terms[j]
                seen += 1
            if found[i] >= 0 or sized:
                mass[keys[i] & group_mask] += amount
        known[row] += seen
        for group in range(len(mass)):
            amount = mass[group]
            if amount != 0:
                for c in range(width):
                    scores[row, c] += amount * base[group, c]
                mass[group] = 0.0
        for c in range(width):
            scores[row, c] += weight * bias[c]


@kernel
def _pooled_terms(
    slots: Records, sums: Floats, found: Ints, sized: bool, family: int, smoothing: float, scale: float,
    all_rows: float, terms: Floats,
) -> None:  # fmt: skip
    for i in range(len(found)):
        total = 0.0
        if found[i] >= 0:
            start = np.uint64(slots[found[i]]["start"])
            total = _total(sums, start, start + np.uint64(slots[found[i]]["count"])) * scale
        if family != _COMPLEMENT:
            terms[i] = _cell_term(family, total, total, all_rows, smoothing)
        elif found[i] >= 0 or sized:
            terms[i] = -np.log(total + smoothing)


@kernel
def _add_pooled(
    starts: Ints, keys: Keys, group_mask: np.uint64, terms: Floats, pooled: Bools, scores: Floats
) -> None:
    for row in range(len(starts) - 1):
        for i in range(starts[row], starts[row + 1]):
            if terms[i] != 0:
                for c in range(scores.shape[1]):
                    scores[row, c] += terms[i] * pooled[keys[i] & group_mask, c]
