"""Retraining while real worker processes run, and are killed."""

import random
import signal

import pytest
import redis

from streamnb.journal import checkpoints
from streamnb.journal.records import WAITING_LABELS
from tests.faults.launcher import Fault
from tests.states import MIXED_FIELDS, mixed, sums

from .steps import instant, model, poison


def test_a_poisoned_model_is_pinned_and_restored_while_scorers_answer(deploy):
    rig = deploy("confluent")
    _, _, scorer = rig.spawn_all()
    rig.spawn("trainer")
    rig.teach(400)
    rig.wait_for_progress()
    model(rig, "snapshot", "good")
    good = pytest.approx(sums(rig.model()))

    def answers():
        """Events sent now are answered now."""
        ids = {event["id"] for event in rig.ask(40)}
        rig.wait_for_answers()
        found = [answer for answer in rig.predictions() if answer["id"] in ids]
        assert {answer["id"] for answer in found} == ids
        return {answer["label"] for answer in found}

    rig.teach(100)
    since_s = instant()
    rig.send("labeled", poison(mixed(3000, 99)))
    until_s = instant()
    rig.teach(100)
    rig.wait(lambda: "poison" in answers(), "the poison to show")
    model(rig, "pin", "good")
    rig.wait(lambda: scorer.served() == good, "the pin to hold")
    assert "poison" not in answers()
    with rig.under_load():
        model(rig, "restore", "good", "--skip-since", since_s, "--skip-until", until_s, "--yes")
        rig.wait_for_progress()
    assert "poison" not in answers()
    assert scorer.served() == good
    model(rig, "unpin")
    rig.verify()


@pytest.mark.parametrize("kind", ["embedded", "confluent"])
def test_commands_and_workers_killed_half_way_leave_the_same_counts(deploy, kind, monkeypatch):
    rig = deploy(kind, snapshots={"every": "0.5s", "keep": 8})
    trainer, merger, _ = rig.spawn_all()
    rig.teach(300)
    rig.wait_for_progress()
    model(rig, "snapshot", "good")
    with rig.under_load(pause_s=0.1):
        rig.spawn(
            "model", "snapshot", "half", fault=Fault("kill", "after", "write chunk")
        ).wait_until_struck()
        # The first two chunks are those of the snapshot that is taken beforehand.
        for fault in Fault("kill", "after", "write chunk", 3), Fault("kill", "after", "create model"):
            generation = rig.header().generation
            rig.spawn("model", "restore", "good", "--yes", fault=fault).wait_until_struck()
            assert (rig.header().generation == generation) == (fault.step == "write chunk")
        trainer.kill()
        merger.kill()
        rig.spawn("trainer"), rig.spawn("merger")
        rig.wait_for_progress()
        latest = rig.wait(
            lambda: [one["name"] for one in rig.status()["snapshots"] if one["name"].startswith("auto")],
            "an automatic snapshot",
        )[-1]
        model(rig, "pin", latest)
        model(rig, "restore", latest, "--yes")
        model(rig, "unpin")
    rig.verify()
    journal = rig.backend.journal
    assert "half" not in [one["name"] for one in rig.status()["snapshots"]]
    for merger in rig.running("merger"):
        merger.terminate()
    store, finished = journal.store, (checkpoints.FINISHED, checkpoints.NAMED)
    drafts = [one for one, state in store.table(checkpoints.INDEX).items() if state not in finished]
    left = [one for one in drafts if store.table(checkpoints.table(one))]
    assert len(left) >= 2
    monkeypatch.setattr(checkpoints, "_ABANDONED_S", 0)
    checkpoints.sweep(journal)
    assert not store.table(checkpoints.INDEX).keys() & left and not store.table(checkpoints.table(left[0]))


def test_late_labels_count_once_though_trainers_and_scorers_are_killed(deploy):
    rig = deploy("confluent", feedback={"window": "1h", "grace": "5m"}, trainer={"batch_messages": 15})
    rig.teach(50)
    rig.spawn("merger"), rig.spawn("trainer")
    rig.wait_for_progress()
    chance, events, last = random.Random(0), [], {}

    def label_some():
        events.extend(rig.ask(20))
        chosen = {event["id"]: chance.choice(["a", "b", None]) for event in chance.choices(events, k=30)}
        instant()
        rig.send("labeled", [{"id": key, "label": label} for key, label in chosen.items()])
        last.update(chosen)

    # With no scorer yet, these are held, and pass from one trainer to the next.
    label_some()
    rig.wait(lambda: rig.backend.journal.store.table(WAITING_LABELS), "labels to be held")
    for role, fault in [
        ("trainer", Fault("kill", "after", "commit delta")),
        ("scorer", Fault("kill", "before", "send predictions", 2)),
        ("trainer", Fault("kill", "before", "commit delta", 2)),
        ("trainer", Fault("kill", "after", "commit delta", 2)),
    ]:
        doomed = rig.spawn(role, fault=fault)
        rig.wait(lambda doomed=doomed: label_some() or doomed.struck(0.2), f"{fault} to strike")
    rig.spawn("scorer"), rig.spawn("trainer")
    rig.wait_for_progress()
    rig.wait(lambda: not rig.backend.journal.store.table(WAITING_LABELS), "every label to find its event")
    rig.labeled += [event | {"label": last[event["id"]]} for event in events if last.get(event["id"])]
    rig.verify()


def test_a_scorer_answers_while_redis_is_full_and_no_event_is_forgotten(deploy, own_redis):
    rig = deploy("confluent", url=own_redis.url, feedback={"window": "1h", "grace": "5m"})
    _, _, scorer = rig.spawn_all()
    rig.teach(50)
    rig.ask(1)
    rig.wait_for_answers()
    rig.wait_for_progress()
    client = rig.enter_context(redis.Redis.from_url(own_redis.url))
    client.config_set("maxmemory", 1)
    events = rig.ask(10)
    rig.wait(lambda: len(rig.predictions()) == 11, "answers")
    scorer.wait_for_log("wait in memory")
    scorer.kill()
    client.config_set("maxmemory", 0)
    rig.spawn("scorer")
    rig.send("labeled", [{"id": event["id"], "label": event["label"]} for event in events])
    rig.labeled += events
    rig.wait_for_examples(60)
    rig.verify()


def test_a_second_model_with_other_fields_takes_over_and_no_event_goes_unanswered(deploy):
    old = deploy("confluent", model={"fields": {"text": MIXED_FIELDS["text"]}})
    topics = old.config.topics
    shared = {"labeled": topics.labeled, "events": topics.events}
    _, _, old_scorer = old.spawn_all()
    old.teach(300)
    new = deploy("confluent", topics=shared)
    with old.under_load():
        _, _, shadow = new.spawn_all()
        new.wait(new.predictions, "shadow predictions")
        shadow.terminate()
        new.configure(
            topics={"predictions": topics.predictions}, groups={"scorers": old.config.groups.scorers}
        )
        new.spawn("scorer").wait_for_log("now assigned")
        old_scorer.signal(signal.SIGTERM)
        assert old_scorer.ended() == 0
    probes = old.ask(20)
    new.wait_for_answers()
    new.wait_for_progress()
    answers = {answer["id"]: answer["model"] for answer in old.predictions()}
    assert answers.keys() == old.asked
    assert old.config.model.name in answers.values()
    assert {answers[probe["id"]] for probe in probes} == {new.config.model.name}
    new.assert_learned(old.labeled)
