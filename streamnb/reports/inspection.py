"""What a model has learned, for people: each class's prior and its most telling features."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from ..bayes.delta import net
from ..bayes.model import Model
from ..bayes.terms import GaussianTerms
from ..features.field_types import field_type

FEW_EXAMPLES = 10


class Telling(Struct):
    field: str
    feature: str
    strength: float
    """The feature's share of the divergence between the class and the others, in nats."""


class ClassView(Struct):
    label: str
    weight: float
    pi: float
    features: list[Telling]


class Inspection(Struct):
    classes: list[ClassView]
    tuned: bool
    field_weights: dict[str, float]
    warnings: list[str]


def inspect(model: Model, top: int = 10) -> Inspection:
    found: dict[int, list[Telling]] = defaultdict(list)
    for name in model.settings.model.fields:
        finder = _telling_features if name in model.view.tables else _telling_numbers
        for place, feature, strength in finder(model, name, top):
            found[place].append(Telling(name, feature, strength))
    classes = [
        ClassView(label, weight, pi, sorted(found[place], key=lambda telling: -telling.strength)[:top])
        for label, place, weight, pi in zip(
            model.classes,
            model.terms.order.tolist(),
            model.class_weights.tolist(),
            model.pi.tolist(),
            strict=True,
        )
    ]
    return Inspection(
        classes, model.terms.tuning.changes >= 0, model.terms.tuning.fields, list(_warnings(model, classes))
    )


def _warnings(model: Model, classes: list[ClassView]) -> Iterator[str]:
    state, settings = model.view, model.settings.model
    unit = (
        float(state.net_weights.sum()) / max(state.examples, 1)
        if settings.weight and not state.forgets
        else 1
    )
    if len(classes) == 1:
        yield f'"{classes[0].label}" is the only class, so it is every answer'
    for view in classes:
        if view.weight < FEW_EXAMPLES * unit:
            yield f'"{view.label}" has too few examples ({view.weight / unit:.3g}) to be learned well'
    for name, sums in state.fields.items():
        if not (sums.rows if hasattr(sums, "rows") else sums.moments).any():
            yield f'no labeled event has had the field "{name}"'
    if not settings.keep_names:
        yield "words and categories cannot be named, since model.keep_names is false"


def sampled_values(model: Model, name: str) -> list[Any]:
    """A field's value in each row of the model's sample."""
    sample = model.view.reservoir.sample()
    return [msgspec.msgpack.decode(packed).get(name) for packed in sample.values if packed] if sample else []


def _telling_features(model: Model, name: str, top: int) -> Iterator[tuple[int, str, float]]:
    """Only the sampled rows' features have names, but a feature that tells much is seldom rare."""
    table, kind = model.view.tables[name], field_type(model.settings.model, name)
    binned = np.empty(0, np.uint64) if kind.named_by_values else table.slots["key"][table.features()]
    names = kind.names(sampled_values(model, name), binned, table.size)
    slots = table.find(np.fromiter(names, np.uint64, len(names)))
    keys, classes, sums = table.cells_of(slots[slots >= 0])
    rows, sums = net(table.rows), np.maximum(sums, 0)
    unit = rows.sum() / max(model.view.examples, 1)
    features = np.unique(keys, return_inverse=True)[1]
    own = sums / (rows[classes] + unit)
    others = (np.bincount(features, sums)[features] - sums + unit) / (rows.sum() - rows[classes] + unit)
    # A feature that is nearly as common elsewhere tells little, however often it occurs.
    strength = own * np.log(np.maximum(own / others, 1)) * np.maximum(1 - others / np.maximum(own, 1e-300), 0)
    order = np.lexsort((-strength, classes))
    rank = np.arange(len(order)) - np.searchsorted(classes[order], classes[order])
    for cell in order[(rank < top) & (strength[order] > 0)].tolist():
        yield int(classes[cell]), names[int(keys[cell])], float(strength[cell])


def _telling_numbers(model: Model, name: str, top: int) -> Iterator[tuple[int, str, float]]:
    terms, weights = model.terms.fields[name], model.view.net_weights
    assert isinstance(terms, GaussianTerms)
    if not weights.any():
        return
    overall = terms.mean @ weights / weights.sum()
    gaps = terms.mean - overall[:, None]
    spread = (terms.variance + gaps**2) @ weights / weights.sum()
    strength = np.divide(gaps**2, 2 * spread[:, None], out=np.zeros_like(gaps), where=spread[:, None] > 0)
    for place in model.terms.order.tolist():
        for d in np.argsort(-strength[:, place])[:top].tolist():
            if strength[d, place] > 0:
                feature = f"{'high' if gaps[d, place] > 0 else 'low'}, around {terms.mean[d, place]:.4g}"
                yield place, f"[{d}] {feature}" if len(gaps) > 1 else feature, float(strength[d, place])
