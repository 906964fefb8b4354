"""Carried tables go wherever the counts go."""

from streamnb.journal import contents, export
from streamnb.journal.records import CARRIED, SOURCES, WAITING_LABELS, Commit
from streamnb.journal.replica import Replica
from streamnb.store.protocol import Change
from tests.states import texts
from tests.waiting import wait_for
from workers.merger.worker import Merger

from .steps import catch_up, change, model, teach


def put(deployment, values, table=SOURCES):
    journal, cells = deployment.backend.journal, {(table, key): value for key, value in values.items()}
    journal.commit(journal.header(), {}, Commit([], {}, 0), {}, 1 << 30, Change(put=cells))


def carried(deployment):
    """The sources, once the store and a new replica are seen to agree on every table."""
    journal = deployment.backend.journal
    (replica := Replica(journal, carries=True)).catch_up()
    assert replica.live.carried == {table: journal.store.table(table) for table in CARRIED}
    return replica.live.carried[SOURCES]


def test_they_follow_a_restore_an_import_and_a_reset(both):
    teach(both, texts(20))
    put(both, {"kept": b"1", "gone": b"2"})
    put(both, {"gone": None})
    catch_up(both)
    model(both, "snapshot", "good")
    model(both, "export", "model.nb")
    put(both, {"kept": b"3", "later": b""})
    catch_up(both)
    assert carried(both) == {"kept": b"3", "later": b""}
    for arguments, expected in [
        (["restore", "good"], {"kept": b"1"}),
        (["reset"], {}),
        (["import", "model.nb"], {"kept": b"1"}),
    ]:
        change(both, *arguments)
        assert carried(both) == expected


def test_an_export_holds_no_waiting_label(embedded):
    teach(embedded, texts(20))
    put(embedded, {"0:5": b"a customer's message"}, WAITING_LABELS)
    embedded.drain(Merger)
    model(embedded, "export", "model.nb")
    assert b"a customer's message" not in (embedded.folder / "model.nb").read_bytes()
    assert export.read(embedded.folder / "model.nb").state.examples == 20


def test_a_checkpoint_has_what_changed_while_it_was_written(embedded, monkeypatch):
    monkeypatch.setattr(contents, "_CARRIED_CHUNK_BYTES", 5000)
    events, journal = teach(embedded, texts(20)), embedded.backend.journal
    put(embedded, expected := {f"key {number}": bytes(100) for number in range(2000)})
    embedded.configure(merger={"max_log_bytes": 3 * journal.header().log_bytes // 2})
    merger, number = embedded.worker(Merger), 0
    while not journal.header().checkpoint:
        number += 1
        put(embedded, changes := {f"key {number}": None, f"key {2000 - number}": b"new", str(number): b""})
        expected |= changes
        merger.step()
    merger.close()
    catch_up(embedded)
    assert number > 3 and journal.header().checkpoint.chunks > 40
    assert carried(embedded) == {key: value for key, value in expected.items() if value is not None}
    embedded.assert_learned(events)


def test_the_merger_deletes_keys_but_none_that_an_unmerged_commit_has_changed(both):
    teach(both, texts(20))
    put(both, {"old": b"1", "renewed": b"1", "other": b"1"})
    merger = both.worker(Merger)
    wait_for(lambda: merger.step() or both.status()["unmerged_deltas"] == 0)
    put(both, {"renewed": b"2"})
    merger._delete_carried(merger._replica.live, SOURCES, ["old", "renewed"])
    merger.close()
    catch_up(both)
    assert carried(both) == {"renewed": b"2", "other": b"1"}
