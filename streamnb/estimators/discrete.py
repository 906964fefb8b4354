"""The parameters and the prior that all but the Gaussian estimator have in common."""

import warnings
from typing import Any

import numpy as np

from ..bayes.arrays import Floats, Keys
from ..bayes.delta import CellDelta, Delta
from ..bayes.model import Model
from ..bayes.terms import MIN_SMOOTHING
from . import inputs
from .base import NaiveBayes, lazy
from .inputs import FIELD

# Too small to change any sum or probability.
TRACE = 1e-200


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

    def _scorer(self) -> Model:
        return self._learned.scorer(float(self._alpha.min()), self._pseudo_counts())

    def _pseudo_counts(self) -> list[Delta]:
        """What to add to the sums so that the core, which has one smoothing, reads them as scikit-learn does."""
        # The core gives a class without rows the statistics of all classes, and scikit-learn uniform ones.
        learned = self._learned
        empty = learned.names(learned.classes[learned.class_weights == 0])
        return [self._for_each(empty, self._trace_keys(), TRACE)] if empty else []

    def _trace_keys(self) -> Keys:
        return np.empty(0, np.uint64)

    def _for_each(self, names: list[str], keys: Keys, sums: float | Floats) -> Delta:
        """The same cells in each of these classes."""
        count = len(names)
        cells = CellDelta(
            self.n_features_in_,
            np.outer([TRACE, 0], np.ones(count)),
            np.tile(keys, count),
            np.repeat(np.arange(count, dtype=np.uint16), len(keys)),
            np.tile(np.broadcast_to(sums, keys.shape), count),
        )
        return Delta(names, np.zeros((2, count)), {FIELD: cells})
