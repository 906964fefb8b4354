"""An estimator's sums, with the classes that they belong to and whatever has been worked out from them."""

import threading
from typing import Any

import numpy as np

from ..bayes.arrays import Floats, Ints, Keys
from ..bayes.delta import Delta
from ..bayes.families.family import ModelOptions
from ..bayes.model import Model
from ..bayes.state import MAX_CLASSES
from ..config.model import Field, ModelConfig, Settings
from ..errors import ConfigError, EventError
from ..journal import export
from ..messages.quoting import quoted
from .inputs import FIELD, LabelArray


class Learned:
    """A label may be of any type and a Model's are text, so each class is named by its place in order of arrival."""

    def __init__(self, field: Field) -> None:
        self.model = Model(Settings(ModelConfig(fields={FIELD: field})))
        self.classes: LabelArray = np.empty(0)
        self.places: Ints = np.empty(0, np.int64)
        """Where each of `classes` is in the state."""
        self.closed = False
        """Whether the caller has listed all the classes."""
        self.lock = threading.RLock()
        self.derived: dict[object, Any] = {}
        """The values of the estimator's `lazy` attributes."""

    def classes_with(self, labels: LabelArray, listed: LabelArray | None) -> LabelArray:
        """What the classes would be after these labels, given the caller's list of them all, if any."""
        if self.closed and listed is not None and listed.tolist() != self.classes.tolist():
            raise ConfigError(
                f"classes is {quoted(listed.tolist())}, but was {quoted(self.classes.tolist())} before"
            )
        classes, allowed = _united(self.classes, labels), self.classes if self.closed else listed
        if allowed is not None:
            if extra := set(classes.tolist()) - set(allowed.tolist()):
                raise EventError(
                    f"the label {quoted(min(extra))} is not among the classes {quoted(allowed.tolist())}. "
                    "List it, or leave `classes` out."
                )
            classes = allowed
        if len(classes) > MAX_CLASSES:
            raise EventError(f"there are {len(classes):,} classes, and the most is {MAX_CLASSES:,}")
        return classes

    def admit(self, classes: LabelArray, closed: bool) -> None:
        """Take what `classes_with` gave."""
        known = len(self.classes)
        self.closed |= closed
        self.derived = {}
        if len(classes) > known:
            places = np.full(len(classes), -1)
            if known:
                places[np.searchsorted(classes, self.classes)] = self.places
            places[places < 0] = np.arange(known, len(classes))
            self.classes, self.places = classes.copy(), places
            self.add(Delta(list(map(str, range(len(classes)))), np.zeros((2, len(classes))), {}))

    def names(self, labels: LabelArray) -> list[str]:
        return list(map(str, self.places[np.searchsorted(self.classes, labels)].tolist()))

    def add(self, delta: Delta) -> None:
        self.model.merge(delta)
        self.derived = {}

    def deltas(self) -> tuple[LabelArray, list[Delta]]:
        """A copy of the sums, and the labels in the order that the deltas have them."""
        with self.lock:
            return self.classes[np.argsort(self.places)], list(self.model.state.pieces())

    @property
    def class_weights(self) -> Floats:
        return self.model.state.net_weights[self.places]

    def cells(self) -> tuple[Keys, Ints, Floats]:
        """Each stored cell's feature, index in `classes` and sum."""
        keys, places, sums = self.model.state.cells_of(FIELD)
        return keys, np.argsort(self.places)[places], sums

    def read_with(self, **options: Any) -> Model:
        """A model whose scores are log likelihoods as scikit-learn has them, in the order of `classes`."""
        given = ModelOptions(order=self.places, prior=False, pools=False, **options)
        return Model(self.model.settings, given, self.model.state)

    def __getstate__(self) -> tuple[Any, ...]:
        with self.lock:
            return export.dumps(self.model), self.classes, self.places.tolist(), self.closed

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        exported, self.classes, places, self.closed = state
        self.model, self.places = export.loads(exported), np.array(places, np.int64)
        self.lock, self.derived = threading.RLock(), {}


def _united(known: LabelArray, more: LabelArray) -> LabelArray:
    if not len(known):
        return more
    own, theirs = known.tolist(), more.tolist()
    if set(own).issuperset(theirs):
        return known
    try:
        sorted([own[0], theirs[0]])
    except TypeError:
        raise EventError(
            f"the label {quoted(theirs[0])} is of another kind than the class {quoted(own[0])}"
        ) from None
    return np.union1d(known, more)
