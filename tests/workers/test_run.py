"""`streamnb run`, and two models side by side."""

import json
import os
import re
import signal
import socket
import sys
import threading
from pathlib import Path

import pytest
import redis

from streamnb.errors import StreamnbError
from tests.deployment import Deployment, backend_tables
from tests.states import texts
from tests.waiting import wait_for
from tests.workers.scraping import get, logged_ports
from workers.merger.worker import Merger
from workers.runtime import exit_status, supervisor
from workers.scorer.worker import Scorer
from workers.trainer.worker import Trainer


def children(run, role=r"\w+"):
    return list(map(int, re.findall(rf"started a {role} as process (\d+)", run.log.read_text())))


def alive(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    # An orphan stays a zombie where the first process reaps nothing, as in some containers.
    stat = Path(f"/proc/{pid}/stat")
    try:
        return stat.read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return not Path("/proc/self").exists()


def test_a_killed_worker_is_restarted_and_ctrl_c_stops_all_with_only_json_logged(embedded):
    run = embedded.start("run", "--log-format", "json", process_group=0)
    events = texts(600)
    embedded.send("labeled", events[:300])
    embedded.wait_for_examples(300, 120)
    for role in "trainer", "merger":
        os.kill(children(run, role)[0], signal.SIGKILL)
    embedded.send("labeled", events[300:])
    embedded.wait_for_examples(600)
    embedded.assert_learned(events)
    assert len(children(run)) == 5

    os.killpg(run.pid, signal.SIGINT)
    assert run.wait(30) == 0
    assert not any(map(alive, children(run)))
    lines = [json.loads(line) for line in run.log.read_text().splitlines()]
    assert {line["pid"] for line in lines} == {run.pid, *children(run)}
    assert "the trainer ended with signal 9; restarting it" in [line["message"] for line in lines]


def test_ctrl_c_while_the_workers_start_shows_no_traceback(embedded):
    run = embedded.start("run", process_group=0)
    wait_for(lambda: len(children(run)) == 3, 60)
    os.killpg(run.pid, signal.SIGINT)
    assert run.wait(30) == 0
    assert "Traceback" not in run.log.read_text()


def test_workers_take_consecutive_ports_and_do_not_outlive_a_killed_run(embedded):
    def free(port):
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            return False
        return True

    # Below the range from which the system hands out ports.
    first = next(port for port in range(20000 + os.getpid() % 5000, 30000) if free(port) and free(port + 1))
    run = embedded.start("run", "--scorers", 0, "--metrics-port", first)
    assert sorted(logged_ports(run, 2)) == [first, first + 1]
    wait_for(lambda: get(first + 1, "/readyz") == (200, "trainer: active\n"), 60)
    run.kill()
    wait_for(lambda: not any(map(alive, children(run))), 20, "the workers to notice")


def test_a_halt_ends_the_run_with_no_restart(embedded):
    embedded.configure(dead_letters={"max_share": 0.1})
    embedded.send("labeled", [b"junk"] * 200)
    log = embedded.cli("run", "--scorers", 0, "--log-format", "json", status=1).stderr
    errors = [line["message"] for line in map(json.loads, log.splitlines()) if line["level"] == "error"]
    assert "max_share" in errors[0] and "the trainer halted" in errors[1]
    assert "restarting" not in log


def test_a_gap_ends_the_run_with_no_restart(embedded):
    journal = embedded.backend.journal
    journal.adopt(
        journal.open(embedded.config.model.fold_settings()), f"{embedded.config.topics.labeled}/gone", {0: 5}
    )
    log = embedded.cli("run", "--scorers", 0, status=1).stderr
    assert "--accept-gap" in log and "restarting" not in log


@pytest.fixture
def ending_with(tmp_path, monkeypatch):
    """Supervises a program that ends with each of these statuses in turn, and gives how often it ran."""
    monkeypatch.setattr(supervisor, "_FIRST_PAUSE_S", 0)
    program, runs = tmp_path / "worker", tmp_path / "runs"
    monkeypatch.setattr(sys, "executable", str(program))

    def supervise(*statuses):
        words = " ".join(map(str, statuses))
        program.write_text(
            f'#!/bin/sh\necho >> "{runs}"\nset -- - {words}\nshift $(wc -l < "{runs}")\nexit $1\n'
        )
        program.chmod(0o700)
        with supervisor.Supervisor(os.environ, threading.Event()) as parent:
            parent.start("trainer", "--drain")
            parent.watch(until_drained=True)
        return len(runs.read_text())

    return supervise


def test_crashes_in_a_row_end_the_run(ending_with):
    with pytest.raises(StreamnbError, match="crashed 5 times"):
        ending_with(*[1] * 5, 0)


def test_an_outage_at_the_start_is_outlasted(ending_with):
    assert ending_with(*[exit_status.AGAIN] * 8, 1, 0) == 10


def test_a_crash_is_one_line_of_json(embedded):
    program = "from streamnb_workers.cli.terminal import start_logging; start_logging(20, True); 1 / 0"
    process = embedded.start("crash", command=[sys.executable, "-P", "-c", program])
    assert process.wait(60) == 1
    assert "ZeroDivisionError" in json.loads(process.log.read_text())["exception"]


def test_two_models_share_kafka_and_redis_without_touching_each_other(request, tmp_path, name, redis_url):
    (tmp_path / "other").mkdir()
    tables = backend_tables("confluent", request)
    # One name begins with the other, and the two fold differently.
    bigrams = {"model": {"fields": {"text": {"type": "text", "family": "multinomial", "ngrams": 2}}}}
    with (
        Deployment(tmp_path, name, tables) as one,
        Deployment(tmp_path / "other", f"{name}.b", tables | bigrams) as other,
        redis.from_url(redis_url) as client,
    ):
        lessons = {one: texts(400), other: [e | {"label": f"other {e['label']}"} for e in texts(300, seed=1)]}
        runs = [here.start("run") for here in lessons]
        for here, events in lessons.items():
            here.send("labeled", [*events, b"junk"] if here is one else events)
            here.send("events", [{"id": here.config.model.name, "text": "w1"}])
        for (here, events), run in zip(lessons.items(), runs, strict=True):
            here.wait_for_examples(len(events), 120)
            here.assert_learned(events)
            (answer,) = wait_for(here.predictions, 90, "a prediction")
            assert answer["id"] == answer["model"] == here.config.model.name
            assert answer["label"].startswith("other") == (here is other)
            assert here.status()["dead_letters"] == len(here.messages("dead_letters")) == (here is one)
            wait_for(lambda h=here, r=run: {w["pid"] for w in h.status()["workers"]} == set(children(r)))
        for run in runs:
            run.terminate()
        assert [run.wait(40) for run in runs] == [0, 0]

        def kept():
            return {key: client.dump(key) for key in client.scan_iter(f"streamnb:{{{name}.b}}:*", 10_000)}

        before = kept()
        one.cli("model", "reset", "--yes")
        assert one.status()["examples"] == 0
        assert before and kept() == before
        other.drain(Trainer, Merger, Scorer)
        other.assert_learned(lessons[other])
