"""The parameters and the prior that all but the Gaussian estimator have in common."""

import warnings
from typing import Any

import numpy as np

from ..bayes.arrays import Floats
from ..bayes.families.family import MIN_SMOOTHING
from . import inputs
from .base import NaiveBayes, lazy


class DiscreteNB(NaiveBayes):
    alpha: Any
    force_alpha: bool
    fit_prior: bool
    class_prior: Any

    @lazy
    def class_log_prior_(self) -> Floats:
        return NaiveBayes._log_prior(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True
        return tags

    def _settle(self, classes: int) -> None:
        alpha = self._checked_alpha()
        if not inputs.flag("force_alpha", self.force_alpha) and np.min(alpha) < MIN_SMOOTHING:
            warnings.warn(f"an alpha below {MIN_SMOOTHING:g} counts as {MIN_SMOOTHING:g}", stacklevel=7)
        self._alpha = np.maximum(alpha, MIN_SMOOTHING)
        self._given_prior = (
            None if inputs.flag("fit_prior", self.fit_prior) else np.full(classes, 1 / classes)
        )
        if self.class_prior is not None:
            self._given_prior = inputs.shares("class_prior", self.class_prior, classes)

    def _checked_alpha(self) -> float | Floats:
        return inputs.at_least_zero("alpha", self.alpha)

    def _options(self) -> dict[str, Any]:
        return {"smoothing": np.array(self._alpha, np.float64, ndmin=1)}
