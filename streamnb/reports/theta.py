"""A field's theta, with the names of its features."""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
from numpy.typing import DTypeLike

from ..bayes.arrays import Floats, Keys
from ..bayes.model import Model
from ..features.field_types import field_type
from ..features.tokens import index_keys
from ..messages.plain_values import name_of


class FeatureName(str):
    """A name that carries its key, so that it finds its column even where it is only a description."""

    key: int


class Theta:
    """One field's parameters, with a row for each class in sorted order and a column for each feature.

    They are log probabilities, negated for complement, or for a Gaussian field the means. `theta["word"]`
    gives one feature's column, and `numpy.asarray(theta)` all of them. A Gaussian feature is asked for by its
    dimension, and a binned one by a number, or in a list by (dimension, number).

    `in`, `len` and iteration are over the features, as for a dict. One that cannot be named is shown by its key.
    """

    def __init__(self, model: Model, name: str) -> None:
        self._model, self._name = model, name
        self._type = field_type(model.settings.model, name)

    def __getitem__(self, feature: Any) -> Floats:
        if not len(keys := self._find(feature)):
            raise KeyError(feature)
        return self._model.family(self._name).theta(keys)[:, 0]

    def __contains__(self, feature: object) -> bool:
        return bool(len(self._find(feature)))

    def __len__(self) -> int:
        return len(self.keys)

    def __iter__(self) -> Iterator[str | int]:
        """In the order of the matrix's columns."""
        keys = self.keys
        if self._type.field.traits.dense:
            yield from keys.tolist()
            return
        names = self.names(keys)
        for key in keys.tolist():
            name = FeatureName(names.get(key, f"#{key:016x}"))
            name.key = key
            yield name

    @property
    def positions(self) -> int:
        """How many features the field has by its size alone, seen or not."""
        return self._model.view.fields[self._name].size if self._type.indexed else 0

    @property
    def keys(self) -> Keys:
        """The key behind each column of the matrix: positions in order, then every other feature seen."""
        positions = index_keys(np.arange(self.positions))
        return np.concatenate(
            [positions, np.setdiff1d(self._model.family(self._name).seen_keys(), positions)]
        )

    @property
    def variance(self) -> Floats:
        """Of a Gaussian field."""
        others = self._model.family(self._name).other_parameters()
        if "variance" not in others:
            raise AttributeError(f"a {self._type.field.family} field has no variance")
        return others["variance"]

    def matrix(self) -> Floats:
        return self._model.family(self._name).theta(self.keys)

    def names(self, keys: Keys | None = None) -> dict[int, str]:
        """Key to name, for these keys or else for all. A hashed feature has a name only if a sampled row has it."""
        sums, values = self._model.view.fields[self._name], []
        if not self._type.named_by_values:
            keys = self._model.family(self._name).seen_keys() if keys is None else keys
        elif sample := self._model.view.reservoir.sample():
            values = [msgspec.msgpack.decode(packed).get(self._name) for packed in sample.values if packed]
        names = self._type.names(values, np.empty(0, np.uint64) if keys is None else keys, sums.size)
        if keys is not None and (count := self.positions) <= len(keys):
            names |= zip(index_keys(np.arange(count)).tolist(), map(str, range(count)), strict=True)
        return names

    def _find(self, feature: Any) -> Keys:
        """The feature's key in an array, which is empty if theta has no column for it."""
        try:
            named = isinstance(feature, FeatureName)
            keys = np.array([feature.key], np.uint64) if named else self._type.key_of(feature)
            name = name_of(feature) if self.positions else ""
            is_position = name.isdecimal() and name == str(int(name)) and int(name) < self.positions
        except (TypeError, ValueError, OverflowError):
            return np.empty(0, np.uint64)
        return keys if is_position else keys[self._model.family(self._name).has_seen(keys)]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Any:
        return np.asarray(self.matrix(), dtype)

    def __repr__(self) -> str:
        return f"<theta of {self._name!r}: {self._type.field.family}, {len(self._model.classes)} classes>"
