"""A refused event counts exactly once, whatever happens to its letters, its copies and the store."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from kafka import KafkaAdminClient, TopicPartition

from streamnb.dead_letters import replay
from streamnb.dead_letters.delivery import PREFIX
from streamnb.dead_letters.replay import Replay
from streamnb.errors import StreamnbError
from streamnb.journal.backend import Backend
from streamnb.journal.identities import Identity, pack_numbers
from streamnb.journal.records import SOURCES
from streamnb.store.protocol import META, Change
from tests.states import texts
from workers.merger.worker import Merger
from workers.scorer.worker import Scorer
from workers.trainer.worker import Trainer

EVENTS = texts(60, classes=3)
LATE = sum(event["label"] == "c2" for event in EVENTS)


class Killed(BaseException):
    pass


def die(*_, **__):
    raise Killed


def allow(deployment, *labels):
    deployment.configure(labels={"allowed": list(labels)})


def refuse_c2(deployment):
    """Learn EVENTS, half of them in a list, but for the class c2. Then fix the cause."""
    allow(deployment, "c0", "c1")
    deployment.send("labeled", [*EVENTS[:30], EVENTS[30:]])
    deployment.drain(Trainer)
    allow(deployment, "c0", "c1", "c2")


def assert_counted_once(deployment, events=EVENTS):
    deployment.drain(Trainer, Merger)
    deployment.assert_learned(events)


def lose_the_store(deployment):
    deployment.backend.journal.store.apply(Change(drop=[META, SOURCES, replay.SENT]))


def test_doubled_letters_and_a_second_replay(anywhere):
    refuse_c2(anywhere)
    letters = anywhere.messages("dead_letters")
    anywhere.send("dead_letters", [one.value for one in letters], headers=[one.headers for one in letters])
    assert [Replay(anywhere.backend).run().sent for _ in range(2)] == [LATE, 0]
    assert_counted_once(anywhere)


def test_the_command_refuses_what_is_cut_or_empty_and_sends_the_rest(embedded):
    refuse_c2(embedded)
    embedded.send("events", [None, b"\xc1" * 100])
    embedded.drain(Merger)
    scorer = embedded.worker(Scorer, drain=True)
    producer, send = scorer._backend.producer, scorer._backend.producer.send

    def small_topic(topic, values, *rest, **options):
        too_large = [at for at, value in enumerate(values) if len(value or b"") > 50]
        fitting = [
            [column[at] for at in range(len(values)) if at not in too_large] for column in (values, *rest)
        ]
        return send(topic, *fitting, **options) or too_large

    producer.send = lambda topic, *rest, **options: (small_topic if "dead" in topic else send)(
        topic, *rest, **options
    )
    scorer.run()
    assert f"would replay {LATE} dead" in embedded.cli("replay", "--dry-run", status=1).stderr
    said = embedded.cli("replay", status=1).stderr
    assert f"replayed {LATE} dead letters; 2 cannot be replayed" in said
    assert ("was cut" in said, "has no payload" in said) == (True, True)
    assert_counted_once(embedded)


@pytest.mark.parametrize("learned_meanwhile", [False, True])
def test_a_replay_killed_between_sending_and_noting(embedded, monkeypatch, learned_meanwhile):
    refuse_c2(embedded)
    producer, send = embedded.backend.producer, embedded.backend.producer.send
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(producer, "send", lambda *arguments: die(send(*arguments)))
        Replay(embedded.backend).run()
    assert len(embedded.messages("labeled")) > 31
    if learned_meanwhile:
        embedded.drain(Trainer)
    Replay(embedded.backend).run()
    assert_counted_once(embedded)


def test_a_copy_that_arrives_again_long_after_is_passed_over(embedded):
    refuse_c2(embedded)
    Replay(embedded.backend).run()
    embedded.drain(Trainer)
    for copy in [message for message in embedded.messages("labeled") if message.headers]:
        embedded.send("labeled", [copy.value], headers=[copy.headers], partition=copy.partition)
    assert_counted_once(embedded)


def test_replays_at_once_send_each_letter_once(on_kafka):
    refuse_c2(on_kafka)

    def run(_):
        with Backend(on_kafka.config) as backend:
            return Replay(backend).run().sent

    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(run, range(3))) == LATE
    assert_counted_once(on_kafka)


def test_the_letters_of_a_batch_that_never_committed_are_void(embedded, monkeypatch):
    allow(embedded, "c0", "c1")
    embedded.send("labeled", EVENTS)
    trainer = embedded.worker(Trainer, drain=True)
    monkeypatch.setattr(trainer._journal, "commit", die)
    with pytest.raises(Killed):
        trainer.run()
    assert len(embedded.messages("dead_letters")) == LATE
    allow(embedded, "c0", "c1", "c2")
    embedded.drain(Trainer)
    assert Replay(embedded.backend).run().sent == 0
    assert_counted_once(embedded)


def test_a_copy_that_is_refused_again_can_be_replayed_later(embedded):
    refuse_c2(embedded)
    allow(embedded, "c0", "c1")
    assert Replay(embedded.backend).run().sent == LATE
    embedded.drain(Trainer)
    assert len(embedded.messages("dead_letters")) == 2 * LATE
    allow(embedded, "c0", "c1", "c2")
    assert Replay(embedded.backend).run().sent == LATE
    assert_counted_once(embedded)
    lose_the_store(embedded)
    assert_counted_once(embedded)


@pytest.mark.parametrize("replayed_first", [False, True])
@pytest.mark.parametrize("how", ["loss", "reset"])
def test_learning_again_counts_the_original_and_not_its_copy(embedded, how, replayed_first):
    refuse_c2(embedded)
    if replayed_first:
        Replay(embedded.backend).run()
        assert_counted_once(embedded)
    if how == "loss":
        lose_the_store(embedded)
        with pytest.raises(StreamnbError, match="Start a trainer"):
            Replay(embedded.backend).run()
    else:
        embedded.cli("model", "reset", "--yes")
    assert_counted_once(embedded)
    assert Replay(embedded.backend).run().sent == 0


def test_a_copy_stands_in_for_an_original_that_retention_took(on_kafka, kafka_servers):
    refuse_c2(on_kafka)
    labeled = on_kafka.config.topics.labeled
    ends = on_kafka.backend.topic(labeled).end_offsets
    Replay(on_kafka.backend).run()
    admin = KafkaAdminClient(bootstrap_servers=kafka_servers)
    admin.delete_records({TopicPartition(labeled, partition): end for partition, end in ends.items()})
    admin.close()
    lose_the_store(on_kafka)
    on_kafka.worker(Trainer, drain=True, accept_gap=True).run()
    assert_counted_once(on_kafka, [event for event in EVENTS if event["label"] == "c2"])


@pytest.mark.parametrize("numbers", [b"", pack_numbers(np.arange(60)[::-1])], ids=["in order", "numbered"])
def test_a_copy_that_stands_in_is_not_repeated_when_its_file_is_sent_again(on_kafka, kafka_servers, numbers):
    labeled, headers = on_kafka.config.topics.labeled, [Identity("a file", [0, 60], numbers).headers()]
    allow(on_kafka, "c0", "c1")
    on_kafka.send("labeled", [EVENTS], headers=headers, partition=0)
    on_kafka.drain(Trainer)
    allow(on_kafka, "c0", "c1", "c2")
    Replay(on_kafka.backend).run()
    assert_counted_once(on_kafka)
    admin = KafkaAdminClient(bootstrap_servers=kafka_servers)
    admin.delete_records({TopicPartition(labeled, 0): 1})
    admin.close()
    lose_the_store(on_kafka)
    on_kafka.send("labeled", [EVENTS], headers=headers, partition=0)
    on_kafka.worker(Trainer, drain=True, accept_gap=True).run()
    assert_counted_once(on_kafka)


def test_a_copy_is_as_old_as_its_original(embedded, monkeypatch):
    embedded.configure(model={"half_life": "1h"})
    allow(embedded, "new")
    with monkeypatch.context() as patch:
        then_ns = time.time_ns() - 7200 * 10**9
        patch.setattr(time, "time", lambda: then_ns / 1e9)
        patch.setattr(time, "time_ns", lambda: then_ns)
        embedded.send("labeled", [{"label": "old", "text": "a"}])
    embedded.send("labeled", [{"label": "new", "text": "b"}])
    embedded.drain(Trainer)
    allow(embedded, "new", "old")
    Replay(embedded.backend).run()
    embedded.drain(Trainer, Merger)
    assert embedded.status()["classes"] == pytest.approx({"new": 1, "old": 0.25}, rel=0.01)


def test_a_refused_event_is_answered_once_with_its_key_and_headers(embedded):
    embedded.send("labeled", EVENTS)
    embedded.drain(Trainer, Merger)
    embedded.configure(limits={"features_per_event": 2})
    headers = [("traceparent", b"00-1-2-01")]
    embedded.send("events", [{"id": "e", "text": "w1 w2 w3"}], keys=[b"k"], headers=[headers])
    embedded.drain(Scorer)
    assert PREFIX + "receipt" not in dict(embedded.messages("dead_letters")[0].headers)
    embedded.configure(limits={"features_per_event": 3})
    assert [Replay(embedded.backend).run().sent for _ in range(2)] == [1, 0]
    embedded.drain(Scorer)
    (answer,) = embedded.messages("predictions")
    assert (answer.key, [*map(tuple, answer.headers)], embedded.predictions()[0]["id"]) == (
        b"k",
        headers,
        "e",
    )
