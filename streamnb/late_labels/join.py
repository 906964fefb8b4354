"""Late labels: from {"id", "label"} and the ledger to the rows that are learned and unlearned."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from ..bayes import wire
from ..config.model import Field, ModelConfig, Settings
from ..config.service import Config
from ..features.encoder import Encoder, Labeled
from ..features.registry import Registry
from ..ingest.validate import Recheck
from ..journal.commits import Journal
from ..journal.header import Header
from ..journal.records import LABEL_COMMITS
from ..messages.events import PREVIOUS_LABEL, Events
from ..messages.plain_values import name_of, plain
from ..messages.python_events import Event
from ..messages.quoting import quoted
from ..messages.refusals import Code, Refusal, Refused
from ..store.protocol import Change
from .ledger import CommittedLabel, LabelHistory, Ledger, LedgerEntry, Rank, ScoredEvent, write_histories

# Earlier labels are kept so that a model restored from a snapshot can tell which one it has learned.
_LABELS_KEPT = 32
_UNRANKED = (0, 0, 0, 0)
# Keys of a joined row. They read as words, since a refusal names the key whose value is at fault.
_TIME, _WEIGHT = "the event's time", "the weight"


class LateLabel(Struct, array_like=True, gc=False):
    id: str
    label: str | None
    weight: Any
    rank: Rank


@dataclass(frozen=True)
class Resolution:
    """Rows to fold, and the change to the ledger that goes in the same commit.

    `unknown` has the indices of the late labels whose id is not in the ledger, and `refused` of those that
    cannot be learned.
    """

    events: Events
    labeled: Labeled
    change: Change
    unknown: list[int]
    refused: Refused


def decoder_config(config: Config, labeled: bool) -> Config:
    """The configuration with which a Decoder also reads the keys that late labels need."""
    model = config.model
    if not config.feedback.window_s:
        return config
    keys = [model.id] if labeled else [model.weight, model.time]
    # The space keeps these names apart from those of the model's own fields.
    more = {f" {key}": Field("category", source=key) for key in keys if key}
    return replace(config, model=replace(model, fields=model.fields | more))


def has_key(event: Any, path: str) -> bool:
    """Whether the path is there at all, even if its value is null."""
    root, _, rest = path.partition(".")
    return isinstance(event, Mapping) and (path in event or has_key(event.get(root), rest))


def _id_key(value: Any) -> str | None:
    """Ids compare as labels do, so 7 and "7" are one. Lists and maps are no ids."""
    if value is None or value == "":
        return None
    try:
        return name_of(value).encode(errors="backslashreplace").decode()
    except ValueError:
        return None


def id_keys(values: Sequence[Any]) -> list[str | None]:
    if set(map(type, values)) == {str} and all(map(str.isascii, values)):
        return [value or None for value in values]
    return [_id_key(plain(value)) for value in values]


def late_rows(model: ModelConfig, events: Events) -> dict[int, LateLabel]:
    """By row, the events that have an id, a sound or null label, and no field. Their ranks are not yet set."""
    keys, labels = id_keys(events.values(model.id)), events.values(model.label)
    weights = events.values(model.weight) if model.weight else [None] * events.count
    for source in model.sources.values():
        keys = [
            key if value is None else None for key, value in zip(keys, events.values(source), strict=True)
        ]
    return {
        row: LateLabel(key, name, weight, _UNRANKED)
        for row, (key, label, name, weight) in enumerate(
            zip(keys, labels, id_keys(labels), weights, strict=True)
        )
        if key is not None
        and (label is None or (name is not None and (name is label or name == name_of(plain(label)))))
        and (weight is None or (isinstance(weight, int | float) and abs(weight) < 2**63))
    }


def unknown_id(config: Config, late: LateLabel) -> Refusal:
    return Refusal(Code.UNKNOWN_ID, id=quoted(late.id), window=config.feedback.window)


def recheck(config: Config, journal: Journal) -> Recheck | None:
    """For a Validator, which at first refuses every late label, since it has no field."""
    return Resolver(config, journal).still_refused if config.feedback.window_s else None


@dataclass(frozen=True)
class _LookUp:
    """What the ledger says of some late labels. `unknown`, `refused` and `encoded` have indices among those."""

    entries: dict[str, list[LedgerEntry]]
    histories: dict[str, LabelHistory]
    unknown: list[int]
    refused: Refused
    encoded: list[int]
    """The labels that were joined to their events to see whether they can be learned."""
    events: Events
    labeled: Labeled


class Resolver:
    def __init__(self, config: Config, journal: Journal) -> None:
        self._config, self._label = config, config.model.label
        self._store, self._ledger = journal.store, Ledger(journal.store)
        model = replace(config.model, time=_TIME, weight=_WEIGHT)
        self._checker = Encoder(Settings(model, config.labels, config.limits))
        # A label that was allowed when it was learned can always be unlearned.
        self.encoder = Encoder(Settings(model, replace(config.labels, allowed=None), config.limits))

    def still_refused(self, rows: Sequence[Event], refused: Refused, registry: Registry) -> Refused:
        """Judge the late labels among a sender's refused rows by the ledger."""
        suspects = [row for row in refused if has_key(rows[row], self._label)]
        found = late_rows(self._config.model, Events.of([rows[row] for row in suspects]))
        places, labels = [suspects[i] for i in found], list(found.values())
        look_up = self._look_up(labels, registry)
        for row in places:
            del refused[row]
        refused |= {places[i]: unknown_id(self._config, labels[i]) for i in look_up.unknown}
        return refused | {places[i]: refusal for i, refusal in look_up.refused.items()}

    def resolve(
        self,
        labels: Sequence[LateLabel],
        header: Header,
        commit_numbers: Mapping[int, int],
        registry: Registry,
    ) -> Resolution:
        """`commit_numbers` numbers this commit in each partition. The result is the same in any order of arrival."""
        found = self._look_up(labels, registry)
        unknown, refused = found.unknown, found.refused
        while True:
            # For each row to fold: the label that causes it, its key for the class, and the label that it counts.
            steps: list[tuple[int, str, LateLabel | CommittedLabel]] = []
            histories = {}
            for key, i in _latest(labels, {*unknown, *refused}).items():
                new, history = labels[i], found.histories[key]
                old = self._learned(history.labels, header) if history.labels else None
                if old and old.rank >= new.rank:
                    continue
                number = commit_numbers[new.rank[1]]
                committed = CommittedLabel(new.rank, new.label, new.weight, header.generation, number)
                kept = [*history.labels[1 - _LABELS_KEPT :], committed]
                histories[key] = wire.encode(LabelHistory(history.event, kept))
                if old and (old.label, old.weight) == (new.label, new.weight):
                    continue
                if old and old.label is not None:
                    steps.append((i, PREVIOUS_LABEL, old))
                if new.label is not None:
                    steps.append((i, self._label, new))
            causes = [i for i, _, _ in steps]
            # Mostly each label is its id's first, and the rows to fold have been encoded already.
            events, labeled = found.events, found.labeled
            if refused or causes != found.encoded:
                rows = [_row(found.histories[labels[i].id].event, key, one) for i, key, one in steps]
                labeled = self.encoder.labeled(events := Events.of(rows), registry)
            if not labeled.refused:
                return Resolution(
                    events, labeled, write_histories(histories, found.entries), unknown, refused
                )
            refused |= {causes[row]: refusal for row, refusal in labeled.refused.items()}

    def _look_up(self, labels: Sequence[LateLabel], registry: Registry) -> _LookUp:
        entries = self._ledger.look_up(list(dict.fromkeys(one.id for one in labels)))
        oldest_s = time.time() - self._config.feedback.window_s
        histories = {key: history for key, own in entries.items() if (history := _history(own, oldest_s))}
        unknown = [i for i, one in enumerate(labels) if one.id not in histories]
        encoded = [i for i, one in enumerate(labels) if one.id in histories and one.label is not None]
        events = Events.of([_row(histories[labels[i].id].event, self._label, labels[i]) for i in encoded])
        labeled = self._checker.labeled(events, registry)
        refused = {encoded[row]: refusal for row, refusal in labeled.refused.items()}
        return _LookUp(entries, histories, unknown, refused, encoded, events, labeled)

    def _learned(self, labels: list[CommittedLabel], header: Header) -> CommittedLabel | None:
        """The label that the model counts: the latest from this generation, or from the snapshot it restored."""
        counted = [
            one
            for one in labels
            if one.generation == header.generation
            or one.commit_number <= int(self._label_commits.get(f"{one.generation}:{one.rank[1]}", 0))
        ]
        return max(counted, key=attrgetter("rank"), default=None)

    @cached_property
    def _label_commits(self) -> dict[str, bytes]:
        """Read once, since those of earlier generations do not change."""
        return self._store.table(LABEL_COMMITS)


def _latest(labels: Sequence[LateLabel], left_out: set[int]) -> dict[str, int]:
    """For each id, the index of its label of the highest rank."""
    latest: dict[str, int] = {}
    for i, one in enumerate(labels):
        if i not in left_out and (one.id not in latest or one.rank >= labels[latest[one.id]].rank):
            latest[one.id] = i
    return latest


def _row(event: ScoredEvent, label_key: str, label: LateLabel | CommittedLabel) -> dict[str, Any]:
    weight = event.weight if label.weight is None else label.weight
    when = event.scored_s if event.time is None else event.time
    return {**event.values, label_key: label.label, _TIME: when, _WEIGHT: weight}


def _history(entries: list[LedgerEntry], oldest_s: float) -> LabelHistory | None:
    """None once the id has expired."""
    event = wire.decode(entries[-1].event, ScoredEvent)
    if event.scored_s < oldest_s:
        return None
    # A label is written to all the entries that its id has, so those that have a history agree.
    for entry in entries:
        if entry.history:
            return wire.decode(entry.history, LabelHistory)
    return LabelHistory(event, [])
