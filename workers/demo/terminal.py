"""The demo: real workers on a temporary embedded backend, fed by a synthetic stream."""

import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from rich.console import Console, Group
from rich.live import Live
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from streamnb.broker.reading import read
from streamnb.config.section import build
from streamnb.config.service import Config
from streamnb.ingest import publish
from streamnb.ingest.wait import until_learned
from streamnb.journal.backend import Backend
from streamnb.messages.parsing import parse

from ..merger.worker import Merger
from ..runtime.host import LocalWorkers
from ..scorer.worker import Scorer
from ..trainer.worker import Trainer
from .synthetic import Tickets

_ROUND_S = 0.25
_EVENTS_PER_ROUND = 2000
_FIRST_LABELS, _MOST_LABELS, _GROWTH = 20, 20_000, 1.15
_BARS = "▁▂▃▄▅▆▇█"


class _Round(NamedTuple):
    figures: dict[str, str]
    accuracy: float
    """On events that the model had not been taught."""
    example: str


def _rounds(backend: Backend, workers: LocalWorkers, tickets: Tickets) -> Iterator[_Round]:
    """Teach some tickets, ever more of them, then have others scored, and mark the predictions."""
    topics = backend.config.topics
    for topic in topics.labeled, topics.events:
        backend.topic(topic)
    batches = read(backend.broker, topics.predictions, backend.topic(topics.predictions).end_offsets, None)
    labels = float(_FIRST_LABELS)
    while True:
        lessons, quiz = tickets.draw(int(labels)), tickets.draw(_EVENTS_PER_ROUND)
        started_s = time.monotonic()
        publish.send(backend, topics.labeled, lessons, 100)
        for _ in until_learned(backend, tuned=False):
            workers.check()
        learned_s = time.monotonic()
        events = [{"id": i, "text": ticket["text"]} for i, ticket in enumerate(quiz)]
        publish.send(backend, topics.events, events, 100)
        answers: dict[int, Any] = {}
        while len(answers) < len(quiz):
            workers.check()
            answers |= {answer["id"]: answer for value in next(batches).values for answer in parse(value)}
        scored_s, summary = time.monotonic(), backend.journal.summary()
        accuracy = sum(answers[i]["label"] == ticket["label"] for i, ticket in enumerate(quiz)) / len(quiz)
        figures = {
            "version": f"{summary.version:,}",
            "examples": f"{summary.examples:,}",
            "features": f"{summary.features:,}",
            "learning": f"{len(lessons) / (learned_s - started_s):,.0f} events/s",
            "scoring": f"{len(quiz) / (scored_s - learned_s):,.0f} events/s",
            "accuracy": f"{accuracy:.1%}",
        }
        example = f'"{quiz[0]["text"]}" → {answers[0]["label"]} ({answers[0]["probability"]:.0%})'
        yield _Round(figures, accuracy, example)
        labels = min(labels * _GROWTH, _MOST_LABELS)
        time.sleep(max(started_s + _ROUND_S - time.monotonic(), 0))


def show(seconds: float) -> None:
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=not sys.stderr.isatty())
    history: list[_Round] = []
    with tempfile.TemporaryDirectory(prefix="streamnb-demo-") as home:
        config = build(Config, {"model": {"name": "demo"}, "home": home})
        with Backend(config) as backend, LocalWorkers(config, [Trainer, Merger, Scorer]) as workers:
            console.print(f"streamnb: a trainer, a merger and a scorer on {backend.describe()}")
            console.print("The stream is synthetic: generated support tickets in five classes.")
            console.print("Starting. The very first run compiles for some seconds.")
            deadline_s = None
            with Live(console=console, auto_refresh=False) as live:
                for latest in _rounds(backend, workers, Tickets()):
                    history.append(latest)
                    if console.is_terminal:
                        live.update(_panel(history), refresh=True)
                    elif len(history) % 5 == 1:
                        console.print(", ".join(map(" ".join, latest.figures.items())))
                    deadline_s = deadline_s or time.monotonic() + seconds
                    if time.monotonic() >= deadline_s:
                        break
    first, last = history[0], history[-1]
    print(
        f"On the synthetic stream, accuracy went from {first.accuracy:.1%} to {last.accuracy:.1%} "
        f"over {last.figures['examples']} examples and {last.figures['version']} model versions."
    )
    console.print("Next, your own data: streamnb init FILE --label COLUMN, then streamnb learn FILE")


def _panel(history: list[_Round]) -> Panel:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold")
    for name, value in history[-1].figures.items():
        table.add_row(name, value)
    curve = "".join(_BARS[min(int(past.accuracy * len(_BARS)), len(_BARS) - 1)] for past in history[-64:])
    example = Text(history[-1].example, "dim", no_wrap=False)
    content = Group(table, Text(curve, "green"), example)
    return Panel(content, title="streamnb demo: synthetic tickets", width=76, height=11)
