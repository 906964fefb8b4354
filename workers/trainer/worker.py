"""The trainer: folds labeled messages into deltas, and commits each together with its offsets."""

import threading
import time
from dataclasses import dataclass

from streamnb.broker.batches import Messages, without, without_skipped
from streamnb.broker.gaps import reached
from streamnb.broker.protocol import Batch, Offsets, OutOfRangeError, Reassigned
from streamnb.broker.timer import Timer
from streamnb.dead_letters.copies import Copies
from streamnb.dead_letters.delivery import DeadLetters
from streamnb.features.encoder import Encoder
from streamnb.features.field_types import scalar_sources
from streamnb.files.fences import Fences
from streamnb.files.tags import outdated, tags_of
from streamnb.journal.backend import Backend
from streamnb.journal.contents import raw
from streamnb.journal.header import COVERAGE, Header
from streamnb.journal.positions import Positions
from streamnb.journal.records import LABEL_COMMITS, Commit
from streamnb.journal.registry import SharedRegistry
from streamnb.journal.trainer_group import TrainerGroup
from streamnb.late_labels import join
from streamnb.late_labels.waiting import LateLabels, Outcome
from streamnb.messages.decoder import Decoder
from streamnb.store.protocol import Change, Conflict

from ..runtime.worker import WAIT_S, Worker


@dataclass
class _Run:
    """An unbroken stretch of reading, from one seek to the stored offsets."""

    header: Header
    registry: SharedRegistry
    next_offsets: Offsets
    """What the store holds, as far as this trainer knows, and so where the next batch starts."""
    copies: Copies
    late: LateLabels | None = None


