"""What the entries of the two logs hold. A checkpoint's chunks are updates too."""

import time
from collections.abc import Iterator

import msgspec
from msgspec import Raw, Struct

from ..bayes import tuning, wire
from ..bayes.delta import Delta
from ..bayes.model import Model
from ..bayes.terms import Terms
from ..config.model import Settings
from ..errors import FormatError
from .journal import Summary


class Commit(Struct, frozen=True):
    """An entry of the log of deltas."""

    deltas: list[Raw]
    next_offsets: dict[int, int]
    dead_letters: int


class Progress(Struct, frozen=True):
    """How much of the stream a version includes."""

    merged: str = ""
    """The position of its last delta."""
    next_offsets: dict[int, int] = msgspec.field(default_factory=dict)
    dead_letters: int = 0


class Update(Struct, frozen=True):
    """Moves a model to its next version: the sums to add, and the merger's pi and theta for the result."""

    settings: Raw
    deltas: list[Raw]
    terms: Terms | None = None
    progress: Progress = Progress()


def raw(value: object) -> Raw:
    return Raw(wire.encode(value))


def delta_of(encoded: Raw) -> Delta:
    return wire.check_delta(wire.decode(encoded, Delta))


def summary_of(model: Model, version: int, progress: Progress) -> Summary:
    state = model.state
    return Summary(
        version=version,
        examples=state.examples,
        features=model.view.features,
        cells=state.cells,
        max_cells=model.settings.model.max_cells,
        pruned_features=state.pruned,
        classes=dict(zip(model.classes, model.class_weights.tolist(), strict=True)),
        dead_letters=progress.dead_letters,
        updated_s=time.time(),
        tuned=not tuning.is_due(model),
        changes=state.changes,
        tuned_changes=model.terms.tuning.changes,
    )


def chunks(model: Model, progress: Progress) -> Iterator[bytes]:
    """The updates that lead from nothing to this model."""
    settings = raw(model.settings)
    for piece in model.state.pieces():
        yield wire.encode(Update(settings, [raw(piece)]))
    yield wire.encode(Update(settings, [], model.terms, progress))


class Follower:
    """Builds a model from updates, in order."""

    def __init__(self) -> None:
        self.model: Model | None = None
        self.progress = Progress()
        self._stored_settings = Raw()
        self._settings = Settings()

    def apply(self, payload: bytes) -> None:
        update = wire.decode(payload, Update)
        if update.settings != self._stored_settings:
            self._settings, self._stored_settings = (
                wire.decode(update.settings, Settings),
                update.settings.copy(),
            )
            if (
                self.model
                and self._settings.model.fold_settings() != self.model.settings.model.fold_settings()
            ):
                raise FormatError("stored data is damaged: an update folds differently from its model")
        self.model = self.model or Model(self._settings)
        self.model.configure(self._settings)
        for delta in [delta_of(encoded) for encoded in update.deltas]:
            self.model.merge(delta)
        if update.terms:
            self.model.adopt(update.terms)
        self.progress = update.progress
