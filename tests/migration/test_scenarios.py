"""A model that format 1 stored goes on exactly where it was.

The commit that added format1/scenarios has the script that made them, which runs only on that format's code.
"""

import pytest

from tests.journal.steps import change, model
from workers.merger.worker import Merger
from workers.scorer.worker import Scorer
from workers.trainer.worker import Trainer

from .scenarios import FORMS, Scenario, opened


@pytest.fixture(params=FORMS)
def load(request, tmp_path):
    return lambda scenario, **options: opened(scenario, request.param, request, tmp_path, **options)


def joined(groups, *names):
    return [event for name in names or groups for event in groups[name]]


def figures(deployment, *names):
    status = deployment.status()
    return tuple(status[name] for name in names)


def rows_read(rows):
    """What the trainers had read of the files."""
    whole = joined(rows, "finished.csv", "twice.csv", "twice.csv", "lines.jsonl", "resumed.csv")
    refused = rows["refused.csv"]
    return whole + refused[:3] + refused[4:] + rows["grown.csv"][:32] + rows["unfinished.csv"][:10]


def rows_sent(rows):
    """What counts of the topic: neither the sends behind a fence nor the rows read for former columns."""
    return rows_read(rows) + rows["unfinished.csv"][10:20] + rows["unread.csv"]


def test_learning_the_files_again_adds_only_the_rows_that_are_missing(load):
    with load("files") as here:
        rows = here.facts["rows"]
        here.assert_learned(rows_read(rows))
        whole = ["finished.csv", "grown.csv", "twice.csv", "lines.jsonl", "resumed.csv", "unread.csv"]
        assert "learned 0 rows" in here.learn(*whole, "refused.csv", status=1)
        here.assert_learned(rows_sent(rows))

        here.put_files(here.facts["later_files"])
        assert "learned 69 rows" in here.learn("unfinished.csv", "refused.csv", "grown.csv", "former.csv")
        here.assert_learned(joined(rows) + rows["twice.csv"])
        here.learn("twice.csv", "--again")
        here.assert_learned(joined(rows) + 2 * rows["twice.csv"])


def test_the_files_count_once_after_a_reset(load):
    with load("files") as here:
        rows = here.facts["rows"]
        assert "former.csv was read for other columns" in change(here, "reset")
        here.assert_learned(rows_sent(rows))
        here.learn("unfinished.csv", "finished.csv", "resumed.csv", "unread.csv", "grown.csv")
        here.assert_learned(rows_sent(rows) + rows["unfinished.csv"][20:])


def test_the_files_count_once_after_a_lost_store(load):
    with load("files", store_is_lost=True) as here:
        here.assert_counted(rows_sent(here.facts["rows"]))


@pytest.mark.parametrize("is_migrated", [False, True])
def test_a_second_model_on_the_topic_and_the_first_each_count_a_file_once(load, is_migrated):
    with load("files") as first:
        rows, folder = first.facts["rows"], first.folder / "second"
        if is_migrated:
            first.status()
        folder.mkdir()
        (folder / ".streamnb").symlink_to(first.folder / ".streamnb")
        name, fields = f"{first.config.model.name}-2", {"text": "text", "team": "text"}
        tables = {
            "model": {"name": name, "fields": fields},
            "topics": {"labeled": first.config.topics.labeled},
        }
        servers = {key: table for key, table in first.tables.items() if key in ("kafka", "redis")}
        with Scenario(folder, name, servers | tables) as second:
            second.put_files(first.facts["files"])
            second.drain(Trainer, Merger)
            before, lacking = figures(second, "examples", "files_to_learn_again")
            assert {"finished.csv", "grown.csv"} <= set(lacking) and "lines.jsonl" not in lacking
            assert "learned 72 rows" in second.learn("finished.csv", "grown.csv", "lines.jsonl")
            lacking = [one for one in lacking if one not in ("finished.csv", "grown.csv")]
            assert figures(second, "examples", "files_to_learn_again") == (before + 72, lacking)
        first.assert_counted(rows_sent(rows))


def test_an_edited_table_with_the_labels_true_and_false_counts_once(request, tmp_path):
    """0.1.0 had learned a CSV and a Parquet file, whose labels are the strings "True" and "False"."""
    with opened("booleans", "embedded", request, tmp_path) as here:
        here.put_files(here.facts["later_files"])
        assert "learned 2 rows" in here.learn(*here.facts["files"])
        assert figures(here, "examples", "classes") == (62, {"False": 30, "True": 32})


