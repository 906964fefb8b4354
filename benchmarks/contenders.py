"""How each contender learns a stream and then scores it."""

import json
import sys
import uuid
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import redis

from tests.waiting import wait_for

from .peers import vowpal_wabbit
from .process import ENVIRONMENT, STREAMNB, Process, run
from .servers import Servers, redis_seconds
from .stream import Stream, verify

Batches = tuple[int, int]
"""A peer's batch size in learning, and in scoring."""


@dataclass(frozen=True)
class Result:
    """CPU µs an event, by the part that used them. Accuracy is on the learned events: a check, not a score."""

    learn: dict[str, float]
    score: dict[str, float]
    accuracy: float | None = None


def peer(
    servers: Servers,
    stream: Stream,
    module: str,
    events: int,
    *options: object,
    batches: Batches = (10_000, 10_000),
) -> Result:
    """A peer that takes only the stream's first `events` is not charged for starting, nor for saving its model."""
    events = min(events, stream.events)
    program = [sys.executable, "-m", f"benchmarks.peers.{module}"]
    options += ("--servers", stream.servers, "--events", events, "--model", servers.folder / module)

    def cost(*arguments: object) -> dict[str, float]:
        process = run([*program, *arguments, *options], ENVIRONMENT)
        report = json.loads(process.output)
        verify(f"events taken by {module}", report["events"], events)
        return {
            module: 1e6 * (process.cpu_seconds if events == stream.events else report["seconds"]) / events
        }

    classes = sorted({row["label"] for row in stream.rows})
    learn = cost(
        "learn", "--source", f"{stream.name}.labeled", "--batch-events", batches[0], "--classes", *classes
    )
    with stream.topic(f"answers-{uuid.uuid4().hex[:8]}") as sink:
        score = cost(
            "score", "--source", f"{stream.name}.events", "--sink", sink, "--batch-events", batches[1]
        )
        stream.verify_length(sink, events)
        return Result(learn, score, None if module == "bare_loop" else stream.accuracy(sink, events))


def best_batches(trial: Callable[..., Result], sizes: Sequence[int]) -> Batches:
    """`trial` runs a peer. The sizes that cost it least."""
    tried = {size: trial(batches=(size, size)) for size in sizes} if len(sizes) > 1 else {}
    learning = min(tried, key=lambda size: sum(tried[size].learn.values()), default=sizes[0])
    return learning, min(tried, key=lambda size: sum(tried[size].score.values()), default=sizes[0])


def wabbit(servers: Servers, stream: Stream) -> Result:
    """It reads a file that is tokenised already, and is not charged for starting."""
    file, classes = servers.folder / "examples.vw", sorted({row["label"] for row in stream.rows})
    lines = [vowpal_wabbit.line(row, classes) for row in stream.rows]
    file.write_text("".join(lines[i % len(lines)] for i in range(stream.events)))
    program = [sys.executable, "-m", "benchmarks.peers.vowpal_wabbit", file, len(classes)]
    report = json.loads(run(program, ENVIRONMENT).output)
    verify("events taken by Vowpal Wabbit", report["events"], stream.events)
    return Result({"vowpal_wabbit": 1e6 * report["seconds"] / stream.events}, {})


def streamnb(
    servers: Servers, stream: Stream, fields: dict[str, Any], driver: str = "confluent", workers: int = 1
) -> Result:
    """What a role costs when it finds no work is taken out of its part, and shown under "starts"."""
    topics = {topic: f"{stream.name}.{topic}" for topic in ("labeled", "events")}
    name, environment = servers.new_model(model={"fields": fields}, topics=topics, kafka={"driver": driver})
    with redis.from_url(servers.redis) as client:
        client.flushall()

    def drain(role: str, count: int = workers) -> float:
        with ExitStack() as stack:
            processes = [
                stack.enter_context(Process([STREAMNB, role, "--drain"], environment)) for _ in range(count)
            ]
            for process in processes:
                process.wait()
        return sum(process.cpu_seconds for process in processes)

    def learned() -> bool:
        status = json.loads(run([STREAMNB, "status", "--json"], environment).output)
        return status["examples"] == stream.events and status["tuned"]

    with stream.topic(f"{name}.predictions") as sink, stream.topic(f"{name}.dead-letters"):
        starts = {"merger": drain("merger", 1)}
        before = redis_seconds(servers.redis)
        with Process([STREAMNB, "merger"], environment) as merger:
            learn = {"trainer": drain("trainer")}
            wait_for(learned, 120, "the merger to have every event, and no more")
            merger.stop()
        learn |= {"merger": merger.cpu_seconds, "redis": (between := redis_seconds(servers.redis)) - before}
        score = {"scorer": drain("scorer"), "redis": redis_seconds(servers.redis) - between}
        starts |= {"trainer": drain("trainer"), "scorer": drain("scorer")}
        for task in learn, score:
            own = {role: starts[role] for role in task.keys() & starts.keys()}
            task |= {role: task[role] - own[role] for role in own} | {"starts": sum(own.values())}
        if workers == 1:
            stream.verify_length(sink, stream.events)
        costs = (
            {part: 1e6 * seconds / stream.events for part, seconds in task.items()} for task in (learn, score)
        )
        return Result(*costs, stream.accuracy(sink, stream.events))
