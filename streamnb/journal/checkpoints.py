"""Checkpoints: a whole model in chunks, which lets the logs be trimmed."""

import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import msgspec

from ..errors import FormatError, UnavailableError
from ..store.protocol import ANY_LOG_BYTES, META, Cells, Change, Conflict, Store, sequence
from .commits import Journal
from .header import DELTAS, UPDATES, Checkpoint, Header

# Lists every checkpoint that has chunks, finished or not, so that none is left behind. The value counts them.
INDEX = "checkpoints"
# Lists the chunks that are being written for a snapshot or a new generation, with the time of the latest.
_STAGED = "staged"
_ABANDONED_S = 120


def table(checkpoint_id: str) -> str:
    return f"checkpoint:{checkpoint_id}"


class Draft:
    """A checkpoint being written under a fresh id. Every step raises Conflict if another has come first."""

    def __init__(self, journal: Journal, header: Header) -> None:
        self._store, self._id, self._chunks = journal.store, secrets.token_hex(8), 0
        self._old = old = header.checkpoint
        self._unchanged = header.unchanged("checkpoint")
        self._in_use = {old.id, old.previous_id} if old else set()
        unfinished = [other for other in self._store.table(INDEX) if other not in self._in_use]
        put: Cells = {**{(INDEX, other): None for other in unfinished}, (INDEX, self._id): b"0"}
        expect = header.unchanged(UPDATES, "checkpoint")
        self._store.apply(Change(expect, drop=list(map(table, unfinished)), put=put))

    def add(self, payload: bytes) -> None:
        put = {(table(self._id), str(self._chunks)): payload, (INDEX, self._id): b"%d" % (self._chunks + 1)}
        self._store.apply(Change(self._intact(), put=put))
        self._chunks += 1

    def switch(self, header: Header, log_bytes: int, keep_previous: bool) -> Checkpoint:
        """Make the chunks stand for the model as of this header's last update, and trim in the same step.

        `log_bytes` is the size of the updates since the current checkpoint, with their deltas. With
        `keep_previous`, those and that checkpoint stay for readers who are part of the way through them.
        """
        old = self._old
        kept_id, kept_bytes = (old.id if old else "", log_bytes) if keep_previous else ("", 0)
        new = Checkpoint(self._id, self._chunks, header.updates_head, header.merged, kept_id, kept_bytes)
        swept, oldest = self._in_use - {kept_id, ""}, old if keep_previous else new
        put = {(INDEX, other): None for other in swept}
        own = {(META, "checkpoint"): msgspec.json.encode(new), (META, "pressure"): None}
        self._store.apply(
            Change(
                {**header.unchanged(UPDATES), **self._intact()},
                drop=list(map(table, swept)),
                put={**put, **own},
                trim={UPDATES: sequence(oldest.position), DELTAS: sequence(oldest.merged)} if oldest else {},
                freed_bytes=(old.previous_log_bytes if old else 0) + log_bytes - kept_bytes,
            )
        )
        return new

    def _intact(self) -> Cells:
        """Fails if another merger has swept the chunks away, or the store has gone back and lost some."""
        return {**self._unchanged, (INDEX, self._id): b"%d" % self._chunks}


def read(journal: Journal, checkpoint: Checkpoint) -> Iterator[bytes]:
    """Raises Conflict if the checkpoint was swept meanwhile."""
    for number in range(checkpoint.chunks):
        if (found := chunk(journal, checkpoint.id, number)) is None:
            header = journal.header()
            if header and header.checkpoint == checkpoint:
                raise FormatError(
                    f"{journal.store.address} has lost chunk {number} of the model's checkpoint"
                )
            raise Conflict
        yield found


def chunk(journal: Journal, checkpoint_id: str, number: int) -> bytes | None:
    return journal.store.get(table(checkpoint_id), [str(number)])[0]


@dataclass
class Staged:
    """Chunks that nothing refers to yet."""

    store: Store
    id: str
    chunks: int = 0
    size_bytes: int = 0
    stamp: bytes | None = None

    def add(self, payload: bytes) -> None:
        stamp = b"%f" % time.time()
        put = {(_STAGED, self.id): stamp, (table(self.id), str(self.chunks)): payload}
        self.store.apply(Change({(_STAGED, self.id): self.stamp}, None, ANY_LOG_BYTES, put=put))
        self.chunks, self.size_bytes, self.stamp = self.chunks + 1, self.size_bytes + len(payload), stamp

    def keep(self, change: Change) -> None:
        """Make the change that refers to them."""
        own = _STAGED, self.id
        self.store.apply(
            replace(change, expect={**change.expect, own: self.stamp}, put={**change.put, own: None})
        )

    def is_swept(self) -> bool:
        return self.store.get(_STAGED, [self.id]) != [self.stamp]

    def discard(self) -> None:
        """Unless they have been kept, or their writer has gone on."""
        with suppress(Conflict):
            self.keep(Change(drop=[table(self.id)]))


@contextmanager
def staged(journal: Journal, chunks: Iterable[bytes]) -> Iterator[Staged]:
    """Write chunks, which are deleted again unless kept. Raises FullError if the store has no room."""
    sweep(journal)
    new = Staged(journal.store, secrets.token_hex(8))
    try:
        for payload in chunks:
            new.add(payload)
        yield new
    finally:
        if new.stamp:
            with suppress(UnavailableError):
                new.discard()


def sweep(journal: Journal) -> None:
    """Delete what a writer that was killed has left staged."""
    for staged_id, stamp in journal.store.table(_STAGED).items():
        if float(stamp) < time.time() - _ABANDONED_S:
            Staged(journal.store, staged_id, stamp=stamp).discard()
