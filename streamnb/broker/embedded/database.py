"""The SQLite file that holds the embedded broker's topics and the embedded store."""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from ...errors import FormatError, UnavailableError, require_known_format

FORMAT_VERSION = 1
FILE_NAME = "streamnb.db"

T = TypeVar("T")


class Database:
    """One connection, safe between threads and processes. `schema` creates its tables if they are missing."""

    def __init__(self, home: Path, schema: str) -> None:
        self.path = home / FILE_NAME
        self._lock = threading.RLock()
        with self._translated():
            # The topics hold users' messages, so the folder is its owner's alone.
            home.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._connection = sqlite3.connect(self.path, 10, isolation_level=None, check_same_thread=False)
            (version,) = self._connection.execute("PRAGMA user_version").fetchone()
            require_known_format(version, FORMAT_VERSION, str(self.path))
            if not self.wait(self._enter_wal_mode, 10):
                raise UnavailableError(f"{self.path}: database is locked")
            self._connection.executescript(f"PRAGMA synchronous = FULL; {schema}")
            if version < FORMAT_VERSION:
                self._connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

    def _enter_wal_mode(self) -> bool:
        # SQLite does not wait for the lock that this needs, and several workers start at once.
        try:
            self._connection.executescript("PRAGMA page_size = 16384; PRAGMA journal_mode = WAL")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                raise
            return False
        return True

    @contextmanager
    def transaction(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        with self._lock, self._translated(), self._connection:
            self._connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            yield self._connection

    def rows(self, query: str, *parameters: object) -> list[Any]:
        with self._lock, self._translated():
            return self._connection.execute(query, parameters).fetchall()

    @staticmethod
    def wait(look: Callable[[], T], wait_s: float) -> T:
        """Repeat `look` until it finds something or the time is up. SQLite cannot wake another process."""
        deadline = time.monotonic() + wait_s
        pause_s = 0.002
        while not (found := look()) and (left_s := deadline - time.monotonic()) > 0:
            time.sleep(min(pause_s, left_s))
            pause_s = min(2 * pause_s, 0.025)
        return found

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.OperationalError, OSError) as error:
            raise UnavailableError(f"{self.path}: {error}") from error
        except sqlite3.DatabaseError as error:
            if type(error) is not sqlite3.DatabaseError:
                raise
            raise FormatError(f"{self.path}: {error}") from error
