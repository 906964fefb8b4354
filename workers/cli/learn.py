"""`streamnb learn`."""

import logging
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import chain
from typing import TYPE_CHECKING, Annotated

import typer

from streamnb.errors import ConfigError, StreamnbError, UnavailableError

from .app import FILE_FLAGS, Files, Invocation, command
from .inputs import Inputs
from .terminal import progress, say

if TYPE_CHECKING:
    from streamnb.files.ledger import Record
    from streamnb.files.once import Mode
    from streamnb.journal.backend import Backend
    from streamnb.journal.header import Header

    from ..runtime.worker import Worker

_PATIENCE_S = 15
# Below this, a second process takes longer to load its kernels than it saves.
_FORK_BYTES = 2 << 20


@command(FILE_FLAGS)
def learn(
    call: Invocation,
    files: Files,
    again: Annotated[
        bool, typer.Option("--again", help="Count rows that were learned before once more.")
    ] = False,
    only_new: Annotated[
        bool, typer.Option("--only-new", help="Of an edited file, learn just the rows that differ.")
    ] = False,
) -> None:
    """Send labeled rows, and return once the model has them. Safe to repeat after an interruption."""
    from streamnb.files import labels, ledger
    from streamnb.journal.backend import Backend
    from streamnb.messages.quoting import counted

    from ..merger.worker import Merger
    from ..runtime.host import ForkedWorkers, LocalWorkers, drain
    from ..trainer.worker import Trainer

    if again and only_new:
        raise ConfigError("--again learns every row, so it cannot go with --only-new")
    with Backend(call.config) as backend:
        if backend.is_embedded and backend.may_hold_model:
            _drop_unused_fields(backend)
    config = call.fit_config()
    inputs = Inputs(config, labeled=True)
    inputs.require(files)
    roles: list[type[Worker]] = [] if config.kafka.servers else [Trainer, Merger]
    large = sum(map(os.path.getsize, filter(os.path.isfile, files))) > _FORK_BYTES
    with ExitStack() as running:
        child = None
        if roles and large and sys.platform == "linux":
            with Backend(config) as backend:
                _settled(backend)
            child = running.enter_context(ForkedWorkers(config, roles))
        backend = running.enter_context(call.backend())
        sender = _Sender(backend, inputs, "again" if again else "only-new" if only_new else "once")
        with LocalWorkers(config, [] if child else roles) as threads:
            for path in files:
                sender.send(path, (child or threads).check)
            _wait(backend, (child or threads).check)
        if child:
            child.close()
        if backend.is_embedded and not backend.journal.summary().tuned:
            drain(backend, Merger)
        for record in sender.records:
            ledger.finish(backend.journal.store, record)
        summary = backend.journal.summary()
    if not (inputs.accepted or inputs.refused or sender.records):
        raise StreamnbError("there was nothing to learn")
    inputs.warn(labels.lookalikes(summary.classes))
    say(
        f"learned {counted(inputs.accepted - sender.skipped, 'row')}; version {summary.version} has "
        f"{counted(summary.examples, 'example')}, {counted(len(summary.classes), 'class', 'classes')} "
        f"and {counted(summary.features, 'feature')}"
    )
    inputs.finish()


def _settled(backend: "Backend") -> "Header":
    """Fix where the model begins before sending, or one that starts at the latest offset would miss rows."""
    from streamnb.journal.positions import Positions
    from streamnb.store.protocol import Conflict

    while True:
        # A trainer may be doing the same.
        with suppress(Conflict):
            return Positions(backend, False, logging.getLogger("streamnb.learn")).settle()


def _drop_unused_fields(backend: "Backend") -> None:
    """A `learn` that failed before its first row, as one before `init` does, must not bind the next one."""
    from streamnb.journal import rollback
    from streamnb.reports.heartbeats import live_workers

    config, journal = backend.config, backend.journal
    header = journal.header()
    if (
        header
        and header.fold_settings != config.model.fold_settings()
        and not (header.checkpoint or header.merged != header.deltas_head or journal.summary().examples)
        and not any(backend.topic(config.topics.labeled).end_offsets.values())
        and not live_workers(journal.store)
    ):
        rollback.carry_out(backend, rollback.plan_reset(backend, keep_skips=True))


class _Sender:
    def __init__(self, backend: "Backend", inputs: Inputs, mode: "Mode") -> None:
        from streamnb.ingest.validate import Validator
        from streamnb.late_labels import join

        self._backend, self._inputs, self._mode = backend, inputs, mode
        self._header = _settled(backend)
        config, journal = backend.config, backend.journal
        self._validator = Validator(config, journal, join.recheck(config, journal))
        self.records: list[Record] = []
        self.skipped = 0

    def send(self, path: str, check: Callable[[], None]) -> None:
        if path == "-" or not os.path.isfile(path):
            self._send_stream(path, check)
            return
        try:
            self._send_file(path, check)
        except UnavailableError as error:
            raise UnavailableError(
                f"{str(error).rstrip('.')}. Run the same command again: no row will count twice."
            ) from None

    def _send_stream(self, path: str, check: Callable[[], None]) -> None:
        from streamnb.files.once import EVENTS_PER_MESSAGE
        from streamnb.ingest import publish
        from streamnb.messages.writing import ENCODERS

        producer, topic = self._backend.producer, self._backend.config.topics.labeled
        encode, headers = ENCODERS["msgpack"], self._backend.config.messages.own_headers
        for chunk in self._inputs.chunks(path):
            chunk.refuse(self._validator.refused_rows(chunk.events))
            chunk.refuse(publish.send(producer, topic, chunk.events, encode, EVENTS_PER_MESSAGE, headers))
            check()

    def _send_file(self, path: str, check: Callable[[], None]) -> None:
        from streamnb.files.ledger import take_turn
        from streamnb.files.once import Delivery, described

        chunks, store = self._inputs.chunks(path), self._backend.journal.store
        if not (first := next(chunks, None)):
            return
        with take_turn(store, lambda: say("waiting for another `streamnb learn` to send its file")) as turn:
            delivery = Delivery(self._backend, self._header, turn, path, say)
            if delivery.begin(first, self._mode):
                for chunk in chain([first], chunks):
                    chunk.refuse(delivery.send(chunk, self._validator.refused_rows(chunk.events)))
                    check()
                delivery.end()
                if delivery.skipped:
                    say(f"{path}: skipped {delivery.skipped:,} rows that were already learned")
            else:
                chunks.close()
                remedy = " Pass --again to count it once more." * delivery.record.finished
                say(f"{path}: skipped, as it was already learned ({described(delivery.record)}).{remedy}")
        self.records.append(delivery.record)
        self.skipped += delivery.skipped


def _wait(backend: "Backend", check: Callable[[], None]) -> None:
    from streamnb.ingest.wait import until_learned

    most, may_warn = 0, not backend.is_embedded
    with progress("learning") as show:
        for left, role, stalled_s in until_learned(backend, tuned=not backend.is_embedded):
            check()
            most = max(most, left)
            show(most - left, most or None, "")
            if stalled_s > _PATIENCE_S and may_warn:
                may_warn = False
                say(f"the rows are sent, and wait for a {role}. Is `streamnb run` running?")