class Trainer(Worker):
    role = "trainer"

    def __init__(
        self, backend: Backend, stop: threading.Event, drain: bool = False, accept_gap: bool = False
    ) -> None:
        super().__init__(backend, stop, drain)
        topic = self.config.topics.labeled
        self._group = TrainerGroup(backend)
        self._owns_group = self._group.is_own()
        self._journal.open(self._fold_settings)
        self._ends = backend.topic(topic).end_offsets
        self._decoder = Decoder(
            join.decoding(self.config, labeled=True),
            labeled=True,
            scalar_sources=scalar_sources(self.config.model),
        )
        self._encoder = Encoder(self.config.settings)
        self._dead_letters = DeadLetters(backend, topic, self.log)
        self._late_letters = DeadLetters(backend, topic, self.log)
        self._positions = Positions(backend, accept_gap, self.log)
        self._consumer = backend.broker.consumer(topic, self.config.groups.trainers)
        self._partitions: list[int] = []
        self._run: _Run | None = None
        self._review_timer = Timer(2)

    def step(self) -> None:
        # Whatever goes wrong, the batch is dropped and reading starts again from the stored offsets.
        run, self._run = self._run, None
        try:
            self._run = self._advance(run) if run else self._resume()
        except Reassigned as change:
            self._partitions, self._undecoded, self._owns_group = change.partitions, False, False
            self.log.info("%s", change)
        except (Conflict, OutOfRangeError):
            pass

    def close(self) -> None:
        self._consumer.close()

    def _resume(self) -> _Run:
        # While the store is away or full, Kafka holds the backlog and polling keeps our place in the group.
        self._consumer.pause()
        self._consumer.poll(1, 0)
        self._confirm_group()
        header = self._positions.settle()
        if self._drain:
            # After a gap has been accepted, the topic may never reach the ends that it had at the start.
            ends = self._backend.topic(self.config.topics.labeled).end_offsets
            self._ends = {p: min(end, ends.get(p, 0)) for p, end in self._ends.items()}
        if self._outage.ongoing:
            self._journal.require_room(header, self.config.merger.max_log_bytes)
        next_offsets = {partition: header.offsets.get(partition, 0) for partition in self._partitions}
        self._consumer.seek(next_offsets)
        self._review_timer.restart()
        registry = SharedRegistry(self._journal, header, self.config.limits.classes)
        run = _Run(header, registry, next_offsets, Copies(self._journal.store, header))
        if self.config.feedback.window_s or self._journal.store.table(LABEL_COMMITS):
            run.late = LateLabels(self.config, self._journal, header, self._partitions)
        self._tell_kafka(run)
        return run

    def _advance(self, run: _Run) -> _Run:
        # With too many labels held, Kafka keeps the rest, and a trickle keeps our place in the group.
        trickles = run.late and run.late.full and not self.stop.wait(WAIT_S)
        batch = self._consumer.poll(1 if trickles else self.config.trainer.batch_messages, WAIT_S)
        started_s = time.monotonic()
        if self._review_timer.due():
            self._review(run)
        if batch.next_offsets and (batch.next_offsets != run.next_offsets or (run.late and run.late.due())):
            self._commit(run, batch)
            self._pace(started_s)
        self._going_on()
        if self._drain and reached(run.next_offsets, {p: self._ends.get(p, 0) for p in run.next_offsets}):
            header = self._journal.header()
            if header and reached(header.offsets, self._ends) and not (run.late and run.late.holding):
                self.stop.set()
        return run

    def _review(self, run: _Run) -> None:
        """Notice a store that went back in time, or a topic made again, even when there is nothing to commit."""
        self._confirm_group()
        header = self._positions.settle()
        self._review_timer.restart()
        if (
            header.unchanged(COVERAGE) != run.header.unchanged(COVERAGE)
            or not run.next_offsets.items() <= header.offsets.items()
        ):
            raise Conflict

    def _confirm_group(self) -> None:
        """Another model's trainers may have started at the same time, before either had committed."""
        self._owns_group = self._owns_group or self._group.is_own()

    def _commit(self, run: _Run, batch: Batch) -> None:
        """Make a batch durable. Safe to repeat after a crash."""
        started_s = time.monotonic()
        tags, fences = tags_of(batch), Fences(self._journal.store, run.header)
        batch = without(batch, fences.late(batch, tags) | outdated(tags, self.config.model))
        batch = without_skipped(run.copies.sift(batch), run.header.skips_in(run.header.topic))
        decoded = self._decoded(self._decoder, batch)
        arrivals_s = batch.timestamps_ms()[decoded.messages] / 1000 if self.config.model.half_life else None
        labeled = self._encoder.labeled(decoded.events, run.registry, arrivals_s)
        deltas = [raw(self._encoder.fold(labeled, decoded.events))] if len(labeled.targets.rows) else []
        accepted = decoded.events.count - len(labeled.refused)
        late = run.late.settle(batch, decoded, labeled.refused, run.registry) if run.late else Outcome()
        if batch.next_offsets == run.next_offsets and not late.turns:
            return
        refusals = decoded.refusals(labeled.refused)
        # Once the offsets move nobody rereads the refused events, so they go first.
        receipt = run.copies.receipt
        self._dead_letters.deliver(batch, refusals, accepted + late.accepted if batch.values else 0, receipt)
        if late.refusals:
            self._late_letters.deliver(
                Messages(late.messages, batch.next_offsets), late.refusals, late.accepted, receipt
            )
        refusals += late.refusals
        topic = run.header.topic or ""
        commit = Commit(deltas + late.deltas, {topic: batch.next_offsets}, len(refusals))
        change = Change(
            {**late.change.expect, **fences.expect},
            put={**late.change.put, **fences.put, **run.copies.cells(batch, bool(refusals))},
        )
        limit = self.config.merger.max_log_bytes
        self._journal.commit(run.header, {topic: run.next_offsets}, commit, run.registry.sizes, limit, change)
        run.next_offsets = dict(batch.next_offsets)
        self._tell_kafka(run)
        self.vitals.learned(labeled.rows, accepted + late.accepted, refusals, time.monotonic() - started_s)

    def _tell_kafka(self, run: _Run) -> None:
        """The store decides where to resume. This is for lag tools, and notes where to begin if it is lost."""
        origins = {partition: run.header.start_offsets.get(partition, 0) for partition in run.next_offsets}
        self._consumer.commit(run.next_offsets, self._group.notes(origins))
