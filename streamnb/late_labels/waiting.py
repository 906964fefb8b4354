"""The trainer's half of late labels. One whose id is unknown is held in the store, while its partition goes on."""

import time
from dataclasses import dataclass, field, replace
from functools import cache

import msgspec
from msgspec import Raw, Struct

from ..bayes import wire
from ..broker.protocol import Batch, Message
from ..config.section import seconds
from ..config.service import Config
from ..features.registry import Registry
from ..journal.commits import Journal
from ..journal.contents import raw
from ..journal.header import Header
from ..journal.records import LABEL_COMMITS, WAITING_LABELS
from ..messages.decoded import Decoded, PlacedRefusal
from ..messages.parsing import is_json, list_items, parse
from ..messages.refusals import Refused
from ..store.protocol import Change
from . import join
from .join import Late, Resolver

_MOST_HELD = 100_000
_RETRY_S = 0.25

_Place = tuple[int, int]
"""A message's partition and offset."""


class _Held(Struct, array_like=True):
    message: Message
    """For its dead letters."""
    listed: bool
    rewritten: bool
    """It was a list in another format, and its value is now msgpack."""
    lates: list[Late]
    until_s: float


@dataclass
class Outcome:
    """What late labels add to a commit."""

    deltas: list[Raw] = field(default_factory=list)
    change: Change = field(default_factory=Change)
    turns: dict[int, int] = field(default_factory=dict)
    held: dict[str, bytes | None] = field(default_factory=dict)
    accepted: int = 0
    messages: list[Message] = field(default_factory=list)
    refusals: list[PlacedRefusal] = field(default_factory=list)
    """Of `messages`, some of which came in earlier batches."""


