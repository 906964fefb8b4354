"""A batch's labels: read, checked, and admitted as classes."""

import numpy as np

from ..bayes.arrays import Bools, Floats, Ints
from ..bayes.rows import Targets
from ..config.model import Settings
from ..config.section import suggest
from ..messages.events import PREVIOUS_LABEL, Events
from ..messages.quoting import quoted
from ..messages.refusals import Code, Refusal, Refused, accepted, refuse
from .conversion import names
from .registry import Registry


class BatchLabels:
    """`new` and `old` give each event's label and previous label as an index into `names`, or -1.

    `old` is None if no event has one.
    """

    def __init__(self, events: Events, settings: Settings, refused: Refused) -> None:
        self._settings, self._refused = settings, refused
        allowed = settings.labels.allowed
        self._allowed = None if allowed is None else set(map(str, allowed))
        key, previous = settings.model.label, events.values(PREVIOUS_LABEL)
        self.names, self.new = names(events.values(key), key, refused)
        self.old: Ints | None = None
        unlabeled = self.new < 0
        if previous.count(None) < events.count:
            more, codes = names(previous, PREVIOUS_LABEL, refused)
            index = {label: i for i, label in enumerate(dict.fromkeys(self.names + more))}
            self.names, self.old = list(index), np.array([*map(index.__getitem__, more), -1])[codes]
            unlabeled &= self.old < 0
        reason = Refusal(Code.NO_LABEL, key=key)
        refuse(unlabeled.nonzero()[0], lambda _: reason, refused)
        self._refuse(list(map(self._problem, self.names)), self._sides())

    def admit(self, weighty: Bools, registry: Registry) -> None:
        """Register the classes of the events that are to count, and refuse those that there is no room for."""
        if registry.labels.issuperset(self.names):
            return
        counted = accepted(len(weighty), self._refused) & weighty
        sides = [np.where(counted, codes, -1) for codes in self._sides()]
        wanted = [self.names[c] for c in np.unique(sides).tolist() if c >= 0]
        if not registry.labels.issuperset(wanted):
            registry.register({}, wanted)
        limit = registry.max_classes
        code = (
            Code.TOO_MANY_CLASSES_FOR_SIZES
            if limit < self._settings.limits.classes
            else Code.TOO_MANY_CLASSES
        )
        self._refuse(
            [
                None
                if name in registry.labels
                else Refusal(code, value=quoted(name), limit=limit, count=limit + 1)
                for name in self.names
            ],
            sides,
        )

    def targets(self, weights: Floats, times_s: Floats | None) -> Targets:
        """Of the events that have not been refused."""
        counted = weights > 0
        if self._refused:
            counted &= accepted(len(weights), self._refused)
        targets = Targets(self.names, np.arange(len(weights)), self.new, weights, times_s)
        if self.old is not None:
            classes = np.append(self.new, self.old)
            counted = np.tile(counted & (self.new != self.old), 2) & (classes >= 0)
            times_s = None if times_s is None else np.tile(times_s, 2)
            targets = Targets(
                self.names, np.tile(targets.rows, 2), classes, np.append(weights, -weights), times_s
            )
        # Each name is some event's, so there is nothing to trim when all count.
        return targets if np.count_nonzero(counted) == len(counted) else targets.take(counted.nonzero()[0])

    def _sides(self) -> list[Ints]:
        return [self.new] if self.old is None else [self.new, self.old]

    def _problem(self, label: str) -> Refusal | None:
        longest, rules = self._settings.limits.label_length, self._settings.labels
        if not label.strip():
            return Refusal(Code.EMPTY_LABEL)
        if len(label) > longest:
            return Refusal(Code.LABEL_TOO_LONG, count=len(label), limit=longest)
        if label.encode(errors="replace").decode() != label:
            return Refusal(Code.LABEL_NOT_UNICODE, value=quoted(label))
        if self._allowed is not None and not {label, rules.rename.get(label, label)} & self._allowed:
            return Refusal(
                Code.LABEL_NOT_ALLOWED, value=quoted(label), suggestion=suggest(label, sorted(self._allowed))
            )
        return None

    def _refuse(self, problems: list[Refusal | None], sides: list[Ints]) -> None:
        if any(problems):
            bad = np.array([*map(bool, problems), False])
            for codes in sides:
                for row in np.flatnonzero(bad[codes]).tolist():
                    self._refused.setdefault(row, problems[codes[row]])
