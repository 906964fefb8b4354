"""What the entries of the two logs hold. A checkpoint's chunks are updates too."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence

import msgspec
from msgspec import Raw, Struct

from ..bayes import wire
from ..bayes.delta import Delta
from ..bayes.model import Model
from ..bayes.state import Stage
from ..bayes.terms import Terms
from ..bayes.tuning import fitting
from ..config.model import Settings
from ..errors import FormatError
from .commits import Summary

HeldChanges = dict[str, bytes | None]
"""Messages whose late labels began to wait for their events, or with None have ceased to."""


class Commit(Struct, frozen=True):
    """An entry of the log of deltas."""

    deltas: list[Raw]
    next_offsets: dict[int, int]
    dead_letters: int
    topic: str = ""
    """The topic that the offsets belong to."""
    turns: dict[int, int] = msgspec.field(default_factory=dict)
    held: HeldChanges = msgspec.field(default_factory=dict)
    imports: list[str] = msgspec.field(default_factory=list)
    """The digests of model files that these deltas come from."""


class Progress(Struct, frozen=True):
    """How much of the stream a version includes."""

    merged: str = ""
    """The position of its last delta."""
    next_offsets: dict[int, int] = msgspec.field(default_factory=dict)
    dead_letters: int = 0
    topic: str = ""
    turns: dict[int, int] = msgspec.field(default_factory=dict)
    imports: list[str] = msgspec.field(default_factory=list)

    def after(self, position: str, commit: Commit) -> "Progress":
        earlier = self.next_offsets if commit.topic in ("", self.topic) else {}
        return Progress(
            position,
            earlier | commit.next_offsets,
            self.dead_letters + commit.dead_letters,
            commit.topic or self.topic,
            self.turns | commit.turns,
            self.imports + commit.imports,
        )


class Update(Struct, frozen=True):
    """Moves a model to its next version: the sums to add, and the merger's pi and theta for the result.

    In the log of updates, the sums are those in the log of deltas up to `progress.merged`, then `deltas`.
    """

    settings: Raw
    deltas: list[Raw]
    terms: Terms | None = None
    progress: Progress = Progress()
    held: HeldChanges = msgspec.field(default_factory=dict)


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
        tuned=not fitting.is_due(model),
        changes=state.changes,
        tuned_changes=model.terms.tuning.changes,
    )


def chunks(model: Model, progress: Progress, held: Mapping[str, bytes] = {}) -> Iterator[bytes]:
    """The updates that lead from nothing to this model."""
    return (chunk(model, stage, progress, held) for stage in model.state.stages([]))


def chunk(model: Model, stage: Stage, progress: Progress, held: Mapping[str, bytes]) -> bytes:
    sums = raw(model.settings), list(map(raw, stage.pieces))
    return wire.encode(Update(*sums, model.terms, progress, {**held}) if stage.is_last else Update(*sums))


class Follower:
    """Builds a model from updates, in order."""

    def __init__(self) -> None:
        self.model: Model | None = None
        self.progress = Progress()
        self.held: dict[str, bytes] = {}
        """The late labels that lie before `progress`, but were still waiting for their events."""
        self._stored_settings = Raw()
        self._settings = Settings()

    def apply(self, payload: bytes) -> None:
        self.take(wire.decode(payload, Update), ())

    def take(self, update: Update, commits: Sequence[Commit]) -> None:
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
        entries: list[Commit | Update] = [*commits, update]
        for delta in [delta_of(encoded) for entry in entries for encoded in entry.deltas]:
            self.model.merge(delta)
        if update.terms:
            self.model.adopt(update.terms)
        self.reach(update.progress, entries)

    def reach(self, progress: Progress, entries: Iterable[Commit | Update]) -> None:
        self.progress = progress
        for key, message in (change for entry in entries for change in entry.held.items()):
            if message is None:
                self.held.pop(key, None)
            else:
                self.held[key] = message
