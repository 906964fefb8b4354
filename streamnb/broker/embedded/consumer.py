"""Reading the embedded log."""

import sqlite3
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, TypeVar

import numpy as np
from msgspec import DecodeError
from msgspec.msgpack import Decoder
from numpy.typing import NDArray

from ...errors import FormatError
from ..batching import MAX_BATCH_BYTES
from ..protocol import Batch, Headers, Message, Offsets, OutOfRangeError, Reassigned
from .database import Database
from .group import Membership

T = TypeVar("T")

_BYTES = Decoder(list[bytes | None])
_HEADERS: Decoder[list[Any]] = Decoder(list[list[tuple[str, bytes | None]] | None])
_GROUP_CHECK_S = 0.1


def end_offsets(sql: sqlite3.Connection, topic: str) -> Offsets:
    return dict(sql.execute("SELECT partition, end_offset FROM broker_partitions WHERE topic = ?", (topic,)))


def _unpack(decoder: Decoder[T], packed: bytes) -> T:
    try:
        return decoder.decode(packed)
    except DecodeError as error:
        raise FormatError(f"the embedded log is damaged: {error}") from None


@dataclass(frozen=True)
class _RowPart:
    """The part of one stored row that a batch delivers."""

    partition: int
    offset: int
    span: slice
    timestamp_ms: int
    packed_keys: bytes | None
    packed_headers: bytes | None

    def __len__(self) -> int:
        return int(self.span.stop - self.span.start)

    def column(self, decoder: Decoder[list[Any]], packed: bytes | None) -> list[Any]:
        return _unpack(decoder, packed)[self.span] if packed else [None] * len(self)


@dataclass
class EmbeddedBatch:
    values: list[bytes | None]
    next_offsets: Offsets
    parts: list[_RowPart]

    def partitions(self) -> NDArray[np.int64]:
        return self._repeat([part.partition for part in self.parts])

    def offsets(self) -> NDArray[np.int64]:
        starts = np.cumsum([0, *map(len, self.parts)]).tolist()
        shifts = [part.offset - start for part, start in zip(self.parts, starts, strict=False)]
        return self._repeat(shifts) + np.arange(len(self.values))

    def timestamps_ms(self) -> NDArray[np.int64]:
        return self._repeat([part.timestamp_ms for part in self.parts])

    def keys(self) -> list[bytes | None]:
        return list(chain(*(part.column(_BYTES, part.packed_keys) for part in self.parts)))

    def headers(self) -> list[Headers | None]:
        return self._headers

    def message(self, index: int) -> Message:
        partition, offset, timestamp_ms, key, headers = (column[index] for column in self._columns)
        return Message(int(partition), int(offset), int(timestamp_ms), key, self.values[index], headers or [])

    @cached_property
    def _headers(self) -> list[Headers | None]:
        return list(chain(*(part.column(_HEADERS, part.packed_headers) for part in self.parts)))

    @cached_property
    def _columns(self) -> tuple[Any, ...]:
        return self.partitions(), self.offsets(), self.timestamps_ms(), self.keys(), self.headers()

    def _repeat(self, per_run: list[int]) -> NDArray[np.int64]:
        return np.repeat(np.array(per_run, np.int64), np.fromiter(map(len, self.parts), np.int64))


class EmbeddedConsumer:
    def __init__(
        self, database: Database, topic: str, partitions: int, membership: Membership | None
    ) -> None:
        self._database = database
        self._topic = topic
        self._partitions = partitions
        self._membership = membership
        self._seat: tuple[int, list[str]] | None = None
        self._assigned: list[int] = []
        self._positions: Offsets = {}
        self._paused = True
        self._turn = 0
        self._check_group_at = 0.0
        self._busy_at = time.monotonic()

    def poll(self, max_messages: int, wait_s: float) -> Batch:
        deadline = time.monotonic() + wait_s
        while True:
            self._follow_group()
            batch = EmbeddedBatch([], dict(self._positions), [])
            if not self._paused:
                self._fill(batch, max_messages)
            now = time.monotonic()
            if batch.values:
                self._busy_at = now
                self._positions = dict(batch.next_offsets)
            if batch.values or now >= deadline:
                return batch
            # SQLite cannot wake another process, so look again: soon on a busy topic, seldom on an idle one.
            time.sleep(min(0.001 + (now - self._busy_at) / 8, 0.034, deadline - now))

    def _follow_group(self) -> None:
        if time.monotonic() < self._check_group_at:
            return
        seat = self._membership.seat() if self._membership else (0, [""])
        self._check_group_at = time.monotonic() + (_GROUP_CHECK_S if seat else 0)
        if seat != self._seat:
            self._seat, self._assigned, self._positions, self._paused = seat, [], {}, True
            if seat:
                rank, members = seat
                self._assigned = list(range(rank, self._partitions, len(members)))
                raise Reassigned(self._assigned)

    def _fill(self, batch: EmbeddedBatch, max_messages: int) -> None:
        with self._database.transaction() as sql:
            ends = end_offsets(sql, self._topic)
            behind = [partition for partition, offset in self._positions.items() if offset != ends[partition]]
            for partition in behind:
                if not 0 <= self._positions[partition] < ends[partition]:
                    self._paused = True
                    raise OutOfRangeError(
                        f"{self._database.path}: partition {partition} of topic {self._topic} ends at "
                        f"offset {ends[partition]}, so it has no offset {self._positions[partition]}"
                    )
            # A different partition goes first each time, so that a backlog in one starves no other.
            self._turn += 1
            first = self._turn % (len(behind) or 1)
            room_bytes = MAX_BATCH_BYTES
            for partition in behind[first:] + behind[:first]:
                query = (
                    "SELECT next_offset, timestamp_ms, packed_keys, packed_headers, packed_values "
                    "FROM broker_runs WHERE topic = ? AND partition = ? AND next_offset > ? "
                    "ORDER BY next_offset"
                )
                with closing(
                    sql.execute(query, (self._topic, partition, self._positions[partition]))
                ) as rows:
                    for next_offset, timestamp_ms, keys, headers, packed in rows:
                        room = max_messages - len(batch.values)
                        room_bytes -= len(packed) + len(keys or b"") + len(headers or b"")
                        if room <= 0 or (room_bytes < 0 and batch.values):
                            return
                        values = _unpack(_BYTES, packed)
                        offset = batch.next_offsets[partition]
                        start = len(values) - (next_offset - offset)
                        span = slice(start, min(len(values), start + room))
                        batch.parts.append(_RowPart(partition, offset, span, timestamp_ms, keys, headers))
                        batch.values += values[span]
                        batch.next_offsets[partition] += len(batch.parts[-1])

    def seek(self, next_offsets: Mapping[int, int]) -> None:
        self._positions = {partition: int(next_offsets[partition]) for partition in self._assigned}
        self._paused = False

    def pause(self) -> None:
        self._paused = True

    def commit(self, next_offsets: Mapping[int, int], notes: Mapping[int, str] = {}) -> None:
        if self._membership:
            self._membership.commits.add(next_offsets, notes, self._assigned)

    def close(self) -> None:
        if self._membership:
            self._membership.leave()
