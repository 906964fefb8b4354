"""Moving a store from format 1 to format 2, in place. Nothing else knows format 1.

The first write gives the model a new generation, which shuts out the workers of format 1, so from then on
their data stands still. Each later write converts one piece and removes it from what is left to do, on
condition that nobody else has. Any process can therefore go on where another was killed, or work beside it.

A chunk of format 1 that is not its checkpoint's last, and so any export's, is a sound chunk of format 2.
"""

import logging
import math
import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol, TypeVar

import msgspec
from msgspec import Raw, Struct, field
from msgspec.structs import asdict, replace

from ...broker.protocol import Broker, Offsets
from ...config.service import Config
from ...errors import ConfigError, FormatError
from ...store.protocol import LOG_BYTES, META, Change, Conflict, Store, by_key, by_table, sequence
from .. import checkpoints
from ..commits import MetaTable
from ..coverage import Coverage
from ..header import (
    DELTAS,
    MIGRATING,
    UPDATES,
    Checkpoint,
    Skip,
    coverage_value,
    fresh,
    meta_values,
    needs_migration,
    offset_values,
)
from ..records import (
    FORMAT_VERSION,
    IMPORTS,
    LABEL_COMMITS,
    WAITING_LABELS,
    Carried,
    CarriedChanges,
    Commit,
    Progress,
    Update,
    decoded,
)
from ..snapshots import Snapshot
from .tags import OLD_TABLES, Extent, OldRows

log = logging.getLogger(__name__)

T = TypeVar("T")

_OLD_LOGS = {DELTAS: "deltas", UPDATES: "updates"}
_SNAPSHOTS, _STAGED, _GAPS = "snapshots", "staged", "replay:gaps"
# The end of a gap that is all the rest of a topic which the model has left.
_OPEN_END = 1 << 62


class Servers(Protocol):
    """A backend, but for its journal, which cannot be used until this is done."""

    @property
    def config(self) -> Config: ...
    @property
    def store(self) -> Store: ...
    @property
    def broker(self) -> Broker: ...


class _Progress1(Struct, frozen=True):
    merged: str = ""
    next_offsets: Offsets = field(default_factory=dict)
    dead_letters: int = 0
    topic: str = ""
    turns: dict[int, int] = field(default_factory=dict)
    imports: list[str] = field(default_factory=list)


class _Commit1(_Progress1, frozen=True):
    deltas: list[Raw] = field(default_factory=list)
    held: dict[str, bytes | None] = field(default_factory=dict)


class _Update1(Struct, frozen=True):
    settings: Raw
    deltas: list[Raw]
    terms: Raw
    progress: _Progress1
    held: dict[str, bytes | None] = field(default_factory=dict)


class _Model1(Struct, frozen=True, kw_only=True):
    """What the header and a snapshot both say of their counts."""

    generation: str
    fold_settings: dict[str, Any]
    topic: str | None = None
    next_offsets: Offsets
    origins: Offsets
    """Where learning began."""
    skips: list[Skip] = field(default_factory=list)
    lineage: dict[str, dict[int, int]] = field(default_factory=dict)
    """By generation and partition, how many commits of late labels the counts include."""
    era: str
    """Lasted as long as everything sent to the labeled topic was in the model."""


class _Snapshot1(_Model1, frozen=True, kw_only=True):
    name: str
    version: int
    examples: int
    created_s: float
    automatic: bool
    id: str
    chunks: int
    size_bytes: int
    changes: int


class _Header1(_Model1, frozen=True, kw_only=True):
    beginnings: Offsets
    """Where the generation began to read: past `origins`, if it took its first counts from elsewhere."""
    turns: dict[int, int]
    imports: list[str]
    checkpoint: Checkpoint | None = None
    heads: dict[str, int]
    """The last sequence number of each log, under its new name."""
    merged: int
    start: int
    started_s: float = 0


def migrated(backend: Servers, meta: MetaTable) -> MetaTable:
    """The meta table, once the store has format 2."""
    while needs_migration(meta):
        with suppress(Conflict):
            _Migration(backend, meta).go_on()
        meta = backend.store.table(META)
    return meta


