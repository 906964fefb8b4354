"""Identities for the events of a request: a call of `Client.learn`, a POST to /learn, or a piece of a pipe."""

import secrets
import threading

from ..journal.identities import REQUEST, Identity


class Requests:
    """Numbers one sender's events as the rows of one source, so that the store keeps one range for them all.

    Threads may share it. A forked process needs its own.
    """

    def __init__(self) -> None:
        self._source = REQUEST + secrets.token_hex(12)
        self._next = 0
        self._lock = threading.Lock()

    def identify(self, events: int) -> Identity:
        with self._lock:
            self._next += events
            return Identity(self._source, [self._next - events, self._next])
