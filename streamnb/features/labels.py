"""A batch's labels: read, checked, and admitted as classes."""

import numpy as np

from ..bayes.arrays import Bools, Ints
from ..config.model import Settings
from ..config.section import suggest
from .events import PREVIOUS_LABEL, Events
from .registry import Registry
from .values import Refused, names, quoted, refuse


class Labels:
    """`new` and `old` give each event's label and previous label as an index into `names`, or -1."""

    def __init__(self, events: Events, settings: Settings, refused: Refused) -> None:
        self._settings, self._refused = settings, refused
        allowed = settings.labels.allowed
        self._allowed = None if allowed is None else set(map(str, allowed))
        key, previous = settings.model.label, events.values(PREVIOUS_LABEL)
        self.names, self.new = names(events.values(key), key, refused)
        self.old = np.full(events.count, -1)
        if previous.count(None) < events.count:
            more, codes = names(previous, PREVIOUS_LABEL, refused)
            index = {label: i for i, label in enumerate(dict.fromkeys(self.names + more))}
            self.names, self.old = list(index), np.array([*map(index.__getitem__, more), -1])[codes]
        unlabeled = np.flatnonzero((self.new < 0) & (self.old < 0))
        reason = f'the event has no label: "{key}" is missing or null'
        refuse(unlabeled, lambda _: reason, refused)
        self._refuse(list(map(self._problem, self.names)), self.new, self.old)

    def admit(self, counted: Bools, registry: Registry) -> None:
        """Register the classes of the events that are to count, and refuse those that there is no room for."""
        if registry.labels.issuperset(self.names):
            return
        new, old = np.where(counted, self.new, -1), np.where(counted, self.old, -1)
        wanted = [self.names[c] for c in np.union1d(new, old).tolist() if c >= 0]
        if not registry.labels.issuperset(wanted):
            registry.register({}, wanted)
        limit = f"would be one class too many: limits.classes is {registry.max_classes:,}"
        if registry.max_classes < self._settings.limits.classes:
            limit = f"would be class {registry.max_classes + 1:,}, too many for its number fields' sizes"
        self._refuse(
            [None if name in registry.labels else f"the label {quoted(name)} {limit}" for name in self.names],
            new,
            old,
        )

    def _problem(self, label: str) -> str | None:
        longest, rules = self._settings.limits.label_length, self._settings.labels
        if not label.strip():
            return "the label is empty"
        if len(label) > longest:
            return f"the label has {len(label):,} characters, and limits.label_length is {longest:,}"
        if label.encode(errors="replace").decode() != label:
            return f"the label {quoted(label)} is not valid Unicode"
        if self._allowed is not None and not {label, rules.rename.get(label, label)} & self._allowed:
            return (
                f"the label {quoted(label)} is not in labels.allowed. {suggest(label, sorted(self._allowed))}"
            )
        return None

    def _refuse(self, problems: list[str | None], new: Ints, old: Ints) -> None:
        if any(problems):
            bad = np.array([*map(bool, problems), False])
            refuse(np.flatnonzero(bad[new]), lambda row: str(problems[new[row]]), self._refused)
            refuse(np.flatnonzero(bad[old]), lambda row: str(problems[old[row]]), self._refused)
