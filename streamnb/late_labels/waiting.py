"""The trainer's half of late labels. One whose id is unknown waits in the store, while its partition goes on."""

import time
from dataclasses import replace
from functools import cache

import msgspec
from msgspec import Raw, Struct

from ..bayes import wire
from ..broker.protocol import Batch, Message
from ..config.section import seconds
from ..config.service import Config
from ..ingest.intake import Intake, Write, no_write
from ..journal.commits import Journal
from ..journal.header import Header
from ..journal.records import LABEL_COMMITS, WAITING_LABELS
from ..messages.decoded import Decoded, PlacedRefusal
from ..messages.parsing import is_json, list_items, parse_items
from ..messages.refusals import Refusal, Refused
from ..store.protocol import Change
from . import join
from .join import LateLabel, Resolver

_MOST_WAITING = 100_000
_RETRY_S = 0.25

_Place = tuple[int, int]
"""A message's partition and offset."""


class _WaitingMessage(Struct, array_like=True):
    message: Message
    """For its dead letters."""
    listed: bool
    rewritten: bool
    """It was a list in another format, and its value is now msgpack."""
    lates: list[LateLabel]
    until_s: float


class LateLabels:
    """A filter. It lasts for one run, so it may take each change as committed: a commit that fails ends the run."""

    def __init__(self, config: Config, journal: Journal, header: Header, partitions: list[int]) -> None:
        self._config, self._header = config, header
        self._resolver = Resolver(config, journal)
        counts = journal.store.table(LABEL_COMMITS)
        self._commit_counts = {p: int(counts.get(f"{header.generation}:{p}", 0)) for p in partitions}
        stored = (
            wire.decode(value, _WaitingMessage) for value in journal.store.table(WAITING_LABELS).values()
        )
        by_place = {(waiting.message.partition, waiting.message.offset): waiting for waiting in stored}
        self._waiting = {place: waiting for place, waiting in by_place.items() if place[0] in partitions}
        self._retry_at_s = 0.0

    @property
    def waiting(self) -> int:
        return sum(len(waiting.lates) for waiting in self._waiting.values())

    @property
    def full(self) -> bool:
        return self.waiting >= _MOST_WAITING

    def due(self) -> bool:
        """Whether it is time to look for the waiting labels' events again."""
        return bool(self._waiting) and time.monotonic() >= self._retry_at_s

    def __call__(self, intake: Intake) -> tuple[Intake, Write]:
        """A late label has no field, so it is among the batch's refused events, from which this takes it."""
        started_s, now_s, batch, decoded = time.monotonic(), time.time(), intake.batch, intake.decoded
        fresh, arrived = self._arrived(batch, decoded, intake.labeled.refused)
        retried = dict(self._waiting) if self.due() else {}
        lates = fresh + [late for waiting in retried.values() for late in waiting.lates]
        if not lates:
            return intake, no_write
        counts = {p: self._commit_counts[p] + 1 for p in {late.rank[1] for late in lates}}
        found = self._resolver.resolve(lates, self._header, counts, intake.registry)
        intake.accepted += len(lates) - len(found.unknown) - len(found.refused)
        if len(found.labeled.targets.rows):
            intake.deltas.append(self._resolver.encoder.fold(found.labeled, found.events))

        @cache
        def message_at(place: _Place) -> _WaitingMessage:
            return retried.get(place) or self._begin_waiting(batch, decoded, arrived[place], now_s)

        left: dict[_Place, list[LateLabel]] = {place: [] for place in retried}
        refused = dict(found.refused)
        for i in found.unknown:
            if message_at(place := lates[i].rank[1:3]).until_s > now_s:
                left.setdefault(place, []).append(lates[i])
            else:
                refused[i] = join.unknown_id(self._config, lates[i])
        in_order = sorted(refused, key=lambda i: lates[i].rank[1:])
        _refuse(intake, [(message_at(lates[i].rank[1:3]), lates[i], refused[i]) for i in in_order])
        put = {
            (WAITING_LABELS, "{}:{}".format(*place)): self._keep(place, message_at(place), own)
            for place, own in left.items()
            if len(own) != len(message_at(place).lates)
        }
        change = found.change | Change(put=put)
        if change.put:
            change |= self._count(counts)
        if retried:
            self._retry_at_s = time.monotonic() + max(_RETRY_S, 4 * (time.monotonic() - started_s))
        return intake, lambda: change

    def _arrived(
        self, batch: Batch, decoded: Decoded, refused: Refused
    ) -> tuple[list[LateLabel], dict[_Place, int]]:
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
            return parse_items(decoded.rewritten.get(message, batch.values[message]))

        lates, arrived = [], {}
        for at, late in join.late_rows(model, events).items():
            late.rank = ranks[at]
            # Only a null retracts. A label whose key was renamed upstream must not.
            if late.label is not None or join.has_key(parsed(messages[at])[late.rank[3]], model.label):
                del refused[rows[at]]
                lates.append(late)
                arrived[late.rank[1:3]] = rows[at]
        return lates, arrived

    def _begin_waiting(self, batch: Batch, decoded: Decoded, row: int, now_s: float) -> _WaitingMessage:
        config, index = self._config.feedback, int(decoded.messages[row])
        message = batch.message(index)
        # In a replay, a label from before the window has no event to wait for.
        until_s = min(now_s, message.timestamp_ms / 1000 + config.window_s) + seconds(config.grace)
        listed = bool(decoded.places[row] >= 0)
        rewritten = decoded.rewritten.get(index) if listed else None
        message = replace(message, value=rewritten or message.value, headers=list(message.headers or ()))
        return _WaitingMessage(message, listed, bool(rewritten), [], until_s)

    def _keep(self, place: _Place, waiting: _WaitingMessage, left: list[LateLabel]) -> bytes | None:
        if not left:
            del self._waiting[place]
            return None
        message = waiting.message
        if not self._config.dead_letters.payload:
            message = replace(message, key=None, value=None, headers=[])
        elif waiting.listed and message.value:
            message = replace(message, value=_only(message.value, {late.rank[3] for late in left}))
        self._waiting[place] = msgspec.structs.replace(waiting, message=message, lates=left)
        return wire.encode(self._waiting[place])

    def _count(self, counts: dict[int, int]) -> Change:
        """A waiting label is committed without moving an offset, so the offset check cannot stop a stale trainer
        here. This counter for each partition does.
        """
        self._commit_counts |= counts
        items = {(LABEL_COMMITS, f"{self._header.generation}:{p}"): count for p, count in counts.items()}
        expect = {item: b"%d" % (count - 1) if count > 1 else None for item, count in items.items()}
        return Change(expect, put={item: b"%d" % count for item, count in items.items()})


def _refuse(intake: Intake, refusals: list[tuple[_WaitingMessage, LateLabel, Refusal]]) -> None:
    """Some of these labels came in earlier batches, so their messages are added to this one for their letters."""
    if not refusals:
        return
    messages = intake.batch.messages()
    for waiting, late, refusal in refusals:
        if not messages or messages[-1] is not waiting.message:
            messages.append(waiting.message)
        index = late.rank[3] if waiting.listed else None
        rewritten = waiting.message.value if waiting.rewritten else None
        intake.refusals.append(PlacedRefusal(len(messages) - 1, index, "validate", refusal, rewritten))
    intake.batch = Batch.of(messages, intake.batch.next_offsets)


def _only(listed: bytes, places: set[int]) -> bytes:
    """A list with null in place of its other events, which have no business in the store."""
    items = [Raw(item) if place in places else None for place, item in enumerate(list_items(listed))]
    return msgspec.json.encode(items) if is_json(listed) else msgspec.msgpack.encode(items)
