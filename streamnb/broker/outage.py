"""Waiting out a server that is away: one line when it goes, backoff, and one line when it is back."""

import logging
import random
import threading
import time

from ..errors import UnavailableError

_FIRST_PAUSE_S = 0.05
_LONGEST_PAUSE_S = 2.0
# A server that is coming back often fails once more, and that is still the same outage.
_STEADY_S = 1.0


class Outage:
    """Call `wait` after each failure, and `over` after each success."""

    def __init__(self, log: logging.Logger, stop: threading.Event) -> None:
        self._log = log
        self._stop = stop
        self._since_s: float | None = None
        self._back_s: float | None = None
        self._pause_s = _FIRST_PAUSE_S

    @property
    def ongoing(self) -> bool:
        return self._since_s is not None and self._back_s is None

    def wait(self, error: UnavailableError) -> None:
        self._back_s = None
        if self._since_s is None and not self._stop.is_set():
            self._since_s = time.monotonic()
            self._log.warning("waiting: %s", error)
        self._stop.wait(self._pause_s * random.uniform(0.5, 1))
        self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S)

    def over(self) -> None:
        if self._since_s is None:
            return
        if self._back_s is None:
            self._back_s, self._pause_s = time.monotonic(), _FIRST_PAUSE_S
        elif time.monotonic() - self._back_s >= _STEADY_S:
            self._log.info("going on after %.1f s", self._back_s - self._since_s)
            self._since_s = self._back_s = None
