"""The scorer's half of late labels: writing the events that carry their own id to the ledger."""

import logging
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import repeat

import msgspec

from .config.service import Config
from .errors import UnavailableError
from .features.events import Events
from .features.values import plain
from .feedback import id_key, sources
from .store.journal import Journal
from .store.late_labels import Ledger, Remembered

log = logging.getLogger(__name__)

_MOST_BACKLOG_BYTES = 128 << 20
_pack = msgspec.msgpack.Encoder(enc_hook=plain).encode


class Memory:
    """While the store is away or full, events wait here, so that scoring goes on."""

    def __init__(self, config: Config, journal: Journal) -> None:
        self._model, self._window_s = config.model, config.feedback.window_s
        self._ledger = Ledger(journal.store)
        self._backlog: list[tuple[int, dict[str, bytes]]] = []
        self._retry_at_s = 0.0

    @property
    def behind(self) -> bool:
        return bool(self._backlog)

    def remember(
        self, events: Events, refused: Collection[int] = (), arrivals_s: Sequence[float] | None = None
    ) -> None:
        """Call before answering, so that no label can come first. `arrivals_s` stands in for event times."""
        if entries := self._entries(events, refused, arrivals_s):
            self._backlog.append((sum(map(len, entries.values())) + 150 * len(entries), entries))
        self.flush()

    def flush(self) -> None:
        if not self._backlog or (started_s := time.monotonic()) < self._retry_at_s:
            return
        try:
            while self._backlog:
                started_s = time.monotonic()
                self._ledger.remember(self._backlog[0][1], self._window_s)
                del self._backlog[0]
            self._retry_at_s = 0
        except UnavailableError as error:
            if not self._retry_at_s:
                log.warning("events wait in memory for the feedback ledger: %s", error)
            # A store that times out may take only a small share of the time.
            self._retry_at_s = time.monotonic() + max(0.5, 9 * (time.monotonic() - started_s))
            excess, lost = sum(size for size, _ in self._backlog) - _MOST_BACKLOG_BYTES, 0
            while excess > 0:
                size, entries = self._backlog.pop(0)
                excess, lost = excess - size, lost + len(entries)
            if lost:
                log.warning("forgetting %d events, whose late labels will be dead-lettered", lost)

    def _entries(
        self, events: Events, refused: Collection[int], arrivals_s: Sequence[float] | None
    ) -> dict[str, bytes]:
        model, now_s, names = self._model, time.time(), sources(self._model)
        times = events.values(model.time) if model.time and model.half_life else repeat(None)
        weights = events.values(model.weight) if model.weight else repeat(None)
        fields = zip(*map(events.values, names), strict=True)
        rows = zip(events.values(model.id), fields, times, weights, strict=False)
        entries = {}
        for row, (own, values, when, weight) in enumerate(rows):
            if row in refused or (key := id_key(plain(own))) is None:
                continue
            if present := {name: v for name, v in zip(names, values, strict=True) if v is not None}:
                when = arrivals_s[row] if when is None and arrivals_s else when
                # What msgpack cannot hold is not remembered, and its label is dead-lettered.
                with suppress(ValueError, TypeError, OverflowError, RecursionError):
                    entries[key] = _pack(Remembered(now_s, present, when, weight))
        return entries
