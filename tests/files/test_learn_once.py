"""`learn` counts each row of a file once, whatever happens between its runs."""

import csv
import json
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
import typer
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient

from streamnb import Classifier
from streamnb.broker.embedded import broker as embedded_broker
from streamnb.broker.kafka import producer
from streamnb.errors import ConfigError, StreamnbError, UnavailableError
from streamnb.files import sending
from streamnb.ingest.validate import Validator
from streamnb.journal import files
from streamnb.journal.commits import Journal
from streamnb.journal.records import SOURCES
from streamnb.journal.row_sets import RowSet
from tests.deployment import WORDS, Deployment, backend_tables
from tests.states import texts
from tests.waiting import wait_for
from workers.cli import learn as command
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
from streamnb.broker.embedded.broker import EmbeddedProducer
from streamnb.broker.kafka.producer import KafkaProducer
from streamnb.files import sending
from streamnb_workers.cli import main
sending.EVENTS_PER_MESSAGE, number = 100, int(sys.argv.pop())
# A shell has its background jobs ignore Ctrl-C.
signal.signal(signal.SIGINT, signal.default_int_handler)
def interrupted(send):
    def run(self, topic, values, keys, headers, partition=None):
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
    monkeypatch.setattr(sending, "EVENTS_PER_MESSAGE", 100)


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
def test_an_unclear_send_counts_once(here, monkeypatch):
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
def test_a_second_learn_goes_past_a_suspended_one(here):
    first = here.signalled(here.table("a.csv", ROWS), signal.SIGSTOP)
    os.waitpid(first.pid, os.WUNTRACED)
    second = here.start("learn", "a.csv")
    assert second.wait(120) == 0
    here.assert_learned(ROWS)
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


def second_model(first, fields):
    """On the first one's labeled topic, as in the recipe for changing fields with no downtime."""
    tables = {key: first.tables[key] for key in first.tables.keys() & {"kafka", "redis"}}
    (folder := first.folder / "second").mkdir()
    second = first.enter_context(Learner(folder, f"{first.config.model.name}-2", tables))
    second.tables["home"] = first.config.home
    second.configure(model={"fields": fields}, topics={"labeled": first.config.topics.labeled})
    if not second.backend.is_embedded:
        second.enter_context(LocalWorkers(second.config, [Trainer, Merger]))
    return second


def settle(learner):
    if learner.backend.is_embedded:
        learner.drain(Trainer, Merger)
    wait_for(lambda: not any(learner.status()[key] for key in ("lag", "unmerged_deltas")), 60, "the workers")


TEAMS = [row | {"Sales Team": f"team {at % 3}"} for at, row in enumerate(ROWS[:30])]
WITH_TEAM = WORDS | {"sales_team": "category"}


def as_read(rows):
    return [row | {"sales_team": row["Sales Team"]} for row in rows]


@on("embedded", "confluent")
def test_two_models_on_one_topic_each_count_a_file_once(here):
    here.learn(here.table("t.csv", TEAMS[:10]))
    second = second_model(here, WITH_TEAM)
    settle(second)
    assert (second.status()["examples"], second.status()["files_to_learn_again"]) == (0, ["t.csv"])
    assert "t.csv: read for other columns" in second.cli("status").stdout
    for rows in TEAMS[:10], TEAMS[:20], TEAMS[20:22] + TEAMS[:20]:
        for learner in second, here:
            learner.learn(learner.table("t.csv", rows))
        for learner in second, here:
            settle(learner)
            learner.assert_learned(as_read(rows))
            assert learner.status()["files_to_learn_again"] == []


def test_a_second_model_learns_a_table_that_has_none_of_its_new_columns(here):
    here.learn(here.table("a.csv", ROWS[:40]))
    here.learn(here.table("a.csv", ROWS[:50]))
    second = second_model(here, WITH_TEAM)
    settle(second)
    second.assert_learned(ROWS[:50])
    for count in 50, 60:
        for learner in here, second:
            learner.learn(learner.table("a.csv", ROWS[:count]))
        for learner in here, second:
            settle(learner)
            learner.assert_learned(ROWS[:count])


def lose_the_store(here):
    with closing(sqlite3.connect(here.folder / ".streamnb/streamnb.db")) as database, database:
        database.execute("DELETE FROM store_values")
        database.execute("DELETE FROM store_entries")


@pytest.mark.parametrize("later", [ROWS[:100], ROWS[:150], ROWS[:50] + ROWS[800:810] + ROWS[50:100]])
def test_a_model_knows_its_files_after_a_lost_store(here, later):
    for rows in ROWS[:100], later:
        here.learn(here.table("a.csv", rows))
    for rows in later, later + ROWS[500:510]:
        lose_the_store(here)
        here.learn(here.table("a.csv", rows))
        here.assert_learned(rows)
    lose_the_store(here)
    with pytest.raises(ConfigError, match="has another version of a"):
        here.learn(here.table("a.csv", ROWS[600:601] + rows))


def test_an_export_knows_its_files(here, tmp_path, name):
    here.learn(here.table("a.csv", ROWS[:100]))
    here.cli("model", "export", "a.model")
    (folder := tmp_path / "elsewhere").mkdir()
    with Learner(folder, name, {}) as other:
        other.cli("model", "import", here.folder / "a.model")
        other.learn(other.table("a.csv", ROWS[:120]))
        other.assert_learned(ROWS[:120])


