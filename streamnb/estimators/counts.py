"""The estimators whose score is linear in X."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csc_array, csr_array, issparse

from ..bayes.arrays import Floats, Keys
from ..bayes.delta import Delta
from ..bayes.model import Model
from ..bayes.rows import ALL_ONES, Rows, Targets
from ..bayes.table.delta import CellDelta
from ..errors import EventError
from ..messages.quoting import quoted
from . import inputs, products
from .base import DiscreteNB, lazy
from .inputs import FIELD, Matrix


class CountsNB(DiscreteNB):
    @lazy
    def feature_count_(self) -> Floats:
        keys, classes, sums = self._learned.cells()
        counts = np.zeros((len(self.classes_), self.n_features_in_))
        counts[classes, keys] = sums
        return counts

    @lazy
    def feature_log_prob_(self) -> Floats:
        return self._model.family(FIELD).theta(self._all_keys())

    def _check_values(self, X: Matrix, learning: bool) -> None:
        inputs.check_values(X, type(self).__name__, self._signed or not learning)

    def _amounts(self, X: Matrix) -> Matrix:
        return X

    def _rows(self, X: Matrix) -> Rows:
        X = self._amounts(X)
        X = X if issparse(X) else csr_array(inputs.dense(X))
        starts, keys = inputs.flat(X.indptr, np.int64), inputs.flat(X.indices, np.uint64)
        return inputs.rows_of(starts, keys, inputs.flat(X.data, np.float64), X.shape[1])

    def _fold(self, X: Matrix, targets: Targets) -> Iterator[Delta]:
        """Where rows share many features, a table adds them up faster than `fold`'s hashing."""
        count = len(targets.labels)
        if not issparse(X):
            sums = np.zeros((count, X.shape[1]))
            for span, piece in inputs.pieces(X, max(X.shape[1] // count, 1)):
                sums += _members(targets, span) @ inputs.dense(self._amounts(piece))
            sums = sums.T
        elif products.pays(count * X.shape[1], X.nnz):
            sums = products.sums(self._amounts(X), targets.classes, targets.weights, count)
        else:
            yield self._fold_rows(X, targets, slice(None))
            return
        places = np.flatnonzero(sums != 0)
        keys = places // count
        weights = np.zeros((2, count))
        weights[0] = np.bincount(targets.classes, targets.weights, count)
        classes = (places - keys * count).astype(np.uint16)
        cells = CellDelta(X.shape[1], weights, keys.view(np.uint64), classes, sums.ravel()[places])
        rows = int(np.count_nonzero(targets.weights))
        yield Delta(targets.labels, weights, {FIELD: cells}, rows, rows)

    def _log_likelihoods(self, X: Matrix, joint: bool) -> Iterator[Floats]:
        """A batch that is large beside the model is multiplied by a table of every feature's scores."""
        classes = len(self.classes_)
        by_table = products.pays(classes * X.shape[1], X.size)
        for _, piece in inputs.pieces(X, classes if issparse(X) else max(X.shape[1], classes)):
            if by_table:
                scores = products.scores(self._amounts(piece), self._slopes)
                yield np.add(scores, self._intercept, out=scores)
            else:
                yield self._score_rows(self._rows(piece), joint)

    @lazy
    def _model(self) -> Model:
        return self._learned.read_with(smoothing=np.atleast_1d(self._alpha))

    @lazy
    def _slopes(self) -> Floats:
        """Shape (features, classes)."""
        return np.ascontiguousarray(self._model.family(FIELD).feature_scores(self._all_keys()))

    @lazy
    def _intercept(self) -> Floats:
        return self._score_of(0)

    def _all_keys(self) -> Keys:
        return np.arange(self.n_features_in_, dtype=np.uint64)

    def _score_of(self, ones: int) -> Floats:
        """Of a row that begins with this many ones."""
        row = inputs.rows_of(np.array([0, ones]), self._all_keys()[:ones], ALL_ONES, self.n_features_in_)
        scores: Floats = self._score_rows(row, joint=True)[0]
        return scores


def _members(targets: Targets, span: slice) -> Matrix:
    """Shape (classes, rows): each row's weight, in its class."""
    classes, weights = targets.classes[span], targets.weights[span]
    return csc_array((weights, classes, np.arange(len(classes) + 1)), (len(targets.labels), len(classes)))


class MultinomialNB(CountsNB):
    """For counts, such as those of words. `alpha` is one number, or one for each feature."""

    _kind = "counts", "multinomial"
    _alpha_by_feature = True


@dataclass(kw_only=True, eq=False, repr=False)
class ComplementNB(CountsNB):
    """For counts in classes of very unequal size. The prior plays no part, unless there is only one class."""

    norm: bool = False

    _kind = "counts", "complement"
    _alpha_by_feature = True

    @lazy
    def feature_all_(self) -> Floats:
        keys, _, sums = self._learned.cells()
        return np.bincount(keys.astype(np.int64), sums, self.n_features_in_).astype(np.float64)

    @lazy
    def feature_log_prob_(self) -> Floats:
        return (self._slopes / self._norms if self._normed else self._slopes).T

    def _settle(self, classes: int) -> None:
        super()._settle(classes)
        self._normed = inputs.flag("norm", self.norm)

    @lazy
    def _norms(self) -> Floats:
        """The sum of each class's weights. With one feature that is 0, so 1 stands in."""
        return self._score_of(self.n_features_in_) if self.n_features_in_ > 1 else np.ones(1)

    def _scores(self, X: Matrix, joint: bool) -> Iterator[Floats]:
        for scores in self._log_likelihoods(X, joint or self._normed):
            if self._normed:
                scores /= self._norms
            yield scores + self._log_prior if len(self.classes_) == 1 else scores


@dataclass(kw_only=True, eq=False, repr=False)
class BernoulliNB(CountsNB):
    """For features that are present or absent. A value above `binarize` is present."""

    binarize: float | None = 0.0

    _kind = "counts", "bernoulli"
    _signed = True

    def _counting(self) -> dict[str, Any]:
        return super()._counting() | {"binarize": self.binarize}

    def _check_values(self, X: Matrix, learning: bool) -> None:
        super()._check_values(X, learning)
        if self.binarize is not None:
            inputs.at_least_zero("binarize", self.binarize)
        elif (values := X.data if issparse(X) else X).size and not 0 <= values.min() <= values.max() <= 1:
            odd = values[(values < 0) | (values > 1)][0].item()
            raise EventError(f"X has {quoted(odd)}, but with binarize=None a value must be from 0 to 1")

    def _amounts(self, X: Matrix) -> Matrix:
        if self.binarize is None:
            return X
        if not issparse(X):
            return (self.binarize < X).astype(np.float64)
        if not X.has_canonical_format:
            # One cell may be held in several entries, and SciPy would add them up in the caller's own matrix.
            X = X.copy()
            X.sum_duplicates()
        return csr_array(((X.data > self.binarize).astype(np.float64), X.indices, X.indptr), X.shape)
