"""Checkpoints: a whole model in chunks, which lets the log of updates be trimmed."""

import secrets
from collections.abc import Iterable

import msgspec

from ..errors import FormatError
from .header import UPDATES, Checkpoint, Header
from .journal import Journal
from .protocol import META, Change, Conflict, sequence

# Lists every checkpoint that has chunks, finished or not, so that none is left behind.
_INDEX = "checkpoints"


def _table(checkpoint_id: str) -> str:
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
    unfinished = [other for other in store.table(_INDEX) if other not in in_use]
    put = {(_INDEX, other): None for other in unfinished} | {(_INDEX, new_id): b""}
    store.apply(Change(expect, drop=list(map(_table, unfinished)), put=put))

    # If another merger sweeps this one away as unfinished, every further step fails.
    expect = {**expect, (_INDEX, new_id): b""}
    count = 0
    for count, chunk in enumerate(chunks, 1):
        store.apply(Change(expect, put={(_table(new_id), str(count - 1)): chunk}))

    kept_id, kept_bytes = (old.id if old else "", log_bytes) if keep_previous else ("", 0)
    new = Checkpoint(new_id, count, header.updates_head, kept_id, kept_bytes)
    swept = in_use - {kept_id, ""}
    last_trimmed = (sequence(old.position) if old else 0) if keep_previous else sequence(new.position)
    put = {(_INDEX, other): None for other in swept}
    put |= {(META, "checkpoint"): msgspec.json.encode(new), (META, "pressure"): None}
    freed_bytes = (old.previous_log_bytes if old else 0) + log_bytes - kept_bytes
    store.apply(
        Change(
            expect,
            drop=list(map(_table, swept)),
            put=put,
            trim={UPDATES: last_trimmed},
            freed_bytes=freed_bytes,
        )
    )
    return new


def read(journal: Journal, checkpoint: Checkpoint) -> list[bytes]:
    """Raises Conflict if the checkpoint was swept meanwhile."""
    chunks = []
    for number in range(checkpoint.chunks):
        (chunk,) = journal.store.get(_table(checkpoint.id), [str(number)])
        if chunk is None:
            header = journal.header()
            if header and header.checkpoint == checkpoint:
                raise FormatError(
                    f"{journal.store.address} has lost chunk {number} of the model's checkpoint"
                )
            raise Conflict
        chunks.append(chunk)
    return chunks
