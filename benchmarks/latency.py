"""Latency at a steady 5,000 events a second, and the CPU of idle workers. Needs Linux."""

import argparse
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import msgpack
import numpy as np
from confluent_kafka import Consumer, Producer

from streamnb.config.load import load
from streamnb.journal.backend import Backend
from streamnb.journal.replica import Replica

from . import data
from .process import STREAMNB, Process, run
from .report import markdown
from .servers import Servers, running

RATE = 5000
SETTLING_S = 4
QUICK = {"socket.nagle.disable": True}


def consumer(servers: str, topic: str) -> Consumer:
    client = Consumer(
        {"bootstrap.servers": servers, "group.id": topic, "auto.offset.reset": "earliest"} | QUICK
    )
    client.subscribe([topic])
    return client


def relay(servers: str, source: str, sink: str) -> None:
    """The bare loop: each message goes straight back out."""
    reader = consumer(servers, source)
    writer = Producer({"bootstrap.servers": servers, "enable.idempotence": True, "linger.ms": 50} | QUICK)
    while True:
        if messages := reader.consume(1, 0.2):
            for message in messages + reader.consume(10_000, 0):
                writer.produce(sink, message.value())
            writer.flush()


def delays(servers: str, topic: str, seconds: float, arrived: Callable[[], Iterator[int]]) -> list[str]:
    """Send events at the steady rate. `arrived` waits a moment, and gives the numbers of those now done."""
    examples = data.zipf(int(RATE * (seconds + SETTLING_S)))
    values = [
        msgpack.packb({"id": i, "label": label, "text": text}) for i, (label, text) in enumerate(examples)
    ]
    producer = Producer({"bootstrap.servers": servers, "linger.ms": 2} | QUICK)
    sent_s, done_s = np.zeros(len(values)), np.full(len(values), np.inf)
    sent, done, started_s = 0, 0, time.monotonic()
    while done < len(values) and time.monotonic() < started_s + seconds + 60:
        due = min(int((time.monotonic() - started_s) * RATE), len(values))
        sent_s[sent:due] = time.monotonic()
        for value in values[sent:due]:
            producer.produce(topic, value)
        producer.poll(0)
        numbers = list(arrived())
        sent, done, done_s[numbers] = due, done + len(numbers), time.monotonic()
    return [
        f"{1000 * delay:.1f}" for delay in np.quantile((done_s - sent_s)[RATE * SETTLING_S :], [0.5, 0.99])
    ]


def answers(servers: str, topic: str) -> Callable[[], Iterator[int]]:
    reader = consumer(servers, topic)
    return lambda: (msgpack.unpackb(message.value())["id"] for message in reader.consume(10_000, 0.001))


def served(backend: Backend, stack: ExitStack) -> Callable[[], Iterator[int]]:
    """By count: the nth label is taken as served once a replica, as a scorer holds one, has n examples."""
    replica = Replica(backend.journal)
    replica.follow()
    stack.callback(replica.close)
    seen = 0

    def arrived() -> Iterator[int]:
        nonlocal seen
        time.sleep(0.001)
        if replica.ready:
            with replica.reading() as version:
                before, seen = seen, version.model.state.examples
            yield from range(before, seen)

    return arrived


def idle_share(processes: list[Process], seconds: float = 10) -> list[float]:
    def used() -> list[float]:
        fields = [
            Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split() for process in processes
        ]
        return [(int(own[11]) + int(own[12])) / os.sysconf("SC_CLK_TCK") for own in fields]

    time.sleep(8)
    before = used()
    time.sleep(seconds)
    return [(after - earlier) / seconds for after, earlier in zip(used(), before, strict=True)]


def measure(servers: Servers, driver: str, seconds: float) -> list[list[str]]:
    name, environment = servers.new_model(kafka={"driver": driver})
    with ExitStack() as stack:
        backend = stack.enter_context(Backend(load(environment=environment)))
        for topic in "labeled", "events", "predictions", "in", "out":
            backend.topic(f"{name}.{topic}")
        workers = [
            stack.enter_context(Process([STREAMNB, role], environment)) for role in ("trainer", "merger")
        ]
        with ExitStack() as following:
            rows = [
                [
                    "label to a replica",
                    *delays(servers.kafka, f"{name}.labeled", seconds, served(backend, following)),
                ]
            ]
        run([STREAMNB, "merger", "--drain"], environment)
        workers.append(stack.enter_context(Process([STREAMNB, "scorer"], environment)))
        shares = idle_share(workers)
        answered = answers(servers.kafka, f"{name}.predictions")
        rows.append(["event to prediction", *delays(servers.kafka, f"{name}.events", seconds, answered)])
        if driver == "confluent":
            program = [
                sys.executable,
                "-m",
                __spec__.name,
                "--relay",
                servers.kafka,
                f"{name}.in",
                f"{name}.out",
            ]
            stack.enter_context(Process(program, environment))
            rows.append(
                [
                    "bare loop",
                    *delays(servers.kafka, f"{name}.in", seconds, answers(servers.kafka, f"{name}.out")),
                ]
            )
    print(
        f"{driver}, idle: trainer {shares[0]:.1%}, merger {shares[1]:.1%}, scorer {shares[2]:.1%} of a core"
    )
    return [[driver, *row] for row in rows]


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.latency", description=__doc__)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--drivers", nargs="+", default=["confluent", "kafka-python"])
    parser.add_argument("--relay", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.relay:
        relay(*args.relay)
    with running() as own:
        body = [row for driver in args.drivers for row in measure(own, driver, args.seconds)]
    print(markdown(["driver", "path", "median ms", "p99 ms"], body))
