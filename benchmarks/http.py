"""Requests a second of POST /predict: `streamnb serve` against FastAPI with scikit-learn.

    python -m benchmarks.http [--data FOLDER --set NAME]

Each server is one process with the same uvicorn settings. This process makes the load, over keep-alive
connections on loopback, each with one request for one event under way.
"""

import argparse
import asyncio
import json
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from statistics import median, quantiles

import httpx
import uvloop

from tests.servers import free_port

from . import data
from .process import ENVIRONMENT, STREAMNB
from .report import markdown

# streamnb's field, and the peer's longest n-gram.
CONTESTS = {"words and pairs": ('"text"', 2), "words": ('{ type = "text", family = "multinomial" }', 1)}
TEST_EVENTS = 2000


@dataclass
class Load:
    requests: Iterator[bytes]
    until_s: float = 0
    latencies_s: list[float] = field(default_factory=list)


class Caller(asyncio.Protocol):
    """Sends the next request as soon as the last is answered. Any answer but a prediction ends the run."""

    def __init__(self, load: Load) -> None:
        self.load, self.received = load, b""
        self.done = asyncio.get_running_loop().create_future()

    def connection_made(self, transport) -> None:
        self.transport = transport

    def send(self) -> None:
        self.sent_s, self.received = time.perf_counter(), b""
        self.transport.write(next(self.load.requests))

    def data_received(self, more: bytes) -> None:
        self.received += more
        # Both servers answer with a flat JSON object.
        if not self.received.endswith(b"}"):
            return
        now_s = time.perf_counter()
        self.load.latencies_s.append(now_s - self.sent_s)
        if not self.received.startswith(b"HTTP/1.1 200") or b'"probability"' not in self.received:
            self.done.set_exception(RuntimeError(self.received.decode()))
        elif now_s < self.load.until_s:
            self.send()
        else:
            self.done.set_result(None)


async def measure(
    port: int, texts: list[str], connections: int, seconds: float
) -> tuple[float, float, float]:
    """Requests a second, and the median and 99th percentile of latency in ms."""
    head = b"POST /predict HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"
    bodies = [json.dumps({"id": i, "text": text}).encode() for i, text in enumerate(texts)]
    requests = cycle([head % len(body) + body for body in bodies])
    load, loop = Load(requests), asyncio.get_running_loop()
    opened = [
        await loop.create_connection(lambda: Caller(load), "127.0.0.1", port) for _ in range(connections)
    ]
    # A server that is already busy is slow to accept the rest.
    await asyncio.sleep(0.2)
    started_s = time.perf_counter()
    load.until_s = started_s + seconds
    for _, caller in opened:
        caller.send()
    await asyncio.wait_for(asyncio.gather(*(caller.done for _, caller in opened)), seconds + 60)
    elapsed_s = time.perf_counter() - started_s
    for transport, _ in opened:
        transport.close()
    latencies_s = load.latencies_s
    return len(latencies_s) / elapsed_s, 1000 * median(latencies_s), 1000 * quantiles(latencies_s, n=100)[-1]


@contextmanager
def running(command: list, folder: Path) -> Iterator[int]:
    """Yields the port, once it is open."""
    port = free_port()
    with subprocess.Popen([*command, "--port", str(port)], cwd=folder, env=ENVIRONMENT) as server:
        try:
            deadline_s = time.monotonic() + 180
            while server.poll() is None and time.monotonic() < deadline_s:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            else:
                raise RuntimeError(f"{command} did not start")
            yield port
        finally:
            server.terminate()


def accuracy(port: int, examples: list[data.Example]) -> float:
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as client:
        answers = [client.post("/predict", json={"text": text}).json()["label"] for _, text in examples]
    return sum(answer == label for answer, (label, _) in zip(answers, examples, strict=True)) / len(examples)


def contest(name: str, examples: list[data.Example], options: argparse.Namespace) -> Iterator[list[str]]:
    kind, ngrams = CONTESTS[name]
    train, test = examples[:-TEST_EVENTS], examples[-TEST_EVENTS:]
    texts = [text for _, text in test]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="streamnb-http-")))
        (folder / "streamnb.toml").write_text(f"[model.fields]\ntext = {kind}\n")
        file = folder / "train.jsonl"
        file.write_text("".join(json.dumps({"label": label, "text": text}) + "\n" for label, text in train))
        subprocess.run([STREAMNB, "learn", file], cwd=folder, env=ENVIRONMENT, check=True)
        peer = [sys.executable, "-m", "benchmarks.peers.fastapi_scikit_learn", file, "--ngrams", str(ngrams)]
        ports = {
            "streamnb": stack.enter_context(running([STREAMNB, "serve"], folder)),
            "FastAPI + scikit-learn": stack.enter_context(running(peer, Path(__file__).parents[1])),
        }
        # This warms both up as well.
        accuracies = {contender: accuracy(port, test[:500]) for contender, port in ports.items()}
        for connections in options.connections:
            rounds = [
                [uvloop.run(measure(port, texts, connections, options.seconds)) for port in ports.values()]
                for _ in range(options.rounds)
            ]
            ratios = [ours[0] / theirs[0] for ours, theirs in rounds]
            lead = f"{median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})"
            for contender, results in zip(ports, zip(*rounds, strict=True), strict=True):
                rate, typical_ms, slow_ms = map(median, zip(*results, strict=True))
                figures = f"{typical_ms:.2f}", f"{slow_ms:.2f}", f"{accuracies[contender]:.3f}"
                ratio = lead if contender == "streamnb" else ""
                yield [name, str(connections), contender, f"{rate:,.0f}", ratio, *figures]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--data", type=Path, help="a folder with NAME.train.jsonl.gz; without it, generated texts"
    )
    parser.add_argument("--set", default="ag_news", metavar="NAME")
    parser.add_argument("--events", type=int, default=10_000, help=f"the last {TEST_EVENTS} are not learned")
    parser.add_argument("--connections", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--seconds", type=float, default=2, help="for each server, in each round")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if options.data:
        rows = data.events_in(data.file_of(options.data, options.set))[: options.events]
        examples = [(str(row["label"]), row["text"]) for row in rows]
    else:
        examples = data.zipf(options.events)
    lines = [row for name in CONTESTS for row in contest(name, examples, options)]
    columns = "features, connections, server, requests a second, × the peer's, median ms, 99% ms, accuracy"
    print(markdown(columns.split(", "), lines))


if __name__ == "__main__":
    main()
