"""A worker process under the launcher, as a test sees it."""

import multiprocessing
import os
import signal
from contextlib import suppress

from tests.waiting import wait_for

from .launcher import launch

DEADLINE_S = 90

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([f"{__package__}.warm"])


class WorkerProcess:
    """`fault` is armed from the start, and `without` names one of the launcher's CHECKS to take out."""

    def __init__(self, folder, log, arguments, fault=None, without=None):
        self.role, self.fault = arguments[0], fault
        self.expected_to_end = bool(fault and fault.action == "kill")
        self._log = log
        log.touch()
        self._requests, requests = _CONTEXT.Pipe()
        self._strikes, strikes = _CONTEXT.Pipe(duplex=False)
        self._process = _CONTEXT.Process(
            target=launch, args=(folder, log, arguments, requests, strikes, fault, without), daemon=True
        )
        self._process.start()
        requests.close()
        strikes.close()

    def __repr__(self):
        return f"{self._log.stem} (exit status {self._process.exitcode})"

    @property
    def pid(self):
        return self._process.pid

    @property
    def running(self):
        return self._process.is_alive()

    @property
    def log(self):
        return self._log.read_text()

    @property
    def started(self):
        """Past its start, where a missing server is an error rather than an outage."""
        return f"streamnb.{self.role}: " in self.log

    def wait_for_log(self, text, count=1):
        wait_for(lambda: self.log.count(text) >= count, DEADLINE_S, f'"{text}" in {self._log}')

    def arm(self, fault):
        """Strike at that step, counting from now."""
        self.fault = fault
        self.expected_to_end |= fault.action == "kill"
        self._requests.send(fault)

    def disarm(self):
        """Once this returns, the fault has struck or never will."""
        with suppress(EOFError, OSError):
            self._requests.send(None)
            self.served()
        self.expected_to_end &= self._strikes.poll()

    def struck(self, seconds=0):
        """Whether the fault has struck. It says so once."""
        if not self._strikes.poll(seconds):
            return False
        try:
            fault = self._strikes.recv()
        except EOFError:
            raise AssertionError(f"{self} ended before {self.fault}:\n{self.log}") from None
        if fault.action == "kill":
            assert self.ended() == -signal.SIGKILL
        return True

    def wait_until_struck(self):
        assert self.struck(DEADLINE_S), f"{self} never reached {self.fault}:\n{self.log}"
        return self

    def served(self):
        """Every sum of the model that this scorer holds in memory, or None."""
        self._requests.send("served")
        assert self._requests.poll(DEADLINE_S)
        return self._requests.recv()

    def signal(self, number):
        if self.running:
            os.kill(self.pid, number)

    def resume(self):
        """End a SIGSTOP, a hold, or both."""
        self.signal(signal.SIGCONT)
        self._requests.send("release")

    def ended(self):
        """Wait for the exit status."""
        self.expected_to_end = True
        self._process.join(DEADLINE_S)
        assert not self.running, f"{self} did not end:\n{self.log}"
        return self._process.exitcode

    def kill(self):
        self.signal(signal.SIGKILL)
        self.ended()

    def terminate(self):
        self.signal(signal.SIGTERM)
        assert self.ended() == 0, self.log

    def close(self):
        self.kill()
        self._requests.close()
        self._strikes.close()