@pytest.mark.parametrize("how", ["--no-replay", "--skip-since=1"])
def test_rows_that_a_restore_left_out_can_be_learned_again(here, how):
    here.learn(here.table("a.csv", ROWS[:100]))
    here.cli("model", "snapshot", "early")
    here.learn(here.table("a.csv", ROWS[:200]))
    here.cli("model", "restore", "early", how, "--yes")
    here.assert_learned(ROWS[:100])
    here.learn("a.csv")
    here.assert_learned(ROWS[:200])


def test_a_finished_file_is_one_range_in_the_store(here):
    rows = [row | {"text": row["text"] + "\n" * (at % 3) + " end"} for at, row in enumerate(ROWS)]
    for count in 500, 900:
        here.learn(here.table("a.csv", rows[:count]))
    (stored,) = here.backend.journal.store.table(SOURCES).values()
    assert len(RowSet.decode(stored).edges) == 2
    here.assert_learned(rows)


def test_two_ways_of_appending_to_one_file_do_not_share_numbers(here):
    for rows in ROWS[:30], ROWS[:100]:
        here.learn(here.table("a.csv", rows))
    here.learn(here.table("a.csv", ROWS[:30] + ROWS[200:300]))
    here.assert_learned(ROWS[:100] + ROWS[200:300])


def test_old_fingerprints_make_way_and_appending_still_works(here, monkeypatch):
    monkeypatch.setattr(files, "MOST_FINGERPRINTS", 150)
    here.learn(here.table("a.csv", ROWS[:100]), here.table("b.csv", ROWS[100:200]))
    with pytest.raises(ConfigError, match="fingerprints are no longer kept"):
        here.learn(here.table("a.csv", ROWS[:50] + ROWS[800:801] + ROWS[50:100]))
    here.learn(here.table("b.csv", ROWS[100:400]), here.table("a.csv", ROWS[:100] + ROWS[400:500]))
    here.assert_learned(ROWS[:500])


@pytest.mark.parametrize("later", [ROWS, ROWS[:5] + ROWS[890:] + ROWS[5:890]], ids=["appended", "inserted"])
def test_two_versions_of_a_file_may_be_sent_at_once(here, monkeypatch, later):
    (here.folder / "earlier").mkdir()
    padded = {"unread": 4000 * "x"}
    here.table("earlier/a.csv", [row | padded for row in ROWS[:800]])
    send, overtaken = sending.FileSender.send, []

    def overtake(sender, chunk, refused):
        if sender.sent and not overtaken:
            overtaken.append(sender.sent)
            here.learn(here.table("a.csv", [row | padded for row in later]), only_new=True)
        return send(sender, chunk, refused)

    monkeypatch.setattr(sending.FileSender, "send", overtake)
    monkeypatch.setattr(command, "_FORK_BYTES", 1 << 40)
    assert here.learn("earlier/a.csv") == 0
    assert overtaken[0] < 800
    here.assert_learned(ROWS)


def meanwhile(monkeypatch, action):
    """Between the reading of a file's first chunk and of its digest."""
    check = Validator.refused_rows

    def acting(validator, rows):
        monkeypatch.setattr(Validator, "refused_rows", check)
        action()
        return check(validator, rows)

    monkeypatch.setattr(Validator, "refused_rows", acting)


@pytest.mark.parametrize(("name", "writer"), [("a.csv", Learner.table), ("a.jsonl", Learner.write)])
def test_rows_that_are_appended_while_a_file_is_read_are_not_taken_for_learned(
    here, monkeypatch, name, writer
):
    meanwhile(monkeypatch, lambda: writer(here, name, ROWS[:20]))
    here.learn(writer(here, name, ROWS[:10]))
    here.learn(name)
    here.assert_learned(ROWS[:20])


@pytest.mark.parametrize("replace", [os.replace, shutil.copyfile])
def test_a_file_that_is_replaced_while_it_is_read_is_not_taken_for_the_new_one(here, monkeypatch, replace):
    new = here.folder / here.table("new.csv", ROWS[10:30])
    meanwhile(monkeypatch, lambda: replace(new, here.folder / "a.csv"))
    with pytest.raises(StreamnbError, match="was replaced"):
        here.learn(here.table("a.csv", ROWS[:10]))
    here.learn("a.csv")
    here.assert_learned(ROWS[10:30])


def test_a_file_that_is_written_over_while_it_is_sent_is_not_taken_for_learned(here, monkeypatch):
    send = sending.FileSender.send

    def then_write_over(*arguments):
        here.table("a.csv", ROWS[:29] + ROWS[100:101])
        return send(*arguments)

    with monkeypatch.context() as patch, pytest.raises(StreamnbError, match="was changed while"):
        patch.setattr(sending.FileSender, "send", then_write_over)
        here.learn(here.table("a.csv", ROWS[:30]))


def test_an_export_that_names_no_files_is_taken_to_have_those_of_the_model_that_it_replaces(here):
    here.learn(here.table("a.csv", ROWS[:100]))
    here.cli("model", "export", "a.model")
    Classifier.load(here.folder / "a.model").learn(ROWS[100:110]).save(here.folder / "b.model")
    assert "learn --again" in here.cli("model", "import", "b.model", "--yes").stderr
    here.learn("a.csv")
    here.assert_learned(ROWS[:110])
