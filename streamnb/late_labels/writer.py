"""The scorer's half of late labels: writing the events that carry their own id to the ledger."""

import logging
import threading
import time
from collections import deque
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import repeat
from typing import Any

from ..config.service import Config
from ..errors import UnavailableError
from ..journal.commits import Journal
from ..messages.events import Events
from ..messages.writing import ENCODERS, UNWRITABLE
from .join import id_keys
from .ledger import Ledger, ScoredEvent

log = logging.getLogger(__name__)

_MOST_BACKLOG_BYTES = 128 << 20
_SMALL_WRITE_BYTES = 256 << 10
_PATIENCE_S = 1.0
"""How long answers are held up by a write that does not end."""
_RETRY_S = 0.5
_OVERHEAD_BYTES = 150


@dataclass(eq=False)
class _LedgerWrite:
    entries: dict[str, bytes]
    size_bytes: int


class LedgerWriter:
    """While the store is away, full or hanging, events wait in a backlog here, so that scoring goes on.

    Threads may share it. A thread of its own writes for as long as there is a backlog.
    """

    def __init__(self, config: Config, journal: Journal) -> None:
        self._model, self._window_s = config.model, config.feedback.window_s
        self._ledger, self._thread = Ledger(journal.store), ThreadPoolExecutor(1, "ledger")
        self._changed, self._closed = threading.Condition(), threading.Event()
        self._backlog: deque[_LedgerWrite] = deque()
        self._backlog_bytes = 0
        self._began_s = 0.0
        """When the thread turned to the backlog's first write."""
        self._error: Exception | None = None
        """Of the latest attempt."""

    @property
    def behind(self) -> bool:
        return bool(self._backlog)

    def remember(
        self, events: Events, refused: Collection[int] = (), arrivals_s: Sequence[float] | None = None
    ) -> None:
        """Call before answering, so that a label finds its event. `arrivals_s` stands in for missing times."""
        if entries := self._entries(events, refused, arrivals_s):
            with self._changed:
                write = self._queue(entries)
                while write in self._backlog and not self._error:
                    if not self._changed.wait(self._began_s + _PATIENCE_S - time.monotonic()):
                        break
        self.check()

    def check(self) -> None:
        """Raise what keeps the backlog from being written, unless that is only an outage."""
        if (error := self._error) and not isinstance(error, UnavailableError):
            raise error

    def close(self) -> None:
        """Stop trying again, since a program's exit waits for the thread."""
        self._closed.set()

    def _queue(self, entries: dict[str, bytes]) -> _LedgerWrite:
        """The backlog's first write may be under way, so it is never added to or dropped."""
        backlog, lost = self._backlog, 0
        size_bytes = sum(map(len, entries.values())) + _OVERHEAD_BYTES * len(entries)
        self._backlog_bytes += size_bytes
        # Small writes are joined, or an outage's many single events would each cost a round trip.
        if len(backlog) > 1 and (write := backlog[-1]).size_bytes < _SMALL_WRITE_BYTES:
            write.entries |= entries
            write.size_bytes += size_bytes
        else:
            backlog.append(write := _LedgerWrite(entries, size_bytes))
        if len(backlog) == 1:
            self._began_s = time.monotonic()
            self._thread.submit(self._write_backlog)
        while self._backlog_bytes > _MOST_BACKLOG_BYTES and len(backlog) > 1:
            self._backlog_bytes -= backlog[1].size_bytes
            lost += len(backlog[1].entries)
            del backlog[1]
        if lost:
            log.warning("forgetting %d events, whose late labels will be dead-lettered", lost)
        return write

    def _write_backlog(self) -> None:
        goes_on = True
        while goes_on:
            try:
                self._ledger.remember(self._backlog[0].entries, self._window_s)
            except Exception as error:
                if not self._error:
                    log.warning("events wait in memory for the feedback ledger: %s", error)
                with self._changed:
                    self._error = error
                    self._changed.notify_all()
                goes_on = not self._closed.wait(_RETRY_S)
            else:
                with self._changed:
                    self._backlog_bytes -= self._backlog.popleft().size_bytes
                    self._error, self._began_s, goes_on = None, time.monotonic(), self.behind
                    self._changed.notify_all()

    def _entries(
        self, events: Events, refused: Collection[int], arrivals_s: Sequence[float] | None
    ) -> dict[str, bytes]:
        model, keys = self._model, id_keys(events.values(self._model.id))
        for row in refused:
            keys[row] = None
        names = list(model.sources.values())
        columns = list(map(events.values, names))
        fields = list(map(dict, map(zip, repeat(names), zip(*columns, strict=True))))
        if any(None in column for column in columns):
            fields = [{name: value for name, value in own.items() if value is not None} for own in fields]
        times: Iterable[Any] = arrivals_s or repeat(None)
        if model.time and model.half_life:
            times = [
                other if own is None else own
                for own, other in zip(events.values(model.time), times, strict=False)
            ]
        weights = events.values(model.weight) if model.weight else repeat(None)
        remembered = map(ScoredEvent, repeat(time.time()), fields, times, weights)
        entries = {}
        for key, event in zip(keys, remembered, strict=True):
            if key is not None and event.values:
                try:
                    entries[key] = ENCODERS["msgpack"](event)
                except UNWRITABLE:
                    continue  # It is not remembered, and its label is dead-lettered.
        return entries
