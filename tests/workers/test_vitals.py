"""Metrics, probes and heartbeats."""

import json
import os
import pty
import select
import signal
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager

import msgspec
import pytest
import redis

from streamnb.late_labels import join
from streamnb.messages.refusals import METRIC_REASONS
from streamnb.reports import heartbeats
from tests.deployment import WORDS, Deployment
from tests.servers import RedisServer
from tests.waiting import wait_for
from tests.workers.scraping import get, logged_ports, series
from workers.merger.worker import Merger
from workers.runtime import metrics, probes
from workers.runtime.probes import Probes, offered
from workers.runtime.vitals import Vitals
from workers.scorer.worker import Scorer
from workers.trainer.worker import Trainer

LESSONS = [
    {"label": "secretspam", "text": "win a prize"},
    {"label": "secretham", "text": "lunch", "n": 1},
] * 5


@contextmanager
def running(worker):
    thread = threading.Thread(target=worker.run)
    thread.start()
    try:
        yield worker
    finally:
        worker.stop.set()
        thread.join()


def scrape(deployment, *workers):
    with Probes(deployment.config) as panel:
        for worker in workers:
            panel.add(worker.vitals)
        return panel.respond("/metrics").body.decode()


def test_metrics_count_what_happened_and_quote_no_message(embedded):
    embedded.configure(model={"fields": WORDS | {"n": "number"}}, limits={"message_bytes": 200})
    refused = {
        "unreadable": b"secret bytes",
        "framed": b"\0\0\0\0\7secret",
        "too_large": {"label": "a", "text": "secret " * 50},
        "no_label": {"text": "secret"},
        "bad_label": {"label": " ", "text": "secret"},
        "no_fields": {"label": "secret"},
        "bad_value": {"label": "secret", "text": "a", "n": "secret"},
    }
    embedded.send("labeled", [*LESSONS, *refused.values()])
    embedded.send("events", [{"text": "prize"}, {"text": "lunch"}, {"secret": 1}, {"n": "secret"}])
    workers = []
    for kind in Trainer, Merger, Scorer:
        workers.append(embedded.worker(kind, drain=True))
        workers[-1].run()
    embedded.send("labeled", LESSONS[:3])

    text = scrape(embedded, *workers)
    assert "secret" not in text
    found = series(text)
    assert {key[1:]: n for key, n in found.items() if key[0] == "events_total"} == {
        ("learned", "trainer"): 10,
        ("refused", "trainer"): 7,
        ("predicted", "scorer"): 2,
        ("abstained", "scorer"): 1,
        ("refused", "scorer"): 1,
    }
    reasons = {reason: found["dead_letters_total", reason, "trainer"] for reason in METRIC_REASONS}
    assert reasons == dict.fromkeys(METRIC_REASONS, 0) | dict.fromkeys(refused, 1)
    assert (
        found["field_present_total", "text", "scorer"],
        found["field_absent_total", "text", "scorer"],
    ) == (2, 1)
    assert found["field_present_total", "n", "trainer"] == 5
    assert found["batch_seconds_bucket", "+Inf", "scorer"] == found["batch_seconds_count", "scorer"] >= 1
    assert (found["lag_messages", "labeled"], found["lag_messages", "events"]) == (3, 0)
    assert (found["model_examples",], found["model_classes",], found["status_up",]) == (10, 2, 1)
    assert found["model_version",] == found["held_version", "merger"] == embedded.status()["version"]


def test_every_listed_metric_is_offered(embedded):
    workers = [Vitals(embedded.backend, role) for role in ("trainer", "merger", "scorer")]
    quality = dict.fromkeys(
        ["accuracy", "baseline", "macro_f1", "log_loss", "ece", "drift", "last_drift_s"], 1
    )
    facts = embedded.status() | {"updated_s": 1, "quality": quality}
    samples = [
        *metrics.model_samples(facts, 1, 2),
        *(s for worker in workers for s in worker.samples()),
    ]
    assert {metric for metric, _, _ in samples} | {metrics.STATUS_UP} == set(metrics.METRICS)
    assert all(len(labels) == len(m.labels) + (m.kind == "histogram") for m, labels, _ in samples)


def test_a_late_label_without_its_event_has_a_reason_of_its_own(embedded):
    reason = join.unknown_id(embedded.config, join.LateLabel("e1", "spam", None, (0, 0)))
    assert reason.code.metric_reason == "feedback"


def test_a_stuck_loop_fails_healthz_until_it_turns_again(embedded):
    embedded.configure(metrics={"stuck_after": "1s"})
    trainer, free = embedded.worker(Trainer), threading.Event()
    step = trainer.step
    trainer.step = lambda: free.wait(60) and step()
    with Probes(embedded.config) as panel:
        assert [panel.respond(path).status for path in ("/healthz", "/readyz", "/")] == [200, 503, 404]
        panel.add(trainer.vitals)
        with running(trainer):
            wait_for(
                lambda: panel.respond("/healthz") == (503, "text/plain; charset=utf-8", b"trainer: stuck\n")
            )
            free.set()
            wait_for(lambda: panel.respond("/healthz").status == panel.respond("/readyz").status == 200)


