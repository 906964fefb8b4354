"""Leave-one-out scores of sampled rows, split into the part that each tunable weight multiplies."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Bools, Floats, Ints
from ..delta import net
from ..families import blend
from ..families.likelihood import CALIBRATED_FLOOR, NOT_WANTED, SparseLikelihood
from ..families.moments import Moments
from ..model import Model
from ..rows import Column, Rows
from ..table.cells import Table
from ..terms import VARIANCE_SHARE, GaussianTerms, SparseTerms

_PRUNED_SHARE = 0.1
_MOST_COPIES = 1e100


@dataclass(frozen=True)
class Held:
    """Rows that the model has learned, and is to be scored without."""

    rows: Rows
    classes: Ints
    weights: Floats
    """How much of each row is in the state, in the state's own scale."""

    def part(self, first: int, stop: int) -> "Held":
        return Held(self.rows.part(first, stop), self.classes[first:stop], self.weights[first:stop])


def class_weights(
    model: Model, gross: Floats, held: Held, candidates: Ints, unit: float
) -> tuple[Floats, Floats]:
    """The candidates' weights without each row, and what was taken off, both in units of a typical row."""
    scale = model.view.scale / unit
    weights = net(gross) * scale
    active = weights[weights > 0]
    # Among classes of equal size, the one that is a row short would give the answer away.
    unequal = len(active) > 0 and active.var() > active.mean() / 4
    taken = (candidates == held.classes[:, None]) * (held.weights * scale * unequal)[:, None]
    return np.maximum(weights[candidates] - taken, 0), taken


def blend_bases(model: Model, name: str, held: Held, candidates: Ints, unit: float) -> Floats:
    """Shape (rows, candidates, 16), to go with a blend's weights."""
    table, column, terms = model.view.tables[name], held.rows.columns[name], model.terms.fields[name]
    assert isinstance(terms, SparseTerms)
    count, width = candidates.shape
    scale = model.view.scale / unit
    cells = table.without(column, held.classes, held.weights)
    places = np.full((count, len(model.view.labels)), -1)
    np.put_along_axis(places, candidates, np.arange(width), axis=1)
    bases, known = np.zeros((count, width + 1, 2, blend.CELL_WEIGHTS)), np.zeros((count, 2))
    blend.cell_bases(
        cells.slots, cells.classes, cells.sums, cells.found, column.starts, column.keys,
        scale, len(model.terms.order), places, bases, known,
    )  # fmt: skip

    rows, taken = class_weights(model, table.rows, held, candidates, unit)
    groups = 2 * column.row_of_each() + (column.keys & np.uint64(1)).astype(np.int64)
    lengths = np.bincount(groups, minlength=2 * count).reshape(count, 1, 2)
    totals = table.totals.T[candidates] * scale - taken[..., None] * lengths
    rows = np.where(column.present[:, None], rows, 0)
    pooled = terms.pooled[0, candidates]
    totals = np.where(pooled[..., None], table.totals.sum(axis=1) * scale, totals)
    rows = np.where(pooled, net(table.rows).sum() * scale, rows)
    per_class = (
        blend.class_bases(
            totals, rows[..., None], np.maximum(table.seen, 1.0), table.totals.mean(axis=1) * scale
        )
        * known[:, None, :, None]
    )
    per_cell = np.where(pooled[..., None, None], bases[:, -1:], bases[:, :-1])
    return np.concatenate([per_cell, per_class], axis=-1).reshape(count, width, -1)


def field_scores(model: Model, name: str, held: Held, candidates: Ints) -> Floats:
    """Shape (rows, candidates): a named family's log likelihoods, with the per-class terms left as they are."""
    column, sums, likelihood = held.rows.columns[name], model.view.fields[name], model.likelihood(name)
    if isinstance(sums, Moments):
        terms = model.terms.fields[name]
        assert isinstance(terms, GaussianTerms)
        return _gaussian_scores(sums, terms, column, held, candidates)
    assert isinstance(likelihood, SparseLikelihood)
    scores = np.zeros((held.rows.count, len(model.view.labels)))
    cells = sums.without(column, held.classes, held.weights)
    # The row's class keeps its total, so the rest of its rows must stand in for the one that is gone.
    whole = net(sums.rows)[held.classes]
    growth = np.divide(whole, whole - held.weights, out=np.ones(len(whole)), where=whole > 1.5 * held.weights)
    rows = np.repeat(column.row_of_each()[sums.find(column.keys) >= 0], cells.slots["count"])
    cells.sums[:] *= np.where(cells.classes == held.classes[rows], growth[rows], 1)
    likelihood.add_cells(cells, column, 1.0, scores, np.zeros(len(scores), np.int64), NOT_WANTED)
    return np.take_along_axis(scores, candidates, axis=1)


