"""Late labels: from {"id", "label"} and the ledger to the rows that are learned and unlearned."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from operator import attrgetter
from typing import Any

import msgspec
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
from .ledger import Account, Copy, Given, Ledger, Remembered

# Earlier labels are kept so that a restored model knows which one it holds.
_LABELS_KEPT = 32
_UNRANKED = (0, 0, 0, 0)
_TIME, _WEIGHT = "the event's time", "the weight"


class Late(Struct, array_like=True, gc=False):
    id: str
    label: str | None
    weight: Any
    rank: tuple[int, int, int, int]
    """The highest wins: its message's timestamp, partition and offset, and its place in the list."""


@dataclass(frozen=True)
class Resolution:
    """`unknown` and `refused` are indices of late labels. The others count as soon as `change` is made."""

    events: Events
    labeled: Labeled
    change: Change
    unknown: list[int]
    refused: Refused


def decoding(config: Config, labeled: bool) -> Config:
    """The configuration with which a Decoder also reads the keys that late labels need."""
    model = config.model
    if not config.feedback.window_s:
        return config
    keys = [model.id] if labeled else [model.weight, model.time]
    more = {f" {key}": Field("category", source=key) for key in keys if key}
    return replace(config, model=replace(model, fields=model.fields | more))


def has_key(event: Any, path: str) -> bool:
    """Even with a null value."""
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


def late_rows(model: ModelConfig, events: Events) -> dict[int, Late]:
    """Those of the events that have an id, a label or none, and no field. Their ranks are not yet set."""
    keys, labels = id_keys(events.values(model.id)), events.values(model.label)
    weights = events.values(model.weight) if model.weight else [None] * events.count
    for source in model.sources.values():
        keys = [
            key if value is None else None for key, value in zip(keys, events.values(source), strict=True)
        ]
    return {
        row: Late(key, name, weight, _UNRANKED)
        for row, (key, label, name, weight) in enumerate(
            zip(keys, labels, id_keys(labels), weights, strict=True)
        )
        if key is not None
        and (label is None or (name is not None and (name is label or name == name_of(plain(label)))))
        and (weight is None or (isinstance(weight, int | float) and abs(weight) < 2**63))
    }


def unknown_id(config: Config, late: Late) -> Refusal:
    return Refusal(Code.UNKNOWN_ID, id=quoted(late.id), window=config.feedback.window)


def recheck(config: Config, journal: Journal) -> Recheck | None:
    """For a Validator, which refuses a late label at first sight, since it has no field."""
    return partial(_still_refused, config, Resolver(config, journal)) if config.feedback.window_s else None


def _still_refused(
    config: Config, resolver: "Resolver", rows: Sequence[Event], refused: Refused, registry: Registry
) -> Refused:
    suspects = [row for row in refused if has_key(rows[row], config.model.label)]
    lates = late_rows(config.model, Events.of([rows[row] for row in suspects]))
    for place in lates:
        del refused[suspects[place]]
    places, labels = list(lates), list(lates.values())
    _, unknown, unsound = resolver.check(labels, registry)
    refused |= {suspects[places[i]]: unknown_id(config, labels[i]) for i in unknown}
    return refused | {suspects[places[i]]: reason for i, reason in unsound.items()}


@dataclass(frozen=True)
class _Found:
    copies: dict[str, list[Copy]]
    accounts: dict[str, Account]
    tried: list[int]
    """The labels that were encoded to see whether they can be learned, as these `events`."""
    events: Events
    labeled: Labeled


