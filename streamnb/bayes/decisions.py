"""Turning scores into answers: the best class, or an abstention."""

from collections.abc import Iterable, Mapping

import numpy as np
from msgspec import Struct

from ..config.spelling import keyed_by_class
from .arrays import Floats, Ints, kernel
from .families.family import Scores
from .rows import Rows

NO_FIELDS = "none of the model's fields"
BELOW_THRESHOLD = "below threshold"


class Decisions(Struct, frozen=True):
    """For n rows. A class is an index into `classes`."""

    classes: list[str]
    best: Ints
    probability: Floats
    known: Ints
    top_classes: Ints
    """Shape (n, top), the most probable first."""
    top_probabilities: Floats
    abstentions: dict[int, str]
    """Why each of these rows gets no answer."""

    def labels(self) -> list[str | None]:
        """Each row's answer, or None for an abstention."""
        labels: list[str | None] = list(map(self.classes.__getitem__, self.best.tolist()))
        for row in self.abstentions:
            labels[row] = None
        return labels


class BestClass(Struct, frozen=True):
    """The rule that answers with the most probable class. A tie goes to the first."""

    top: int = 0
    """How many classes to rank."""
    threshold: float | Mapping[str, float] = 0.0
    """The least probability to answer with, for all classes or by class."""

    def decide(
        self, rows: Rows, scored: Iterable[tuple[slice, Scores]], classes: list[str], order: Ints
    ) -> Decisions:
        """`scored` covers the rows a span at a time, and `order` gives each of `classes` its column there."""
        count, top = rows.count, min(self.top, len(order))
        best, probability, known = np.empty(count, np.int64), np.empty(count), np.empty(count, np.int64)
        top_classes, top_probabilities = np.empty((count, top), np.int64), np.empty((count, top))
        for span, scores in scored:
            known[span] = scores.known
            _choose(scores.by_class, order, best[span], probability[span])
            if top:
                ordered = scores.by_class[:, order]
                top_classes[span] = ranked = np.argsort(-ordered, axis=1, kind="stable")[:, :top]
                leading = np.take_along_axis(ordered, ranked, axis=1)
                top_probabilities[span] = np.exp(leading - leading[:, :1]) * probability[span, None]
        unsure = (probability < self._lowest(classes)[best]).nonzero()[0].tolist() if self.threshold else []
        abstentions = dict.fromkeys(unsure, BELOW_THRESHOLD)
        if np.count_nonzero(known) < count:
            abstentions |= dict.fromkeys((~rows.has_any_field()).nonzero()[0].tolist(), NO_FIELDS)
        return Decisions(classes, best, probability, known, top_classes, top_probabilities, abstentions)

    def _lowest(self, classes: list[str]) -> Floats:
        if not isinstance(self.threshold, Mapping):
            return np.full(len(classes), self.threshold)
        thresholds = keyed_by_class(self.threshold, classes)
        return np.array([thresholds.get(label, 0) for label in classes])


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
