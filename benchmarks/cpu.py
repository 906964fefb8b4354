"""CPU time, user and system together, of whole processes and of Redis."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from typing import Self

import redis

from tests.waiting import wait_for


class Process:
    """A command whose cost covers its start-up, its threads and the children that it waited for."""

    def __init__(self, command: Sequence[object], environment: Mapping[str, str]) -> None:
        self._command = [str(word) for word in command]
        self._environment = environment
        self.cpu_seconds = 0.0
        self.output = ""

    def __enter__(self) -> Self:
        self._stdout, self._stderr = tempfile.TemporaryFile("w+"), tempfile.TemporaryFile("w+")
        self._process = subprocess.Popen(
            self._command,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=self._stdout,
            stderr=self._stderr,
        )
        self.pid = self._process.pid
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
        self._stdout.close()
        self._stderr.close()

    def stop(self) -> None:
        # Popen.terminate would reap a process that has ended, and its usage would be gone.
        os.kill(self._process.pid, signal.SIGTERM)
        self.wait()

    def wait(self) -> None:
        _, status, usage = os.wait4(self._process.pid, 0)
        code = self._process.returncode = os.waitstatus_to_exitcode(status)
        self._stdout.seek(0)
        self._stderr.seek(0)
        if code:
            raise RuntimeError(f"{' '.join(self._command)} exited with {code}:\n{self._stderr.read()}")
        self.cpu_seconds = usage.ru_utime + usage.ru_stime
        self.output = self._stdout.read()


def run(command: Sequence[object], environment: Mapping[str, str]) -> Process:
    with Process(command, environment) as process:
        process.wait()
    return process


def redis_seconds(url: str) -> float:
    """All that the server has used so far, with the children that rewrite its log."""
    with redis.from_url(url) as client:
        # A child is counted only once it has ended.
        wait_for(lambda: not client.info("persistence")["aof_rewrite_in_progress"], 120, "Redis's rewrite")
        usage = client.info("cpu")
    return sum(usage[f"used_cpu_{mode}{whose}"] for mode in ("user", "sys") for whose in ("", "_children"))
