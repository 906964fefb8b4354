"""`learn` counts each row of a file once, whatever happens between its runs."""

import csv
import json
import os
import random
import signal
import subprocess
import sys

import pytest
import typer
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient

from streamnb.broker.embedded import broker as embedded_broker
from streamnb.broker.kafka import producer
from streamnb.errors import ConfigError, StreamnbError, UnavailableError
from streamnb.files import ledger, once
from streamnb.journal.commits import Journal
from streamnb.store.protocol import Conflict
from tests.deployment import WORDS, Deployment, backend_tables
from tests.states import texts
from tests.waiting import wait_for
from workers.cli.app import Invocation
from workers.cli.learn import learn
from workers.merger.worker import Merger
from workers.runtime.host import LocalWorkers
from workers.scorer.worker import Scorer
from workers.trainer.worker import Trainer

ROWS = texts(900)

# The command, but it sends itself a signal once the first two messages of its first send have arrived.
SIGNALLED = """
import os, signal, sys
from streamnb.broker.embedded import EmbeddedProducer
from streamnb.broker.kafka_producer import KafkaProducer
from streamnb.files import once
from streamnb_workers.cli import main
once.EVENTS_PER_MESSAGE, number = 100, int(sys.argv.pop())
# A shell has its background jobs ignore Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupted(send):
    def run(self, topic, values, keys, headers, partition):
        send(self, topic, values[:2], None, headers[:2], partition)
        os.kill(os.getpid(), number)
        return send(self, topic, values[2:], None, headers[2:], partition)
    return run
for kind in EmbeddedProducer, KafkaProducer:
    kind.send = interrupted(kind.send)
main()
"""


class Learner(Deployment):
    def learn(self, *files, flags=None, **options):
        """In this process, which is quicker. Returns the exit status."""
        call = Invocation({"": str(self.folder / "streamnb.toml"), **(flags or {})})
        try:
            learn(call, [str(self.folder / file) for file in files], **options)
        except typer.Exit as stop:
            return stop.exit_code
        return 0

    def table(self, name, events):
        with open(self.folder / name, "w", newline="") as file:
            csv.writer(file).writerows([events[0].keys(), *(event.values() for event in events)])
        return name

    def signalled(self, file, number, **options):
        return self.start(
            "learn", file, int(number), command=[sys.executable, "-P", "-c", SIGNALLED], **options
        )


@pytest.fixture(autouse=True)
def small_messages(monkeypatch):
    monkeypatch.setattr(once, "EVENTS_PER_MESSAGE", 100)


@pytest.fixture
def here(request, tmp_path, name):
    kind = getattr(request, "param", "embedded")
    with Learner(tmp_path, name, backend_tables(kind, request)) as learner:
        if kind != "embedded":
            learner.enter_context(LocalWorkers(learner.config, [Trainer, Merger]))
        yield learner


def on(*backends):
    return pytest.mark.parametrize("here", backends, indirect=True)


def test_the_same_content_is_skipped_unless_asked_for_again(here, capsys):
    here.learn(here.table("a.csv", ROWS))
    here.configure(model={"id": "ticket", "time": "created", "smoothing": 0.5})
    assert here.learn(here.table("b.csv", ROWS), "a.csv") == 0
    assert capsys.readouterr().err.count("skipped, as it was already learned") == 2
    here.assert_learned(ROWS)
    here.learn("b.csv", again=True)
    here.assert_learned(2 * ROWS)


@pytest.mark.parametrize(
    ("here", "number"),
    [("embedded", signal.SIGKILL), ("embedded", signal.SIGINT), ("confluent", signal.SIGKILL)],
    indirect=["here"],
)
def test_a_run_after_a_signal_sends_the_rest(here, number, capsys):
    stopped = here.signalled(here.table("a.csv", ROWS), number)
    assert stopped.wait(120)
    assert "Traceback" not in stopped.log.read_text()
    here.learn("a.csv")
    assert "skipped 200 rows" in capsys.readouterr().err
    here.assert_learned(ROWS)


def test_the_workers_of_a_large_file_end_with_a_killed_command(here):
    rows = [row | {"unread": 3000 * "x"} for row in ROWS]
    killed = here.signalled(here.table("a.csv", rows), signal.SIGKILL, stdout=subprocess.PIPE)
    # The pipe ends only when the child process that shares it has.
    killed.communicate(timeout=120)
    assert "learned 700 rows" in here.cli("learn", "a.csv").stderr
    here.assert_learned(ROWS)


