"""/metrics, /healthz and /readyz for the workers of one process."""

import logging
import math
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import NamedTuple

from streamnb.config.service import Config
from streamnb.errors import StreamnbError
from streamnb.journal.backend import Backend

from . import metrics
from .listener import listen, url_of
from .vitals import Vitals

log = logging.getLogger("streamnb.metrics")

PATHS = ("/metrics", "/healthz", "/readyz")

_TEXT = "text/plain; charset=utf-8"
_EXPOSITION = "text/plain; version=0.0.4; charset=utf-8"
_DEFAULT_PORTS = [*range(9470, 9470 + 64), 0]
_STATUS_WAIT_S = 3.0
_STATUS_FRESH_S = 1.0


class ProbeResponse(NamedTuple):
    status: int
    content_type: str
    body: bytes


class Probes(AbstractContextManager["Probes"]):
    """The answers, without a server. Until a worker is added, the process is healthy but not ready."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._workers: list[Vitals] = []
        self._backend = Backend(config)
        self._lock = threading.Lock()
        self._reader = threading.Thread()
        self._model_samples: list[metrics.MetricSample] = []
        self._read_s = -math.inf

    def add(self, vitals: Vitals) -> None:
        self._workers.append(vitals)

    def respond(self, path: str) -> ProbeResponse:
        """/metrics may wait a few seconds for the servers. The others never wait."""
        if path == "/metrics":
            own = [sample for vitals in self._workers for sample in vitals.samples()]
            text = metrics.exposition(self._config.model.name, own + self._status())
            return ProbeResponse(200, _EXPOSITION, text)
        if path not in PATHS:
            return ProbeResponse(404, _TEXT, f"Choose from: {', '.join(PATHS)}\n".encode())
        states = "".join(f"{vitals.role}: {vitals.state}\n" for vitals in self._workers) or "starting\n"
        if path == "/healthz":
            passes = all(vitals.state != "stuck" for vitals in self._workers)
        else:
            passes = bool(self._workers) and all(vitals.ready for vitals in self._workers)
        return ProbeResponse(200 if passes else 503, _TEXT, states.encode())

    def __exit__(self, *_: object) -> None:
        with self._lock:
            # A client must not be closed under a call that still waits for its server.
            if not self._reader.is_alive():
                self._backend.close()

    def _status(self) -> list[metrics.MetricSample]:
        """The model's metrics. They are read on another thread, so that an outage cannot time the scrape out."""
        with self._lock:
            if not self._reader.is_alive() and time.monotonic() - self._read_s >= _STATUS_FRESH_S:
                self._reader = threading.Thread(target=self._read_status, name="status", daemon=True)
                self._reader.start()
            reader = self._reader
        reader.join(_STATUS_WAIT_S)
        samples = [] if reader.is_alive() else self._model_samples
        return [(metrics.STATUS_UP, (), bool(samples)), *samples]

    def _read_status(self) -> None:
        from streamnb.reports.status import status

        self._model_samples = []
        with suppress(StreamnbError):
            facts, limit = status(self._backend), self._config.merger.max_log_bytes
            self._model_samples = list(metrics.model_samples(facts, limit, time.time()))
        self._read_s = time.monotonic()


@contextmanager
def offered(config: Config) -> Iterator[Probes]:
    """Probes that answer on the port of `[metrics]`. Raises ConfigError if it cannot be had."""
    with Probes(config) as probes:
        if not config.metrics.enabled:
            yield probes
            return
        ports = _DEFAULT_PORTS if config.metrics.port is None else [config.metrics.port]
        remedy = "Choose another --metrics-host or --metrics-port."
        with listen(config.metrics.host, ports, remedy) as listener:
            log.info("at %s/metrics", url_of(listener))
            threading.Thread(target=_accept, args=(listener, probes), name="probes", daemon=True).start()
            try:
                yield probes
            finally:
                # Closing alone would not wake the thread that waits in accept.
                with suppress(OSError):
                    listener.shutdown(socket.SHUT_RDWR)


def _accept(listener: socket.socket, probes: Probes) -> None:
    while listener.fileno() >= 0:
        try:
            connection, address = listener.accept()
        except OSError:
            time.sleep(0.1)
        else:
            threading.Thread(target=_answer, args=(connection, address, probes), daemon=True).start()


def _answer(connection: socket.socket, address: object, probes: Probes) -> None:
    # Imported at the first request, which a short run never gets.
    from http.server import BaseHTTPRequestHandler

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_HEAD(self) -> bytes:
            reply = probes.respond(self.path.partition("?")[0])
            self.send_response(reply.status)
            self.send_header("Content-Type", reply.content_type)
            self.send_header("Content-Length", str(len(reply.body)))
            self.end_headers()
            return reply.body

        def do_GET(self) -> None:
            self.wfile.write(self.do_HEAD())

        def log_message(self, format: str, *arguments: object) -> None:
            """A line for every probe would bury the worker's own."""

    with connection, suppress(OSError):
        Handler(connection, address, None)  # type: ignore[arg-type]
