"""Putting the service together, and running it until it is told to stop."""

import asyncio
import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing, nullcontext
from typing import Any

import uvicorn

from streamnb.config.workers import WebConfig
from streamnb.errors import ConfigError
from streamnb.journal.backend import Backend
from streamnb.journal.replica import Replica

from ..merger.worker import Merger
from ..runtime.host import LocalWorkers
from ..runtime.probes import Probes
from ..runtime.vitals import Vitals
from ..scorer.worker import Scorer
from ..trainer.worker import Trainer
from .app import App, pages
from .connection import Connection
from .dashboard import Dashboard
from .guard import Guard
from .learning import Learning
from .predicting import Predicting

UVICORN_SETTINGS: dict[str, Any] = {
    "http": Connection,
    "lifespan": "off",
    "ws": "none",
    "access_log": False,
    "log_config": None,
    "log_level": "warning",
    "proxy_headers": False,
    "server_header": False,
    # Longer than a load balancer's usual minute, or it would send requests down connections that are closing.
    "timeout_keep_alive": 75,
    "timeout_graceful_shutdown": 10,
}
_BEAT_S = 0.1
# On the embedded backend each commit of the workers holds up /learn, with which they share one file and one core.
_TRAINER_PACE_S = 0.03


def serve(backend: Backend, stop: threading.Event, announce: Callable[[str], None]) -> None:
    """Runs until `stop` is set or a worker fails. `announce` gets the URL once requests are answered."""
    config = backend.config
    guard = Guard(config.web)
    with ExitStack() as stack:
        listener = stack.enter_context(_listen(config.web))
        backend.journal.store.verify()
        backend.topic(config.topics.labeled)
        replica = stack.enter_context(closing(Replica(backend.journal, config.model.fold_settings())))
        replica.catch_up()
        replica.follow()
        probes = stack.enter_context(Probes(config))
        vitals = stack.enter_context(Vitals(backend, "web"))
        probes.add(vitals)
        kinds = (Trainer, Merger, _Scorer) if backend.is_embedded else ()
        workers = stack.enter_context(LocalWorkers(config, kinds, probes, {Trainer: _TRAINER_PACE_S}))
        predicting = stack.enter_context(closing(Predicting(backend, replica, vitals)))
        learning = stack.enter_context(closing(Learning(backend, replica)))
        dashboard = stack.enter_context(closing(Dashboard(backend, replica)))
        app = App(
            guard,
            predicting,
            learning,
            pages(backend, dashboard, probes),
            config.limits.message_bytes,
        )
        server = _Server(uvicorn.Config(app, **UVICORN_SETTINGS))

        async def supervise() -> None:
            serving = asyncio.create_task(server.serve([listener]))
            vitals.beat(True)
            announce(_url(listener))
            try:
                while not stop.is_set() and not serving.done():
                    workers.check()
                    # Without a model the service is still ready: /learn is how it gets one.
                    vitals.holds(replica.version if replica.ready else 0)
                    vitals.beat(True)
                    await asyncio.sleep(_BEAT_S)
            finally:
                learning.stop_waiting()
                server.should_exit = True
                await serving

        with asyncio.Runner(loop_factory=server.config.get_loop_factory()) as runner:
            runner.run(supervise())


class _Scorer(Scorer):
    def _ready(self) -> bool:
        """Without a model too, or /readyz would keep away the requests that teach one."""
        return not self._outage.ongoing


class _Server(uvicorn.Server):
    def capture_signals(self) -> Any:
        """Signals are the caller's, who sets `stop`."""
        return nullcontext()


def _listen(config: WebConfig) -> socket.socket:
    family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
    try:
        listener = socket.create_server((config.host, config.port), family=family, backlog=2048)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise ConfigError(
            f"cannot listen on {config.host}, port {config.port}: {cause}. Choose another --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
