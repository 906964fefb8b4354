"""What the five estimators share: fitting, merging, and the way from scores to answers."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from msgspec.structs import replace
from scipy.special import log_softmax, softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import validate_data

from ..bayes.arrays import Floats
from ..bayes.delta import Delta, fold
from ..bayes.families.family import MIN_SMOOTHING
from ..bayes.model import Model
from ..bayes.rows import Rows, Targets
from ..config.model import Field
from ..errors import ConfigError, EventError
from ..messages.quoting import quoted
from . import inputs
from .inputs import LabelArray, Matrix
from .learned import Learned

T = TypeVar("T")


class lazy(Generic[T]):
    """A read-only attribute, worked out when it is first read and kept until the estimator learns more."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, estimator: Any, owner: type | None = None) -> T:
        if estimator is None:
            return self  # type: ignore[return-value]
        learned = estimator._fitted()
        with learned.lock:
            if self not in learned.derived:
                learned.derived[self] = _read_only(self._compute(estimator))
            value: T = learned.derived[self]
            return value

    def __set__(self, estimator: Any, value: T) -> None:
        raise AttributeError(f"{self._compute.__name__} follows from what was learned, and cannot be set")


def _read_only(value: T) -> T:
    for array in value if isinstance(value, list) else [value]:
        if isinstance(array, np.ndarray):
            array.flags.writeable = False
    return value


