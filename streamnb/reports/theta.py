"""A field's theta, read through the scoring path."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ..bayes.arrays import Floats, Keys
from ..bayes.model import Model
from ..bayes.rows import ALL_ONES
from ..bayes.terms import GaussianTerms
from ..features.field_types import field_type
from ..features.tokens import index_keys


class Theta:
    """One field's parameters, with a row for each class in sorted order.

    They are log probabilities, negated for complement, or for a Gaussian field the means. `theta["word"]`
    gives one feature's column, and `numpy.asarray(theta)` all of them. A binned feature is asked for by
    a number, or in a list by (dimension, number).
    """

    def __init__(self, model: Model, name: str) -> None:
        self._model, self._name = model, name
        self._field = model.settings.model.fields[name]
        self._type = field_type(model.settings.model, name)

    def __getitem__(self, feature: Any) -> Floats:
        if self._field.family == "gaussian":
            return self.matrix()[:, feature]
        keys = self._type.key_of(feature)
        table = self._model.view.tables[self._name]
        if not len(keys) or (table.find(keys)[0] < 0 and not (self._type.indexed and table.size)):
            raise KeyError(feature)
        return self.of_keys(keys)[:, 0]

    @property
    def keys(self) -> Keys:
        """The hash behind each column of the matrix: positions in order, or else every feature seen."""
        table = self._model.view.tables[self._name]
        seen = np.sort(table.slots["key"][table.features()])
        seen = seen[table.find(seen) >= 0]
        if not self._type.indexed or not table.size:
            return seen
        positions = index_keys(np.arange(table.size))
        return np.concatenate([positions, np.setdiff1d(seen, positions)])

    @property
    def variance(self) -> Floats:
        """Of a Gaussian field."""
        terms = self._model.terms.fields[self._name]
        if not isinstance(terms, GaussianTerms):
            raise AttributeError(f"a {self._field.family} field has no variance")
        return terms.variance.T[self._model.terms.order]

    def matrix(self) -> Floats:
        terms = self._model.terms.fields[self._name]
        return (
            terms.mean.T[self._model.terms.order]
            if isinstance(terms, GaussianTerms)
            else self.of_keys(self.keys)
        )

    def of_keys(self, keys: Keys) -> Floats:
        scores = self._model.feature_scores(self._name, keys, ALL_ONES).T
        # A Bernoulli feature scores its log odds.
        return -np.logaddexp(0, -scores) if self._field.family == "bernoulli" else scores

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Any:
        return np.asarray(self.matrix(), dtype)

    def __repr__(self) -> str:
        return f"<theta of {self._name!r}: {self._field.family}, {len(self._model.classes)} classes>"
