"""The store's record of the files that `learn` has sent, and the turn that one `learn` takes to change it."""

import secrets
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec import Struct, field

from ..broker.protocol import Offsets
from ..config.model import ModelConfig
from ..errors import FormatError, StreamnbError, UnavailableError
from ..store.protocol import Change, Conflict, Store, TableValues
from .tags import Span, columns_read

TABLE = "files"
"""Outlives a reset, as the messages that it describes do."""
_TURN = "turn"
_BEAT_S = 1
# A holder that was only slow loses its turn, and its rows are fenced off.
_SILENCE_S = 30


class Record(Struct):
    """One file's content, as read for one set of columns."""

    digest: str
    size: int
    columns: str
    path: str
    runs: list[str]
    """Its own run last, after those of the earlier versions of the file whose rows it shares."""
    era: str
    topic: str
    starts: Offsets
    """All of those runs' messages lie past these offsets."""
    started_s: float
    opening: list[int]
    """Checksums of the first rows, by which another version of the file is recognised."""
    sent: list[Span] = field(default_factory=list)
    attempt: str = ""
    """The latest."""
    fenced: list[str] = field(default_factory=list)
    """The interrupted attempts whose rows are in `sent`."""
    unclear: Offsets | None = None
    """Set during an attempt: past these offsets there may be rows that `sent` lacks."""
    whole: bytes | None = None
    """Once every row is sent and none refused, the file options that it was read with."""
    finished: bool = False
    """A `learn` has seen it into the model."""

    @property
    def key(self) -> str:
        return f"{self.digest}/{self.columns}"


def records(store: Store) -> list[Record]:
    """The latest first."""
    stored = (value for key, value in store.table(TABLE).items() if key != _TURN)
    try:
        found = [msgspec.msgpack.decode(value, type=Record) for value in stored]
    except msgspec.DecodeError as error:
        raise FormatError(f"the record of learned files in {store.address} is damaged: {error}") from None
    return sorted(found, key=lambda record: -record.started_s)


def outdated(store: Store, model: ModelConfig) -> list[str]:
    """The tables that were read for other columns, which this model will lack until they are learned again."""
    current, known = ("", columns_read(model)), records(store)
    held = {record.path for record in known if record.columns in current}
    return sorted({record.path for record in known} - held)


def finish(store: Store, record: Record) -> None:
    """Needs no turn: it does nothing if another `learn` has changed the record."""
    place, done = (TABLE, record.key), msgspec.structs.replace(record, finished=True)
    with suppress(Conflict):
        store.apply(
            Change({place: msgspec.msgpack.encode(record)}, put={place: msgspec.msgpack.encode(done)})
        )


class Turn:
    """The right to send files to one model. Every write is conditional on still having it."""

    def __init__(self, store: Store, token: str, previous: bytes | None) -> None:
        self._store, self._token, self._value = store, token, previous
        self._write({})

    def renew(self) -> None:
        """Call before each send, and often otherwise."""
        if time.monotonic() - self._renewed_s > _BEAT_S:
            self._write({})

    def save(self, record: Record) -> None:
        self._write({(TABLE, record.key): msgspec.msgpack.encode(record)})

    def release(self) -> None:
        with suppress(Conflict, UnavailableError):
            self._store.apply(Change({(TABLE, _TURN): self._value}, put={(TABLE, _TURN): None}))

    def _write(self, cells: TableValues) -> None:
        self._renewed_s = time.monotonic()
        value = f"{self._token} {secrets.token_hex(4)}".encode()
        self._store.apply(Change({(TABLE, _TURN): self._value}, put={**cells, (TABLE, _TURN): value}))
        self._value = value


@contextmanager
def take_turn(store: Store, waiting: Callable[[], None]) -> Iterator[Turn]:
    """Calls `waiting` once if another `learn` has the turn.

    The holder keeps a file locked, so on its own machine it is known to be alive, even if suspended, or
    dead. On other machines it is taken for dead after a silence.
    """
    token = secrets.token_hex(8)
    try:
        with closing(sqlite3.connect(_lock_file(token), isolation_level=None)) as lock:
            lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
            turn = _wait_for_turn(store, token, waiting)
            try:
                yield turn
            except Conflict:
                raise StreamnbError(
                    "the model was reset or another `streamnb learn` took over. Run this one again."
                ) from None
            finally:
                turn.release()
    finally:
        _lock_file(token).unlink(missing_ok=True)


def _wait_for_turn(store: Store, token: str, waiting: Callable[[], None]) -> Turn:
    seen, seen_s = None, time.monotonic()
    while True:
        (held,) = store.get(TABLE, [_TURN])
        alive = bool(held) and _is_alive(held or b"")
        if held != seen:
            if seen is None and alive is not False:
                waiting()
            seen, seen_s = held, time.monotonic()
        if alive is False or (alive is None and time.monotonic() - seen_s > _SILENCE_S):
            with suppress(Conflict):
                turn = Turn(store, token, held)
                if held and alive is False:
                    _lock_file(_token_of(held)).unlink(missing_ok=True)
                return turn
        time.sleep(0.05)


def _token_of(value: bytes) -> str:
    return bytes(filter(b"0123456789abcdef".__contains__, value[:16])).decode()


def _lock_file(token: str) -> Path:
    return Path(tempfile.gettempdir(), f"streamnb-learn-{token}").absolute()


def _is_alive(holder: bytes) -> bool | None:
    """None if the holder is not on this machine. SQLite's locks are the portable ones in Python."""
    try:
        with closing(
            sqlite3.connect(f"{_lock_file(_token_of(holder)).as_uri()}?mode=ro", 0, uri=True)
        ) as lock:
            lock.execute("PRAGMA user_version")
    except sqlite3.OperationalError as error:
        return True if error.sqlite_errorcode == sqlite3.SQLITE_BUSY else None
    return False