class LateLabels:
    """Lasts for one run, so it may take each outcome as committed: a commit that fails ends the run."""

    def __init__(self, config: Config, journal: Journal, header: Header, partitions: list[int]) -> None:
        self._config, self._header = config, header
        self._resolver = Resolver(config, journal)
        counts = journal.store.table(LABEL_COMMITS)
        self._turns = {p: int(counts.get(f"{header.generation}:{p}", 0)) for p in partitions}
        stored = [wire.decode(held, _Held) for held in journal.store.table(WAITING_LABELS).values()]
        self._held = {
            (held.message.partition, held.message.offset): held
            for held in stored
            if held.message.partition in partitions
        }
        self._retry_at_s = 0.0

    @property
    def holding(self) -> int:
        return sum(len(held.lates) for held in self._held.values())

    @property
    def full(self) -> bool:
        return self.holding >= _MOST_HELD

    def due(self) -> bool:
        """Whether it is time to look for the held labels' events again."""
        return bool(self._held) and time.monotonic() >= self._retry_at_s

    def settle(self, batch: Batch, decoded: Decoded, refused: Refused, registry: Registry) -> Outcome:
        """A late label has no field, so it is among `refused`, from which this takes it."""
        started_s, now_s = time.monotonic(), time.time()
        fresh, arrived = self._arrived(batch, decoded, refused)
        retried = dict(self._held) if self.due() else {}
        lates = fresh + [late for held in retried.values() for late in held.lates]
        if not lates:
            return Outcome()
        turns = {p: self._turns.get(p, 0) + 1 for p in {late.rank[1] for late in lates}}
        found = self._resolver.resolve(lates, self._header, turns, registry)
        outcome = Outcome(accepted=len(lates) - len(found.unknown) - len(found.refused))
        if len(found.labeled.targets.rows):
            outcome.deltas.append(raw(self._resolver.encoder.fold(found.labeled, found.events)))

        @cache
        def source(place: _Place) -> _Held:
            return retried.get(place) or self._hold(batch, decoded, arrived[place], now_s)

        waiting: dict[_Place, list[Late]] = {place: [] for place in retried}
        reasons = dict(found.refused)
        for i in found.unknown:
            if source(place := lates[i].rank[1:3]).until_s > now_s:
                waiting.setdefault(place, []).append(lates[i])
            else:
                reasons[i] = join.unknown_id(self._config, lates[i])
        for i in sorted(reasons, key=lambda i: lates[i].rank[1:]):
            held = source(lates[i].rank[1:3])
            if not outcome.messages or outcome.messages[-1] is not held.message:
                outcome.messages.append(held.message)
            index, at = lates[i].rank[3] if held.listed else None, len(outcome.messages) - 1
            rewritten = held.message.value if held.rewritten else None
            outcome.refusals.append(PlacedRefusal(at, index, "validate", reasons[i], rewritten))
        for place, left in waiting.items():
            if len(left) != len(source(place).lates):
                outcome.held["{}:{}".format(*place)] = self._keep(place, source(place), left)
        if found.change.put or outcome.held:
            self._take_turns(outcome, turns, found.change)
        if retried:
            self._retry_at_s = time.monotonic() + max(_RETRY_S, 4 * (time.monotonic() - started_s))
        return outcome

    def _arrived(
        self, batch: Batch, decoded: Decoded, refused: Refused
    ) -> tuple[list[Late], dict[_Place, int]]:
        """The batch's late labels, and for each of their messages one of its rows."""
        model, rows = self._config.model, list(refused)
        if not (rows and self._config.feedback.window_s):
            return [], {}
        events = decoded.events.take(rows)
        messages = decoded.messages[rows]
        columns = batch.timestamps_ms()[messages], batch.partitions()[messages], batch.offsets()[messages]
        ranks = list(zip(*(c.tolist() for c in (*columns, decoded.places[rows])), strict=True))

        @cache
        def parsed(message: int) -> list[object]:
            value = parse(decoded.rewritten.get(message, batch.values[message]))
            return value if isinstance(value, list) else [value]

        lates, arrived = [], {}
        for at, late in join.late_rows(model, events).items():
            late.rank = ranks[at]
            # Only a null retracts. A label whose key was renamed upstream must not.
            if late.label is not None or join.has_key(parsed(messages[at])[late.rank[3]], model.label):
                del refused[rows[at]]
                lates.append(late)
                arrived[late.rank[1:3]] = rows[at]
        return lates, arrived

    def _hold(self, batch: Batch, decoded: Decoded, row: int, now_s: float) -> _Held:
        config, index = self._config.feedback, int(decoded.messages[row])
        message = batch.message(index)
        # In a replay, a label from before the window has no event to wait for.
        until_s = min(now_s, message.timestamp_ms / 1000 + config.window_s) + seconds(config.grace)
        listed = bool(decoded.places[row] >= 0)
        rewritten = decoded.rewritten.get(index) if listed else None
        message = replace(message, value=rewritten or message.value, headers=list(message.headers or ()))
        return _Held(message, listed, bool(rewritten), [], until_s)

    def _keep(self, place: _Place, held: _Held, left: list[Late]) -> bytes | None:
        if not left:
            del self._held[place]
            return None
        message = held.message
        if not self._config.dead_letters.payload:
            message = replace(message, key=None, value=None, headers=[])
        elif held.listed and message.value:
            message = replace(message, value=_only(message.value, {late.rank[3] for late in left}))
        self._held[place] = msgspec.structs.replace(held, message=message, lates=left)
        return wire.encode(self._held[place])

    def _take_turns(self, outcome: Outcome, turns: dict[int, int], ledger: Change) -> None:
        """Held labels are settled with no offset moving, so the turns are what shuts out a former owner."""
        counts = {(LABEL_COMMITS, f"{self._header.generation}:{p}"): turn for p, turn in turns.items()}
        expect = {key: b"%d" % (count - 1) if count > 1 else None for key, count in counts.items()}
        held = {(WAITING_LABELS, key): message for key, message in outcome.held.items()}
        outcome.change = Change(
            {**expect, **ledger.expect},
            put={**{key: b"%d" % count for key, count in counts.items()}, **held, **ledger.put},
        )
        outcome.turns = turns
        self._turns |= turns


def _only(listed: bytes, places: set[int]) -> bytes:
    """A list with null in place of its other events, which have no business in the store."""
    items = [Raw(item) if place in places else None for place, item in enumerate(list_items(listed))]
    return msgspec.json.encode(items) if is_json(listed) else msgspec.msgpack.encode(items)
