"""What a worker tells the outside about itself: counts for /metrics, its health, and a heartbeat in the store."""

import logging
import os
import secrets
import socket
import threading
import time
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from operator import attrgetter, countOf
from typing import TYPE_CHECKING, Self

import numpy as np

from streamnb.bayes.rows import Rows
from streamnb.config.section import seconds
from streamnb.errors import StreamnbError
from streamnb.journal.backend import Backend
from streamnb.messages.decoded import PlacedRefusal
from streamnb.messages.refusals import METRIC_REASONS
from streamnb.reports import heartbeats

from . import metrics

if TYPE_CHECKING:
    from streamnb.reports.predictions import Answers

log = logging.getLogger("streamnb.vitals")

_LABEL = attrgetter("label")
_BEATS_PER_SWEEP = 10
_SIGN_OUT_S = 1.0


class Vitals:
    """Any thread may report to it. Between entering and leaving, it writes heartbeats to the store."""

    def __init__(self, backend: Backend, role: str) -> None:
        self.role = role
        self._config = backend.config
        self._stuck_after_s = seconds(self._config.metrics.stuck_after)
        self._lock = threading.RLock()
        # Every series is there from the start, or Prometheus would miss its first rise.
        self._reasons = Counter(dict.fromkeys(METRIC_REASONS, 0))
        self._present = Counter(dict.fromkeys(self._config.model.fields, 0))
        self._done = self._abstained = self._rows = self._version = 0
        self._batches = [0] * len(metrics.BUCKETS_S)
        self._busy_s = 0.0
        self._active = True
        self._ready: bool | None = None
        self._beat_s = time.monotonic()
        self._closed = threading.Event()
        self._heart = threading.Thread(target=self._keep_signing_in, name=f"{role} heartbeat", daemon=True)

    def beat(self, ready: bool) -> None:
        """The worker has finished a step. It is not ready during an outage, or as a scorer without a model."""
        self._beat_s, self._ready = time.monotonic(), ready

    def finished(
        self, done: int, started_s: float, rows: Rows | None = None, refusals: Sequence[PlacedRefusal] = ()
    ) -> None:
        """A batch is durable. `done` counts the events learned or answered, or the deltas merged."""
        taken_s = time.monotonic() - started_s
        with self._lock:
            self._done += done
            self._batches[bisect_left(metrics.BUCKETS_S, taken_s)] += 1
            self._busy_s += taken_s
            if rows is not None:
                self._rows += rows.count
                for name, column in rows.columns.items():
                    self._present[name] += int(np.count_nonzero(column.present))
            for one in refusals:
                self._reasons[one.refusal.code.metric_reason] += 1

    def answered(self, answers: "Answers", refusals: Sequence[PlacedRefusal], started_s: float) -> None:
        with self._lock:
            self._abstained += countOf(map(_LABEL, answers.predictions), None)
            self.finished(len(answers.predictions), started_s, answers.rows, refusals)

    def holds(self, version: int, active: bool = True) -> None:
        """The version that a scorer or merger has in memory. A standby merger is not active."""
        self._version, self._active = version, active

    @property
    def state(self) -> heartbeats.WorkerState:
        if time.monotonic() - self._beat_s > self._stuck_after_s:
            return "stuck"
        if not self._ready:
            return "starting" if self._ready is None else "waiting"
        return "active" if self._active else "standby"

    @property
    def ready(self) -> bool:
        return self.state in ("active", "standby") and not self._closed.is_set()

    def samples(self) -> list[metrics.MetricSample]:
        with self._lock:
            return [(metric, (self.role, *labels), value) for metric, labels, value in self._samples()]

    def __enter__(self) -> Self:
        self._heart.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._heart.join(_SIGN_OUT_S)

    def _samples(self) -> Iterator[metrics.MetricSample]:
        if self.role == "merger":
            yield metrics.DELTAS_MERGED, (), self._done
        else:
            answered = {"predicted": self._done - self._abstained, "abstained": self._abstained}
            outcomes = {"learned": self._done} if self.role == "trainer" else answered
            outcomes["refused"] = self._reasons.total()
            yield from ((metrics.EVENTS, (outcome,), n) for outcome, n in outcomes.items())
            yield from ((metrics.DEAD_LETTERS, (reason,), n) for reason, n in self._reasons.items())
            for field, n in self._present.items():
                yield metrics.FIELD_PRESENT, (field,), n
                yield metrics.FIELD_ABSENT, (field,), self._rows - n
        for bound, n in zip(metrics.BUCKETS_S, accumulate(self._batches), strict=True):
            yield metrics.BATCH_SECONDS, (str(bound).replace("inf", "+Inf"),), n
        yield metrics.BATCH_SECONDS, ("count",), sum(self._batches)
        yield metrics.BATCH_SECONDS, ("sum",), self._busy_s
        yield metrics.READY, (), self.ready
        yield metrics.LOOP_AGE, (), time.monotonic() - self._beat_s
        yield metrics.ACTIVE, (), self._active
        if self.role != "trainer":
            yield metrics.HELD_VERSION, (), self._version

    def _heartbeats(self) -> Iterator[heartbeats.Heartbeat]:
        from importlib.metadata import version

        identity = secrets.token_hex(6), self.role, socket.gethostname(), os.getpid(), version("streamnb")
        started_s, done_before, before_s = time.time(), 0, time.monotonic() - heartbeats.PERIOD_S
        while True:
            with self._lock:
                done, refused = self._done, self._reasons.total()
            now_s = time.monotonic()
            per_s = round((done - done_before) / (now_s - before_s), 1)
            done_before, before_s = done, now_s
            yield heartbeats.Heartbeat(
                *identity, self.state, self._version, done, refused, per_s, started_s, time.time()
            )

    def _keep_signing_in(self) -> None:
        # A run that is over in a moment is not worth a connection.
        if self._closed.wait(heartbeats.PERIOD_S / 4):
            return
        # With a connection of its own, a heartbeat that waits for the store holds up nothing else.
        with Backend(self._config) as backend:
            for number, beat in enumerate(self._heartbeats()):
                try:
                    heartbeats.sign_in(backend.journal.store, beat, sweep=number % _BEATS_PER_SWEEP == 0)
                except StreamnbError as error:
                    log.debug("no heartbeat: %s", error)
                if self._closed.wait(heartbeats.PERIOD_S):
                    break
            with suppress(StreamnbError):
                heartbeats.sign_out(backend.journal.store, beat.id)