def foreseen(backend: Servers, meta: MetaTable) -> MetaTable:
    """The same without a write, as far as the settings and offsets go."""
    return {
        key: value for key, value in by_table(_Migration(backend, meta).new_meta())[META].items() if value
    }


class _Migration:
    def __init__(self, backend: Servers, meta: MetaTable) -> None:
        self._backend, self._store, self._meta = backend, backend.store, meta
        self._old = _header(meta, self._store.address)
        self._generation = meta["generation"].decode()
        self._gaps = self._store.table(_GAPS)
        self._old_rows = OldRows(
            self._store, lambda: backend.broker, self._old.topic, self._old.fold_settings["model.label"]
        )

    def go_on(self) -> None:
        """Do the next stage. Raises Conflict if another process has done a part of it."""
        if not self._backend.config.kafka.servers and self._old_rows.lack_their_topic():
            raise ConfigError(
                f"the model in {self._store.address} is from 0.1.0, and moving it to this release needs its "
                "labeled topic. Run a worker or a command once with the settings that its trainers have."
            )
        if MIGRATING not in self._meta:
            log.info("migrating the model in %s to format %d", self._store.address, FORMAT_VERSION)
            new = {"format": FORMAT_VERSION, "generation": secrets.token_hex(8)}
            self._write(Change(put=meta_values({**new, MIGRATING: self._old.generation})))
        elif DELTAS not in self._meta:
            self._convert_checkpoint()
        else:
            heads = {
                DELTAS: self._move(DELTAS, _Commit1, self._commit),
                UPDATES: self._move(UPDATES, _Update1, self._update),
            }
            for stored in self._store.table(_SNAPSHOTS).values():
                self._convert_snapshot(stored)
            for change in self._old_rows.file_records(self._old.era, self._generation):
                self._write(change)
            self._finish(heads)

    def new_meta(self) -> dict[tuple[str, str], bytes | None]:
        """All but the positions in the logs."""
        old, coverage = self._old, self._coverage(self._old)
        kept = {
            (META, key): value
            for key, value in self._meta.items()
            if key in ("pin", "registry") or key.startswith("size:")
        }
        own = meta_values({"skips": _skips(old), "started_s": old.started_s})
        own |= coverage_value(coverage) | offset_values(coverage.next_offsets)
        return fresh(self._generation, old.fold_settings, old.start) | kept | own

    def _further_carried(self, model: _Model1, next_offsets: Offsets) -> Carried:
        """The carried entries that format 1 kept in another way, for a model as of these offsets of its topic.

        It is asked for each snapshot, for the latest version and for the stored offsets.
        """
        is_live, created_s = model.generation == self._old.generation, getattr(model, "created_s", math.inf)
        extent = Extent(
            model.generation, model.lineage, model.era, model.topic, model.origins,
            self._old.beginnings if is_live else None, next_offsets, model.skips, created_s,
        )  # fmt: skip
        return self._old_rows.accepted(extent)

    def _convert_checkpoint(self) -> None:
        """And begin the new logs after it."""
        old, checkpoint = self._old, self._old.checkpoint
        included = {DELTAS: 0, UPDATES: old.start}
        if checkpoint:
            included = {DELTAS: sequence(checkpoint.merged), UPDATES: sequence(checkpoint.position)}
        heads = {name: f"{number}:{self._generation}" for name, number in included.items()}
        change = Change({(META, DELTAS): None}, put=meta_values({**heads, LOG_BYTES: 0}))
        if checkpoint:
            is_latest = included[UPDATES] == old.heads[UPDATES]
            change |= self._last_chunk(checkpoint, old, heads[DELTAS], is_latest)
        self._write(change)

    def _convert_snapshot(self, stored: bytes) -> None:
        old = decoded(stored, _Snapshot1, f"the list of snapshots in {self._store.address}")
        same = {key: value for key, value in asdict(old).items() if key in Snapshot.__struct_fields__}
        new = replace(Snapshot(**same, coverage=self._coverage(old)), skips=_skips(old))
        put = {**new.listed(), (_SNAPSHOTS, old.name): None, (checkpoints.INDEX, old.id): checkpoints.NAMED}
        self._write(Change({(_SNAPSHOTS, old.name): stored}, put=put) | self._last_chunk(old, old, "", True))

    def _last_chunk(
        self, checkpoint: Checkpoint | _Snapshot1, model: _Model1, merged: str, further: bool
    ) -> Change:
        def convert(old: _Update1) -> Update:
            carried = _carried(
                old.held, model.lineage | {model.generation: old.progress.turns}, old.progress.imports
            )
            return self._converted(old, model, merged, carried, further)

        place = checkpoints.table(checkpoint.id), str(checkpoint.chunks - 1)
        (chunk,) = self._store.get(place[0], [place[1]])
        return Change(put={place: chunk and _recoded(chunk, _Update1, convert)})

    def _move(self, name: str, kind: type[T], convert: Callable[[T, int], object]) -> str:
        """Move a log's entries one by one, so that the store never holds them twice. Returns the new head."""
        head, old_name = self._meta[name].decode(), _OLD_LOGS[name]
        while (number := sequence(head) + 1) <= self._old.heads[name]:
            entries = self._store.entries(old_name, number - 1, 1)
            if not entries or sequence(entries[0].position) != number:
                # If no other process has moved it, it is lost, and whoever reads the model will say so.
                self._write(Change(meta_values({name: head})))
                return f"{self._old.heads[name]}:lost"
            payload = _recoded(entries[0].payload, kind, lambda old: convert(old, number))
            head = self._write(
                Change(meta_values({name: head}), trim={old_name: number}, append=(name, payload))
            )
        return head

    def _commit(self, old: _Commit1, number: int) -> Commit:
        carried = _carried(old.held, {self._old.generation: old.turns}, old.imports)
        if number == self._old.heads[DELTAS]:
            carried |= by_table(by_key(self._further_carried(self._old, self._old.next_offsets)))
        return Commit(
            old.deltas, {old.topic: old.next_offsets} if old.topic else {}, old.dead_letters, carried
        )

    def _update(self, old: _Update1, version: int) -> Update:
        merged = old.progress.merged and self._position(sequence(old.progress.merged))
        return self._converted(old, self._old, merged, {}, version == self._old.heads[UPDATES])

    def _converted(
        self, old: _Update1, model: _Model1, merged: str, carried: CarriedChanges, further: bool
    ) -> Update:
        topic, offsets = old.progress.topic, old.progress.next_offsets
        if further:
            reached = model.origins | (offsets if topic == model.topic else {})
            for table, values in self._further_carried(model, reached).items():
                carried.setdefault(table, {}).update(values)
        progress = Progress(merged, {topic: offsets} if topic else {}, old.progress.dead_letters)
        return Update(old.settings, old.deltas, old.terms, progress, carried)

    def _position(self, number: int) -> str:
        """That of a commit in the new log, or of the log's beginning if the checkpoint has it."""
        entries = self._store.entries(DELTAS, number - 1, 1) if number else []
        return (
            entries[0].position
            if entries and sequence(entries[0].position) == number
            else f"{number}:{self._generation}"
        )

    def _first_head(self, old_position: str) -> str:
        return f"{sequence(old_position)}:{self._generation}"

    def _finish(self, heads: dict[str, str]) -> None:
        old, store = self._old, self._store
        (log_bytes,) = store.get(META, [LOG_BYTES])
        put = self.new_meta() | meta_values({**heads, "merged": self._position(old.merged)})
        put[META, LOG_BYTES] = log_bytes
        put |= by_key(_carried({}, old.lineage | {old.generation: old.turns}, old.imports))
        states = store.table(checkpoints.INDEX) | store.table(_STAGED)
        if checkpoint := old.checkpoint:
            position, merged = map(self._first_head, (checkpoint.position, checkpoint.merged))
            put |= meta_values({"checkpoint": Checkpoint(checkpoint.id, checkpoint.chunks, position, merged)})
            put[checkpoints.INDEX, checkpoint.id] = checkpoints.FINISHED
            states.pop(checkpoint.id, None)
        put |= by_key(self._further_carried(old, old.next_offsets))
        drop = [META, *_OLD_LOGS.values(), _STAGED, _GAPS, *OLD_TABLES]
        change = Change(drop=drop, put=put)
        self._write(
            change | checkpoints.deletion([one for one in states if states[one] != checkpoints.NAMED])
        )

    def _coverage(self, model: _Model1) -> Coverage:
        """Format 1 did not note what `restore --no-replay` passed by, so that counts as read."""
        if not model.topic:
            return Coverage()
        # Only an import begins past the origins and descends from no other generation.
        is_import = model.generation == self._old.generation and not self._old.lineage
        coverage = Coverage().reading(model.topic, model.origins)
        coverage = coverage.passing_to({model.topic: self._old.beginnings if is_import else {}})
        for key, end in sorted(self._gaps.items()):
            generation, _, place = key.partition(":")
            topic, partition, first = place.rsplit(":", 2)
            if generation == model.generation and int(end) != _OPEN_END:
                coverage.unread.setdefault(topic, {}).setdefault(int(partition), []).append(
                    (int(first), int(end))
                )
            elif generation == model.generation and topic != model.topic:
                coverage.start_offsets.setdefault(topic, {})[int(partition)] = int(first)
        return coverage.as_of({model.topic: model.next_offsets})

    def _write(self, change: Change) -> str:
        stage = {(META, key): self._meta.get(key) for key in ("format", "generation", MIGRATING)}
        return self._store.apply(change | Change(stage))


