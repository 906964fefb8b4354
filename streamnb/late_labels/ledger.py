"""The ledger of late labels: the events that scorers have answered, and the labels that each has been given.

Both are kept by id, in a pair of tables for each period of time, so that expiry drops whole tables. An id that
is scored again may be in several periods, and its labels are then written to all of them.
"""

import math
import time
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from ..store.protocol import ANY_LOG_BYTES, Change, Store

# Maps the end of each period, in epoch milliseconds, to the time at which its tables may be dropped.
_PERIODS = "ledger"
PERIODS_PER_WINDOW = 8

Rank = tuple[int, int, int, int]
"""A label's message's timestamp, partition and offset, and its place in the list. An id's highest label wins."""


class ScoredEvent(Struct, array_like=True, gc=False):
    scored_s: float
    values: dict[str, Any]
    """The model's fields, by their keys in the event."""
    time: Any = None
    weight: Any = None


class CommittedLabel(Struct, array_like=True, gc=False):
    """A label that was the latest for its id when a trainer committed it."""

    rank: Rank
    label: str | None
    weight: Any
    generation: str
    commit_number: int
    """Among the commits of late labels in its generation and partition, from 1."""


class LabelHistory(Struct, array_like=True, gc=False):
    event: ScoredEvent
    """As it was learned, which is what must be unlearned even if its id is used again."""
    labels: list[CommittedLabel]


class LedgerEntry(Struct, gc=False):
    """An id's ScoredEvent and LabelHistory in one period, as they are stored."""

    period: str
    event: bytes
    history: bytes | None


class Ledger:
    def __init__(self, store: Store) -> None:
        self._store = store

    def remember(self, events: Mapping[str, bytes], window_s: float) -> None:
        """Write scored events, by id. Raises FullError if the store has no room."""
        width_s = window_s / PERIODS_PER_WINDOW
        end_s = (math.floor(time.time() / width_s) + 1) * width_s
        period = str(round(1000 * end_s))
        table = _events(period)
        put: dict[tuple[str, str], bytes | None] = {(table, key): event for key, event in events.items()}
        # Kept one period past the window: an event that is delivered again in the next must still find its labels.
        put[_PERIODS, period] = b"%f" % (end_s + window_s + width_s)
        self._store.apply(Change(max_log_bytes=ANY_LOG_BYTES, put=put))

    def look_up(self, ids: Sequence[str]) -> dict[str, list[LedgerEntry]]:
        """The entries of those ids that have any, oldest first."""
        found: dict[str, list[LedgerEntry]] = {}
        for period in sorted(self._store.table(_PERIODS), key=int):
            events = zip(ids, self._store.get(_events(period), ids), strict=True)
            here = {key: event for key, event in events if event}
            histories = self._store.get(_histories(period), list(here))
            for (key, event), history in zip(here.items(), histories, strict=True):
                found.setdefault(key, []).append(LedgerEntry(period, event, history))
        return found

    def expire(self) -> None:
        now_s = time.time()
        for period, until in self._store.table(_PERIODS).items():
            if float(until) < now_s:
                drop = [_events(period), _histories(period)]
                self._store.apply(Change(drop=drop, put={(_PERIODS, period): None}))


def write_histories(histories: Mapping[str, bytes], entries: Mapping[str, list[LedgerEntry]]) -> Change:
    """A change that conflicts if another trainer has written one of these ids since `look_up` gave its entries."""
    expect, put, one_event = {}, {}, {}
    for key, history in histories.items():
        for entry in entries[key]:
            item = _histories(entry.period), key
            expect[item], put[item] = entry.history, history
            one_event[entry.period] = key, entry.event
    # Each period must still have its events. If it has just expired, nothing would ever drop what this writes.
    expect |= {(_events(period), key): event for period, (key, event) in one_event.items()}
    return Change(expect, put=put)


def _events(period: str) -> str:
    return f"ledger:{period}:events"


def _histories(period: str) -> str:
    return f"ledger:{period}:labels"