def test_an_outage_fails_readyz_only_and_a_frozen_redis_holds_up_no_scrape(tmp_path, name, monkeypatch):
    monkeypatch.setattr(probes, "_STATUS_FRESH_S", 0)
    with ExitStack() as stack:
        server = stack.enter_context(RedisServer(tmp_path / "redis"))
        here = stack.enter_context(Deployment(tmp_path, name, {"redis": {"url": server.url}}))
        panel = stack.enter_context(Probes(here.config))
        panel.add(stack.enter_context(running(here.worker(Merger))).vitals)

        def scraped():
            return series(panel.respond("/metrics").body.decode())

        wait_for(lambda: panel.respond("/readyz").status == 200 and scraped()["status_up",])
        with redis.from_url(server.url) as client, monkeypatch.context() as patch:
            patch.setattr(probes, "_STATUS_WAIT_S", 0.1)
            client.client_pause(60_000)
            found = scraped()
        assert (found["status_up",], ("model_version",) in found) == (0, False)
        server.kill()
        wait_for(lambda: panel.respond("/readyz").status == 503)
        assert panel.respond("/healthz").status == 200
        server.start()
        wait_for(lambda: panel.respond("/readyz").status == 200 and scraped()["status_up",])


def test_a_port_that_is_set_and_taken_is_named(embedded):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert (
            f"port {port}: Address already in use"
            in embedded.cli("merger", "--metrics-port", port, status=2).stderr
        )
        embedded.configure(metrics={"port": port, "enabled": False})
        with offered(embedded.config):
            pass


def beat(worker_id, age_s):
    return heartbeats.Heartbeat(
        worker_id, "trainer", "h", 1, "0", "active", 0, 0, 0, 0.0, 0.0, time.time() - age_s
    )


@pytest.mark.parametrize("where", ["embedded", "on_kafka"])
def test_heartbeats_leave_an_empty_store_empty_and_sweep_the_dead(request, where):
    here = request.getfixturevalue(where)
    store = here.backend.journal.store
    heartbeats.sign_in(store, beat("early", 0), sweep=True)
    heartbeats.sign_out(store, "early")
    heartbeats.sign_in(store, beat("early", 0), sweep=True)
    assert not store.table(heartbeats.WORKERS) and not here.backend.journal.header()

    here.backend.journal.open(here.config.model.fold_settings())
    for worker_id, age_s in {"dead": 600, "silent": 15, "alive": 0}.items():
        heartbeats.sign_in(store, beat(worker_id, age_s), sweep=worker_id == "alive")
    assert store.table(heartbeats.WORKERS).keys() == {"silent", "alive"}
    assert [one.id for one in heartbeats.live_workers(store)] == ["alive"]


def test_workers_take_their_own_ports_and_are_listed_until_they_leave(embedded):
    embedded.send("labeled", LESSONS)
    processes = [embedded.start(role) for role in ("trainer", "merger", "merger")]
    ports = [logged_ports(process)[0] for process in processes]
    assert len(set(ports)) == 3

    def listed():
        return sorted((one["role"], one["state"], one["done"] > 0) for one in embedded.status()["workers"])

    expected = [("merger", "active", True), ("merger", "standby", False), ("trainer", "active", True)]
    wait_for(lambda: listed() == expected, 90, "the heartbeats")
    assert [get(port, path)[0] for port in ports for path in ("/healthz", "/readyz")] == [200] * 6
    assert series(get(ports[0], "/metrics")[1])["events_total", "learned", "trainer"] == 10
    assert f"pid {processes[0].pid}" in embedded.cli("status").stdout
    for process in processes:
        process.terminate()
    assert [process.wait(30) for process in processes] == [0, 0, 0]
    assert listed() == []


def test_watch_follows_the_model_on_a_terminal_and_in_a_pipe(embedded):
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:
        live = embedded.start("status", "--watch", stdout=terminal, env=os.environ | {"TERM": "xterm"})
        piped = embedded.start("status", "--watch", "--json", stdout=subprocess.PIPE)
        seen = bytearray()

        def shows(text):
            while select.select([screen], [], [], 0)[0]:
                seen.extend(screen.read(1 << 16))
            return text in seen

        wait_for(lambda: shows(b"none running"), 60)
        assert json.loads(piped.stdout.readline())["examples"] == 0
        embedded.send("labeled", [{"label": "[red]\x1b[2J", "text": "a"}])
        embedded.drain(Trainer, Merger)
        wait_for(lambda: shows(rb"[red]\x1b[2J"))
        wait_for(lambda: msgspec.json.decode(piped.stdout.readline())["examples"] == 1)
        for process in live, piped:
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 0
        piped.stdout.close()
