"""Checkpoints that the merger writes between batches."""

import sqlite3
from contextlib import closing

import pytest

from streamnb.bayes import state
from streamnb.broker.embedded.database import FILE_NAME
from streamnb.journal import checkpoints, snapshots
from streamnb.journal.header import DELTAS, UPDATES
from streamnb.journal.replica import Replica
from tests.journal.steps import change
from tests.states import assert_same_sums, texts
from tests.waiting import wait_for
from workers.merger.worker import Merger
from workers.trainer.worker import Trainer


def test_checkpoints_keep_the_logs_small_and_replicas_whole(anywhere):
    anywhere.configure(merger={"max_log_bytes": 200_000}, trainer={"batch_messages": 100})
    events = texts(6000)
    anywhere.send("labeled", events)
    trainer, merger = anywhere.worker(Trainer, drain=True), anywhere.worker(Merger)
    quick, slow = Replica(anywhere.backend.journal), Replica(anywhere.backend.journal)
    slow.catch_up()
    checkpoints = set()
    while not trainer.stop.is_set():
        trainer.step()
        merger.step()
        quick.refresh()
        checkpoints.add((header := anywhere.backend.journal.header()).checkpoint)
        assert header.log_bytes < 200_000
    trainer.close()
    merger.close()
    anywhere.drain(Merger)
    assert len(checkpoints) > 5
    for replica in quick, slow:
        replica.catch_up()
        assert replica.live.model.state.examples == 6000
    anywhere.assert_learned(events)


@pytest.mark.parametrize("interrupted", [False, True])
def test_versions_go_on_while_a_checkpoint_is_written(embedded, monkeypatch, interrupted):
    monkeypatch.setattr(state, "PIECE_CELLS", 500)
    embedded.configure(merger={"max_log_bytes": 1 << 30})
    embedded.send("labeled", events := texts(6000, vocabulary=100_000))
    embedded.drain(Trainer, Merger)
    journal = embedded.backend.journal
    embedded.configure(merger={"max_log_bytes": 3 * journal.header().log_bytes // 2})
    merger, versions = embedded.worker(Merger), set()
    while not journal.header().checkpoint:
        embedded.send("labeled", more := texts(3, len(events), vocabulary=100_000))
        events += more
        embedded.drain(Trainer)
        if interrupted and len(versions) == 2:
            # The first merger stands by while another publishes, and then has to begin again.
            journal.store.lease(merger._holder, 0)
            embedded.configure(merger={"max_log_bytes": 1 << 30})
            embedded.drain(Merger)
            merger._stand_by()
        merger.step()
        if journal.store.table(checkpoints.INDEX):
            versions.add(journal.header().updates_head)
    merger.close()
    assert len(versions) > 3
    embedded.assert_learned(events)


def stored_bytes(journal):
    return sum(
        len(entry.payload) for log in (DELTAS, UPDATES) for entry in journal.store.entries(log, 0, 9999)
    )


def test_a_store_that_loses_only_the_switch_gets_another_checkpoint(embedded, monkeypatch):
    embedded.send("labeled", events := texts(3000))
    embedded.drain(Trainer)
    journal, switch = embedded.backend.journal, checkpoints.Draft.switch
    embedded.configure(merger={"max_log_bytes": journal.header().log_bytes})
    path = embedded.folder / embedded.config.home / FILE_NAME
    with closing(sqlite3.connect(path)) as stored, closing(sqlite3.connect(":memory:")) as older:
        monkeypatch.setattr(
            checkpoints.Draft, "switch", lambda *given: stored.backup(older) or switch(*given)
        )
        merger = embedded.worker(Merger)
        wait_for(lambda: merger.step() or journal.header().checkpoint, 30, "a checkpoint")
        older.backup(stored)
        assert not journal.header().checkpoint
        wait_for(lambda: merger.step() or journal.header().checkpoint, 30, "another checkpoint")
    merger.close()
    assert journal.header().log_bytes == stored_bytes(journal) == 0
    embedded.assert_learned(events)


def test_a_replica_that_sees_a_checkpoint_early_counts_only_the_log_after_it(embedded):
    embedded.configure(trainer={"batch_messages": 5})
    embedded.send("labeled", texts(500))
    trainer, merger = embedded.worker(Trainer, drain=True), embedded.worker(Merger)
    journal = embedded.backend.journal
    (standby := Replica(journal)).catch_up()
    while not trainer.stop.is_set():
        trainer.step()
        merger.step()
    trainer.close()
    merger.close()
    header, draft = journal.header(), checkpoints.Draft(journal, journal.header())
    draft.switch(header, header.log_bytes, keep_previous=True)
    assert not standby.refresh(), "it is more than one read behind"
    standby.catch_up()
    assert (standby.live.head, standby.live.log_bytes) == (header.updates_head, 0)


def test_versions_go_on_while_a_snapshot_is_written(embedded, monkeypatch):
    monkeypatch.setattr(state, "PIECE_CELLS", 500)
    embedded.send("labeled", events := texts(6000, vocabulary=100_000))
    embedded.drain(Trainer, Merger)
    embedded.configure(snapshots={"every": "1ms"})
    journal, merger, versions = embedded.backend.journal, embedded.worker(Merger), set()
    while not snapshots.listing(journal):
        embedded.send("labeled", more := texts(3, len(events), vocabulary=100_000))
        events += more
        embedded.drain(Trainer)
        merger.step()
        if journal.store.table(checkpoints.INDEX):
            versions.add(journal.header().updates_head)
    merger.close()
    (snapshot,) = snapshots.listing(journal)
    assert len(versions) > 3 and snapshot.id == journal.header().checkpoint.id
    assert snapshot.coverage == journal.header().coverage
    assert_same_sums(snapshots.load(journal, snapshot).model, embedded.fit(events).model)


def test_a_checkpoint_lasts_while_it_has_a_name_or_the_header_needs_it(embedded):
    embedded.configure(snapshots={"every": "1ms", "keep": 9})
    journal, merger, events = embedded.backend.journal, embedded.worker(Merger), []
    for count in range(1, 5):
        embedded.send("labeled", [more := texts(10, count)])
        events += more
        embedded.drain(Trainer)
        wait_for(lambda count=count: merger.step() or len(snapshots.listing(journal)) == count)
    merger.close()
    first, second, third, last = snapshots.listing(journal)
    snapshots.delete(journal, second)
    snapshots.delete(journal, last)
    assert set(journal.store.table(checkpoints.INDEX)) == {first.id, third.id, last.id}
    embedded.assert_learned(events)
    embedded.configure(snapshots={"every": "1h"})
    change(embedded, "reset")
    assert last.id not in journal.store.table(checkpoints.INDEX)
    assert [snapshots.load(journal, one).model.state.examples for one in (first, third)] == [10, 30]
