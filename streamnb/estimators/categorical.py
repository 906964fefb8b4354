"""The estimator for features that are category numbers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from ..bayes.arrays import Floats, Ints, Keys, starts_of
from ..bayes.model import Model
from ..bayes.rows import ALL_ONES, BINNED_GROUPS, Rows
from ..errors import ConfigError, EventError
from ..features.ragged import positions
from ..messages.quoting import quoted
from . import inputs, products
from .base import DiscreteNB, lazy
from .inputs import FIELD, Matrix

# Every category up to a feature's highest takes room, seen or not.
MAX_CATEGORIES = 1 << 24
_FEW_VALUES = 4096
_SHIFT = np.uint64(BINNED_GROUPS.bit_length())


@dataclass(kw_only=True, eq=False, repr=False)
class CategoricalNB(DiscreteNB):
    """For categories numbered from 0. One beyond `n_categories_` is skipped when predicting."""

    min_categories: Any = None

    # A binned list is a categorical distribution in each dimension, and here a category is its own bin.
    _kind = "number", "binned"

    @lazy
    def n_categories_(self) -> Ints:
        features, categories = _parts(self._learned.cells()[0])
        counts = self._fewest.copy()
        np.maximum.at(counts, features, categories + 1)
        return counts

    @lazy
    def category_count_(self) -> list[Floats]:
        keys, classes, sums = self._learned.cells()
        features, categories = _parts(keys)
        starts = starts_of(self.n_categories_)
        counts = np.zeros((len(self.classes_), starts[-1]))
        counts[classes, starts[features] + categories] = sums
        return self._by_feature(counts)

    @lazy
    def feature_log_prob_(self) -> list[Floats]:
        return self._by_feature(self._category_scores.T)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = True
        return tags

    def _settle(self, classes: int) -> None:
        super()._settle(classes)
        size = self.n_features_in_
        fewest = np.asarray(1 if self.min_categories is None else self.min_categories)
        if (
            fewest.dtype.kind not in "iu"
            or fewest.shape not in ((), (1,), (size,))
            or not 1 <= fewest.min() <= fewest.mean() <= MAX_CATEGORIES / size
        ):
            raise ConfigError(
                f"min_categories is {quoted(fewest.tolist())}, but must be a whole number from 1 to "
                f"{MAX_CATEGORIES // size:,}, or one for each of the {size:,} features"
            )
        self._fewest: Ints = np.broadcast_to(fewest, size).astype(np.int64)

    def _check_values(self, X: Matrix, learning: bool) -> None:
        super()._check_values(X, learning)
        if learning and (total := float(X.max(axis=0).sum(dtype=np.float64)) + X.shape[1]) > MAX_CATEGORIES:
            raise EventError(
                f"X's category numbers span {total:,.0f} categories in all, and the most is {MAX_CATEGORIES:,}. "
                "Number each feature's categories from 0, as OrdinalEncoder does."
            )

    def _rows(self, X: Matrix, amounts: Floats = ALL_ONES) -> Rows:
        count, size = X.shape
        categories = np.minimum(inputs.dense(X), MAX_CATEGORIES).astype(np.int64)
        keys = _keys(np.arange(size), categories).ravel()
        return inputs.rows_of(np.arange(count + 1) * size, keys, amounts, size)

    def _log_likelihoods(self, X: Matrix, joint: bool) -> Iterator[Floats]:
        """A batch that is large beside the model looks its scores up in a table of every category's."""
        counts, classes = self.n_categories_, len(self.classes_)
        by_table = X.size >= _FEW_VALUES and products.pays(int(counts.sum()) * classes, X.size)
        for _, piece in inputs.pieces(X, max(X.shape[1], classes)):
            categories = piece.toarray() if issparse(piece) else piece
            # A category that is unknown counts zero times.
            amounts = (categories < counts).ravel().astype(np.float64)
            if by_table:
                table = self._category_scores
                columns = np.minimum(categories, counts - 1).astype(np.int32)
                columns += starts_of(counts)[:-1].astype(np.int32)
                starts = np.arange(0, columns.size + 1, X.shape[1], dtype=np.int32)
                one_hot = csr_array((amounts, columns.ravel(), starts), (len(columns), len(table)))
                yield products.scores(one_hot, table)
            else:
                yield self._score_rows(self._rows(categories, amounts), joint)

    @lazy
    def _category_scores(self) -> Floats:
        """Shape (categories, classes)."""
        keys = _keys(*positions(self.n_categories_))
        return np.ascontiguousarray(self._model.family(FIELD).feature_scores(keys))

    @lazy
    def _model(self) -> Model:
        return self._learned.read_with(smoothing=np.atleast_1d(self._alpha), bins=self.n_categories_)

    def _by_feature(self, table: Floats) -> list[Floats]:
        return np.split(table, starts_of(self.n_categories_)[1:-1], axis=1)


def _keys(features: Ints, categories: Ints) -> Keys:
    keys: Keys = categories.view(np.uint64) << _SHIFT | features.view(np.uint64)
    return keys


def _parts(keys: Keys) -> tuple[Ints, Ints]:
    return (keys & np.uint64(BINNED_GROUPS)).view(np.int64), (keys >> _SHIFT).view(np.int64)
