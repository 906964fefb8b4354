"""pi, and the per-class part of theta: what the merger recomputes after each batch.

A sparse field's theta is a per-class term plus a cell term that is zero for an empty cell. Only the first
is computed here, so a version costs classes, not classes times features.
"""

import numpy as np
from msgspec import Struct

from ..config.model import Field, ModelConfig
from ..config.spelling import by_class
from .arrays import Bools, Classes, Floats, Ints, Records, kernel
from .delta import net
from .families import blend
from .families.moments import Moments
from .rows import TEXT_GROUPS
from .state import State
from .table.cells import Table
from .table.slots import SEEN
from .tuning.weights import THINNER, Tuning, tunable
from .wire import bounded, require

MIN_SMOOTHING = 1e-10
VARIANCE_SHARE = 1e-9
MIN_VARIANCE = 1e-100
_HELD_BACK = 1e6


class SparseTerms(Struct, frozen=True, tag="sparse"):
    """G is the number of groups."""

    smoothing: float
    base: Floats
    """Shape (G, K): what one occurrence of a feature adds, apart from its cell term."""
    bias: Floats
    """Shape (K,): what having the field adds."""
    pooled: Bools
    """Shape (G, K): classes that never had the field, and take the statistics of all classes together."""


class GaussianTerms(Struct, frozen=True, tag="gaussian"):
    """Each has shape (size, K). A dimension that was never seen has variance 0."""

    mean: Floats
    variance: Floats


class Terms(Struct, frozen=True):
    """Arrays are in the state's class order."""

    order: Ints
    """The classes that have any weight, sorted by label."""
    pi: Floats
    fields: dict[str, SparseTerms | GaussianTerms]
    tuning: Tuning
    tilt: Floats
    """What tuning adds to pi for an event that has any known feature."""


def smoothing_of(model: ModelConfig, field: Field) -> float:
    return max(model.smoothing if field.smoothing is None else field.smoothing, MIN_SMOOTHING)


def compute(model: ModelConfig, state: State, tuning: Tuning | None) -> Terms:
    if not tuning or not tunable(model, state):
        tuning = Tuning()
    weights = net(state.weights) * state.scale
    order = np.array(sorted(np.flatnonzero(weights).tolist(), key=state.labels.__getitem__), np.int64)
    pi = np.zeros(len(weights))
    if len(order):
        pi[order] = log_prior(model, [state.labels[c] for c in order.tolist()], weights[order])
    fields: dict[str, SparseTerms | GaussianTerms] = {}
    for name, sums in state.fields.items():
        field = model.fields[name]
        if isinstance(sums, Moments):
            fields[name] = gaussian_terms(sums)
        elif name in tuning.blends:
            fields[name] = _blend_terms(sums, tuning.blends[name], state.scale / tuning.unit)
        else:
            fields[name] = _sparse_terms(field, sums, smoothing_of(model, field), state.scale)
    tilt = np.zeros(len(weights))
    if tuning.blends or tuning.fields:
        # Tuning is for the classes as they occur. Any other prior then shifts the result, as Bayes' rule says.
        usual = np.log(np.maximum(weights + (0 if model.prior == "empirical" else model.smoothing), 1e-300))
        tilt[order] = (tuning.prior * np.log1p(weights / tuning.unit) - usual)[order]
        # A blend says nothing sound of a class far thinner than any that it was fitted on, and may give it
        # every event. Such a class makes tuning due, and is held back until then.
        tilt[weights < tuning.thinnest / THINNER * weights.sum()] -= _HELD_BACK * bool(tuning.blends)
    return Terms(order, pi, fields, tuning, tilt)


def log_prior(model: ModelConfig, labels: list[str], weights: Floats) -> Floats:
    """For class weights along the last axis."""
    if model.prior == "uniform":
        shares = np.ones_like(weights)
    else:
        shares = weights + (0 if model.prior == "empirical" else model.smoothing)
    shares = shares / shares.sum(axis=-1, keepdims=True)
    if isinstance(model.prior, dict):
        # A class that the prior does not name keeps its smoothed share, and the named ones divide the rest.
        prior = by_class(model.prior, labels)
        named = np.array([label in prior for label in labels])
        given = np.array([max(prior.get(label, 0), 1e-300) for label in labels])
        if named.any():
            shares = np.where(
                named, given / given[named].sum() * shares[..., named].sum(-1, keepdims=True), shares
            )
    logs: Floats = np.log(np.maximum(shares, 1e-300))
    return logs


def dimensions(field: Field, table: Table) -> Floats:
    """D, of shape (G, 1). A binned list's dimensions are separate distributions; a text's groups are one."""
    seen = (
        table.seen
        if field.family == "binned"
        else np.full(len(table.seen), max(table.seen.sum(), table.size))
    )
    return np.maximum(seen, 1.0)[:, None]


def _blend_terms(table: Table, weights: Floats, scale: float) -> SparseTerms:
    rows, totals = net(table.rows) * scale, table.totals * scale
    bases = blend.class_bases(
        np.where(rows == 0, totals.sum(axis=1, keepdims=True), totals),
        np.where(rows == 0, rows.sum(), rows),
        np.maximum(table.seen, 1.0)[:, None],
        totals.mean(axis=1, keepdims=True),
    )
    base = (bases * weights[:, None, blend.CELL_WEIGHTS :]).sum(axis=-1)
    return SparseTerms(1.0, base, np.zeros(len(rows)), np.tile(rows == 0, (2, 1)))