def _gaussian_scores(
    sums: Moments, terms: GaussianTerms, column: Column, held: Held, candidates: Ints
) -> Floats:
    scores = np.zeros(candidates.shape)
    usable = column.keys < len(terms.mean)
    usable[usable] = terms.variance[column.keys[usable], 0] > 0
    if not usable.any():
        return scores
    rows, dimensions, values = column.row_of_each()[usable], column.keys[usable], column.amounts()[usable]
    mean, variance = (array[dimensions[:, None], candidates[rows]] for array in (terms.mean, terms.variance))
    weight, own_mean, m2 = (array[held.classes[rows], dimensions] for array in sums.net())
    out, gap = held.weights[rows], values - own_mean
    enough = weight - out > VARIANCE_SHARE * weight
    left = np.where(enough, weight - out, 1)
    epsilon = np.maximum(variance[:, 0] - m2 / np.where(enough, weight, 1), VARIANCE_SHARE * variance[:, 0])
    mean[:, 0] = np.where(enough, own_mean - gap * out / left, mean[:, 0])
    variance[:, 0] = np.where(
        enough, np.maximum(m2 - gap * gap * out * weight / left, 0) / left + epsilon, variance[:, 0]
    )
    logs = -0.5 * (np.log(variance) + (values[:, None] - mean) ** 2 / variance)
    np.add.at(scores, rows, np.maximum(logs - logs.max(axis=1, keepdims=True), CALIBRATED_FLOOR))
    return scores


def copies(table: Table, column: Column, held: Held) -> Floats:
    """How many times each row seems to have been learned, where it has a wording of its own.

    The features that only its copies have are the row's rarest, belong to its class alone and have one sum.
    """
    slots = table.find(column.keys)
    slots, rows = slots[slots >= 0], column.row_of_each()[slots >= 0]
    counts = table.slots["count"][slots]
    _, classes, sums = table.cells_of(slots)
    rows, alone = np.repeat(rows, counts), np.repeat(counts == 1, counts)
    sums = np.where(classes == held.classes[rows], sums, np.inf)
    least = np.full(held.rows.count, np.inf)
    np.minimum.at(least, rows, sums)
    tied = np.bincount(rows, alone & np.isfinite(sums) & (sums <= least[rows] * (1 + 1e-9)), held.rows.count)
    telling = (tied >= 2) & (least < _MOST_COPIES * held.weights)
    found: Floats = np.divide(least, held.weights, out=np.full(len(least), np.nan), where=telling)
    return found


def unlearned(model: Model, held: Held) -> Bools:
    """The rows that have a feature of which their class holds less than they alone would have given it."""
    short, features = np.zeros(held.rows.count), np.zeros(held.rows.count)
    for name, table in model.view.tables.items():
        column = held.rows.columns[name]
        slots, rows = table.find(column.keys), column.row_of_each()
        seen = np.flatnonzero(slots >= 0)
        _, classes, sums = table.cells_of(slots[seen])
        owners = np.repeat(seen, table.slots["count"][slots[seen]])
        own = np.bincount(owners, sums * (classes == held.classes[rows[owners]]), len(slots))
        # Pruning takes features from rows that are still learned, and a few come back in other classes.
        telling = slots >= 0 if model.view.pruned else np.ones(len(slots), bool)
        lacking = telling & (own < 0.999 * held.weights[rows] * column.amounts())
        short += np.bincount(rows, lacking, held.rows.count)
        features += np.bincount(rows, telling, held.rows.count)
    return short > _PRUNED_SHARE * features * bool(model.view.pruned)
