"""What the store knows of files: what `learn` has sent of each, and which of them trainers have read."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Raw, Struct
from xxhash import xxh3_64_intdigest

from ..bayes import wire
from ..bayes.arrays import Ints, Keys
from ..messages.writing import ENCODERS, UNWRITABLE
from ..store.protocol import Store
from .identities import SourceFile, pack_numbers, unpack_numbers
from .records import FILE_NAMES

FILES = "learned_files"
"""The records. They outlive a reset, as the messages that they describe do."""
REVISION = "revision"
"""A key of that table that changes with each new record."""
INCOMPLETE = "incomplete"
"""A key of a series' table, once that lacks some of its rows' fingerprints."""
MOST_FINGERPRINTS = 16_000_000
LINE_BITS = 24
"""A row's number is its line, shifted by this, plus its place among the rows of that line."""
_split = msgspec.msgpack.Decoder(list[Raw]).decode


class FileRecord(Struct):
    """One file's content, as read for one set of columns."""

    digest: str
    size: int
    columns_digest: str
    path: str
    series: str
    """Names the table of fingerprints that all versions of the file share."""
    source: str
    """The source of the rows that no other version has. Appending to a file does not change it."""
    started_s: float
    opening: list[int]
    """Checksums of the first rows, by which another version of the file is recognised."""
    rows: int = 0
    """How many fingerprints the series had when this version was last sent."""
    sent: bool = False
    """`learn` has reached its end."""
    whole: bytes | None = None
    """If no row was refused, the file options that it was read with."""
    learned_in: str = ""
    """The generation that a `learn` has seen it into."""

    @property
    def key(self) -> str:
        return f"{self.digest}/{self.columns_digest}"


class SeriesPart(Struct):
    """The rows that one chunk of a file added to its series. The parts' keys count up from 0."""

    source: str
    fingerprints: Keys
    packed_firsts: bytes
    packed_numbers: bytes

    @staticmethod
    def encode(source: str, fingerprints: Keys, firsts: Ints, numbers: Ints) -> bytes:
        """A row stands for all numbers from its first to its own, so that a file's rows leave no gaps."""
        return wire.encode(SeriesPart(source, fingerprints, pack_numbers(firsts), pack_numbers(numbers)))

    def firsts(self) -> Ints:
        return unpack_numbers(self.packed_firsts, len(self.fingerprints))

    def numbers(self) -> Ints:
        return unpack_numbers(self.packed_numbers, len(self.fingerprints))


def series_table(series: str) -> str:
    return f"fingerprints:{series}"


def records(store: Store) -> list[FileRecord]:
    """The latest first."""
    found = [wire.decode(value, FileRecord) for key, value in store.table(FILES).items() if key != REVISION]
    return sorted(found, key=lambda record: -record.started_s)


class FileNote(NamedTuple):
    """A trainer has read rows of this file, whichever model they were sent to."""

    name: str
    size: int
    digest: str
    source: str
    left_out: bool
    """They had been read for other columns."""


def note(file: SourceFile, left_out: bool, timestamp_ms: int) -> tuple[tuple[str, str], bytes]:
    key = msgspec.json.encode(FileNote(file.name, file.size, file.digest, file.source, left_out))
    return (FILE_NAMES, key.decode()), b"%d" % timestamp_ms


def notes(store: Store) -> list[FileNote]:
    """In the order in which the rows were sent."""
    stored = store.table(FILE_NAMES)
    return [msgspec.json.decode(key, type=FileNote) for key in sorted(stored, key=lambda k: int(stored[k]))]


def to_learn_again(store: Store) -> list[str]:
    """The names of the files whose latest rows were left out, and that the model does not have otherwise."""
    found = notes(store)
    learned = {one.digest for one in found if not one.left_out}
    return sorted(name for name, one in {one.name: one for one in found}.items() if one.digest not in learned)


def packed(events: Sequence[Mapping[str, Any]]) -> list[Any]:
    """Each as msgpack, in a `Raw` that can be hashed and then sent. One that cannot be written is empty."""
    try:
        return _split(ENCODERS["msgpack"](events))
    except UNWRITABLE:
        return [Raw()] if len(events) == 1 else [packed([event])[0] for event in events]


def fingerprints(packed_events: Sequence[Any]) -> Keys:
    return np.fromiter(map(xxh3_64_intdigest, packed_events), np.uint64, len(packed_events))
