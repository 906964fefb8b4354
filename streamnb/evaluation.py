"""Offline evaluation, on a model of its own. Events arrive in batches, so a large file takes no more memory."""

import random
import tempfile
from collections import Counter
from typing import Any

import msgspec
import numpy as np

from .bayes import tuning, wire
from .bayes.arrays import Ints
from .bayes.model import Model
from .bayes.rows import Rows, Targets
from .config.model import ModelConfig, Settings
from .errors import NoModelError
from .features.encoder import Encoder, Labeled
from .features.events import Events
from .features.registry import Registry
from .features.values import Refused
from .quality import Outcomes, Report, Tally, outcomes

HELD_OUT_EVERY = 5


class Evaluation:
    """Each method that takes events returns those that it refused."""

    def __init__(self, settings: Settings, seed: int = 0) -> None:
        self.model = Model(settings)
        self._encoder = Encoder(settings, seed)
        self._registry = Registry(settings.limits.classes)
        self._tally = Tally()
        self._random = random.Random(seed)
        self._seen: Counter[str] = Counter()
        self._next_held: dict[str, int] = {}
        self._held = tempfile.TemporaryFile()  # noqa: SIM115
        self._held_sizes: list[int] = []

    def learn(self, events: Events) -> Refused:
        labeled = self._encoder.labeled(events, self._registry)
        self._fold(labeled.rows, labeled.targets)
        return labeled.refused

    def test(self, events: Events) -> Refused:
        labeled = self._encoder.labeled(events, self._registry)
        self._tally.add(self._outcomes(*_examples(labeled, np.flatnonzero(labeled.targets.weights > 0))))
        return labeled.refused

    def split(self, events: Events) -> Refused:
        """Learn, but hold out one row at random from every five of each class, to be tested by `report`."""
        labeled = self._encoder.labeled(events, self._registry)
        targets = labeled.targets
        held = np.array([self._holds(targets.labels[c]) for c in targets.classes.tolist()], bool) & (
            targets.weights > 0
        )
        self._fold(labeled.rows, targets.take(np.flatnonzero(~held)))
        self._held_sizes.append(self._held.write(wire.encode(_examples(labeled, np.flatnonzero(held)))))
        return labeled.refused

    def test_then_learn(self, events: Events, step: int = 1) -> Refused:
        """Predict each `step` rows from all that came before them."""
        labeled = self._encoder.labeled(events, self._registry)
        targets = labeled.targets.take(np.argsort(labeled.targets.rows, kind="stable"))
        found = Outcomes()
        for first in range(0, len(targets.rows), step):
            part = targets.take(np.arange(first, min(first + step, len(targets.rows))))
            rows = labeled.rows.part(part.rows[0], part.rows[-1] + 1)
            part = msgspec.structs.replace(part, rows=part.rows - part.rows[0])
            if len(self.model.terms.order):
                found.extend(
                    self._outcomes(*_examples(Labeled(rows, part, {}), np.flatnonzero(part.weights > 0)))
                )
            self._fold(rows, part)
        self._tally.add(found)
        return labeled.refused

    def report(self) -> Report:
        with self._held:
            self._held.seek(0)
            for size in self._held_sizes:
                self._tally.add(self._outcomes(*wire.decode(self._held.read(size), tuple[Rows, list[str]])))
        if not (report := self._tally.report()):
            raise NoModelError(f"too few rows to test on: a hold-out needs {HELD_OUT_EVERY} rows of a class")
        return report

    def _holds(self, label: str) -> bool:
        seen = self._seen[label]
        self._seen[label] += 1
        if seen % HELD_OUT_EVERY == 0:
            # A class's first row is always learned.
            self._next_held[label] = seen + self._random.randrange(not seen, HELD_OUT_EVERY)
        return seen == self._next_held[label]

    def _fold(self, rows: Rows, targets: Targets) -> None:
        if len(targets.rows):
            self.model.merge(self._encoder.fold(Labeled(rows, targets, {})))
            self.model.prune()

    def _outcomes(self, rows: Rows, labels: list[str]) -> Outcomes:
        if not len(self.model.terms.order):
            raise NoModelError("there were no rows to learn from")
        tuning.tune(self.model)
        return outcomes(self.model, rows, labels)


def _examples(labeled: Labeled, entries: Ints) -> tuple[Rows, list[str]]:
    targets = labeled.targets
    whole = len(entries) == labeled.rows.count
    rows = labeled.rows if whole else labeled.rows.take(targets.rows[entries])
    return rows, [targets.labels[c] for c in targets.classes[entries].tolist()]


def hold_out_accuracy(model: ModelConfig, events: list[dict[str, Any]]) -> float:
    """A quick figure by which to compare settings, or 0 if there are too few rows."""
    evaluation = Evaluation(Settings(model))
    evaluation.split(Events.of(events))
    try:
        return evaluation.report().accuracy
    except NoModelError:
        return 0.0
