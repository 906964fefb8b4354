"""Workers as child processes: started together, restarted when they die, and stopped together."""

import logging
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from streamnb.errors import ConfigError, StreamnbError

log = logging.getLogger("streamnb.run")

# A worker that gives up by itself this soon after starting would only do so again.
_SETTLED_AFTER_S = 20
_RESTART_PAUSE_S = 1
_SHUTDOWN_S = 30


@dataclass
class _Child:
    arguments: Sequence[str]
    process: subprocess.Popen[bytes]
    started_s: float


class Supervisor:
    def __init__(self, environment: Mapping[str, str], stop: threading.Event) -> None:
        self._environment = environment
        self._stop = stop
        self._children: list[_Child] = []

    def start(self, *arguments: str) -> None:
        if not self._stop.is_set():
            command = [sys.executable, "-P", "-m", "streamnb_workers", *arguments, "--supervised"]
            # The pipe closes however this process ends, and the child then stops too.
            process = subprocess.Popen(command, stdin=subprocess.PIPE, env=self._environment)
            self._children.append(_Child(arguments, process, time.monotonic()))

    def watch(self, until_drained: bool) -> None:
        """Return when asked to stop, or once every draining child has finished."""
        while not self._stop.wait(0.05):
            for child in [child for child in self._children if child.process.poll() is not None]:
                self._children.remove(child)
                child.process.communicate()
                self._replace(child)
            if until_drained and not any("--drain" in child.arguments for child in self._children):
                return

    def stop_all(self) -> None:
        for child in self._children:
            child.process.terminate()
        deadline_s = time.monotonic() + _SHUTDOWN_S
        for child in self._children:
            try:
                child.process.communicate(timeout=max(deadline_s - time.monotonic(), 0.1))
            except subprocess.TimeoutExpired:
                child.process.kill()
                child.process.wait()
        self._children.clear()

    def _replace(self, child: _Child) -> None:
        role, status = child.arguments[0], child.process.returncode
        if self._stop.is_set() or (status == 0 and "--drain" in child.arguments):
            return
        if status == 2:
            raise ConfigError(f"the {role} refused its configuration")
        if status > 0 and time.monotonic() - child.started_s < _SETTLED_AFTER_S:
            raise StreamnbError(f"the {role} failed")
        log.warning(
            "the %s ended with %s; restarting it",
            role,
            f"signal {-status}" if status < 0 else f"status {status}",
        )
        self._stop.wait(_RESTART_PAUSE_S)
        self.start(*child.arguments)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop_all()
