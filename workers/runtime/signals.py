"""Stopping on SIGTERM and Ctrl-C."""

import _thread
import signal
import threading


class StopSignal(threading.Event):
    """Takes over SIGTERM and Ctrl-C, which then set it. A second Ctrl-C ends the process at once."""

    def __init__(self) -> None:
        super().__init__()
        self.signalled = False
        """Whether a signal set it, rather than a worker that had caught up."""
        signal.signal(signal.SIGTERM, self._handle)
        signal.signal(signal.SIGINT, self._handle)

    def _handle(self, number: int, _: object) -> None:
        self.signalled = True
        if number == signal.SIGINT:
            signal.signal(number, signal.SIG_DFL)
        # The interrupted code may hold the event's lock, so another thread has to set it.
        _thread.start_new_thread(self.set, ())
