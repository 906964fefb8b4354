"""The estimators whose score is linear in X."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from ..bayes.arrays import Floats, Keys, starts_of
from ..bayes.delta import Delta
from ..bayes.rows import ALL_ONES, Rows, Targets
from ..bayes.table.delta import CellDelta
from ..config.model import Field
from ..errors import ConfigError, EventError
from ..messages.quoting import quoted
from . import inputs, products
from .base import lazy
from .discrete import DiscreteNB
from .inputs import FIELD, Matrix


class CountsNB(DiscreteNB):
    _family: str

    @lazy
    def feature_count_(self) -> Floats:
        keys, classes, sums = self._learned.cells()
        counts = np.zeros((len(self.classes_), self.n_features_in_))
        counts[classes, keys] = sums
        return counts

    @lazy
    def feature_log_prob_(self) -> Floats:
        return self._model.family(FIELD).theta(self._all_keys())

    def _field(self) -> Field:
        return Field("counts", self._family, size=self.n_features_in_)

    def _check_values(self, X: Matrix, learning: bool) -> None:
        inputs.check_values(X, type(self).__name__, self._signed or not learning)

    def _checked_alpha(self) -> float | Floats:
        if np.ndim(self.alpha) == 0:
            return super()._checked_alpha()
        alpha: Floats = np.array(self.alpha, np.float64)
        if alpha.shape != (self.n_features_in_,):
            raise ConfigError(f"alpha has shape {alpha.shape}, but X has {self.n_features_in_:,} features")
        for bound in alpha.min(), alpha.max():
            inputs.at_least_zero("an item of alpha", float(bound))
        return alpha

    def _amounts(self, X: Matrix) -> Matrix:
        return X

    def _rows(self, X: Matrix) -> Rows:
        X = self._amounts(X)
        X = X if issparse(X) else csr_array(inputs.dense(X, np.float64))
        starts, keys = inputs.flat(X.indptr, np.int64), inputs.flat(X.indices, np.uint64)
        return inputs.rows_of(starts, keys, inputs.flat(X.data, np.float64), X.shape[1])

    def _fold(self, X: Matrix, targets: Targets) -> Iterator[Delta]:
        """Where rows share many features, a table adds them up faster than `fold`'s hashing."""
        count = len(targets.labels)
        if not issparse(X):
            sums = np.zeros((count, X.shape[1]))
            for span, piece in inputs.pieces(X, max(X.shape[1] // count, 1)):
                sums += _members(targets, span) @ inputs.dense(self._amounts(piece), np.float64)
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
        by_matrix = products.pays(classes * X.shape[1], X.size)
        for _, piece in inputs.pieces(X, classes if issparse(X) else max(X.shape[1], classes)):
            if by_matrix:
                empty_row = self._learned.derived("intercept", lambda: self._score_of(0))
                scores = (products.scores if issparse(X) else np.dot)(self._amounts(piece), self._slopes())
                scores += empty_row
                yield scores
            else:
                yield self._score_rows(self._rows(piece), joint)

    def _slopes(self) -> Floats:
        """Shape (features, classes)."""
        return self._learned.derived("slopes", lambda: self._feature_scores(self._all_keys()))

    def _all_keys(self) -> Keys:
        return np.arange(self.n_features_in_, dtype=np.uint64)

    def _score_of(self, ones: int) -> Floats:
        """Of a row that begins with this many ones."""
        row = inputs.rows_of(
            np.array([0, ones]), np.arange(ones, dtype=np.uint64), ALL_ONES, self.n_features_in_
        )
        scores: Floats = self._score_rows(row, joint=True)[0]
        return scores


def _members(targets: Targets, span: slice) -> Matrix:
    """Shape (classes, rows): each row's weight, in its class."""
    classes, count = targets.classes[span], len(targets.labels)
    rows = np.argsort(classes.astype(np.uint16), kind="stable")
    starts = starts_of(np.bincount(classes, minlength=count))
    # With 64-bit indices here, SciPy would copy those of the matrix that this one multiplies.
    index = np.int32 if len(rows) < 2**31 else np.int64
    return csr_array(
        (targets.weights[span][rows], rows.astype(index), starts.astype(index)), (count, len(rows))
    )


class MultinomialNB(CountsNB):
    """For counts, such as those of words. `alpha` is one number, or one for each feature."""

    _family = "multinomial"

    def __init__(
        self, *, alpha: Any = 1.0, force_alpha: bool = True, fit_prior: bool = True, class_prior: Any = None
    ) -> None:
        self.alpha, self.force_alpha = alpha, force_alpha
        self.fit_prior, self.class_prior = fit_prior, class_prior


class ComplementNB(CountsNB):
    """For counts in classes of very unequal size. The prior plays no part, unless there is only one class."""

    _family = "complement"

    def __init__(
        self,
        *,
        alpha: Any = 1.0,
        force_alpha: bool = True,
        fit_prior: bool = True,
        class_prior: Any = None,
        norm: bool = False,
    ) -> None:
        self.alpha, self.force_alpha = alpha, force_alpha
        self.fit_prior, self.class_prior = fit_prior, class_prior
        self.norm = norm

    @lazy
    def feature_all_(self) -> Floats:
        keys, _, sums = self._learned.cells()
        return np.bincount(keys.astype(np.int64), sums, self.n_features_in_).astype(np.float64)

    @lazy
    def feature_log_prob_(self) -> Floats:
        return (self._slopes() / self._norms() if self._normed else self._slopes()).T

    def _settle(self, classes: int) -> None:
        super()._settle(classes)
        self._normed = inputs.flag("norm", self.norm)

    def _log_prior(self) -> Floats:
        return super()._log_prior() if len(self.classes_) == 1 else np.zeros(len(self.classes_))

    def _norms(self) -> Floats:
        """The sum of each class's weights. With one feature that is 0, so 1 stands in."""
        size = self.n_features_in_
        return self._learned.derived("norms", lambda: self._score_of(size) if size > 1 else np.ones(1))

    def _log_likelihoods(self, X: Matrix, joint: bool) -> Iterator[Floats]:
        for scores in super()._log_likelihoods(X, joint or self._normed):
            yield scores / self._norms() if self._normed else scores


class BernoulliNB(CountsNB):
    """For features that are present or absent. A value above `binarize` is present."""

    _family = "bernoulli"
    _signed = True

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        force_alpha: bool = True,
        binarize: float | None = 0.0,
        fit_prior: bool = True,
        class_prior: Any = None,
    ) -> None:
        self.alpha, self.force_alpha = alpha, force_alpha
        self.fit_prior, self.class_prior = fit_prior, class_prior
        self.binarize = binarize

    def _checked_alpha(self) -> float:
        return inputs.at_least_zero("alpha", self.alpha)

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
        X = _summed(X)
        return csr_array(((X.data > self.binarize).astype(np.float64), X.indices, X.indptr), X.shape)


def _summed(X: Matrix) -> Matrix:
    """A sparse matrix may hold one cell in several entries, and SciPy would tidy the caller's own."""
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X
