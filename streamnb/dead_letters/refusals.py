"""What the store knows of refused events, so that a replayed copy counts exactly when its original did not.

A dead letter proves little by itself. It is delivered before its batch commits, and the batch may be read
again under other settings, after a crash, a lost store or a reset. So a letter names the *run* that refused
it (one trainer's unbroken stretch of reading), and a run's commits say how far its refusals stand.
"""

from collections.abc import Iterable, Sequence
from typing import TypeVar

import msgspec
from msgspec import Struct

from ..errors import FormatError
from ..journal.header import Header
from ..store.protocol import Store, TableValues

RUNS = "replay:runs"
TAKEN = "replay:taken"


T = TypeVar("T")


class Origin(Struct, frozen=True):
    """Where and when an event was refused."""

    topic: str
    """As "name/id"."""
    partition: int
    offset: int
    index: int
    run: str
    timestamp_ms: int

    @property
    def name(self) -> str:
        return f"{self.topic}:{self.partition}:{self.offset}:{self.index}"


class _Run(Struct, frozen=True, array_like=True):
    generation: str
    next_offsets: dict[int, int]


class _Taken(Struct, frozen=True, array_like=True):
    generation: str
    offset: int
    """The copy's, which is in its original's partition."""


class Refusals:
    """As one generation sees them."""

    def __init__(self, store: Store, header: Header) -> None:
        self._store, self._header = store, header
        self._generations = header.generation, header.raw.get("migrated_from", b"").decode()

    def owed(self, origins: Sequence[Origin]) -> list[bool]:
        """For each, whether the model has had neither the original nor a copy of it."""
        tokens = list({origin.run for origin in origins})
        runs = dict(zip(tokens, self._read(RUNS, tokens, _Run), strict=True))
        taken = self._read(TAKEN, [origin.name for origin in origins], _Taken)
        return [
            (self._stands(origin, runs[origin.run]) or self._unread(origin)) and not self._has(origin, copy)
            for origin, copy in zip(origins, taken, strict=True)
        ]

    def refusing(self, run: str, next_offsets: dict[int, int]) -> TableValues:
        """To commit with a batch that had refusals."""
        return {(RUNS, run): msgspec.json.encode(_Run(self._header.generation, next_offsets))}

    def taking(self, copies: Iterable[tuple[Origin, int]]) -> TableValues:
        """To commit with copies and their offsets. One that is refused again has a letter of its own."""
        return {
            (TAKEN, origin.name): msgspec.json.encode(_Taken(self._header.generation, offset))
            for origin, offset in copies
        }

    def _stands(self, origin: Origin, run: _Run | None) -> bool:
        return (
            run is not None
            and run.generation in self._generations
            and origin.offset < run.next_offsets.get(origin.partition, 0)
        )

    def _unread(self, origin: Origin) -> bool:
        """Whether this generation has passed the original by, so that only the letter can speak for it."""
        return (
            origin.topic != self._header.topic
            or origin.offset < self._header.beginnings.get(origin.partition, 0)
            or not self._header.has_read(origin.topic, origin.partition, origin.offset)
        )

    def _has(self, origin: Origin, copy: _Taken | None) -> bool:
        # A model that was restored or imported includes what lies before its beginning.
        return copy is not None and (
            copy.generation in self._generations
            or copy.offset < self._header.beginnings.get(origin.partition, 0)
        )

    def _read(self, table: str, keys: Sequence[str], kind: type[T]) -> list[T | None]:
        try:
            values = self._store.get(table, keys)
            return [None if value is None else msgspec.json.decode(value, type=kind) for value in values]
        except msgspec.DecodeError as error:
            raise FormatError(f"the model's {table} in {self._store.address} is damaged: {error}") from None
