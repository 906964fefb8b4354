"""Telling which of a file's rows were sent before, as part of it or of an earlier version of it."""

import hashlib
import zlib
from collections.abc import Iterable, Sequence

import msgspec
import numpy as np

from ..bayes.arrays import Bools, Ints
from ..messages.writing import ENCODERS, UNWRITABLE
from .read.chunk import Chunk, Event
from .read.source import BLOCK_BYTES
from .tags import Span

OPENING_ROWS = 20
_ROW_BITS = 24
_encode = ENCODERS["msgpack"]
_split = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode


def digests(path: str, sizes: Iterable[int]) -> dict[int, str]:
    """The digest of the file's first so many bytes for each size that it reaches, and last of all its own."""
    found, digest = {}, hashlib.sha256()
    with open(path, "rb") as file:
        for size in [*sorted(set(sizes)), 1 << 62]:
            while block := file.read(min(BLOCK_BYTES, size - file.tell())):
                digest.update(block)
            found[file.tell()] = digest.hexdigest()
    return found


class Places:
    """Numbers a file's rows in a way that no option changes: by line, and then in order within the line."""

    def __init__(self) -> None:
        self._last = -1

    def of(self, chunk: Chunk) -> Ints:
        lines = chunk.lines
        firsts = np.arange(lines.start, lines.stop) if isinstance(lines, range) else np.array(lines, np.int64)
        order = np.arange(len(firsts))
        places: Ints = (
            np.maximum.accumulate(np.maximum((firsts << _ROW_BITS) - order, self._last + 1)) + order
        )
        self._last = int(places[-1]) if len(places) else self._last
        return places


def stretches(chunk: Chunk, places: Ints, chosen: Bools) -> Ints:
    """A number for each event, which chosen ones share if no other row, even unreadable, lies between them."""
    unreadable = np.searchsorted([line << _ROW_BITS for line, _ in chunk.refused], places)
    return unreadable + np.cumsum(~chosen)


def spans(places: Ints, stretches: Ints) -> list[Span]:
    if not len(places):
        return []
    cuts = np.flatnonzero(np.diff(stretches))
    return list(
        zip(places[np.append(0, cuts + 1)].tolist(), places[np.append(cuts, -1)].tolist(), strict=True)
    )


def spans_of(chunk: Chunk, places: Ints, chosen: Bools) -> list[Span]:
    return spans(places[chosen], stretches(chunk, places, chosen)[chosen])


class Covered:
    def __init__(self, sent: Sequence[Span]) -> None:
        ordered = np.array([(-1, -1), *sorted(sent)], np.int64)
        self._firsts, self._lasts = ordered[:, 0].copy(), np.maximum.accumulate(ordered[:, 1])

    def has(self, places: Ints) -> Bools:
        return places <= self._lasts[np.searchsorted(self._firsts, places, "right") - 1]


def _packed(event: Event) -> bytes:
    try:
        return _encode(event)
    except UNWRITABLE:
        return b""


def checksums(events: Sequence[Event]) -> list[int]:
    return [zlib.crc32(_packed(event)) for event in events]


def opens_with(opening: Sequence[int], firsts: Sequence[int]) -> bool:
    """Whether these checksums come in order among those of a file's first rows, if with others between."""
    rest = iter(firsts)
    return bool(opening) and all(checksum in rest for checksum in opening)


class Held:
    """The rows of some messages, by their content. Each can be matched with one row of a file."""

    def __init__(self, messages: Iterable[bytes]) -> None:
        hashes = [np.fromiter(map(hash, map(bytes, _split(message))), np.int64) for message in messages]
        self._hashes = np.concatenate([np.empty(0, np.int64), *hashes])
        self._hashes.sort()
        self._taken = np.zeros(len(self._hashes) + 1, np.int32)
        self.rows, self.matched = len(self._hashes), 0

    def match(self, events: Sequence[Event]) -> Bools:
        hashes = np.fromiter(map(hash, map(_packed, events)), np.int64, len(events))
        order = np.argsort(hashes, kind="stable")
        hashes = hashes[order]
        first, end = self._hashes.searchsorted(hashes), self._hashes.searchsorted(hashes, "right")
        equal_before = np.arange(len(hashes)) - hashes.searchsorted(hashes)
        found = first + self._taken[first] + equal_before < end
        np.add.at(self._taken, first[found], 1)
        self.matched += int(found.sum())
        matches = np.empty(len(events), bool)
        matches[order] = found
        return matches
