"""The estimator for real-valued features."""

from typing import Any

import numpy as np

from ..bayes.arrays import Floats
from ..bayes.families.gaussian import MIN_VARIANCE
from ..bayes.model import Model
from ..bayes.rows import Rows
from ..errors import ConfigError
from . import inputs
from .base import NaiveBayes, lazy
from .inputs import FIELD, Matrix


class GaussianNB(NaiveBayes):
    """For real numbers. The model is that of a single fit, however the rows were batched."""

    _kind = "number", "gaussian"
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
        family = self._model.family(FIELD)
        return family.theta(family.seen_keys()).astype(self._precision())

    @lazy
    def var_(self) -> Floats:
        return self._variances(self._variance_share).astype(self._precision())

    @lazy
    def epsilon_(self) -> float:
        largest_variance = (self._variances(1.0) - self._variances(0.0)).max()
        return max(self._variance_share * float(largest_variance), MIN_VARIANCE)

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
        return inputs.rows_of(np.arange(count + 1) * size, dimensions, inputs.dense(X).ravel(), size)

    @lazy
    def _model(self) -> Model:
        return self._learned.read_with(variance_share=self._variance_share)

    def _variances(self, share: float) -> Floats:
        return self._learned.read_with(variance_share=share).family(FIELD).other_parameters()["variance"]