class Resolver:
    def __init__(self, config: Config, journal: Journal) -> None:
        self._window_s, self._label = config.feedback.window_s, config.model.label
        self._store, self._ledger = journal.store, Ledger(journal.store)
        model = replace(config.model, time=_TIME, weight=_WEIGHT)
        self._checker = Encoder(Settings(model, config.labels, config.limits))
        # A label that was allowed when it was learned can always be unlearned.
        self.encoder = Encoder(Settings(model, replace(config.labels, allowed=None), config.limits))

    @cached_property
    def _label_commits(self) -> dict[str, bytes]:
        """Read once, since those of earlier generations do not change."""
        return self._store.table(LABEL_COMMITS)

    def check(self, lates: Sequence[Late], registry: Registry) -> tuple[_Found, list[int], Refused]:
        """Read the ledger, and find the labels whose id is unknown and those that cannot be learned."""
        copies = self._ledger.look_up(list(dict.fromkeys(late.id for late in lates)))
        oldest_s = time.time() - self._window_s
        accounts = {key: account for key, own in copies.items() if (account := _account(own, oldest_s))}
        unknown = [i for i, late in enumerate(lates) if late.id not in accounts]
        tried = [i for i, late in enumerate(lates) if late.id in accounts and late.label is not None]
        events = Events.of([_row(accounts[lates[i].id].event, self._label, lates[i]) for i in tried])
        labeled = self._checker.labeled(events, registry)
        refused = {tried[row]: reason for row, reason in labeled.refused.items()}
        return _Found(copies, accounts, tried, events, labeled), unknown, refused

    def resolve(
        self, lates: Sequence[Late], header: Header, turns: Mapping[int, int], registry: Registry
    ) -> Resolution:
        """`turns` numbers this commit in each partition. The outcome is the same in any order of arrival."""
        found, unknown, refused = self.check(lates, registry)
        while True:
            entries: list[tuple[int, str, Late | Given]] = []
            written = {}
            for key, i in _latest(lates, {*unknown, *refused}).items():
                late, account = lates[i], found.accounts[key]
                held = _held(account.given, header, self._label_commits) if account.given else None
                if held and held.rank >= late.rank:
                    continue
                given = Given(late.rank, late.label, late.weight, header.generation, turns[late.rank[1]])
                written[key] = _pack(Account(account.event, [*account.given[1 - _LABELS_KEPT :], given]))
                if held and (held.label, held.weight) == (late.label, late.weight):
                    continue
                if held and held.label is not None:
                    entries.append((i, PREVIOUS_LABEL, held))
                if late.label is not None:
                    entries.append((i, self._label, late))
            owners = [i for i, _, _ in entries]
            # Mostly each label is its id's first, and the rows to learn are those that were tried.
            events, labeled = found.events, found.labeled
            if refused or owners != found.tried:
                rows = [_row(found.accounts[lates[i].id].event, role, one) for i, role, one in entries]
                labeled = self.encoder.labeled(events := Events.of(rows), registry)
            if not labeled.refused:
                change = self._ledger.settling(written, found.copies)
                return Resolution(events, labeled, change, unknown, refused)
            refused |= {owners[row]: reason for row, reason in labeled.refused.items()}


def _latest(lates: Sequence[Late], unsound: set[int]) -> dict[str, int]:
    """Each id's label of the highest rank, by its index."""
    latest: dict[str, int] = {}
    for i, late in enumerate(lates):
        if i not in unsound and (late.id not in latest or late.rank >= lates[latest[late.id]].rank):
            latest[late.id] = i
    return latest


def _row(event: Remembered, role: str, given: Late | Given) -> dict[str, Any]:
    weight = event.weight if given.weight is None else given.weight
    when = event.at_s if event.time is None else event.time
    return {**event.values, role: given.label, _TIME: when, _WEIGHT: weight}


_pack = msgspec.msgpack.Encoder().encode


def _account(copies: list[Copy], oldest_s: float) -> Account | None:
    """None once the id has expired."""
    event = wire.decode(copies[-1].event, Remembered)
    if event.at_s < oldest_s:
        return None
    # Every write reaches all the copies that there were, so the oldest account is as new as any.
    for copy in copies:
        if copy.account:
            return wire.decode(copy.account, Account)
    return Account(event, [])


def _held(given: list[Given], header: Header, label_commits: Mapping[str, bytes]) -> Given | None:
    """The label that this generation's model has for an id: its own latest, or that of a restored snapshot."""
    counted = [
        one
        for one in given
        if one.generation == header.generation
        or one.turn <= int(label_commits.get(f"{one.generation}:{one.rank[1]}", 0))
    ]
    return max(counted, key=attrgetter("rank"), default=None)