def _sparse_terms(field: Field, table: Table, smoothing: float, scale: float) -> SparseTerms:
    rows = net(table.rows) * scale
    totals = np.maximum(table.totals, 0) * scale
    if field.family == "binned":
        pooled = table.filled == 0
    else:
        totals = np.broadcast_to(totals.sum(axis=0), totals.shape)
        pooled = np.tile(rows == 0, (len(totals), 1))
    size = dimensions(field, table)
    everything = totals.sum(axis=1, keepdims=True)
    bias = np.zeros(len(rows))
    if field.family == "complement":
        # The complement of a class without the field is everything already.
        base = np.log(np.maximum(everything - totals, 0) + size * smoothing)
        pooled[:] = False
    elif field.family == "bernoulli":
        rows = np.append(rows, rows.sum())
        absences = size[0, 0] * np.log((rows + smoothing) / (rows + 2 * smoothing))
        _add_absences(table.slots, table.classes, table.sums, scale, rows, smoothing, pooled.any(), absences)
        bias = np.where(pooled[0], absences[-1], absences[:-1])
        base = np.log(smoothing / (np.where(pooled, rows[-1], rows[:-1]) + smoothing))
    else:
        base = np.log(smoothing / (np.where(pooled, everything, totals) + size * smoothing))
    return SparseTerms(smoothing, np.ascontiguousarray(base), bias, pooled)


@kernel
def _add_absences(
    slots: Records, classes: Classes, sums: Floats, scale: float, rows: Floats, smoothing: float,
    pool: bool, absences: Floats,
) -> None:  # fmt: skip
    """Correct each class's sum of log(1 - p) for its stored cells. The last class is the pooled one."""
    for at in range(len(slots)):
        if slots[at]["use"] == SEEN:
            total = 0.0
            for j in range(
                np.int64(slots[at]["start"]), np.int64(slots[at]["start"]) + np.int64(slots[at]["count"])
            ):
                present, n = max(sums[j] * scale, 0.0), rows[classes[j]]
                absences[classes[j]] += np.log((max(n - present, 0.0) + smoothing) / (n + smoothing))
                total += present
            if pool:
                absences[-1] += np.log((max(rows[-1] - total, 0.0) + smoothing) / (rows[-1] + smoothing))


def gaussian_terms(moments: Moments, variance_share: float = VARIANCE_SHARE) -> GaussianTerms:
    weight, mean, m2 = map(np.ascontiguousarray, moments.net())
    floor = MIN_VARIANCE
    if moments.moments[1].any():
        # Subtraction leaves noise in the means, which must not pass for a difference between classes.
        floor += (1e-13 * float(np.abs(moments.moments[..., 1]).max())) ** 2
    terms = GaussianTerms(np.zeros(weight.shape[::-1]), np.zeros(weight.shape[::-1]))
    _gaussian_terms(weight, mean, m2, float(variance_share), floor, terms.mean, terms.variance)
    return terms


@kernel
def _gaussian_terms(
    weight: Floats, mean: Floats, m2: Floats, share: float, floor: float, means: Floats, variances: Floats
) -> None:
    classes, size = weight.shape
    largest = 0.0
    for d in range(size):
        total, heaviest = 0.0, 0
        for c in range(classes):
            total += weight[c, d]
            heaviest = c if weight[c, d] > weight[heaviest, d] else heaviest
        shift = pooled = 0.0
        for c in range(classes if total else 0):
            shift += weight[c, d] / total * (mean[c, d] - mean[heaviest, d])
        for c in range(classes):
            # Measured from one class's mean, the pooled mean of a constant is that very constant.
            means[d, c] = mean[heaviest, d] + shift
            if weight[c, d] > 0:
                pooled += m2[c, d] / total + weight[c, d] / total * (mean[c, d] - means[d, c]) ** 2
                means[d, c] = mean[c, d]
        for c in range(classes):
            variances[d, c] = m2[c, d] / weight[c, d] if weight[c, d] > 0 else pooled if total else -np.inf
        largest = max(largest, pooled)
    for d in range(size):
        for c in range(classes):
            variances[d, c] = max(variances[d, c] + max(share * largest, floor), 0.0)


def check_terms(terms: Terms, state: State) -> Terms:
    """Make sure that published terms fit the state that they are to be used with."""
    count = len(state.labels)
    require(
        terms.pi.shape == terms.tilt.shape == (count,) and bounded(terms.pi) and bounded(terms.tilt), "pi"
    )
    tuning = terms.tuning
    require(
        tuning.unit > 0
        and bounded(np.array([tuning.unit, tuning.prior, tuning.thinnest, *tuning.fields.values()])),
        "tuning",
    )
    require(tuning.fields.keys() <= state.fields.keys() - tuning.blends.keys(), "tuning")
    for name, weights in tuning.blends.items():
        is_text = name in state.tables and state.tables[name].group_mask == TEXT_GROUPS
        require(is_text and weights.shape == blend.START.shape and bounded(weights), f"blend of {name}")
    require(terms.order.ndim == 1 and ((terms.order >= 0) & (terms.order < count)).all(), "class order")
    require(terms.fields.keys() == state.fields.keys(), "theta's fields")
    for name, sums in state.fields.items():
        own = terms.fields[name]
        if isinstance(own, GaussianTerms):
            fits = isinstance(sums, Moments) and own.mean.shape == own.variance.shape == (sums.size, count)
            fits = fits and bounded(own.mean) and bounded(own.variance, 0)
        else:
            fits = isinstance(sums, Table) and own.base.shape == own.pooled.shape == sums.totals.shape
            fits = fits and own.bias.shape == (count,) and bounded(own.base) and bounded(own.bias)
            fits = fits and own.smoothing >= MIN_SMOOTHING
        require(fits, f"theta of {name}")
    return terms
