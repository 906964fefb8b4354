"""A model's labels, pi and theta as plain values, of bounded size however large the model is."""

from typing import Any

from ..bayes.model import Model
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
    field, family, theta = model.settings.model.fields[name], model.family(name), Theta(model, name)
    facts: dict[str, Any] = {"type": field.type, "family": field.family}
    if field.traits.dense:
        others = {what: values.tolist() for what, values in family.other_parameters().items()}
        return facts | {"theta": theta.matrix().tolist()} | others
    every = theta.keys if 0 < theta.positions <= most else family.seen_keys()
    keys = every[:most]
    names = theta.names(keys)
    return facts | {
        "theta": family.theta(keys).tolist(),
        "features": [names.get(key) for key in keys.tolist()],
        "keys": [f"{key:016x}" for key in keys.tolist()],
        "omitted": max(theta.positions, len(every)) - len(keys),
    }