def test_each_dead_letter_counts_once(load):
    with load("letters") as here:
        events = here.facts["events"]
        here.assert_learned(joined(events, "accepted", "replayed", "doubled"))
        assert figures(here, "dead_letters", "lag") == (12, 6)
        assert "replayed 3 dead letters; 9 needed no replay" in here.cli("replay").stderr
        here.assert_counted(joined(events))
        assert "replayed 0 dead letters" in here.cli("replay").stderr
        change(here, "reset")
        here.assert_learned(joined(events))


def test_no_copy_of_a_dead_letter_counts_after_a_lost_store(load):
    with load("letters", store_is_lost=True) as here:
        here.assert_counted(joined(here.facts["events"]))
        assert "replayed 0 dead letters" in here.cli("replay").stderr


def test_late_labels_join_move_and_wait(load):
    with load("late_labels") as here:
        events = here.facts["events"]

        def labeled(labels):
            return here.facts["seeds"] + [events[at] | {"label": one} for at, one in labels.items() if one]

        labels = {0: "first", 1: "second", 3: "first", 4: "first"}
        here.assert_learned(labeled(labels))
        assert figures(here, "lag", "event_lag") == (1, 1)
        here.send("events", [events[8]])
        here.drain(Scorer)
        assert sorted(one["id"] for one in here.predictions()) == [event["id"] for event in events]
        labels |= {5: "unread", 7: "waited", 8: "waited"}
        here.assert_counted(labeled(labels))

        # In turn: joined before a restore, relabeled, retracted, retracted now, repeated, and only remembered.
        later = {0: "third", 1: "third", 2: "third", 3: None, 4: "first", 6: "third"}
        here.send("labeled", [{"id": events[at]["id"], "label": one} for at, one in later.items()])
        here.assert_counted(labeled(labels | later))
        for arguments in ["restore", "waiting"], ["restore", "joined"], ["reset"]:
            change(here, *arguments)
            here.assert_learned(labeled(labels | later))
        assert figures(here, "dead_letters") == (0,)


def test_the_pin_the_snapshots_the_skips_and_the_import_hold(load):
    with load("history") as here:
        events, status = here.facts["events"], here.status()
        kept = {one["name"]: one["examples"] for one in status["snapshots"] if not one["automatic"]}
        assert (status["pinned"], status["examples"], kept) == ("good", 48, {"good": 12, "merged": 36})
        automatic = [one["examples"] for one in status["snapshots"] if one["automatic"]]
        assert automatic == [24, 36, 24]
        here.configure(scorer={"top": "all"})
        here.send("events", [query := {"text": events["latest"][0]["text"]}])
        here.drain(Scorer)
        (answer,) = here.predictions()
        assert answer["probabilities"] == pytest.approx(here.fit(events["good"]).probabilities(query))

        sound = joined(events, "good", "after", "latest")
        model(here, "unpin")
        assert "merged already" in change(here, "import", "other.model", "--merge")
        here.assert_learned(sound + events["imported"])
        for arguments, expected in [
            (["reset"], sound),
            (["restore", "merged"], sound + events["imported"]),
            (["restore", "good"], sound),
            (["reset", "--forget-skips"], sound + joined(events, "first poison", "second poison")),
        ]:
            change(here, *arguments)
            here.assert_learned(expected)


def test_a_half_life_goes_on_from_the_stored_times(load):
    with load("half_life") as here:
        events = here.facts["events"]
        here.assert_learned(events[:30])
        here.drain(Merger)
        here.assert_learned(events[:35])
        here.send("labeled", [*events[40:], {"id": "late", "label": "moved"}])
        events[20]["label"] = "moved"
        here.assert_counted(events)
        change(here, "restore", "early")
        here.assert_learned(events)


def test_a_moved_topic_unfit_letters_and_what_killed_workers_left(load):
    with load("leftovers") as here:
        events = here.facts["events"]
        assert figures(here, "workers", "dead_letters") == ([], 2)
        # The model has a decoder, which would refuse the unread rows but for their header.
        here.assert_counted(joined(events, "old", "new", "plain"))
        said = here.cli("replay", status=1).stderr
        for part in "was cut", "dead_letters.payload was false", "replayed 1 dead letters; 2 cannot":
            assert part in said
        assert [message.value for message in here.messages("events")] == 2 * [b"no event"]

        here.configure(topics={"labeled": here.config.topics.labeled.removesuffix("-new")})
        here.worker(Trainer, drain=True, accept_gap=True).run()
        here.drain(Merger)
        here.assert_learned(joined(events))