@on("embedded", "kafka-python")
def test_an_unclear_send_is_looked_up_and_not_repeated(here, monkeypatch):
    # One line holds every row, so lines alone cannot tell them apart.
    (here.folder / "a.json").write_text(json.dumps(ROWS))
    kind = embedded_broker.EmbeddedProducer if here.backend.is_embedded else producer.KafkaProducer
    send = kind.send

    def every_third_arrives(self, topic, values, keys=None, headers=None, partition=None):
        send(self, topic, values[1::3], None, headers[1::3], partition)
        raise UnavailableError("the broker is away")

    for again, times in (False, 1), (True, 2):
        with monkeypatch.context() as patch:
            patch.setattr(kind, "send", every_third_arrives)
            with pytest.raises(UnavailableError, match="same command again"):
                here.learn("a.json", again=again)
        here.learn("a.json", again=again)
        here.assert_learned(times * ROWS)


@on("embedded", "confluent")
def test_a_second_learn_waits_for_a_suspended_one(here):
    first = here.signalled(here.table("a.csv", ROWS), signal.SIGSTOP)
    os.waitpid(first.pid, os.WUNTRACED)
    second = here.start("learn", "a.csv")
    wait_for(lambda: "waiting for another" in second.log.read_text(), 120, "the second to wait")
    first.send_signal(signal.SIGCONT)
    assert (first.wait(120), second.wait(120)) == (0, 0)
    here.assert_learned(ROWS)


def test_a_trainer_may_adopt_the_topic_at_the_same_moment(here, monkeypatch):
    adopt = Journal.adopt

    def after_a_trainer(*arguments, **options):
        monkeypatch.setattr(Journal, "adopt", adopt)
        for _ in range(2):
            adopt(*arguments, **options)

    monkeypatch.setattr(Journal, "adopt", after_a_trainer)
    here.learn(here.table("a.csv", ROWS))
    here.assert_learned(ROWS)


def test_a_silent_holder_elsewhere_loses_its_turn(here, monkeypatch):
    monkeypatch.setattr(ledger, "_SILENCE_S", 0.1)
    monkeypatch.setattr(ledger, "_BEAT_S", 0)
    elsewhere = ledger.Turn(here.backend.journal.store, "0" * 16, None)
    here.learn(here.table("a.csv", ROWS))
    with pytest.raises(Conflict):
        elsewhere.renew()


def test_a_corrected_option_adds_only_the_rows_that_were_refused(here):
    here.configure(model={"fields": WORDS | {"amount": {"type": "number", "family": "binned"}}})
    rows = [row | {"amount": "unknown" if at % 7 == 0 else at} for at, row in enumerate(ROWS)]
    assert here.learn(here.table("a.csv", rows)) == here.learn("a.csv") == 1
    assert here.learn("a.csv", flags={"files.na": ["unknown"]}) == 0
    here.assert_learned([row | {"amount": None} if row["amount"] == "unknown" else row for row in rows])


