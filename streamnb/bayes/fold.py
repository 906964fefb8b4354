"""Folding: rows to a delta."""

import numpy as np

from ..config.model import ModelConfig
from .delta import Delta, FieldDelta
from .families.registry import family_named
from .rows import Rows, Targets
from .sample import Sample
from .sums import Folding


def fold(model: ModelConfig, rows: Rows, targets: Targets, sample: Sample | None = None) -> Delta:
    weights, latest_s = targets.weights, None
    if model.half_life_s and targets.times_s is not None and len(weights):
        latest_s = float(targets.times_s.max())
        weights = weights * np.exp2((targets.times_s - latest_s) / model.half_life_s)
    folding = Folding(targets, weights)
    by_family: dict[str, list[str]] = {}
    for name, field in model.fields.items():
        by_family.setdefault(field.family, []).append(name)
    fields: dict[str, FieldDelta] = {}
    for family, names in by_family.items():
        fields |= family_named(family).fold_together(names, rows, folding)
    examples = len(weights) - 2 * folding.removed
    return Delta(
        targets.labels, folding.class_weights, fields, examples, len(weights), 0, latest_s, latest_s, sample
    )