def _header(meta: MetaTable, address: str) -> _Header1:
    def named(kind: str) -> dict[str, bytes]:
        return {key.partition(":")[2]: value for key, value in meta.items() if key.startswith(f"{kind}:")}

    def numbers(kind: str) -> Offsets:
        return {int(partition): int(value) for partition, value in named(kind).items()}

    try:
        generation = meta.get(MIGRATING, meta["generation"]).decode()
        keys = meta.keys() & {"fold_settings", "skips", "lineage", "checkpoint", "started_s"}
        values = {key: msgspec.json.decode(meta[key]) for key in keys} | {
            "generation": generation,
            "topic": meta.get("topic", b"").decode() or None,
            "next_offsets": numbers("offset"),
            "origins": numbers("origin"),
            "era": meta.get("era", b"").decode() or generation,
            "beginnings": numbers("origin") | numbers("beginning"),
            "turns": numbers("turn"),
            "imports": list(named("import")),
            "heads": {name: sequence(meta[old_name].decode()) for name, old_name in _OLD_LOGS.items()},
            "merged": sequence(meta["merged"].decode()),
            "start": sequence(meta.get("start", b"0").decode()),
        }
        return msgspec.json.decode(msgspec.json.encode(values), type=_Header1)
    except (KeyError, ValueError, msgspec.DecodeError) as error:
        raise FormatError(f"the model's header in {address} is damaged: {error!r}") from None


def _skips(model: _Model1) -> list[Skip]:
    return [replace(skip, topic=model.topic) if skip.since_ms is None else skip for skip in model.skips]


def _carried(
    held: dict[str, bytes | None], lineage: dict[str, dict[int, int]], imports: list[str]
) -> CarriedChanges:
    counts = {
        f"{generation}:{p}": b"%d" % count for generation, own in lineage.items() for p, count in own.items()
    }
    tables: CarriedChanges = {
        WAITING_LABELS: held,
        LABEL_COMMITS: {**counts},
        IMPORTS: dict.fromkeys(imports, b""),
    }
    return {table: values for table, values in tables.items() if values}


def _recoded(payload: bytes, kind: type[T], convert: Callable[[T], object]) -> bytes:
    """What is damaged stays as it is, since `model reset` must still be able to mend the model."""
    try:
        old = msgspec.msgpack.decode(payload, type=kind)
    except msgspec.DecodeError:
        return payload
    return msgspec.msgpack.encode(convert(old))
