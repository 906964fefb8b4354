"""Snapshots, pins, restore and reset, each against a single fit."""

import time
from datetime import UTC, datetime

import pytest
from kafka import TopicPartition

from streamnb.errors import ConfigError, GapError, NoModelError
from streamnb.journal import checkpoints, snapshots
from streamnb.journal.replica import Replica
from streamnb.store.protocol import Change
from tests.states import MIXED_FIELDS, assert_same_sums, mixed, texts
from tests.waiting import wait_for
from workers.merger.worker import Merger
from workers.trainer.worker import Trainer

from .steps import catch_up, change, instant, model, poison, teach

BIGRAMS = {"text": {"type": "text", "family": "multinomial", "ngrams": 2}}


def names(deployment):
    return [one["name"] for one in deployment.status()["snapshots"]]


def test_a_skipped_period_stays_out_through_later_snapshots_restores_and_resets(both):
    both.configure(model={"fields": MIXED_FIELDS})
    clean = teach(both, mixed(200))
    model(both, "snapshot", "good")
    clean += teach(both, mixed(50, 1))
    since_s = instant()
    bad = teach(both, poison(mixed(80, 2)))
    until = datetime.fromtimestamp(instant(), UTC).isoformat()
    clean += teach(both, mixed(70, 3))
    versions = [both.status()["version"]]

    def check(expected):
        both.assert_learned(expected)
        assert both.status()["version"] > versions[-1]
        versions.append(both.status()["version"])

    change(both, "restore", "good", "--skip-since", since_s, "--skip-until", until)
    check(clean)
    assert "leave out the messages from" in change(both, "restore", "good")
    check(clean)
    change(both, "reset")
    check(clean)
    change(both, "restore", "good", "--forget-skips")
    check(clean + bad)
    assert len(names(both)) == 5


def test_an_open_period_runs_from_the_snapshot_or_until_now(embedded):
    first = teach(embedded, texts(50))
    model(embedded, "snapshot", "good")
    teach(embedded, poison(texts(20, 1)))
    until_s = instant()
    second, since_s = teach(embedded, texts(30, 2)), instant()
    teach(embedded, poison(texts(20, 3)))
    change(embedded, "restore", "good", "--skip-until", round(1000 * until_s))
    change(embedded, "restore", "good", "--skip-since", since_s)
    third = teach(embedded, texts(10, 4))
    change(embedded, "reset")
    embedded.assert_learned(first + second + third)


def test_no_replay_keeps_todays_offsets_and_can_be_undone(both):
    first = teach(both, texts(100))
    model(both, "snapshot", "good")
    second = teach(both, texts(40, 1))
    said = change(both, "restore", "good", "--no-replay")
    both.assert_learned(first)
    model(both, "snapshot", "after")
    third = teach(both, texts(10, 2))
    change(both, "restore", "after")
    both.assert_learned(first + third)
    undo = said.split("to undo it: streamnb model ")[1].splitlines()[0]
    change(both, *undo.split())
    both.assert_learned(first + second + third)


def test_a_destructive_command_says_what_it_discards_and_needs_yes(embedded):
    teach(embedded, texts(30))
    model(embedded, "snapshot", "good")
    teach(embedded, texts(12, 1))
    before = embedded.backend.journal.header()
    for command in ["reset"], ["restore", "good"]:
        with pytest.raises(ConfigError, match="--yes") as refusal:
            model(embedded, *command)
        assert "discard version 2: 42 examples" in refusal.value.said
    assert "30 examples" in embedded.cli("model", "delete", "good", status=2).stderr
    assert (embedded.backend.journal.header(), names(embedded)) == (before, ["good"])
    assert "good" in embedded.cli("model", "snapshots").stdout
    (kept,) = snapshots.listing(embedded.backend.journal)
    model(embedded, "delete", "good", "--yes")
    assert not names(embedded) and not embedded.backend.journal.store.table(checkpoints.table(kept.id))


def test_mistakes_are_named(embedded):
    with pytest.raises(NoModelError):
        model(embedded, "snapshot", "early")
    teach(embedded, texts(30))
    model(embedded, "snapshot", "good")
    model(embedded, "pin", "good")
    for arguments, message in [
        (["snapshot", "good"], "already"),
        (["snapshot", "a b"], "letters, digits"),
        (["pin", "nope"], 'no snapshot "nope"'),
        (["delete", "good", "--yes"], "is pinned"),
        (["restore", "good", "--skip-since", "noon"], '--skip-since is "noon", not an ISO 8601'),
        (["restore", "good", "--skip-since", "2024-02-01", "--skip-until", "2024-01-01"], "after its end"),
        (["restore", "good", "--skip-until", time.time() + 3600], "yet to come"),
        (["restore", "good", "--skip-since", time.time() + 3600], "without a zone is UTC"),
    ]:
        with pytest.raises(ConfigError, match=message):
            model(embedded, *arguments)


