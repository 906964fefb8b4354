"""The dashboard's demo: the service on a temporary embedded backend, fed by a synthetic stream that drifts."""

import math
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from typing import Any

from streamnb.config.section import build
from streamnb.config.service import Config
from streamnb.ingest import publish
from streamnb.ingest.wait import until_learned
from streamnb.journal import snapshots
from streamnb.journal.backend import Backend

from ..web.server import serve
from .synthetic import Tickets

_ROUND_S = 0.25
_LABELS_PER_ROUND, _EVENTS_PER_ROUND = 120, 400
_SHARES = (0.24, 0.33, 0.2, 0.08, 0.15)
_FIRST_DRIFT_ROUND, _ROUNDS_PER_DRIFT = 48, 240
_ROUNDS_PER_MISTAKE = 60
_MISTAKES: list[Any] = [
    {"text": "charged twice for the same invoice"},
    {"label": "bug", "body": "the screen freezes after the update"},
    {"label": "shipping", "text": 40417},
]


def show(web: dict[str, Any], seconds: float, stop: threading.Event, announce: Callable[[str], None]) -> None:
    with tempfile.TemporaryDirectory(prefix="streamnb-demo-") as home:
        # A model that forgets recovers from drift.
        config = build(Config, {"model": {"name": "demo", "half_life": "15s"}, "home": home, "web": web})
        with Backend(config) as backend, ThreadPoolExecutor(1, "stream") as thread:
            feeding = thread.submit(_feed, config, seconds, stop)
            feeding.add_done_callback(lambda _: stop.set())
            try:
                serve(backend, stop, announce)
            finally:
                stop.set()
        feeding.result()


def _feed(config: Config, seconds: float, stop: threading.Event) -> None:
    tickets = Tickets(jargon_per_class=1500, topical_share=0.09)
    with Backend(config) as backend:
        for topic in config.topics.labeled, config.topics.events:
            backend.topic(topic)
        # The very first run compiles for some seconds, and the stream should not run away meanwhile.
        publish.send(backend, config.topics.labeled, tickets.draw(20, _SHARES), 200)
        for _ in until_learned(backend, tuned=False):
            if stop.is_set():
                return
        started_s = time.monotonic()
        for number in count(1):
            if number % _ROUNDS_PER_DRIFT == _FIRST_DRIFT_ROUND:
                snapshots.take(backend.journal, "before-drift", automatic=True)
                tickets.drift()
            traffic = 1 + 0.3 * math.sin(number / 25)
            lessons = tickets.draw(int(_LABELS_PER_ROUND * traffic), _SHARES)
            if number % _ROUNDS_PER_MISTAKE == _ROUNDS_PER_MISTAKE // 3:
                lessons.append(_MISTAKES[number // _ROUNDS_PER_MISTAKE % len(_MISTAKES)])
            quiz = [
                {"text": ticket["text"]} for ticket in tickets.draw(int(_EVENTS_PER_ROUND * traffic), _SHARES)
            ]
            publish.send(backend, config.topics.labeled, lessons, 200)
            publish.send(backend, config.topics.events, quiz, 200)
            elapsed_s = time.monotonic() - started_s
            if elapsed_s >= seconds or stop.wait(number * _ROUND_S - elapsed_s):
                return
