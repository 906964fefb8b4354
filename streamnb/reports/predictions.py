"""Events to predictions, as scorers, the command line and the library give them."""

from collections.abc import Sequence
from itertools import repeat
from typing import Any

import numpy as np
from msgspec import Struct

from ..bayes.model import Model
from ..bayes.rows import Rows
from ..config.service import ScorerConfig
from ..config.spelling import by_class
from ..features.encoder import Encoder
from ..messages.events import Events
from ..messages.refusals import Refused, accepted
from .explanation import Explanation, explain


class Prediction(Struct, omit_defaults=True, gc=False):
    id: Any
    label: str | None
    """None for an abstention, which has `best` and `reason` instead."""
    probability: float
    known: int
    model: str
    version: int
    probabilities: dict[str, float] | None = None
    best: str | None = None
    reason: str | None = None
    explanation: Explanation | None = None

    def abstain(self, reason: str) -> None:
        if self.label is not None:
            self.label, self.best, self.reason = None, self.label, reason


class Answers(Struct, frozen=True):
    predictions: list[Prediction]
    """One for each event that was not refused, in order."""
    rows: Rows
    refused: Refused


def answer(
    model: Model, version: int, encoder: Encoder, events: Events, ids: Sequence[Any], options: ScorerConfig
) -> Answers:
    rows, refused = encoder.rows(events, model.sizes)
    if refused:
        kept = np.flatnonzero(accepted(events.count, refused)).tolist()
        events, ids = events.take(kept), [ids[row] for row in kept]
    classes = np.array(model.classes, object)
    result = model.predict(rows, len(classes) if options.top == "all" else options.top)
    labels, probability, known = (
        classes[result.best].tolist(),
        result.probability.tolist(),
        result.known.tolist(),
    )
    predictions = list(
        map(Prediction, ids, labels, probability, known, repeat(encoder.settings.model.name), repeat(version))
    )
    if options.top:
        ranked = zip(classes[result.top_classes].tolist(), result.top_probabilities.tolist(), strict=True)
        for prediction, (names, probabilities) in zip(predictions, ranked, strict=True):
            prediction.probabilities = dict(zip(names, probabilities, strict=True))
    if options.explain:
        for prediction, explanation in zip(predictions, explain(model, events, rows), strict=True):
            prediction.explanation = explanation

    for row in (~rows.has_any_field()).nonzero()[0].tolist():
        predictions[row].abstain("none of the model's fields")
    if threshold := options.threshold:
        if isinstance(threshold, dict):
            threshold = by_class(threshold, model.classes)
        lowest = np.array(
            [threshold.get(label, 0) if isinstance(threshold, dict) else threshold for label in classes]
        )
        for row in np.flatnonzero(result.probability < lowest[result.best]).tolist():
            predictions[row].abstain("below threshold")
    return Answers(predictions, rows, refused)
