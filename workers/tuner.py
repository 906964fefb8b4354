"""Tuning inside the merger: a slice between batches, and a rest nine times as long as the work."""

import time
from collections.abc import Iterator

from streamnb.bayes import tuning
from streamnb.bayes.model import Model

SHARE_OF_TIME = 0.1


class Tuner:
    def __init__(self, rests: bool) -> None:
        """A merger that is about to exit has no reason to rest."""
        self._rests = rests
        self._model: Model | None = None
        self._steps: Iterator[None] | None = None
        self._worked_s = 0.0
        self._rested_at_s = time.monotonic() + 0.3

    def has_work(self, model: Model | None) -> bool:
        if model is not self._model:
            self._model, self._steps = model, None
        rested = not self._rests or time.monotonic() >= self._rested_at_s
        return self._steps is not None or bool(model and rested and tuning.is_due(model))

    def work(self, model: Model) -> None:
        """One slice. The last gives the model its new weights."""
        started_s = time.monotonic()
        self._steps = self._steps or tuning.steps(model)
        finished = next(self._steps, True)
        self._worked_s += time.monotonic() - started_s
        if finished:
            self._rested_at_s = time.monotonic() + self._worked_s * (1 / SHARE_OF_TIME - 1)
            self._steps, self._worked_s = None, 0.0
