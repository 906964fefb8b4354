"""A model's labels, pi and theta as plain values, of bounded size however large the model is."""

from typing import Any

import numpy as np

from ..bayes.model import Model
from ..features.field_types import field_type
from ..features.tokens import index_keys
from .inspection import sampled_values
from .theta import Theta


def parameters(model: Model, max_values: int) -> dict[str, Any]:
    """Each field's theta has a row for each label and a column for each of its `features`.

    A field with more than `max_values` of them gives its commonest features, and counts the rest in `omitted`.
    """
    most = max(max_values // max(len(model.classes), 1), 1)
    fields = {name: _field(model, name, most) for name in model.settings.model.fields}
    return {
        "labels": model.classes,
        "pi": model.pi.tolist(),
        "theta": {name: field.pop("theta") for name, field in fields.items()},
        "fields": fields,
    }


def _field(model: Model, name: str, most: int) -> dict[str, Any]:
    field, theta = model.settings.model.fields[name], Theta(model, name)
    facts: dict[str, Any] = {"type": field.type, "family": field.family}
    if field.family == "gaussian":
        return facts | {"theta": theta.matrix().tolist(), "variance": theta.variance.tolist()}
    table, kind = model.view.tables[name], field_type(model.settings.model, name)
    positions = table.size if kind.indexed else 0
    if 0 < positions <= most:
        keys, count = theta.keys, positions
        names = dict(zip(index_keys(np.arange(positions)).tolist(), map(str, range(positions)), strict=True))
    else:
        slots = table.features()
        keys, names = table.slots["key"][slots][np.argsort(-table.magnitudes(slots), kind="stable")], {}
        keys = keys[table.find(keys) >= 0]
        count = max(positions, len(keys))
    keys = keys[:most]
    names = kind.names(sampled_values(model, name), keys, table.size) | names
    return facts | {
        "theta": theta.of_keys(keys).tolist(),
        "features": [names.get(key) for key in keys.tolist()],
        "keys": [f"{key:016x}" for key in keys.tolist()],
        "omitted": max(count - len(keys), 0),
    }
