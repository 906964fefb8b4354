"""Remembering scored events for their late labels, from any thread."""

import threading
from collections.abc import Collection

from streamnb.journal.backend import Backend
from streamnb.late_labels.memory import Memory
from streamnb.messages.events import Events

_RETRY_S = 0.2


class SharedMemory:
    """What an outage has left unwritten is tried again in the background, even if no more requests come."""

    def __init__(self, backend: Backend) -> None:
        self._memory = Memory(backend.config, backend.journal)
        self._lock = threading.Lock()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._retry, name="memory", daemon=True)
        self._thread.start()

    def remember(self, events: Events, refused: Collection[int]) -> None:
        with self._lock:
            self._memory.remember(events, refused)

    def close(self) -> None:
        self._stop.set()
        self._thread.join()

    def _retry(self) -> None:
        while not self._stop.is_set():
            self._stop.wait(_RETRY_S)
            with self._lock:
                self._memory.flush()
