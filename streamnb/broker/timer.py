"""For work that a loop does only every so often."""

import time


class Timer:
    """Due at first, and then once in each period."""

    def __init__(self, period_s: float) -> None:
        self._period_s = period_s
        self._next_s = 0.0

    def due(self) -> bool:
        return time.monotonic() >= self._next_s

    def restart(self) -> None:
        self._next_s = time.monotonic() + self._period_s
