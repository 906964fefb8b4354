"""The estimator for real-valued features."""

from typing import Any

import numpy as np

from ..bayes.arrays import Floats
from ..bayes.families.moments import Moments
from ..bayes.model import Model
from ..bayes.rows import Rows
from ..bayes.terms import MIN_VARIANCE, GaussianTerms, gaussian_terms
from ..config.model import Field
from ..errors import ConfigError
from . import inputs
from .base import NaiveBayes, lazy
from .inputs import FIELD, Matrix


class GaussianNB(NaiveBayes):
    """For real numbers. The model is that of a single fit, however the rows were batched."""

    _signed = True
    _single = False
    """Whether the first X was float32, as the learned attributes then are. The sums are always float64."""

    def __init__(self, *, priors: Any = None, var_smoothing: float = 1e-9) -> None:
        self.priors, self.var_smoothing = priors, var_smoothing

    @lazy
    def class_prior_(self) -> Floats:
        return self._prior().astype(self._precision())

    @lazy
    def theta_(self) -> Floats:
        return self._by_class(self._terms(self._variance_share).mean)

    @lazy
    def var_(self) -> Floats:
        return self._by_class(self._terms(self._variance_share).variance)

    @lazy
    def epsilon_(self) -> float:
        largest_variance = (self._terms(1).variance - self._terms(0).variance).max()
        return max(self._variance_share * float(largest_variance), MIN_VARIANCE)

    def _field(self) -> Field:
        return Field("number", "gaussian", size=self.n_features_in_)

    def _settle(self, classes: int) -> None:
        self._variance_share = inputs.at_least_zero("var_smoothing", self.var_smoothing)
        self._given_prior = None if self.priors is None else inputs.shares("priors", self.priors, classes)
        if self._given_prior is not None and not np.isclose(total := self._given_prior.sum(), 1):
            raise ConfigError(f"priors add up to {total:g}, but must add up to 1")

    def _check_values(self, X: Matrix, learning: bool) -> None:
        super()._check_values(X, learning)
        if not self.__sklearn_is_fitted__():
            self._single = X.dtype == np.float32

    def _precision(self, X: Matrix = None) -> type:
        return np.float32 if self._single and (X is None or X.dtype == np.float32) else np.float64

    def _rows(self, X: Matrix) -> Rows:
        count, size = X.shape
        dimensions = np.tile(np.arange(size, dtype=np.uint64), count)
        return inputs.rows_of(
            np.arange(count + 1) * size, dimensions, inputs.dense(X, np.float64).ravel(), size
        )

    def _scorer(self) -> Model:
        return self._learned.scorer(gaussian=self._terms(self._variance_share))

    def _terms(self, variance_share: float) -> GaussianTerms:
        moments = self._learned.model.state.fields[FIELD]
        assert isinstance(moments, Moments)
        return gaussian_terms(moments, variance_share)

    def _by_class(self, table: Floats) -> Floats:
        return table.T[self._learned.places].astype(self._precision())
