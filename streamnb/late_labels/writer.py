"""The scorer's half of late labels: writing the events that carry their own id to the ledger."""

import logging
import threading
import time
from collections import deque
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import msgspec

from ..config.service import Config
from ..errors import UnavailableError
from ..journal.commits import Journal
from ..messages.events import Events
from ..messages.plain_values import plain
from ..messages.writing import UNWRITABLE
from .join import id_keys
from .ledger import Ledger, ScoredEvent

log = logging.getLogger(__name__)

_MOST_BACKLOG_BYTES = 128 << 20
_SMALL_WRITE_BYTES = 256 << 10
_PATIENCE_S = 1.0
"""The longest that a write holds up an answer."""
_RETRY_S, _RETRY_PATIENCE_S = 0.5, 0.02
"""During an outage: the pause between attempts, and the longest that one holds up an answer."""
_FLUSH_S = 0.2
_OVERHEAD_BYTES = 150
_pack = msgspec.msgpack.Encoder(enc_hook=plain).encode


@dataclass
class _LedgerWrite:
    entries: dict[str, bytes]
    size_bytes: int
    attempt: Future[None] | None = None
    awaited_until_s: float = 0.0


class LedgerWriter:
    """While the store is away or full, events wait in a backlog here, so that scoring goes on."""

    def __init__(self, config: Config, journal: Journal) -> None:
        self._model, self._window_s = config.model, config.feedback.window_s
        self._ledger = Ledger(journal.store)
        # Writes run here, so that a store that hangs holds up this thread, and not the caller.
        self._thread = ThreadPoolExecutor(1, "ledger")
        self._backlog: deque[_LedgerWrite] = deque()
        self._backlog_bytes = 0
        self._retry_at_s = 0.0

    @property
    def behind(self) -> bool:
        return bool(self._backlog)

    def remember(
        self, events: Events, refused: Collection[int] = (), arrivals_s: Sequence[float] | None = None
    ) -> None:
        """Call before answering, so that a label finds its event. `arrivals_s` stands in for missing times."""
        if entries := self._entries(events, refused, arrivals_s):
            self._queue(entries)
        self.flush()
        lost = 0
        # Drop the oldest writes, except the first, which may be under way.
        while self._backlog_bytes > _MOST_BACKLOG_BYTES and len(self._backlog) > 1:
            dropped = self._backlog[1]
            del self._backlog[1]
            self._backlog_bytes -= dropped.size_bytes
            lost += len(dropped.entries)
        if lost:
            log.warning("forgetting %d events, whose late labels will be dead-lettered", lost)

    def flush(self) -> None:
        """Write as much of the backlog as the store takes now. Call again soon while `behind`."""
        while self._backlog and self._written(self._backlog[0]):
            self._backlog_bytes -= self._backlog.popleft().size_bytes
            self._retry_at_s = 0

    def _queue(self, entries: dict[str, bytes]) -> None:
        """Small writes are joined, or an outage's many single events would each cost a round trip."""
        size_bytes = sum(map(len, entries.values())) + _OVERHEAD_BYTES * len(entries)
        self._backlog_bytes += size_bytes
        if len(self._backlog) > 1 and (last := self._backlog[-1]).size_bytes < _SMALL_WRITE_BYTES:
            last.entries |= entries
            last.size_bytes += size_bytes
        else:
            self._backlog.append(_LedgerWrite(entries, size_bytes))

    def _written(self, write: _LedgerWrite) -> bool:
        """Begin an attempt if none is under way, and wait for it a short while."""
        if not write.attempt:
            if time.monotonic() < self._retry_at_s:
                return False
            write.attempt = self._thread.submit(self._ledger.remember, write.entries, self._window_s)
            write.awaited_until_s = time.monotonic() + (
                _RETRY_PATIENCE_S if self._retry_at_s else _PATIENCE_S
            )
        if not wait([write.attempt], max(write.awaited_until_s - time.monotonic(), 0)).done:
            return False
        attempt, write.attempt = write.attempt, None
        try:
            attempt.result()
        except UnavailableError as error:
            if not self._retry_at_s:
                log.warning("events wait in memory for the feedback ledger: %s", error)
            self._retry_at_s = time.monotonic() + _RETRY_S
            return False
        return True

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
                    entries[key] = _pack(event)
                except UNWRITABLE:
                    continue  # It is not remembered, and its label is dead-lettered.
        return entries


class ThreadedLedgerWriter:
    """For callers on any thread, who have no loop from which to flush: it does that in the background."""

    def __init__(self, config: Config, journal: Journal) -> None:
        self._writer = LedgerWriter(config, journal)
        self._lock, self._stop = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._keep_flushing, name="ledger-flush", daemon=True)
        self._thread.start()

    def remember(self, events: Events, refused: Collection[int]) -> None:
        with self._lock:
            self._writer.remember(events, refused)

    def close(self) -> None:
        self._stop.set()
        self._thread.join()

    def _keep_flushing(self) -> None:
        while not self._stop.is_set():
            self._stop.wait(_FLUSH_S)
            with self._lock:
                self._writer.flush()
