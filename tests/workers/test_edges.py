"""Settings and topics that change under the workers, and messages that few producers write."""

import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import msgpack
import pytest
from kafka import KafkaAdminClient, KafkaProducer

from tests.waiting import wait_for
from workers.merger.worker import Merger
from workers.scorer.worker import Scorer
from workers.trainer.worker import Trainer


def row(label):
    return {"label": label, "text": "good words"}


def delete(deployment, *topics):
    with closing(KafkaAdminClient(bootstrap_servers=deployment.config.kafka.servers)) as admin:
        admin.delete_topics(list(topics))
    wait_for(lambda: not any(map(deployment.backend.broker.topic, topics)))


def finish(*workers):
    """Run draining workers, which must end by themselves."""
    with ThreadPoolExecutor() as pool:
        try:
            for running in [pool.submit(worker.run) for worker in workers]:
                running.result(40)
        finally:
            for worker in workers:
                worker.stop.set()


@pytest.mark.parametrize("driver", ["confluent", "kafka-python"])
def test_a_message_without_a_timestamp_is_not_forgotten_at_once(on_kafka, driver):
    on_kafka.configure(model={"half_life": "1d"}, kafka={"driver": driver})
    on_kafka.send("labeled", [row("a")])
    with closing(KafkaProducer(bootstrap_servers=on_kafka.config.kafka.servers)) as producer:
        producer.send(on_kafka.config.topics.labeled, msgpack.packb(row("b")), timestamp_ms=-1).get(30)
    on_kafka.drain(Trainer, Merger)
    assert on_kafka.status()["classes"] == pytest.approx({"a": 1, "b": 1}, rel=0.01)
    assert all(message.timestamp_ms > 0 for message in on_kafka.messages("labeled"))


def test_a_labeled_topic_that_is_left_and_taken_up_again_counts_once(embedded):
    for topic, label in zip("xyxyx", "abcde", strict=True):
        embedded.configure(topics={"labeled": topic})
        embedded.send("labeled", [row(label)], partition=0)
        finish(embedded.worker(Trainer, drain=True, accept_gap=True))
    embedded.drain(Merger)
    embedded.assert_learned(list(map(row, "abcde")))


def test_start_latest_holds_for_a_renamed_labeled_topic(embedded):
    embedded.configure(kafka={"start": "latest"})
    for topic in "xy":
        embedded.configure(topics={"labeled": topic})
        embedded.send("labeled", [row("old")])
        finish(embedded.worker(Trainer, drain=True, accept_gap=True))
        embedded.send("labeled", [row(topic)])
        embedded.drain(Trainer, Merger)
    embedded.assert_learned(list(map(row, "xy")))


def test_a_drain_ends_though_its_topic_is_made_again_shorter(on_kafka):
    on_kafka.send("labeled", [row("lost")] * 3, partition=0)
    trainer = on_kafka.worker(Trainer, drain=True, accept_gap=True)
    delete(on_kafka, on_kafka.config.topics.labeled)
    on_kafka.send("labeled", [row("a")], partition=0)
    finish(trainer)
    on_kafka.drain(Merger)
    on_kafka.assert_learned([row("a")])


def test_a_deleted_output_topic_is_made_again(on_kafka):
    on_kafka.send("labeled", [row("a")])
    on_kafka.drain(Trainer, Merger)
    on_kafka.send("labeled", [b"junk"])
    on_kafka.send("events", [{"id": 1, "text": "good"}])
    workers = [on_kafka.worker(kind, drain=True) for kind in (Trainer, Scorer)]
    delete(on_kafka, on_kafka.config.topics.dead_letters, on_kafka.config.topics.predictions)
    finish(*workers)
    assert {letter.value for letter in on_kafka.messages("dead_letters")} == {b"junk"}
    assert {answer["id"] for answer in on_kafka.predictions()} == {1}


def test_a_standby_that_takes_over_says_which_settings_it_changes(embedded, caplog):
    embedded.send("labeled", [row("a")])
    embedded.drain(Trainer, Merger)
    standby = embedded.worker(Merger, drain=True)
    embedded.configure(model={"smoothing": 0.1})
    embedded.drain(Merger)
    with caplog.at_level(logging.INFO, "streamnb.merger"):
        finish(standby)
    assert "version 3 takes this merger's model.smoothing" in caplog.messages
    assert embedded.model().settings.model.smoothing == 1
