"""A deployment under load that remembers what it was sent, and the verdict that ends every scenario."""

import itertools
import signal
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import pytest

from streamnb.broker.embedded.database import FILE_NAME
from streamnb.errors import UnavailableError
from streamnb.journal.header import DELTAS, UPDATES
from streamnb.store.protocol import sequence
from tests.deployment import Deployment, toml
from tests.states import MIXED_FIELDS, assert_same_sums, mixed, sums
from tests.waiting import wait_for

from .process import DEADLINE_S, WorkerProcess

ROLES = ("trainer", "merger", "scorer")
QUICK = {
    "model": {"fields": MIXED_FIELDS},
    "kafka": {"partitions": 4, "session_timeout": "1s"},
    "trainer": {"batch_messages": 100},
    # So small a log makes a checkpoint every few updates.
    "merger": {"lease": "0.6s", "max_log_bytes": 300_000},
    "scorer": {"top": "all"},
    "metrics": {"enabled": False},
}


class WrongModel(AssertionError):
    """The model is not that of a single fit."""


class Rig(Deployment):
    """`kind` is "embedded" or a Kafka driver."""

    def __init__(self, folder, name, kind="embedded", servers=None, url=None, seed=0, **tables):
        folder.mkdir(exist_ok=True)
        addresses = {"kafka": {"servers": servers, "driver": kind}, "redis": {"url": url}}
        merged = {}
        for layer in QUICK, {} if kind == "embedded" else addresses, tables:
            for table, keys in layer.items():
                merged[table] = merged.get(table, {}) | keys
        super().__init__(folder, name, merged)
        self.workers = []
        self.labeled, self.asked, self.junk = [], set(), {"labeled": set(), "events": set()}
        self.make_events = mixed
        self._numbers = itertools.count(seed << 32)

    def spawn(self, *arguments, **options):
        log = self.folder / f"{arguments[0]}-{len(self.workers)}.log"
        worker = WorkerProcess(self.folder, log, arguments, **options)
        self.workers.append(worker)
        self.callback(worker.close)
        return worker

    def spawn_all(self):
        """The trainer has no limit on the logs, so it never waits but for the fault under test."""
        roomy = self.tables | {"merger": {"max_log_bytes": 1 << 30}}
        path = self.folder / f"roomy-{len(self.workers)}.toml"
        path.write_text("".join(f"{key} = {toml(value)}\n" for key, value in roomy.items()))
        return [self.spawn("trainer", "--config", str(path)), self.spawn("merger"), self.spawn("scorer")]

    def running(self, role=None):
        return [worker for worker in self.workers if worker.running and role in (None, worker.role)]

    def freeze(self, worker):
        """SIGSTOP, but not inside a write to the embedded file, which would hold up every other process."""
        with ExitStack() as stack:
            if self.backend.is_embedded:
                path = self.folder / self.config.home / FILE_NAME
                stack.enter_context(closing(sqlite3.connect(path, DEADLINE_S))).execute("BEGIN IMMEDIATE")
            worker.signal(signal.SIGSTOP)

    def new_events(self, count):
        return self.make_events(count, next(self._numbers))

    def teach(self, count=200, **options):
        events = self.new_events(count)
        self.send("labeled", events, **options)
        self.labeled += events

    def ask(self, count=20, **options):
        events = [event | {"id": next(self._numbers)} for event in mixed(count, next(self._numbers))]
        self.send("events", events, **options)
        self.asked |= {event["id"] for event in events}
        return events

    def feed(self, count=200):
        """Labeled messages, events, and for each topic a message that must be refused."""
        self.teach(count)
        self.ask(count // 4)
        for topic, sent in self.junk.items():
            junk = b"junk %d" % next(self._numbers)
            self.send(topic, [junk])
            sent.add(junk)

    @contextmanager
    def under_load(self, count=20, pause_s=0.05):
        """Feed in the background. Nothing else may send meanwhile."""
        stop = threading.Event()

        def keep_feeding():
            while not stop.wait(pause_s):
                self.feed(count)

        self.feed(count)
        with ThreadPoolExecutor(1) as pool:
            feeding = pool.submit(keep_feeding)
            try:
                yield
            finally:
                stop.set()
                feeding.result()

    def wait(self, condition, what):
        """Outlasts a server that is away, and fails at once if a worker ends by itself."""

        def met():
            for worker in self.workers:
                assert worker.running or worker.expected_to_end, f"{worker} ended:\n{worker.log}"
            try:
                return condition()
            except UnavailableError:
                return None

        return wait_for(met, DEADLINE_S, f"{what} in {self.folder}")

    def wait_until_started(self):
        self.wait(lambda: all(worker.started for worker in self.running()), "the workers to start")

    def header(self):
        return self.wait(self.backend.journal.header, "the model's header")

    def wait_for_progress(self):
        """Until the model has all that has been sent so far, even if more keeps coming."""
        ends = self.wait(lambda: self.backend.topic(self.config.topics.labeled), "the topic").end_offsets

        def committed():
            header = self.backend.journal.header()
            return header and all(header.offsets.get(p, -1) >= end for p, end in ends.items()) and header

        last = sequence(self.wait(committed, "the trainers to catch up").deltas_head)
        self.wait(lambda: sequence(self.header().merged) >= last, "the merger to catch up")

    def wait_for_answers(self):
        self.wait(lambda: not self.status()["event_lag"], "the scorers to catch up")

    def compare(self, model, fit):
        assert_same_sums(model, fit.model)

    def verify(self, exact=True):
        """The stored model and each scorer's are a single fit's, and every event has its answer.

        Without `exact`, which pruning and tuning rule out, probabilities are not compared with the fit's.
        """
        self.wait_for_progress()
        fit, model = self.fit(self.labeled), self.wait(self.model, "the model")
        try:
            self.compare(model, fit)
        except AssertionError as error:
            raise WrongModel(f"{model.state.examples} examples, for {fit.model.state.examples}") from error
        stored = pytest.approx(sums(model), rel=1e-9, abs=1e-9)
        assert self.running("scorer")
        for scorer in self.running("scorer"):
            self.wait(lambda scorer=scorer: scorer.served() == stored, f"{scorer} to serve the stored model")
        self._verify_answers(fit if exact else None)
        self._verify_dead_letters()
        self.wait(self._counts_its_logs, "log_bytes to be the size of the logs")
        for worker in self.workers:
            assert "Traceback" not in worker.log, worker.log

    def _verify_answers(self, fit):
        partitions = self.backend.topic(self.config.topics.events).end_offsets
        probes = [event for partition in partitions for event in self.ask(2, partition=partition)]
        self.wait_for_answers()
        answers = {answer["id"]: answer for answer in self.predictions()}
        assert answers.keys() == self.asked, f"{len(self.asked - answers.keys())} events have no answer"
        if fit:
            served = [answers[probe["id"]]["probabilities"] for probe in probes]
            assert served == [pytest.approx(p, abs=1e-7) for p in fit.probabilities(probes)]

    def _verify_dead_letters(self):
        letters = {letter.value for letter in self.messages("dead_letters")}
        assert letters == self.junk["labeled"] | self.junk["events"]
        assert self.status()["dead_letters"] == len(self.junk["labeled"])

    def _counts_its_logs(self):
        """Backpressure rests on this count, so an error in it would in time stop the trainers for good."""
        store = self.backend.journal.store
        held = sum(len(entry.payload) for log in (DELTAS, UPDATES) for entry in store.entries(log, 0, 10**6))
        return self.header().log_bytes == held


@contextmanager
def one_outage(workers, address):
    """Each worker says once what it waits for, and once that it goes on. Yields a wait for the first line."""
    starts = {worker: len(worker.log) for worker in workers}

    def lines(worker, text):
        return [line for line in worker.log[starts[worker] :].splitlines() if text in line]

    def all_say(text):
        for worker in workers:
            wait_for(lambda w=worker: lines(w, text) or not w.running, DEADLINE_S, f'{worker}: "{text}"')
            assert worker.running, worker.log

    yield lambda: all_say("waiting: ")
    all_say("going on after")
    for worker in workers:
        warnings = lines(worker, "waiting: ")
        assert len(warnings) == 1 and address in warnings[0], worker.log
