"""A batch of events, read a key at a time."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..config.model import ModelConfig

PREVIOUS_LABEL = "previous_label"


def keys_read(model: ModelConfig, labeled: bool) -> list[str]:
    """The top-level keys that a model needs of an event to learn from it, or else to answer it."""
    paths = [field.source or name for name, field in model.fields.items()]
    if labeled:
        paths += filter(
            None, [model.label, model.weight, model.time if model.half_life else None, PREVIOUS_LABEL]
        )
    else:
        paths.append(model.id)
    return list(dict.fromkeys(key for path in paths for key in (path, path.partition(".")[0])))


class Events:
    """`lookup(items, key)` gives a top-level key's value in each item, with None where it is missing."""

    def __init__(self, items: Sequence[Any], lookup: Callable[[Sequence[Any], str], list[Any]]) -> None:
        self.count = len(items)
        self._items = items
        self._lookup = lookup

    @staticmethod
    def of(events: Sequence[Mapping[str, Any]]) -> "Events":
        return Events(events, lambda items, key: [event.get(key) for event in items])

    def take(self, rows: Sequence[int]) -> "Events":
        return Events([self._items[row] for row in rows], self._lookup)

    def values(self, path: str) -> list[Any]:
        """The values at a dotted path. A key that is spelled like the whole path comes first."""
        direct = self._lookup(self._items, path)
        root, dotted, rest = path.partition(".")
        if not dotted:
            return direct
        nested = self._lookup(self._items, root)
        for step in rest.split("."):
            nested = [value.get(step) if isinstance(value, Mapping) else None for value in nested]
        return [inner if whole is None else whole for whole, inner in zip(direct, nested, strict=True)]
