"""The ledger of late labels: the events that scorers remember, and the labels that each has been given.

Both are kept by id in a few tables, one for each stretch of time, so that expiry drops a table whole. An id
that is scored again may be in several; its labels are then written to all of those.
"""

import math
import time
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from ..store.protocol import ANY_LOG_BYTES, Change, Store

# Maps the end of each stretch, in epoch milliseconds, to the time at which its tables may go.
_INDEX = "ledger"
STRETCHES_PER_WINDOW = 8


class Remembered(Struct, array_like=True, gc=False):
    at_s: float
    """When a scorer saw it."""
    values: dict[str, Any]
    """The model's fields, by source."""
    time: Any = None
    weight: Any = None


class Given(Struct, array_like=True, gc=False):
    """A label that was the latest for its id when it was committed."""

    rank: tuple[int, int, int, int]
    """Its message's timestamp, partition and offset, and its place in the list."""
    label: str | None
    weight: Any
    generation: str
    turn: int


class Account(Struct, array_like=True, gc=False):
    event: Remembered
    """As it was learned, which is what must be unlearned even if its id is used again."""
    given: list[Given]


class Copy(Struct, gc=False):
    """An id's entries in one stretch."""

    stretch: str
    event: bytes
    account: bytes | None


class Ledger:
    def __init__(self, store: Store) -> None:
        self._store = store

    def remember(self, events: Mapping[str, bytes], window_s: float) -> None:
        """Raises FullError if the store has no room."""
        width_s = window_s / STRETCHES_PER_WINDOW
        end_s = (math.floor(time.time() / width_s) + 1) * width_s
        stretch = str(round(1000 * end_s))
        table = _events(stretch)
        put: dict[tuple[str, str], bytes | None] = {(table, key): event for key, event in events.items()}
        # An event that is delivered again may fall in the next stretch, and must still find its labels here.
        put[_INDEX, stretch] = b"%f" % (end_s + window_s + width_s)
        self._store.apply(Change(max_log_bytes=ANY_LOG_BYTES, put=put))

    def look_up(self, ids: Sequence[str]) -> dict[str, list[Copy]]:
        """The ids that it holds, each with its copies from the oldest on."""
        found: dict[str, list[Copy]] = {}
        for stretch in sorted(self._store.table(_INDEX), key=int):
            events = zip(ids, self._store.get(_events(stretch), ids), strict=True)
            here = {key: event for key, event in events if event}
            accounts = self._store.get(_accounts(stretch), list(here))
            for (key, event), account in zip(here.items(), accounts, strict=True):
                found.setdefault(key, []).append(Copy(stretch, event, account))
        return found

    def settling(self, accounts: Mapping[str, bytes], copies: Mapping[str, list[Copy]]) -> Change:
        """The change that writes these accounts, unless another trainer has since `look_up`."""
        expect, put, witnesses = {}, {}, {}
        for key, account in accounts.items():
            for copy in copies[key]:
                cell = _accounts(copy.stretch), key
                expect[cell], put[cell] = copy.account, account
                witnesses[copy.stretch] = key, copy.event
        # Writing to a stretch that has just expired would leave a table that nothing lists.
        expect |= {(_events(stretch), key): event for stretch, (key, event) in witnesses.items()}
        return Change(expect, put=put)

    def expire(self) -> None:
        now_s = time.time()
        for stretch, until in self._store.table(_INDEX).items():
            if float(until) < now_s:
                drop = [_events(stretch), _accounts(stretch)]
                self._store.apply(Change(drop=drop, put={(_INDEX, stretch): None}))


def _events(stretch: str) -> str:
    return f"ledger:{stretch}:events"


def _accounts(stretch: str) -> str:
    return f"ledger:{stretch}:labels"
