"""Events to predictions, as scorers, the command line and the library give them."""

from collections.abc import Sequence
from itertools import repeat
from typing import Any

import numpy as np
from msgspec import Struct

from ..bayes.decisions import BestClass
from ..bayes.model import Model
from ..bayes.rows import Rows
from ..config.service import ScorerConfig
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
    top = len(model.classes) if options.top == "all" else options.top
    result = model.predict(rows, BestClass(top, options.threshold))
    answered = result.labels(), result.probability.tolist(), result.known.tolist()
    predictions = list(map(Prediction, ids, *answered, repeat(encoder.settings.model.name), repeat(version)))
    for row, reason in result.abstentions.items():
        predictions[row].best, predictions[row].reason = result.classes[result.best[row]], reason
    if options.top:
        classes = np.array(result.classes, object)
        ranked = zip(classes[result.top_classes].tolist(), result.top_probabilities.tolist(), strict=True)
        for prediction, (names, probabilities) in zip(predictions, ranked, strict=True):
            prediction.probabilities = dict(zip(names, probabilities, strict=True))
    if options.explain:
        for prediction, explanation in zip(predictions, explain(model, events, rows), strict=True):
            prediction.explanation = explanation
    return Answers(predictions, rows, refused)
