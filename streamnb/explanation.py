"""Why the winner beat the runner-up."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from .bayes.arrays import Floats, Ints
from .bayes.model import Model
from .bayes.rows import Column, Rows
from .bayes.terms import SparseTerms
from .features.events import Events
from .features.names import feature_names

SHOWN = 20
_SCORES_AT_ONCE = 1 << 18


class Contribution(Struct, gc=False):
    field: str | None
    """None in the last entry of a shortened list, which stands for all the others."""
    feature: str
    weight: float
    """Above zero, it speaks for the winner."""


class Explanation(Struct):
    """`prior` and the weights of `contributions`, largest in size first, add up to `margin`."""

    against: str | None
    """The runner-up, or None if the model has one class."""
    margin: float
    """The log of the winner's probability over the runner-up's."""
    prior: float
    contributions: list[Contribution]


def explain(model: Model, events: Events, rows: Rows, shown: int | None = SHOWN) -> list[Explanation]:
    """`rows` are the events' own."""
    classes, terms = model.classes, model.terms
    result = model.predict(rows, 2)
    if len(classes) < 2:
        return [Explanation(None, 0.0, 0.0, []) for _ in range(rows.count)]
    pairs = result.top_classes
    winner, rival = terms.order[pairs].T
    prior = terms.pi[winner] - terms.pi[rival] + (terms.tilt[winner] - terms.tilt[rival]) * (result.known > 0)

    sums: list[dict[tuple[str, str], float]] = [{} for _ in range(rows.count)]
    for name, column in rows.columns.items():
        for row, feature, weight in _contributions(model, name, events, column, pairs):
            sums[row][name, feature] = sums[row].get((name, feature), 0.0) + weight
    explanations = []
    for row, (against, lead) in enumerate(zip(pairs[:, 1].tolist(), prior.tolist(), strict=True)):
        ranked = sorted(sums[row].items(), key=lambda item: -abs(item[1]))
        listed = [Contribution(field, feature, weight) for (field, feature), weight in ranked[:shown]]
        if rest := ranked[len(listed) :]:
            listed.append(Contribution(None, f"{len(rest)} more", sum(weight for _, weight in rest)))
        explanations.append(Explanation(classes[against], lead + sum(sums[row].values()), lead, listed))
    return explanations


def _contributions(
    model: Model, name: str, events: Events, column: Column, pairs: Ints
) -> Iterator[tuple[int, str, float]]:
    field, terms = model.settings.model.fields[name], model.terms.fields[name]
    names = feature_names(field, events.values(field.source or name), column.keys, model.sizes.get(name, 0))
    owners, amounts = column.row_of_each(), model.likelihood(name).amounts(column)
    weights: Floats = np.empty(len(owners))
    step = _SCORES_AT_ONCE // len(model.view.labels) + 1
    for first in range(0, len(owners), step):
        span = slice(first, first + step)
        scores = model.feature_scores(name, column.keys[span], amounts[span], relative=True)
        both = np.take_along_axis(scores, pairs[owners[span]], axis=1)
        weights[span] = both[:, 0] - both[:, 1]
    counted = weights != 0
    features = [names.get(key, "") for key in column.keys[counted].tolist()]
    if field.family == "gaussian":
        features = [
            f"{place} {value:g}".strip()
            for place, value in zip(features, amounts[counted].tolist(), strict=True)
        ]
    yield from zip(owners[counted].tolist(), features, weights[counted].tolist(), strict=True)
    if isinstance(terms, SparseTerms) and terms.bias.any():
        bias = terms.bias[model.terms.order[pairs]] * model.terms.tuning.fields.get(name, 1.0)
        for row in np.flatnonzero(column.present).tolist():
            yield row, "(absent features)", float(bias[row, 0] - bias[row, 1])
