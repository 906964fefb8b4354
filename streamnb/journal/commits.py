"""The exactly-once protocol's reads and writes, for any store.

A write that raises Conflict did nothing. One that raises UnavailableError may have happened, and is safe
to follow with another attempt from freshly read state, since each is conditional on what it changes.
"""

import secrets
from contextlib import suppress
from types import MappingProxyType
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from ..broker.protocol import Offsets
from ..errors import FormatError
from ..store.protocol import (
    META,
    NO_CHANGE,
    Cells,
    Change,
    Conflict,
    Entry,
    FullError,
    Store,
    by_table,
    sequence,
)
from .header import DELTAS, UPDATES, Header, fresh, numbered
from .records import CARRIED, Commit

REPORTS = "reports"
QUALITY = "quality"
CLASSES = "classes"
GENERATION_TABLES = (DELTAS, UPDATES, CLASSES, REPORTS, *CARRIED)
"""What ends with a generation, besides its header and checkpoints."""

T = TypeVar("T")


class Summary(Struct, frozen=True):
    """What the merger says of the latest version, so that `status` need not load the model."""

    version: int = 0
    examples: int = 0
    features: int = 0
    cells: int = 0
    max_cells: int = 0
    pruned_features: int = 0
    classes: dict[str, float] = msgspec.field(default_factory=dict)
    dead_letters: int = 0
    updated_s: float | None = None
    tuned: bool = True
    """False while tuning has yet to catch up with what was learned."""
    changes: int = 0
    """Rows learned plus rows unlearned."""
    tuned_changes: int = -1
    """How many of those there were when the latest tuning began."""


class Journal:
    def __init__(self, store: Store) -> None:
        self.store = store

    def header(self) -> Header | None:
        """None if the store holds no model."""
        raw = self.store.table(META)
        return Header.parse(raw, self.store.address) if raw else None

    def open(self, fold_settings: dict[str, Any]) -> Header:
        """The header, made now if there is none. Raises ConfigError if the model folds differently."""
        while not (header := self.header()):
            with suppress(Conflict):
                put = fresh(secrets.token_hex(8), fold_settings)
                self.store.apply(Change({(META, "generation"): None}, drop=GENERATION_TABLES, put=put))
        header.require_fold_settings(fold_settings)
        return header

    def adopt(self, header: Header, topic: str, origins: Offsets, also: Cells = MappingProxyType({})) -> None:
        """Record where learning begins in these partitions of this topic. `also` is written in the same step."""
        expect = header.unchanged("topic", *(f"offset:{partition}" for partition in origins))
        put = {(META, "topic"): topic.encode(), **numbered("offset", origins), **numbered("origin", origins)}
        if header.topic not in (None, topic):
            former = [key for key in header.raw if key.startswith(("offset:", "origin:", "beginning:"))]
            expect = {**expect, **header.unchanged(*former)}
            put = {(META, key): None for key in former} | put
        self.store.apply(Change(expect, put={**put, **also}))

    def commit(
        self,
        header: Header,
        start: Offsets,
        commit: Commit,
        sizes: dict[str, int],
        max_log_bytes: int,
        change: Change = NO_CHANGE,
    ) -> None:
        """Append a batch's commit and advance the offsets, if the stored ones are those that it started from.

        `change.expect` is a further condition, and `change.put` is written in the same step. What that does
        to a carried table is copied into the log.
        """
        expect = {**header.unchanged("topic"), **numbered("offset", start), **numbered("size", sizes)}
        put = {**numbered("offset", commit.next_offsets), **change.put}
        carried = {table: values for table, values in by_table(change.put).items() if table in CARRIED}
        entry = DELTAS, msgspec.msgpack.encode(msgspec.structs.replace(commit, carried=carried))
        self._pressing(
            header, Change({**expect, **change.expect}, None, max_log_bytes, put=put, append=entry)
        )

    def require_room(self, header: Header, max_log_bytes: int) -> None:
        """Raise FullError if a commit would."""
        self._pressing(header, Change(max_log_bytes=max_log_bytes))

    def _pressing(self, header: Header, change: Change) -> None:
        try:
            self.store.apply(change)
        except FullError:
            self.store.apply(Change(header.unchanged(), put={(META, "pressure"): b"1"}))
            raise

    def following(self, log: str, position: str, count: int, wait_s: float = 0) -> list[Entry]:
        """The next entries of a log. Raises Conflict if they are not the ones that came after `position`."""
        entries = self.store.entries(log, sequence(position), count, wait_s)
        for entry in entries:
            if entry.previous != position:
                raise Conflict
            position = entry.position
        return entries

    def publish(
        self,
        header: Header,
        head: str,
        merged: str | None,
        payload: bytes,
        summary: Summary,
        change: Change = NO_CHANGE,
    ) -> str:
        """Append an update that takes in the deltas up to `merged`, if any, and return the new head.

        The lease is no guard, since it survives a store that went back in time. The tokens do not.
        """
        expect = {**change.expect, **header.unchanged(), (META, UPDATES): head.encode()}
        put = {**change.put, (REPORTS, "summary"): msgspec.json.encode(summary)}
        if merged:
            put[META, "merged"] = merged.encode()
        still_there = (DELTAS, merged) if merged else None
        return self.store.apply(Change(expect, still_there, put=put, append=(UPDATES, payload)))

    def summary(self) -> Summary:
        return self.report("summary", Summary)

    def report(self, name: str, kind: type[T]) -> T:
        """A report that the merger has filed, or an empty one."""
        (stored,) = self.store.get(REPORTS, [name])
        try:
            return msgspec.json.decode(stored or b"{}", type=kind)
        except msgspec.DecodeError as error:
            raise FormatError(f"the model's {name} in {self.store.address} is damaged: {error}") from None

    def file_report(self, header: Header, name: str, report: object) -> None:
        self.store.apply(Change(header.unchanged(), put={(REPORTS, name): msgspec.json.encode(report)}))
