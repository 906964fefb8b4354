"""The merger: merges waiting deltas, recomputes pi and theta, and publishes the next version."""

import secrets
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import accumulate
from typing import Any

from msgspec import to_builtins

from streamnb.bayes import wire
from streamnb.bayes.model import Model
from streamnb.bayes.tuning import fitting
from streamnb.broker.timer import Timer
from streamnb.config.section import seconds
from streamnb.journal.backend import Backend
from streamnb.journal.commits import QUALITY
from streamnb.journal.contents import delta_of, raw
from streamnb.journal.following import Copy
from streamnb.journal.header import DELTAS, Header
from streamnb.journal.records import WAITING_LABELS, CarriedChanges, Commit, Update
from streamnb.journal.replica import Replica
from streamnb.journal.summary import summary_of
from streamnb.reports.live_quality import LiveQuality, Monitor
from streamnb.store.protocol import NO_CHANGE, Change, Conflict, Entry, by_table, sequence

from ..runtime.worker import WAIT_S, Worker
from .checkpointer import Checkpointer
from .housekeeping import Keeper
from .tuner import Tuner

_DELTAS_PER_READ = 64
_BYTES_PER_UPDATE = 32 << 20


class Merger(Worker):
    role = "merger"

    def __init__(self, backend: Backend, stop: threading.Event, drain: bool = False) -> None:
        super().__init__(backend, stop, drain)
        self._waiting_at_start = sequence(self._journal.open(self._fold_settings).deltas_head)
        self._replica = Replica(self._journal, self._fold_settings, obeys_pin=False, carries=True)
        self._holder = secrets.token_hex(8)
        self._lease_s = seconds(self.config.merger.lease)
        self._lease_timer = Timer(min(self._lease_s / 4, 1))
        self._active: bool | None = None
        self._current = False
        self._tuner = Tuner(rests=not drain)
        self._keeper = Keeper(self.config, self._journal, self.log)
        self._monitor = Monitor(LiveQuality())
        self._report_timer = Timer(1)
        self._checkpointer = Checkpointer(self._journal, self.config.merger.max_log_bytes, self._hold_lease)
        self._settings = self.config.settings
        self._stored_settings = raw(self._settings)

    def step(self) -> None:
        try:
            if self._hold_lease():
                self._lead()
            else:
                self._stand_by()
            self._outage.over()
            self.vitals.holds(self._replica.copy.version if self._replica.copy else 0, bool(self._active))
        except Conflict:
            self._replica.copy = None

    def close(self) -> None:
        if self._replica.copy:
            with suppress(Conflict):
                self._report(self._replica.copy)
        self._journal.store.lease(self._holder, 0)

    def _hold_lease(self) -> bool:
        if self._lease_timer.due():
            active = self._journal.store.lease(self._holder, self._lease_s)
            self._lease_timer.restart()
            if active != self._active:
                self.log.info("active" if active else "standing by")
                self._active, self._current = active, False
        return bool(self._active)

    def _stand_by(self) -> None:
        if self._replica.refresh(WAIT_S) and not self._replica.copy:
            self.stop.wait(WAIT_S)
        if self._drain and self._replica.copy and self._journal.summary().tuned:
            self._stop_if_drained(self._replica.copy.header)

    def _lead(self) -> None:
        if not (self._current and self._replica.copy):
            self._journal.open(self._fold_settings)
            self._current = self._replica.refresh()
            self._monitor = Monitor(self._journal.report(QUALITY, LiveQuality))
            return
        copy = self._replica.copy
        tunes = self._tuner.has_work(copy.model)
        hurries = self._drain or tunes or self._checkpointer.is_writing(copy)
        entries = self._waiting_deltas(copy, 0 if hurries else WAIT_S)
        started_s = time.monotonic()
        if entries or (copy.model and copy.model.settings != self._settings):
            self._publish(copy, entries)
        # With a backlog to drain, tuning would be out of date by the end of it.
        if tunes and copy.model and not (self._drain and entries):
            before = copy.model.tuning
            self._tuner.work(copy.model)
            if copy.model.tuning is not before:
                self._publish(copy, [])
            elif not entries:
                return
        header = self._confirmed_header(copy)
        if self._checkpointer.work(copy, header, busy=bool(entries), at_once=self._drain):
            self._confirmed_header(copy)
        self._keeper.tend(copy, self._leased)
        if self._report_timer.due() or not entries:
            self._report(copy)
        if self._drain and not (copy.model and fitting.is_due(copy.model)):
            self._stop_if_drained(header)
        if entries and not hurries:
            self._pace(started_s)

    def _waiting_deltas(self, copy: Copy, wait_s: float) -> list[Entry]:
        if (
            self._drain
            and sequence(copy.merged) >= self._waiting_at_start
            and copy.model
            and fitting.is_due(copy.model)
        ):
            return []
        entries = self._journal.following(DELTAS, copy.merged, _DELTAS_PER_READ, wait_s)
        sizes = accumulate((len(entry.payload) for entry in entries), initial=0)
        return [entry for entry, before in zip(entries, sizes, strict=False) if before < _BYTES_PER_UPDATE]

    def _delete_carried(self, copy: Copy, table: str, keys: list[str]) -> None:
        """Delete keys of `copy.carried[table]` from the store and from every replica, in one update.

        A key is spared if a commit that is not merged yet has changed it, since that commit would bring it
        back in the replicas alone.
        """
        stored = zip(keys, self._journal.store.get(table, keys), strict=True)
        expect = {(table, key): value for key, value in stored if value in (None, copy.carried[table][key])}
        if expect:
            self._publish(copy, [], Change(expect, put=dict.fromkeys(expect)))

    def _publish(self, copy: Copy, entries: list[Entry], change: Change = NO_CHANGE) -> None:
        # From here until the store has the update, this copy is ahead of it and cannot be trusted.
        self._replica.copy, started_s = None, time.monotonic()
        model = copy.model = copy.model or Model(self._settings)
        if model.settings != self._settings:
            changes = _changes(to_builtins(model.settings), to_builtins(self._settings))
            self.log.info("version %d takes this merger's %s", copy.version + 1, ", ".join(changes))
        model.configure(self._settings)
        commits = [wire.decode(entry.payload, Commit) for entry in entries]
        progress, deltas = copy.progress, []
        for entry, commit in zip(entries, commits, strict=True):
            for delta in map(delta_of, commit.deltas):
                # An import's sample comes after its sums, so those rows are not new to the model.
                if not commit.imports:
                    self._monitor.observe(model, delta)
                model.merge(delta)
                deltas.append(delta)
            progress = progress.after(entry.position, commit)
        pruned = [pruning] if (pruning := model.prune()) else []
        if pruning:
            self.log.warning("past model.max_cells, so the %d rarest features were dropped", pruning.pruned)
        own = by_table(change.put)
        payload = wire.encode(
            Update(self._stored_settings, list(map(raw, pruned)), raw(model.terms), progress, own)
        )
        summary = summary_of(model, copy.version + 1, progress)
        merged = entries[-1].position if entries else None
        head = self._journal.publish(copy.header, copy.head, merged, payload, summary, change)
        size_bytes = len(payload) + sum(len(entry.payload) for entry in entries)
        copy.moved(head, merged or copy.merged, size_bytes)
        copy.progress = progress
        carried: list[CarriedChanges] = [*({WAITING_LABELS: one.held} | one.carried for one in commits), own]
        copy.carry(carried)
        self._checkpointer.merged(deltas + pruned, carried, size_bytes)
        self._replica.copy = copy
        self.vitals.merged(len(entries), copy.version, time.monotonic() - started_s)

    def _report(self, copy: Copy) -> None:
        if self._monitor.has_news and copy.model:
            self._journal.file_report(
                copy.header, QUALITY, self._monitor.summarise(copy.model.state.examples)
            )
            self._report_timer.restart()

    def _confirmed_header(self, copy: Copy) -> Header:
        """Raises Conflict unless the store still ends with this copy's last update."""
        header = self._journal.header()
        if not header or (header.generation, header.updates_head) != (copy.header.generation, copy.head):
            raise Conflict
        copy.saw(header)
        return header

    def _leased(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._hold_lease()
            yield chunk

    def _stop_if_drained(self, header: Header) -> None:
        """Caught up means with what was waiting at the start, or a busy trainer would keep us for ever."""
        if self._drain and sequence(header.merged) >= min(
            sequence(header.deltas_head), self._waiting_at_start
        ):
            self.stop.set()


def _changes(old: Any, new: Any, *path: str) -> Iterator[str]:
    """The dotted names of the settings that differ."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _changes(old.get(key), new.get(key), *path, key)
    elif old != new:
        yield ".".join(path)
