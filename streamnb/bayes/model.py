"""A model: a state, the settings that it is read with, and the pi and theta that follow from both."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from ..config.model import Settings
from ..errors import NoModelError
from .arrays import Floats, Ints, Keys, kernel
from .delta import Delta
from .families.gaussian import GaussianLikelihood, TableLikelihood
from .families.likelihood import NOT_WANTED, SparseLikelihood
from .rows import Column, Rows, TabledRows
from .state import State
from .table.budget import pruning
from .table.cells import Table
from .terms import GaussianTerms, Terms, check_terms, compute
from .tuning.weights import Tuning

# Rows times classes can be huge, so scores are made this many at a time.
_CHUNK_SCORES = 1 << 15
_CHUNK_ROWS = 2048


class Predictions(Struct, frozen=True):
    """For n rows. A class is an index into the model's `classes`."""

    best: Ints
    probability: Floats
    known: Ints
    top_classes: Ints
    """Shape (n, top), the most probable first."""
    top_probabilities: Floats


class Model:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.state = State(settings.model)
        """The sums as they were learned."""
        self.view = self._new_view()
        """The sums after renaming and retiring classes: `state` itself when there is none of that."""
        self.tuning: Tuning | None = None
        self._terms: Terms | None = None
        self._likelihoods: dict[str, SparseLikelihood | GaussianLikelihood] = {}
        self._tabled: dict[tuple[str, ...], TableLikelihood] = {}

    def configure(self, settings: Settings) -> None:
        """Read the same sums with other settings, which must fold the same way."""
        if settings != self.settings:
            relabeled = settings.labels != self.settings.labels
            if settings.reads_differently(self.settings):
                self.tuning = None
            self.settings, self._terms = settings, None
            if relabeled:
                self.view = self._new_view()

    def merge(self, delta: Delta) -> None:
        self.state.merge(delta)
        if self.view is not self.state:
            self.view.merge(delta)
        self._terms = None

    def prune(self) -> Delta | None:
        """Get back within the budget. Returns the delta that did it, if one was needed."""
        delta = pruning(self.state, self.settings.model.max_cells)
        if delta:
            self.merge(delta)
        return delta

    @property
    def terms(self) -> Terms:
        if self._terms is None:
            return self._hold(compute(self.settings.model, self.view, self.tuning))
        return self._terms

    def adopt(self, terms: Terms) -> None:
        """Take the terms that the merger computed from the same sums."""
        self._hold(check_terms(terms, self.view))
        self.tuning = terms.tuning if terms.tuning.changes >= 0 else None

    def retune(self, tuning: Tuning) -> None:
        self.tuning, self._terms = tuning, None

    def likelihood(self, name: str) -> SparseLikelihood | GaussianLikelihood:
        terms = self.terms
        if name not in self._likelihoods:
            field, sums = self.settings.model.fields[name], self.view.fields[name]
            self._likelihoods[name] = (
                SparseLikelihood(name, field, sums, terms, self.view.scale)
                if isinstance(sums, Table)
                else GaussianLikelihood(name, terms)
            )
        return self._likelihoods[name]

    @property
    def classes(self) -> list[str]:
        return [self.view.labels[c] for c in self.terms.order.tolist()]

    @property
    def class_weights(self) -> Floats:
        return self.view.net_weights[self.terms.order] * self.view.scale

    @property
    def pi(self) -> Floats:
        return self.terms.pi[self.terms.order]

    @property
    def sizes(self) -> dict[str, int]:
        return {name: size for name, field in self.state.fields.items() if (size := field.size)}

    def predict(self, rows: Rows, top: int = 0) -> Predictions:
        order = self.terms.order
        top = min(top, len(order))
        result = Predictions(
            np.empty(rows.count, np.int64), np.empty(rows.count), np.zeros(rows.count, np.int64),
            np.empty((rows.count, top), np.int64), np.empty((rows.count, top)),
        )  # fmt: skip
        for span, scores in self._scores(rows, result.known, NOT_WANTED):
            _choose(scores, order, result.best[span], result.probability[span])
            if top:
                scores = scores[:, order]
                ranked = np.argsort(-scores, axis=1, kind="stable")[:, :top]
                result.top_classes[span] = ranked
                leading = np.take_along_axis(scores, ranked, axis=1)
                result.top_probabilities[span] = (
                    np.exp(leading - leading[:, :1]) * result.probability[span, None]
                )
        return result

    def log_probabilities(self, rows: Rows) -> Floats:
        """Shape (n, classes)."""
        scores = self.relative_scores(rows)
        scores -= scores.max(axis=1, keepdims=True)
        scores -= np.log(np.exp(scores).sum(axis=1, keepdims=True))
        return scores

    def relative_scores(self, rows: Rows) -> Floats:
        """Shape (n, classes): the joint log likelihood, give or take a constant in each row."""
        return self._gathered(rows, NOT_WANTED)

    def joint_log_likelihood(self, rows: Rows) -> Floats:
        """Shape (n, classes)."""
        shared = np.zeros(rows.count)
        return self._gathered(rows, shared) + shared[:, None]

    def feature_scores(self, name: str, keys: Keys, values: Floats, relative: bool = False) -> Floats:
        """Shape (features, classes): what each feature of a field adds to the scores by being there."""
        count = len(keys)
        column = Column(np.ones(count, bool), np.arange(count + 1), keys, values)
        scores, shared = np.zeros((count, len(self.view.labels))), np.zeros(count)
        self.likelihood(name).add(column, scores, np.zeros(count, np.int64), shared, as_given=True)
        terms = self.terms.fields[name]
        bias = 0 if isinstance(terms, GaussianTerms) else terms.bias
        return (scores - bias + (0 if relative else shared[:, None]))[:, self.terms.order]

    def _scores(self, rows: Rows, known: Ints, shared: Floats) -> Iterator[tuple[slice, Floats]]:
        """Scores of shape (chunk, K), in the state's class order."""
        terms = self.terms
        pi = terms.pi + terms.tilt
        if not len(terms.order):
            raise NoModelError("the model has learned nothing yet")
        tabled = rows if isinstance(rows, TabledRows) else None
        if tabled:
            if tabled.names not in self._tabled:
                self._tabled = {tabled.names: TableLikelihood(tabled.names, terms)}
            rows = tabled.others()
        step = min(_CHUNK_ROWS, max(_CHUNK_SCORES // len(pi), 16))
        for first in range(0, rows.count, step):
            part, span = rows.part(first, first + step), slice(first, first + step)
            scores = np.empty((part.count, len(pi)))
            scores[:] = pi
            sums = scores, known[span], shared[span]
            if tabled:
                self._tabled[tabled.names].add(tabled.table, first, *sums)
            for name, column in part.columns.items():
                self.likelihood(name).add(column, *sums)
            if np.count_nonzero(known[span]) < part.count:
                scores[known[span] == 0] -= terms.tilt
            yield span, scores

    def _hold(self, terms: Terms) -> Terms:
        self._terms, self._likelihoods, self._tabled = terms, {}, {}
        return terms

    def _gathered(self, rows: Rows, shared: Floats) -> Floats:
        gathered = np.empty((rows.count, len(self.terms.order)))
        for span, scores in self._scores(rows, np.zeros(rows.count, np.int64), shared):
            gathered[span] = scores[:, self.terms.order]
        return gathered

    def _new_view(self) -> State:
        labels = self.settings.labels
        if not labels.rename and not labels.retired:
            return self.state
        view = State(self.settings.model, labels.shown)
        for piece in self.state.pieces():
            view.merge(piece)
        return view


@kernel
def _choose(scores: Floats, order: Ints, best: Ints, probability: Floats) -> None:
    """Each row's first highest score among the classes in `order`, and its probability."""
    for row in range(len(scores)):
        winner, highest = 0, -np.inf
        for i in range(len(order)):
            score = scores[row, np.uint64(order[i])]
            if score > highest:
                winner, highest = i, score
        total = 1.0
        for i in range(len(order)):
            gap = scores[row, np.uint64(order[i])] - highest
            # Anything smaller is lost in rounding.
            if gap > -40.0 and i != winner:
                total += np.exp(gap)
        best[row], probability[row] = winner, 1.0 / total
