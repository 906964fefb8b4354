"""How each contender learns a stream and then scores it. To add one, list it in CONTENDERS."""

import json
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import redis

from .cpu import Process, redis_seconds, run
from .stream import Stream, verify

ENVIRONMENT = {key: value for key, value in os.environ.items() if not key.startswith("STREAMNB_")}
STREAMNB = Path(sys.executable).with_name("streamnb")
CONFIGURATION = """
[model.fields]
text = { type = "text", family = "multinomial" }
"""


@dataclass(frozen=True)
class Round:
    stream: Stream
    redis_url: str
    folder: Path


@dataclass(frozen=True)
class Result:
    """CPU seconds, by the part that used them. Accuracy is on the learned events: a check, not a score."""

    learn: dict[str, float]
    score: dict[str, float]
    accuracy: float | None


def peer(module: str, round: Round, predicts: bool = True) -> Result:
    stream = round.stream
    # Idle BLAS and OpenMP threads spin, which would be charged to the peer for no work.
    environment = ENVIRONMENT | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    program = [sys.executable, "-m", f"benchmarks.peers.{module}"]
    options = ["--servers", stream.servers, "--events", stream.events, "--model", round.folder / module]

    classes = sorted({label for label, _ in stream.examples})
    learner = run(
        [*program, "learn", *options, "--source", f"{stream.name}.labeled", "--classes", *classes],
        environment,
    )
    verify(f"events learned by {module}", int(learner.output), stream.events)

    sink = stream.create_topic(module)
    scorer = run(
        [*program, "score", *options, "--source", f"{stream.name}.events", "--sink", sink], environment
    )
    stream.verify_length(sink)
    accuracy = stream.verify_predictions(sink) if predicts else None
    return Result({module: learner.cpu_seconds}, {module: scorer.cpu_seconds}, accuracy)


def streamnb(round: Round, configuration: str = CONFIGURATION) -> Result:
    stream = round.stream
    file = round.folder / "streamnb.toml"
    file.write_text(configuration)
    environment = ENVIRONMENT | {
        "STREAMNB_CONFIG": str(file),
        "STREAMNB_MODEL": stream.name,
        "STREAMNB_KAFKA": stream.servers,
        "STREAMNB_REDIS": round.redis_url,
    }
    sink = stream.create_topic("predictions")
    stream.create_topic("dead-letters")
    with redis.from_url(round.redis_url) as client:
        client.flushall()

    def learned() -> float:
        return json.loads(run([STREAMNB, "status", "--json"], environment).output)["examples"]

    redis_before = redis_seconds(round.redis_url)
    with Process([STREAMNB, "merger"], environment) as merger:
        trainer = run([STREAMNB, "trainer", "--drain"], environment)
        caught_up = learned() == stream.events
        merger.stop()
    learn = {"trainer": trainer.cpu_seconds, "merger": merger.cpu_seconds}
    if not caught_up:
        learn["merger"] += run([STREAMNB, "merger", "--drain"], environment).cpu_seconds
    learn["redis"] = redis_seconds(round.redis_url) - redis_before
    verify("events learned by streamnb", learned(), stream.events)

    redis_before = redis_seconds(round.redis_url)
    score = {"scorer": run([STREAMNB, "scorer", "--drain"], environment).cpu_seconds}
    score["redis"] = redis_seconds(round.redis_url) - redis_before
    return Result(learn, score, stream.verify_predictions(sink))


CONTENDERS: dict[str, Callable[[Round], Result]] = {
    "bare-loop": partial(peer, "bare_loop", predicts=False),
    "scikit-learn": partial(peer, "scikit_learn"),
    "streamnb": streamnb,
}