def test_a_file_that_breaks_off_can_be_mended(here):
    whole = json.dumps(ROWS, indent=1)
    (here.folder / "a.json").write_text(whole[: len(whole) // 2] + "\n]oops\n" + whole[len(whole) // 2 :])
    with pytest.raises(StreamnbError, match="broken"):
        here.learn("a.json")
    (here.folder / "a.json").write_text(whole)
    here.learn("a.json")
    here.assert_learned(ROWS)


@on("embedded", "confluent")
def test_mended_and_appended_rows_are_added_to_the_others(here):
    rows = ROWS[:300] + ROWS[:50]
    broken = [row | {"label": ""} if at in (0, 120, 320) else row for at, row in enumerate(rows)]
    assert here.learn(here.table("a.csv", broken)) == 1
    assert here.learn(here.table("mended.csv", rows)) == 0
    here.assert_learned(rows)
    here.learn(here.table("mended.csv", rows + ROWS))
    here.learn(here.table("mended.csv", rows[:5] + ROWS[7:9] + rows[5:] + ROWS))
    here.assert_learned(rows + ROWS + ROWS[7:9])


def test_an_edited_file_needs_a_choice(here):
    here.learn(here.table("a.csv", ROWS[:500]))
    here.table("a.csv", ROWS[100:])
    with pytest.raises(ConfigError, match=r"400 of the 500 rows.*--only-new"):
        here.learn("a.csv")
    here.learn("a.csv", only_new=True)
    here.assert_learned(ROWS)


def test_equal_rows_in_other_files_all_count(here):
    chance = random.Random(0)
    parts = [chance.choices(ROWS[:6], k=count) for count in (2, 200, 2000)]
    here.learn(*(here.table(f"{at}.csv", part) for at, part in enumerate(parts)))
    here.learn(here.table("1.csv", ROWS[6:]))
    here.assert_learned([row for part in parts for row in part] + ROWS[6:])


def test_a_file_counts_once_after_a_reset_even_with_a_new_field(here):
    rows = [row | {"team": f"team {at % 3}"} for at, row in enumerate(ROWS)]
    here.learn(here.table("a.csv", rows))
    for fields in WORDS, WORDS | {"team": "category"}, WORDS:
        here.configure(model={"fields": fields})
        here.cli("model", "reset", "--yes")
        here.learn("a.csv")
        here.assert_learned(rows)


def test_after_retention_and_a_reset_only_the_missing_rows_are_sent(request, tmp_path, name):
    with Learner(tmp_path, name, backend_tables("confluent", request)) as here:
        here.table("a.csv", ROWS)
        with LocalWorkers(here.config, [Trainer, Merger]):
            here.learn("a.csv")
        topic = here.config.topics.labeled
        messages = here.messages("labeled")
        assert len(messages) > 1
        first = min(messages, key=lambda message: message.offset)
        admin = AdminClient({"bootstrap.servers": here.config.kafka.servers})
        for done in admin.delete_records([TopicPartition(topic, first.partition, first.offset + 1)]).values():
            done.result(60)
        here.cli("model", "reset", "--yes")
        with LocalWorkers(here.config, [Trainer, Merger]):
            here.learn("a.csv")
            here.learn("a.csv")
        here.assert_learned(ROWS)


def test_a_table_of_ids_and_labels_labels_remembered_events(here):
    here.configure(feedback={"window": "1h"})
    here.learn(here.table("a.csv", ROWS[:500]))
    late = [row | {"id": f"e{at}"} for at, row in enumerate(ROWS[500:])]
    here.send("events", [{"id": row["id"], "text": row["text"]} for row in late])
    here.drain(Scorer)
    assert here.learn(here.table("b.csv", [{"id": row["id"], "label": row["label"]} for row in late])) == 0
    here.assert_learned(ROWS)


def test_a_missing_later_file_is_noticed_before_anything_is_learned(here):
    with pytest.raises(ConfigError, match=r"b\.csv cannot be read"):
        here.learn(here.table("a.csv", ROWS), "b.csv")
    assert here.backend.journal.header() is None


def test_different_files_that_share_rows_are_all_learned(here):
    first = ROWS[:30]
    parts = [first, [*first[:29], ROWS[30]], ROWS[:60], [*first[:25], ROWS[70], *first[25:]]]
    parts += [first[:3], [*first[:2], ROWS[80]]]
    assert here.learn(*(here.table(f"{at}.csv", part) for at, part in enumerate(parts))) == 0
    here.assert_learned([row for part in parts for row in part])


def test_only_new_finds_the_earlier_export_under_another_name(here):
    here.learn(here.table("monday.csv", ROWS[:60]))
    here.learn(here.table("tuesday.csv", ROWS[30:90]), only_new=True)
    here.assert_learned(ROWS[:90])


def test_rows_that_only_repeat_are_not_taken_for_the_same_ones(here):
    chance = random.Random(0)
    here.learn(here.table("a.csv", chance.choices(ROWS[:2], k=100)))
    with pytest.raises(ConfigError, match="--again"):
        here.learn(here.table("a.csv", chance.choices(ROWS[:2], k=300)))


def test_a_learn_that_sent_nothing_does_not_fix_the_fields(here):
    rows = [{"label": row["label"], "body": row["text"]} for row in ROWS[:20]]
    with pytest.raises(ConfigError, match="none of the model's fields"):
        here.learn(here.table("a.csv", rows))
    here.configure(model={"fields": {"body": WORDS["text"]}})
    here.learn("a.csv")
    here.assert_learned(rows)
    here.configure(model={"fields": WORDS})
    with pytest.raises(ConfigError, match="model reset"):
        here.learn(here.table("b.csv", ROWS[:20]))
