"""Snapshots: named copies of a model with its offsets, which outlive generations. And pinning one."""

import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import count
from typing import Any

import msgspec
from msgspec import Struct

from ..broker.protocol import Offsets
from ..config.workers import SnapshotsConfig
from ..errors import ConfigError, FormatError
from ..store.protocol import META, Cells, Change, Conflict
from . import checkpoints
from .commits import Journal
from .contents import Chunks, Contents
from .header import Header, Lineage, Pin, Skip

_INDEX = "snapshots"


class Snapshot(Struct, frozen=True):
    name: str
    version: int
    examples: int
    created_s: float
    automatic: bool
    id: str
    chunks: int
    size_bytes: int
    generation: str
    changes: int
    fold_settings: dict[str, Any]
    topic: str | None
    next_offsets: Offsets
    origins: Offsets
    skips: list[Skip]
    lineage: Lineage
    era: str

    def listed(self) -> Cells:
        """The condition that it has not been deleted."""
        return {(_INDEX, self.name): msgspec.json.encode(self)}


def listing(journal: Journal) -> list[Snapshot]:
    """Oldest first."""
    try:
        found = [msgspec.json.decode(one, type=Snapshot) for one in journal.store.table(_INDEX).values()]
    except msgspec.DecodeError as error:
        raise FormatError(f"the list of snapshots in {journal.store.address} is damaged: {error}") from None
    return sorted(found, key=lambda snapshot: snapshot.created_s)


def find(journal: Journal, name: str) -> Snapshot:
    for snapshot in listing(journal):
        if snapshot.name == name:
            return snapshot
    raise ConfigError(f'there is no snapshot "{name}". `streamnb model snapshots` lists them.')


def require_free(journal: Journal, name: str) -> None:
    if not re.fullmatch(r"\w[\w.:+-]{0,99}", name):
        raise ConfigError(f"a snapshot's name holds up to 100 letters, digits and . _ : + -, unlike {name!r}")
    if journal.store.get(_INDEX, [name])[0]:
        raise ConfigError(
            f'there is a snapshot "{name}" already. Choose another name, or `streamnb model delete {name}`.'
        )


def automatic_name(journal: Journal, prefix: str, version: int) -> str:
    """Such as "auto-v812", with a further number if that is taken."""
    taken, name = journal.store.table(_INDEX), f"{prefix}-v{version}"
    return next(free for n in count(1) if (free := name if n == 1 else f"{name}-{n}") not in taken)


def write(
    journal: Journal,
    header: Header,
    source: Contents,
    version: int,
    name: str,
    automatic: bool,
    watched: Callable[[Iterable[bytes]], Iterable[bytes]] = iter,
) -> Snapshot:
    """Store a version of the header's generation. It appears whole or not at all. Raises Conflict."""
    model, progress = source.model, source.progress
    assert model
    topic = progress.topic or header.topic
    origins = header.origins if topic == header.topic else {}
    chunks = watched(Chunks(source))
    with checkpoints.staged(journal, chunks) as staged:
        snapshot = Snapshot(
            name, version, model.state.examples, time.time(), automatic,
            staged.id, staged.chunks, staged.size_bytes, header.generation, model.state.changes,
            header.fold_settings, topic, origins | progress.next_offsets, origins, header.skips,
            header.lineage | {header.generation: progress.turns}, header.era,
        )  # fmt: skip
        staged.keep(Change({(_INDEX, name): None}, put=snapshot.listed()))
    return snapshot


def load(journal: Journal, snapshot: Snapshot | Pin, carries: bool = False) -> Contents:
    """Raises Conflict if it was deleted meanwhile."""
    contents = Contents(carries=carries)
    for number in range(snapshot.chunks):
        if (chunk := checkpoints.chunk(journal, snapshot.id, number)) is None:
            if any(other.id == snapshot.id for other in listing(journal)):
                raise FormatError(f'{journal.store.address} has lost part of the snapshot "{snapshot.name}"')
            raise Conflict
        contents.apply(chunk)
    return contents


def delete(journal: Journal, header: Header, snapshot: Snapshot) -> None:
    if header.pin and header.pin.id == snapshot.id:
        raise ConfigError(f'the snapshot "{snapshot.name}" is pinned. Run `streamnb model unpin` first.')
    expect = {**header.unchanged("pin"), **snapshot.listed()}
    drop = [checkpoints.table(snapshot.id)]
    journal.store.apply(Change(expect, drop=drop, put={(_INDEX, snapshot.name): None}))


def thin(journal: Journal, config: SnapshotsConfig, spared: Snapshot | None = None) -> None:
    """Delete the oldest automatic snapshots past the limits, but never the newest or a pinned one."""
    header, size_bytes = journal.header(), 0
    newest_first = [snapshot for snapshot in reversed(listing(journal)) if snapshot.automatic]
    for newer, snapshot in enumerate(newest_first):
        size_bytes += snapshot.size_bytes
        if (
            header
            and newer
            and snapshot != spared
            and (newer >= config.keep or size_bytes > config.max_bytes)
        ):
            with suppress(Conflict, ConfigError):
                delete(journal, header, snapshot)


def pin(journal: Journal, header: Header, snapshot: Snapshot) -> None:
    pinned = Pin(snapshot.name, snapshot.version, snapshot.id, snapshot.chunks)
    expect = {**header.unchanged(), **snapshot.listed()}
    journal.store.apply(Change(expect, put={(META, "pin"): msgspec.json.encode(pinned)}))


def unpin(journal: Journal) -> None:
    journal.store.apply(Change(put={(META, "pin"): None}))
