"""One suite for both stores."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
from msgspec import Raw, msgpack

from streamnb.config.section import build
from streamnb.config.service import Config
from streamnb.errors import ConfigError, FormatError
from streamnb.journal import checkpoints
from streamnb.journal.commits import Journal
from streamnb.journal.header import DELTAS, UPDATES
from streamnb.journal.records import Commit, Summary
from streamnb.journal.registry import SharedRegistry
from streamnb.store import open_store
from streamnb.store.protocol import LOG_BYTES, META, Change, Conflict, FullError, sequence
from tests.waiting import wait_for

ROOMY = 1 << 30
TOPIC = "topic/1"


@pytest.fixture(params=["embedded", "redis"])
def connect(request, tmp_path, name):
    redis = {"url": request.getfixturevalue("redis_url")} if request.param == "redis" else {}

    def connect(model=name):
        store = open_store(build(Config, {"model": {"name": model}, "home": str(tmp_path), "redis": redis}))
        request.addfinalizer(store.close)
        return store

    return connect


@pytest.fixture
def journal(connect):
    journal = Journal(connect())
    journal.adopt(journal.open({}), TOPIC, {0: 0, 1: 0})
    return journal


def commit(journal, start, end, payload=b"delta", limit=ROOMY):
    journal.commit(
        journal.header(), {TOPIC: start}, Commit([Raw(msgpack.encode(payload))], {TOPIC: end}, 0), {}, limit
    )


def committed(entries):
    return [msgpack.decode(entry.payload)["deltas"][0] for entry in entries]


def publish(journal, payload=b"update"):
    header = journal.header()
    return journal.publish(header, header.updates_head, header.deltas_head, payload, Summary())


def checkpoint(journal, chunks, log_bytes, keep_previous):
    draft = checkpoints.Draft(journal, journal.header())
    for chunk in chunks:
        draft.add(chunk)
    return draft.switch(journal.header(), log_bytes, keep_previous)


def read(journal, written):
    return list(checkpoints.read(journal, written.id, written.chunks, "it"))


def test_tables_hold_any_bytes_and_belong_to_one_model(connect, name):
    store, value = connect(), bytes(range(256))
    store.apply(Change(put={("t", "é\n"): value, ("t", "empty"): b"", ("t", "gone"): b"x", ("u", "k"): b"y"}))
    store.apply(
        Change(expect={("t", "empty"): b"", ("t", "never"): None}, drop=["u"], put={("t", "gone"): None})
    )
    assert store.table("t") == {"é\n": value, "empty": b""}
    assert store.get("t", ["empty", "gone"]) == [b"", None]
    assert store.table("u") == connect(name + "-other").table("t") == {}


@pytest.mark.parametrize(
    "guard",
    [
        {"expect": {("t", "k"): b"other"}},
        {"expect": {("t", "k"): None}},
        {"expect_entry": (DELTAS, "1:forged")},
    ],
)
def test_a_change_whose_guard_fails_writes_nothing(journal, guard):
    store = journal.store
    commit(journal, {0: 0}, {0: 1})
    store.apply(Change(put={("t", "k"): b"v"}))
    before = store.table(META)
    with pytest.raises(Conflict):
        store.apply(
            Change(**guard, drop=["t"], put={(META, "x"): b""}, trim={DELTAS: 1}, append=(UPDATES, b"u"))
        )
    assert (store.table(META), store.table("t"), len(store.entries(DELTAS, 0, 9))) == (before, {"k": b"v"}, 1)


def test_a_reader_is_woken_by_an_append(journal, connect):
    threading.Timer(0.05, commit, (Journal(connect()), {0: 0}, {0: 1})).start()
    assert committed(journal.store.entries(DELTAS, 0, 9, wait_s=4)) == [b"delta"]
    assert journal.store.entries(DELTAS, 1, 9, wait_s=0.02) == []


def test_the_lease_has_one_holder_until_it_lapses_or_is_given_up(connect):
    store = connect()
    assert [store.lease("a", 30), store.lease("b", 30), store.lease("b", 0), store.lease("a", 0.05)] == [
        1,
        0,
        0,
        1,
    ]
    wait_for(lambda: store.lease("b", 30), 5, "the lease to lapse")
    assert [store.lease("a", 30), store.lease("b", 0), store.lease("a", 30)] == [0, 1, 1]


def test_racing_trainers_commit_each_offset_once(journal, connect):
    def race(_):
        with closing(connect()) as store:
            own = Journal(store)
            while (offset := own.header().offsets[0]) < 60:
                with suppress(Conflict):
                    commit(own, {0: offset}, {0: offset + 1}, b"%d" % offset)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(race, range(4)))
    assert list(map(int, committed(journal.following(DELTAS, journal.header().merged, 99)))) == list(
        range(60)
    )


def test_a_merger_with_a_stale_head_cannot_publish(journal):
    stale = journal.header()
    journal.publish(stale, stale.updates_head, None, b"first", Summary())
    with pytest.raises(Conflict):
        journal.publish(stale, stale.updates_head, None, b"late", Summary())
    with pytest.raises(Conflict):
        journal.following(UPDATES, "0:another-history", 9)


def test_backpressure_lasts_until_a_checkpoint_frees_the_logs(journal):
    commit(journal, {0: 0}, {0: 1}, b"x" * 100, limit=100)
    with pytest.raises(FullError):
        commit(journal, {0: 1}, {0: 2}, limit=100)
    publish(journal, b"y" * (220 - journal.header().log_bytes))
    header = journal.header()
    assert (header.pressure, header.log_bytes, header.offsets[0]) == (True, 220, 1)
    checkpoint(journal, [b"chunk"], 220, keep_previous=False)
    assert (journal.header().pressure, journal.store.table(META)[LOG_BYTES]) == (False, b"0")
    commit(journal, {0: 1}, {0: 2}, limit=100)


def test_the_previous_checkpoint_and_its_log_stay_and_the_rest_is_swept(journal):
    def unfinished():
        yield b"half"
        raise InterruptedError

    written = []
    for number in range(3):
        commit(journal, {0: number}, {0: number + 1})
        publish(journal)
        size = len(journal.store.entries(DELTAS, number, 1)[0].payload) + len(b"update")
        with pytest.raises(InterruptedError):
            checkpoint(journal, unfinished(), size, keep_previous=True)
        written.append(checkpoint(journal, [b"%d" % number, b"end"], size, keep_previous=True))
    assert set(journal.store.table("checkpoints")) == {written[1].id, written[2].id}
    assert read(journal, written[1]) == [b"1", b"end"]
    for log in UPDATES, DELTAS:
        assert [sequence(entry.position) for entry in journal.store.entries(log, 0, 9)] == [3]
    assert journal.header().log_bytes == size
    with pytest.raises(Conflict):
        read(journal, written[0])
    journal.store.apply(Change(put={(f"checkpoint:{written[2].id}", "1"): None}))
    with pytest.raises(FormatError, match="lost chunk 1"):
        read(journal, written[2])


def test_a_checkpoint_is_not_switched_to_if_it_lost_a_chunk_or_an_update_came_first(journal):
    header = journal.header()
    draft = checkpoints.Draft(journal, header)
    draft.add(b"first")
    before = journal.store.table("checkpoints")
    journal.publish(header, header.updates_head, None, b"update", Summary())
    draft.add(b"second")
    with pytest.raises(Conflict):
        draft.switch(header, 0, keep_previous=False)
    journal.store.apply(Change(put={("checkpoints", key): value for key, value in before.items()}))
    with pytest.raises(Conflict):
        draft.switch(journal.header(), 6, keep_previous=False)
    assert journal.header().checkpoint is None


def test_trainers_agree_on_sizes_and_share_the_limit_on_classes(journal):
    first, second = (SharedRegistry(journal, journal.header(), max_classes=3) for _ in range(2))
    first.register({"x": 4}, ["a", "b"])
    second.register({"x": 9, "y": 2}, ["b", "c", "d"])
    first.register({}, ["d"])
    assert first.sizes == second.sizes == {"x": 4, "y": 2}
    assert first.labels == second.labels == {"a", "b", "c"}


def test_other_fold_settings_and_newer_formats_are_refused(journal):
    with pytest.raises(ConfigError, match=r"model\.weight is \"w\" here, but not set"):
        journal.open({"model.weight": "w"})
    journal.store.apply(Change(put={(META, "format"): b"99"}))
    with pytest.raises(FormatError, match=r"format 99.*Upgrade"):
        journal.header()


def test_a_change_of_thousands_of_cells_is_checked_and_written_whole(connect):
    store, keys = connect(), [f"k{number}" for number in range(9001)]
    cells = {("t", key): key.encode() if at % 3 else None for at, key in enumerate(keys)}
    store.apply(Change(dict.fromkeys(cells), put=cells))
    assert store.get("t", keys) == list(cells.values())
    for wrong in {("t", keys[-1]): b"x"}, {("t", keys[-2]): None}, {("t", keys[-2]): b"x"}:
        with pytest.raises(Conflict):
            store.apply(Change(cells | wrong, put=dict.fromkeys(cells)))
    store.apply(Change(cells, put=dict.fromkeys(cells)))
    assert store.table("t") == {}