def test_restore_refuses_what_kafka_no_longer_has(on_kafka, admin):
    first = teach(on_kafka, texts(20), partition=0)
    model(on_kafka, "snapshot", "good")
    second = teach(on_kafka, texts(20, 1), partition=0)
    admin.delete_records({TopicPartition(on_kafka.config.topics.labeled, 0): 30})
    with pytest.raises(GapError, match="no longer has offsets 20 to 29"):
        change(on_kafka, "restore", "good")
    on_kafka.assert_learned(first + second)
    assert "no longer holds all" in change(on_kafka, "reset")
    on_kafka.assert_learned(second[10:])


def test_a_pin_holds_replicas_while_learning_and_restoring_go_on(both):
    first = teach(both, texts(100))
    model(both, "snapshot", "good")
    replica = Replica(both.backend.journal)
    replica.follow()
    both.callback(replica.close)

    def served():
        with replica.reading() as version:
            return version.pinned, version.model.state.examples

    second = teach(both, texts(50, 1))
    wait_for(lambda: replica.ready and served() == (None, 150))
    model(both, "pin", "good")
    wait_for(lambda: served() == ("good", 100))
    third = teach(both, texts(25, 2))
    change(both, "reset")
    wait_for(lambda: replica.live and replica.live.version == both.status()["version"])
    assert served() == ("good", 100)
    assert (both.status()["pinned"], both.status()["examples"]) == ("good", 175)
    both.assert_learned(first)
    model(both, "unpin")
    wait_for(lambda: served() == (None, 175))
    both.assert_learned(first + second + third)


def test_reset_takes_new_fold_settings_and_the_old_ones_can_be_restored(embedded):
    events, words = teach(embedded, texts(60)), embedded.tables["model"]["fields"]
    model(embedded, "snapshot", "words")
    model(embedded, "pin", "words")
    stale = embedded.worker(Trainer)
    embedded.configure(model={"fields": BIGRAMS})
    assert 'unpin "words"' in change(embedded, "reset")
    embedded.assert_learned(events)
    with pytest.raises(ConfigError, match="ngrams is 1 here, but 2"):
        stale.run()
    for command in ["pin", "words"], ["restore", "words", "--yes"]:
        with pytest.raises(ConfigError, match="ngrams is 2 here, but 1 in the snapshot"):
            model(embedded, *command)
    embedded.configure(model={"fields": words})
    change(embedded, "restore", "words")
    embedded.assert_learned(events)


def test_reset_is_no_lost_store_and_goes_back_before_start_latest(on_kafka, caplog):
    on_kafka.configure(kafka={"start": "latest"})
    on_kafka.send("labeled", early := texts(30))
    catch_up(on_kafka)
    later = teach(on_kafka, texts(10, 1))
    change(on_kafka, "reset")
    on_kafka.assert_learned(early + later)
    assert "store is empty" not in caplog.text


def test_reset_mends_a_model_that_has_lost_a_chunk(embedded):
    events = teach(embedded, texts(30))
    model(embedded, "snapshot", "good")
    change(embedded, "restore", "good")
    journal = embedded.backend.journal
    journal.store.apply(Change(drop=[checkpoints.table(journal.header().checkpoint.id)]))
    assert "taking no snapshot first" in change(embedded, "reset")
    embedded.assert_learned(events)


def test_automatic_snapshots_follow_changes_and_are_bounded(embedded):
    embedded.configure(snapshots={"every": "50ms", "keep": 2})
    merger, journal, events = embedded.worker(Merger), embedded.backend.journal, []

    def has_snapshot():
        merger.step()
        return len(events) in [one.examples for one in snapshots.listing(journal)]

    for seed in range(5):
        embedded.send("labeled", [more := texts(10, seed)])
        events.extend(more)
        embedded.drain(Trainer)
        wait_for(has_snapshot)
        if seed == 0:
            model(embedded, "pin", names(embedded)[0])
            model(embedded, "snapshot", "mine")
    kept = snapshots.listing(journal)
    assert [(s.examples, s.automatic) for s in kept] == [(10, True), (10, False), (40, True), (50, True)]
    assert_same_sums(snapshots.load(journal, kept[-1]).model, embedded.fit(events).model)
    wait_for(lambda: merger.step() or time.time() > kept[-1].created_s + 0.5)
    assert snapshots.listing(journal) == kept


def test_restore_does_not_thin_away_the_snapshot_that_it_returned_to(embedded):
    embedded.configure(snapshots={"max_bytes": 1})
    first = teach(embedded, texts(30))
    change(embedded, "reset")
    (clean,) = names(embedded)
    teach(embedded, poison(texts(10, 1)))
    change(embedded, "restore", clean)
    change(embedded, "restore", clean, "--no-replay")
    embedded.assert_learned(first)
    assert len(names(embedded)) == 2


def test_reset_leaves_out_a_period_even_before_anything_is_learned(both):
    both.send("labeled", poison(texts(5)))
    begun_s = instant()
    both.send("labeled", first := texts(20, 1))
    since_s = instant()
    both.send("labeled", poison(texts(10, 2)))
    until_s = instant()
    both.send("labeled", second := texts(20, 3))
    model(both, "reset", "--skip-until", begun_s, "--yes")
    change(both, "reset", "--skip-since", since_s, "--skip-until", until_s)
    both.assert_learned(first + second)
