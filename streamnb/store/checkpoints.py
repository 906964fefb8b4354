"""Checkpoints: a whole model in chunks, which lets the log of updates be trimmed."""

import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import msgspec

from ..errors import FormatError, UnavailableError
from .header import UPDATES, Checkpoint, Header
from .journal import Journal
from .protocol import ANY_LOG_BYTES, META, Change, Conflict, Store, sequence

# Lists every checkpoint that has chunks, finished or not, so that none is left behind.
INDEX = "checkpoints"
# Lists the chunks that are being written for a snapshot or a new generation, with the time of the latest.
_STAGED = "staged"
_ABANDONED_S = 120


def table(checkpoint_id: str) -> str:
    return f"checkpoint:{checkpoint_id}"


def write(
    journal: Journal, header: Header, chunks: Iterable[bytes], log_bytes: int, keep_previous: bool
) -> Checkpoint:
    """Write the model as of the header's last update under a fresh id, then switch and trim in one step.

    `log_bytes` is the size of the updates since the current checkpoint. With `keep_previous`, those and
    that checkpoint stay for readers who are part of the way through them.
    """
    store, old, new_id = journal.store, header.checkpoint, secrets.token_hex(8)
    expect = header.unchanged(UPDATES, "checkpoint")
    in_use = {old.id, old.previous_id} if old else set()
    unfinished = [other for other in store.table(INDEX) if other not in in_use]
    put = {(INDEX, other): None for other in unfinished} | {(INDEX, new_id): b""}
    store.apply(Change(expect, drop=list(map(table, unfinished)), put=put))

    # If another merger sweeps this one away as unfinished, every further step fails.
    expect = {**expect, (INDEX, new_id): b""}
    count = 0
    for count, payload in enumerate(chunks, 1):
        store.apply(Change(expect, put={(table(new_id), str(count - 1)): payload}))

    kept_id, kept_bytes = (old.id if old else "", log_bytes) if keep_previous else ("", 0)
    new = Checkpoint(new_id, count, header.updates_head, kept_id, kept_bytes)
    swept = in_use - {kept_id, ""}
    last_trimmed = (sequence(old.position) if old else 0) if keep_previous else sequence(new.position)
    put = {(INDEX, other): None for other in swept}
    put |= {(META, "checkpoint"): msgspec.json.encode(new), (META, "pressure"): None}
    freed_bytes = (old.previous_log_bytes if old else 0) + log_bytes - kept_bytes
    store.apply(
        Change(
            expect,
            drop=list(map(table, swept)),
            put=put,
            trim={UPDATES: last_trimmed},
            freed_bytes=freed_bytes,
        )
    )
    return new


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
