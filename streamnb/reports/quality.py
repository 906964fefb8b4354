"""How good predictions were, against the labels that they should have had."""

import math
import operator
from collections import Counter

import msgspec
import numpy as np
from msgspec import Struct

from ..bayes.arrays import Bools
from ..bayes.model import Model
from ..bayes.rows import Rows

BINS = 15
_CONFUSIONS_SHOWN = 10
_LEAST_PROBABILITY = 1e-15
_SCORES_AT_ONCE = 1 << 20


class Outcomes(Struct):
    truths: list[str] = []
    guesses: list[str] = []
    confidences: list[float] = []
    losses: list[float] = []

    def hits(self) -> Bools:
        return np.fromiter(map(operator.eq, self.truths, self.guesses), bool, len(self.truths))

    def extend(self, more: "Outcomes", keep: int | None = None) -> None:
        for own, theirs in zip(msgspec.structs.astuple(self), msgspec.structs.astuple(more), strict=True):
            own += theirs
            if keep:
                del own[:-keep]


def outcomes(model: Model, rows: Rows, labels: list[str]) -> Outcomes:
    """Score labeled rows. A label that the model has never seen is a miss; a retired one is left out."""
    classes, found = model.classes, Outcomes()
    shown = {label: model.settings.labels.shown(label) for label in set(labels)}
    if None in shown.values():
        kept = [row for row, label in enumerate(labels) if shown[label] is not None]
        rows, labels = rows.take(np.array(kept, np.int64)), [labels[row] for row in kept]
    index = {label: i for i, label in enumerate(classes)}
    step = _SCORES_AT_ONCE // len(classes) + 1
    for first in range(0, rows.count, step):
        truths = [str(shown[label]) for label in labels[first : first + step]]
        logs = model.log_probabilities(rows.part(first, first + step))
        places = np.array([index.get(label, -1) for label in truths])
        own = np.where(places >= 0, logs[np.arange(len(logs)), places], -np.inf)
        losses = -np.maximum(own, math.log(_LEAST_PROBABILITY))
        guesses = [classes[c] for c in logs.argmax(axis=1).tolist()]
        found.extend(Outcomes(truths, guesses, np.exp(logs.max(axis=1)).tolist(), losses.tolist()))
    return found


class ClassQuality(Struct):
    precision: float
    recall: float
    f1: float
    rows: int


class Confusion(Struct):
    label: str
    predicted: str
    rows: int


class Bin(Struct):
    confidence: float
    accuracy: float
    rows: int


class Report(Struct):
    rows: int
    accuracy: float
    baseline: float
    """The accuracy of always answering with the commonest label."""
    macro_f1: float
    log_loss: float
    ece: float
    """Expected calibration error of the top label's probability, over equal bins."""
    classes: dict[str, ClassQuality]
    confusions: list[Confusion]
    reliability: list[Bin]


class Tally:
    """Adds up outcomes in memory that does not grow with their number."""

    def __init__(self) -> None:
        self._pairs: Counter[tuple[str, str]] = Counter()
        self._bins = np.zeros((3, BINS))
        self._loss = 0.0

    def add(self, more: Outcomes) -> "Tally":
        self._pairs.update(zip(more.truths, more.guesses, strict=True))
        self._loss += sum(more.losses)
        confidences = np.array(more.confidences)
        bins = np.clip(np.ceil(confidences * BINS) - 1, 0, BINS - 1).astype(int)
        self._bins += [np.bincount(bins, amounts, BINS) for amounts in (None, confidences, more.hits())]
        return self

    def report(self) -> Report | None:
        rows = self._pairs.total()
        if not rows:
            return None
        true: Counter[str] = Counter()
        guessed: Counter[str] = Counter()
        for (truth, guess), count in self._pairs.items():
            true[truth] += count
            guessed[guess] += count
        classes = {}
        for label in sorted(true | guessed):
            hits, had, said = self._pairs[label, label], true[label], guessed[label]
            classes[label] = ClassQuality(hits / (said or 1), hits / (had or 1), 2 * hits / (had + said), had)
        wrong = [Confusion(*pair, count) for pair, count in self._pairs.most_common() if pair[0] != pair[1]]
        return Report(
            rows,
            accuracy=float(self._bins[2].sum()) / rows,
            baseline=max(true.values()) / rows,
            macro_f1=sum(quality.f1 for quality in classes.values()) / len(classes),
            log_loss=self._loss / rows,
            ece=float(np.abs(self._bins[1] - self._bins[2]).sum()) / rows,
            classes=classes,
            confusions=wrong[:_CONFUSIONS_SHOWN],
            reliability=[Bin(sure / n, right / n, int(n)) for n, sure, right in self._bins.T.tolist() if n],
        )
