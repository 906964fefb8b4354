"""Running a command, and what it cost. This imports little, since a child's peak memory starts at its parent's."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

STREAMNB = Path(sys.executable).with_name("streamnb")
# Idle BLAS and OpenMP threads spin, which would be charged to a peer for no work.
ENVIRONMENT = {key: value for key, value in os.environ.items() if not key.startswith("STREAMNB_")}
ENVIRONMENT.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed package has its bytecode.
ENVIRONMENT |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class Process:
    """A command whose cost covers its start-up, its threads and the children that it waited for."""

    def __init__(
        self, command: Sequence[object], environment: Mapping[str, str], output_file: Path | None = None
    ) -> None:
        """With `output_file`, the command runs in that file's folder and `output` stays empty."""
        self._command = [str(word) for word in command]
        self._environment = environment
        self._output_file = output_file
        self.wall_seconds = self.cpu_seconds = self.peak_mb = 0.0
        self.output = ""

    def __enter__(self) -> Self:
        self._stdout = self._output_file.open("w") if self._output_file else tempfile.TemporaryFile("w+")
        self._stderr = tempfile.TemporaryFile("w+")
        self._started_s = time.perf_counter()
        self._process = subprocess.Popen(
            self._command,
            cwd=self._output_file and self._output_file.parent,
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
        self.wall_seconds = time.perf_counter() - self._started_s
        code = self._process.returncode = os.waitstatus_to_exitcode(status)
        self._stdout.seek(0)
        self._stderr.seek(0)
        if code:
            raise RuntimeError(f"{' '.join(self._command)} exited with {code}:\n{self._stderr.read()}")
        self.cpu_seconds = usage.ru_utime + usage.ru_stime
        self.peak_mb = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
        self.output = "" if self._output_file else self._stdout.read()


def run(
    command: Sequence[object], environment: Mapping[str, str], output_file: Path | None = None
) -> Process:
    with Process(command, environment, output_file) as process:
        process.wait()
    return process
