"""A send from an interrupted `learn` may reach the topic at any later time, and no row counts twice."""

import contextlib
import functools

import pytest
import redis
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from streamnb.errors import UnavailableError
from streamnb.files import sending
from tests.deployment import backend_tables
from tests.journal.steps import catch_up, change, model
from tests.waiting import wait_for
from workers.cli import learn as command

from .test_learn_once import ROWS, Learner


class Interrupted(Learner):
    """Workers run only when the test says so."""

    def interrupt(self, file, arriving=2, **options):
        """Learn, but only some messages of rows arrive. Returns a function that lands the others."""
        producer, late = self.backend.producer, []
        send = type(producer).send

        def delayed(own, topic, values, keys=None, headers=None, partition=None):
            if len(values) == 1:
                return send(own, topic, values, keys, headers, partition)
            send(own, topic, values[:arriving], None, headers[:arriving], partition)
            late.append((topic, values[arriving:], None, headers[arriving:], partition))
            raise UnavailableError("no answer")

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(type(producer), "send", delayed)
            with pytest.raises(UnavailableError):
                self.learn(file, **options)
        return functools.partial(send, producer, *late[0])

    def assert_counted(self, rows):
        catch_up(self)
        self.assert_learned(rows)


@pytest.fixture
def here(request, tmp_path, name, monkeypatch):
    monkeypatch.setattr(sending, "EVENTS_PER_MESSAGE", 100)
    monkeypatch.setattr(command, "_wait", lambda *_, **__: None)
    with Interrupted(tmp_path, name, backend_tables(getattr(request, "param", "confluent"), request)) as one:
        one.table("a.csv", ROWS)
        yield one


@pytest.mark.parametrize("here", ["confluent", "kafka-python", "embedded"], indirect=True)
def test_a_send_that_lands_after_the_next_run_does_not_count(here):
    land = here.interrupt("a.csv")
    here.learn("a.csv")
    here.assert_counted(ROWS)
    land()
    here.assert_counted(ROWS)


def test_it_stays_out_after_a_restore_a_reset_and_a_lost_store(here):
    land = here.interrupt("a.csv")
    here.learn("a.csv")
    catch_up(here)
    model(here, "snapshot", "before-it-landed")
    land()
    for arguments in ["reset"], ["restore", "before-it-landed"]:
        change(here, *arguments)
        here.assert_learned(ROWS)
    with contextlib.closing(redis.from_url(here.config.redis.url.reveal())) as client:
        assert client.delete(*client.keys(f"*{here.config.model.name}*"))
    here.assert_counted(ROWS)


def test_a_send_that_lands_during_a_run_that_is_interrupted_too_is_not_taken_for_arrived(here):
    first = here.interrupt("a.csv")
    second = here.interrupt("a.csv", arriving=1)
    first()
    here.learn("a.csv")
    second()
    here.assert_counted(ROWS)


def test_a_file_learned_again_on_purpose_counts_twice_and_no_more(here):
    first = here.interrupt("a.csv")
    here.learn("a.csv")
    second = here.interrupt("a.csv", again=True)
    first()
    here.learn("a.csv", again=True)
    second()
    here.assert_counted(2 * ROWS)


def test_a_later_version_of_the_file_shuts_out_the_earlier_ones_send(here):
    land = here.interrupt(here.table("a.csv", ROWS[100:]))
    here.learn(here.table("a.csv", ROWS[100:150] + ROWS[:100] + ROWS[150:]))
    land()
    here.assert_counted(ROWS)


def test_it_stays_out_when_retention_has_taken_all_else_before_a_reset(here):
    land = here.interrupt("a.csv")
    here.learn("a.csv")
    catch_up(here)
    topic = here.config.topics.labeled
    places = [TopicPartition(topic, *end) for end in here.backend.topic(topic).end_offsets.items()]
    land()
    admin = AdminClient({"bootstrap.servers": here.config.kafka.servers})
    for done in admin.delete_records(places).values():
        done.result(60)
    change(here, "reset")
    here.learn("a.csv")
    here.assert_counted(ROWS)


@pytest.mark.parametrize("interrupted", [True, False])
def test_rows_behind_anothers_open_transaction_count_once(here, name, interrupted):
    topic = here.config.topics.labeled
    other = Producer({"bootstrap.servers": here.config.kafka.servers, "transactional.id": name})
    other.init_transactions(30)
    other.begin_transaction()
    for partition in here.backend.topic(topic).end_offsets:
        other.produce(topic, b"\x90", partition=partition)
    assert not other.flush(30)
    if interrupted:
        here.interrupt("a.csv")
    else:
        here.learn(here.table("a.csv", ROWS[:100] + ROWS[800:]))
        here.table("a.csv", ROWS)
    here.learn("a.csv")
    other.abort_transaction(30)
    wait_for(lambda: here.status()["lag"] > 6, 30, "the topic to be readable")
    here.assert_counted(ROWS)


def test_sends_of_any_number_of_interrupted_runs_count_once(here):
    late = [here.interrupt("a.csv", arriving=1) for _ in range(4)]
    here.learn("a.csv")
    for land in late:
        land()
    here.assert_counted(ROWS)