class NaiveBayes(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A subclass gives `_kind`, `_settle`, `_rows` and `_model`, and may add faster ways to fold and to score."""

    _kind: ClassVar[tuple[Any, str]]
    """The type and the family of the one field that X is learned as."""
    _learned: Learned
    _given_prior: Floats | None
    """None where the prior is the classes' shares."""
    _signed = False
    """Whether X may be negative."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from scratch. If the input is refused, the estimator stays as it was."""
        return self._learn(X, y, None, sample_weight, afresh=True)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn more. A class may appear at any time, unless `classes` has listed them all."""
        return self._learn(X, y, classes, sample_weight, afresh=not self.__sklearn_is_fitted__())

    def merge(self, other: Self) -> Self:
        """Add all that another estimator has learned, as if this one had been fitted on its rows too."""
        if type(other) is not type(self):
            raise ConfigError(f"a {type(self).__name__} cannot merge a {type(other).__name__}")
        labels, deltas = other._fitted().deltas()
        afresh = not self.__sklearn_is_fitted__()
        own, theirs = self._counting(), other._counting()
        for key in own.keys() & theirs.keys():
            if not np.array_equal(own[key], theirs[key]):
                raise ConfigError(f"{key} is {quoted(own[key])} here, but {quoted(theirs[key])} in the other")

        with self._all_or_nothing():
            if afresh:
                self.__dict__.update({key: value for key, value in theirs.items() if key not in own})
            learned = self._admit(np.sort(labels), None, afresh)
            for delta in deltas:
                learned.add(replace(delta, labels=learned.names(labels)))
        return self

    def predict(self, X: Any) -> LabelArray:
        best = [scores.argmax(axis=1) for scores in self._scores(self._checked(X), joint=False)]
        return self.classes_.take(np.concatenate(best))

    def predict_proba(self, X: Any) -> Floats:
        return self._table(X, lambda scores: softmax(scores, axis=1))

    def predict_log_proba(self, X: Any) -> Floats:
        return self._table(X, lambda scores: log_softmax(scores, axis=1))

    def predict_joint_log_proba(self, X: Any) -> Floats:
        """The log prior plus the log likelihood, before normalising."""
        return self._table(X, np.asarray, joint=True)

    @property
    def classes_(self) -> LabelArray:
        return self._fitted().classes

    @lazy
    def class_count_(self) -> Floats:
        return self._learned.class_weights.astype(self._precision())

    def __sklearn_is_fitted__(self) -> bool:
        return "_learned" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.input_tags.positive_only = True, not self._signed
        return tags

    def _settle(self, classes: int) -> None:
        """Check the parameters and note them, `_given_prior` included, until the next fit."""
        raise NotImplementedError

    def _rows(self, X: Matrix) -> Rows:
        raise NotImplementedError

    @lazy
    def _model(self) -> Model:
        raise NotImplementedError

    def _check_values(self, X: Matrix, learning: bool) -> None:
        inputs.check_values(X, type(self).__name__, self._signed)

    def _counting(self) -> dict[str, Any]:
        """What two estimators must agree on for their sums to mean the same."""
        return {key: vars(self)[key] for key in ("n_features_in_", "feature_names_in_") if key in vars(self)}

    def _precision(self, X: Matrix = None) -> type:
        return np.float64

    def _fold(self, X: Matrix, targets: Targets) -> Iterator[Delta]:
        for span, piece in inputs.pieces(X, X.shape[1]):
            yield self._fold_rows(piece, targets, span)

    def _fold_rows(self, X: Matrix, targets: Targets, span: slice) -> Delta:
        rows = np.flatnonzero(targets.weights[span])
        part = Targets(targets.labels, rows, targets.classes[span][rows], targets.weights[span][rows])
        return fold(self._learned.model.settings.model, self._rows(X), part)

    def _log_likelihoods(self, X: Matrix, joint: bool) -> Iterator[Floats]:
        for _, piece in inputs.pieces(X, max(X.shape[1], len(self.classes_))):
            yield self._score_rows(self._rows(piece), joint)

    def _score_rows(self, rows: Rows, joint: bool) -> Floats:
        with self._learned.lock:
            return self._model.joint_log_likelihood(rows) if joint else self._model.relative_scores(rows)

    def _prior(self) -> Floats:
        weights = self._learned.class_weights
        return weights / weights.sum() if self._given_prior is None else self._given_prior

    @lazy
    def _log_prior(self) -> Floats:
        with np.errstate(divide="ignore"):
            return np.log(self._prior())

    def _scores(self, X: Matrix, joint: bool) -> Iterator[Floats]:
        """A run of rows at a time. Unless `joint`, a row's scores may all be off by a constant."""
        return (np.add(scores, self._log_prior, out=scores) for scores in self._log_likelihoods(X, joint))

    def _table(self, X: Any, finish: Callable[[Floats], Floats], joint: bool = False) -> Floats:
        X = self._checked(X)
        table: Floats = np.empty((X.shape[0], len(self.classes_)), self._precision(X))
        done = 0
        for scores in self._scores(X, joint):
            table[done : done + len(scores)] = finish(scores)
            done += len(scores)
        return table

    def _fitted(self) -> Learned:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(
                f"this {type(self).__name__} is not fitted yet. Call fit or partial_fit first."
            )
        return self._learned

    def _checked(self, X: Any) -> Matrix:
        self._fitted()
        X = validate_data(self, X, accept_sparse="csr", ensure_all_finite=False, reset=False)
        self._check_values(X, learning=False)
        return X

    def _learn(self, X: Any, y: Any, classes: Any, sample_weight: Any, afresh: bool) -> Self:
        with self._all_or_nothing():
            if afresh:
                self.__dict__.pop("_learned", None)
            matrix, column = validate_data(
                self, X, y, accept_sparse="csr", ensure_all_finite=False, reset=afresh
            )
            self._check_values(matrix, learning=True)
            weights = inputs.weights_of(sample_weight, len(column))
            if afresh and not weights.any():
                raise EventError("every sample weight is zero, so there is nothing to learn from")
            labels, codes = inputs.distinct(column)
            listed = None if classes is None else inputs.distinct(np.asarray(classes).ravel())[0]
            learned = self._admit(labels, listed, afresh)
            targets = Targets(learned.names(labels), np.arange(len(codes)), codes, weights)
            for delta in self._fold(matrix, targets):
                learned.add(delta)
        return self

    def _admit(self, labels: LabelArray, listed: LabelArray | None, afresh: bool) -> Learned:
        """Add the classes, unless they are refused. Nothing after this may refuse, since it cannot be undone."""
        if afresh:
            self._learned = Learned(Field(*self._kind, size=self.n_features_in_))
        classes = self._learned.classes_with(labels, listed)
        self._settle(len(classes))
        self._learned.admit(classes, closed=listed is not None)
        return self._learned

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise


@dataclass(kw_only=True, eq=False, repr=False)
class DiscreteNB(NaiveBayes):
    """The parameters and the prior that all but the Gaussian estimator have in common."""

    alpha: Any = 1.0
    force_alpha: bool = True
    fit_prior: bool = True
    class_prior: Any = None

    _alpha_by_feature = False
    """Whether `alpha` may be an array."""

    @property
    def class_log_prior_(self) -> Floats:
        return self._log_prior

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True
        return tags

    def _settle(self, classes: int) -> None:
        alpha = inputs.alpha_of(self.alpha, self.n_features_in_ if self._alpha_by_feature else None)
        if not inputs.flag("force_alpha", self.force_alpha) and alpha.min() < MIN_SMOOTHING:
            warnings.warn(f"an alpha below {MIN_SMOOTHING:g} counts as {MIN_SMOOTHING:g}", stacklevel=5)
        self._alpha = np.maximum(alpha, MIN_SMOOTHING)
        fit_prior = inputs.flag("fit_prior", self.fit_prior)
        self._given_prior = None if fit_prior else np.full(classes, 1 / classes)
        if self.class_prior is not None:
            self._given_prior = inputs.shares("class_prior", self.class_prior, classes)
