"""Runs the real command line in this process, with a tap on each call to the store and the broker.

The product has no hooks for tests. Whatever kills, holds or misleads a worker at a chosen step is here.
"""

import faulthandler
import os
import signal
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass, replace

from streamnb.bayes import state
from streamnb.errors import NoModelError, UnavailableError
from streamnb.journal import backend
from streamnb.journal.header import COVERAGE, DELTAS, UPDATES
from streamnb.journal.replica import Replica
from streamnb.store.protocol import META
from tests.states import sums
from workers.cli import main

STEPS = {
    "trainer": ["read batch", "send dead letters", "commit delta", "commit to group"],
    "merger": ["lease", "read deltas", "publish", "begin checkpoint", "write chunk", "switch checkpoint"],
    "scorer": ["read updates", "read batch", "send predictions", "send dead letters", "commit to group"],
}
"""What a busy worker does again and again, in order."""

FIRST_STEPS = {
    "trainer": ["create model", "adopt topic", "register classes"],
    "merger": [],
    "scorer": ["read chunk"],
}
"""What it does only on a new model, or as it starts."""

CHECKS = {"offset comparison": (DELTAS, "offset:"), "head check": (UPDATES, UPDATES)}
"""The conditions that can be taken out: of appends to which log, and on which keys of the meta table."""


@dataclass(frozen=True)
class Fault:
    action: str
    """"kill" is SIGKILL, "hold" blocks the thread until released, and "fail" raises UnavailableError."""
    when: str
    """"before" or "after". Only a read that found something counts, so a read has no "before"."""
    step: str
    nth: int = 1


def step_of(change):
    if change.append:
        return {DELTAS: "commit delta", UPDATES: "publish"}.get(change.append[0])
    for key, step in [
        ("generation", "create model"),
        (COVERAGE, "adopt topic"),
        ("registry", "register classes"),
        ("checkpoint", "switch checkpoint"),
    ]:
        if (META, key) in change.put:
            return step
    tables = {table for (table, _), value in change.put.items() if value is not None}
    if any(table.startswith("checkpoint:") for table in tables):
        return "write chunk"
    return "begin checkpoint" if "checkpoints" in tables else None


class Tap:
    """Stands in for an object, with some methods replaced."""

    def __init__(self, target, **methods):
        self._target = target
        vars(self).update(methods)

    def __getattr__(self, name):
        return getattr(self._target, name)


class Launcher:
    def __init__(self, requests, strikes, fault, without):
        self._requests, self._strikes = requests, strikes
        self._fault, self._without = fault, without
        self._lock = threading.Lock()
        self._released = threading.Event()
        self._replica = None

    def install(self):
        open_store, open_broker, follow = backend.open_store, backend.open_broker, Replica.follow

        def noted_follow(replica):
            self._replica = replica
            follow(replica)

        backend.open_store = lambda *given: self._store(open_store(*given))
        backend.open_broker = lambda *given: self._broker(open_broker(*given))
        Replica.follow = noted_follow
        threading.Thread(target=self._obey, daemon=True).start()

    def _obey(self):
        with suppress(EOFError, OSError):
            while True:
                request = self._requests.recv()
                if request == "release":
                    self._released.set()
                elif request == "served":
                    self._requests.send(self._served())
                else:
                    with self._lock:
                        self._fault = request
        # The test has gone, perhaps killed, and must leave nothing running.
        os._exit(1)

    def _served(self):
        if self._replica:
            with suppress(NoModelError), self._replica.reading() as version:
                return sums(version.model)
        return None

    def _reach(self, when, step):
        with self._lock:
            fault = self._fault
            if not fault or (fault.when, fault.step) != (when, step):
                return
            self._fault = replace(fault, nth=fault.nth - 1) if fault.nth > 1 else None
            if fault.nth > 1:
                return
            self._released.clear()
            self._strikes.send(fault)
        if fault.action == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        elif fault.action == "hold":
            self._released.wait()
        else:
            raise UnavailableError(f"the connection broke {when} {step}")

    def _write(self, step, call, *arguments, **options):
        self._reach("before", step)
        result = call(*arguments, **options)
        self._reach("after", step)
        return result

    def _read(self, step, result, found):
        if found:
            self._reach("after", step)
        return result

    def _weakened(self, change):
        log, prefix = CHECKS.get(self._without, (None, None))
        if not change.append or change.append[0] != log:
            return change
        kept = {cell: value for cell, value in change.expect.items() if not cell[1].startswith(prefix)}
        return replace(change, expect=kept)

    def _store(self, store):
        def entries(log, *arguments, **options):
            found = store.entries(log, *arguments, **options)
            return self._read({DELTAS: "read deltas", UPDATES: "read updates"}.get(log), found, found)

        return Tap(
            store,
            apply=lambda change: self._write(step_of(change), store.apply, self._weakened(change)),
            lease=lambda *given: self._write("lease", store.lease, *given),
            entries=entries,
            get=lambda table, keys: self._read(
                "read chunk", store.get(table, keys), table.startswith("checkpoint:")
            ),
        )

    def _broker(self, broker):
        return Tap(
            broker,
            consumer=lambda *given: self._consumer(broker.consumer(*given)),
            producer=lambda: self._producer(broker.producer()),
        )

    def _consumer(self, consumer):
        def poll(*given):
            batch = consumer.poll(*given)
            return self._read("read batch", batch, batch.values)

        return Tap(
            consumer, poll=poll, commit=lambda *given: self._write("commit to group", consumer.commit, *given)
        )

    def _producer(self, producer):
        def send(topic, *arguments, **options):
            step = "send " + topic.rpartition(".")[2].replace("-", " ")
            return self._write(step, producer.send, topic, *arguments, **options)

        return Tap(producer, send=send)


def launch(folder, log, arguments, requests, strikes, fault, without):
    os.chdir(folder)
    for variable in [variable for variable in os.environ if variable.startswith("STREAMNB_")]:
        del os.environ[variable]
    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), 2)
    faulthandler.enable()
    # So that even a small model's checkpoint is written over several versions.
    state.PIECE_CELLS = 200
    sys.argv = ["streamnb", *arguments]
    Launcher(requests, strikes, fault, without).install()
    main()
