"""Workers as threads of this process, for commands that do the whole job on the embedded backend."""

import threading
import time
from collections.abc import Callable, Iterable
from typing import Self

from streamnb.config.service import Config
from streamnb.journal.backend import Backend

from .worker import Worker


def unhurried(kind: type[Worker], shortest_batch_s: float) -> type[Worker]:
    """The same role, gathering a trickle of messages for longer."""

    def pace(worker: Worker, started_s: float) -> None:
        worker.stop.wait(max(started_s + shortest_batch_s - time.monotonic(), 0))

    return type(kind.__name__, (kind,), {"_pace": pace})


class LocalWorkers:
    """`started` is given each worker, in its own thread, before it runs."""

    def __init__(
        self,
        config: Config,
        kinds: Iterable[type[Worker]],
        started: Callable[[Worker], None] = lambda _: None,
    ) -> None:
        self._started = started
        self._stop = threading.Event()
        self._failures: list[BaseException] = []
        self._threads = [
            threading.Thread(target=self._run, args=(config, kind), name=kind.role, daemon=True)
            for kind in kinds
        ]

    def check(self) -> None:
        """Raise whatever stopped a worker."""
        if self._failures:
            raise self._failures[0]

    def _run(self, config: Config, kind: type[Worker]) -> None:
        try:
            with Backend(config) as backend:
                worker = kind(backend, self._stop)
                self._started(worker)
                worker.run()
        except BaseException as failure:
            self._failures.append(failure)

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join()
