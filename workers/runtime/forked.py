"""Workers in a child process, where they do not take turns with this one for the interpreter's lock."""

import signal
import traceback
from collections.abc import Iterable
from multiprocessing import Pipe, get_context
from typing import Self

from streamnb.config.service import Config
from streamnb.errors import ConfigError, StreamnbError

from .local import LocalWorkers, unhurried
from .worker import Worker

# Nobody waits for the versions on the way, and fewer, larger batches cost less.
_SHORTEST_BATCH_S = 0.15


class ForkedWorkers:
    """Used as LocalWorkers is, but entered before any thread or SQLite connection, which a fork would spoil."""

    def __init__(self, config: Config, kinds: Iterable[type[Worker]]) -> None:
        self._config, self._kinds = config, kinds
        self._parent_end, self._child_end = Pipe()
        self._process = get_context("fork").Process(target=self._run)

    def check(self) -> None:
        """Raise whatever stopped a worker."""
        if self._parent_end.poll():
            try:
                failure = self._parent_end.recv_bytes().decode()
            except EOFError:
                raise StreamnbError("the process that runs the trainer and the merger was killed") from None
            raise (ConfigError if failure[0] == "2" else StreamnbError)(failure[1:])

    def _run(self) -> None:
        # The pipe's end stops the workers, so they go with the parent however it ends.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        self._parent_end.close()
        try:
            with LocalWorkers(
                self._config, [unhurried(kind, _SHORTEST_BATCH_S) for kind in self._kinds]
            ) as workers:
                while not self._child_end.poll(0.1):
                    workers.check()
        except Exception as error:
            if not isinstance(error, StreamnbError):
                traceback.print_exc()
            status = 2 if isinstance(error, ConfigError) else 1
            self._child_end.send_bytes(f"{status}{error}".encode(errors="replace"))

    def __enter__(self) -> Self:
        self._process.start()
        self._child_end.close()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._parent_end.close()
        self._process.join()
