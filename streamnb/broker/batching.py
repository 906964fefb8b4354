"""How every broker groups its work: pieces of a send, runs for each partition and merged commits."""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import length_hint

import numpy as np
from numpy.typing import NDArray

from .protocol import Headers, NotedOffsets
from .timer import Timer

MAX_MESSAGE_BYTES = 8 << 20
MAX_BATCH_BYTES = 16 << 20
_FRAMING_BYTES = 16
_SHORTEST_RUN = 64
_COMMIT_EVERY_S = 0.05

Indices = NDArray[np.int64]


def lengths(column: Sequence[bytes | None]) -> NDArray[np.int64]:
    # Unlike len, length_hint takes None.
    return np.fromiter(map(length_hint, column), np.int64, len(column))


@dataclass(frozen=True)
class MessageColumns:
    """Messages to send, by column. A column that holds nothing is None."""

    values: Sequence[bytes | None]
    keys: Sequence[bytes | None] | None
    headers: Sequence[Headers | None] | None

    @classmethod
    def of(
        cls,
        values: Sequence[bytes | None],
        keys: Sequence[bytes | None] | None,
        headers: Sequence[Headers | None] | None,
    ) -> "MessageColumns":
        if any(column is not None and len(column) != len(values) for column in (keys, headers)):
            raise ValueError("keys and headers must be as long as values")
        return cls(
            values if isinstance(values, list) else list(values),
            keys if keys and keys.count(None) < len(keys) else None,
            headers if headers and any(headers) else None,
        )

    def sizes(self) -> NDArray[np.int64]:
        sizes = lengths(self.values)
        if self.keys:
            sizes += lengths(self.keys)
        if self.headers:
            sizes += [sum(len(k) + length_hint(v) for k, v in h) if h else 0 for h in self.headers]
        return sizes

    def take(self, indices: Indices) -> "MessageColumns":
        """The messages at some ascending indices, at least one."""
        values, keys, headers = self.values, self.keys, self.headers
        if indices[-1] - indices[0] + 1 == len(indices):
            run = slice(indices[0], indices[-1] + 1)
            return MessageColumns(values[run], keys and keys[run], headers and headers[run])
        picks = indices.tolist()
        return MessageColumns(
            [values[i] for i in picks],
            keys and [keys[i] for i in picks],
            headers and [headers[i] for i in picks],
        )


def pieces(indices: Indices, sizes: NDArray[np.int64], budget_bytes: int) -> Iterator[Indices]:
    """Cut `indices` into runs that each fit the budget, or else hold a single message."""
    ends = np.cumsum(sizes[indices] + _FRAMING_BYTES)
    start = 0
    while start < len(indices):
        used = ends[start - 1] if start else 0
        stop = max(start + 1, int(ends.searchsorted(used + budget_bytes, "right")))
        yield indices[start:stop]
        start = stop


class CommitBuffer:
    """Merges commits that come close together: a busy worker makes hundreds of small batches a second."""

    def __init__(self, write: Callable[[NotedOffsets], None]) -> None:
        self._write = write
        self._waiting: NotedOffsets = {}
        self._timer = Timer(_COMMIT_EVERY_S)

    def add(self, next_offsets: Mapping[int, int], notes: Mapping[int, str], assigned: Sequence[int]) -> None:
        self._waiting |= {p: (int(next_offsets[p]), notes.get(p, "")) for p in assigned if p in next_offsets}
        self.flush_if_due()

    def flush_if_due(self) -> None:
        if self._timer.due():
            self.flush()

    def flush(self) -> None:
        if self._waiting:
            commits, self._waiting = self._waiting, {}
            self._timer.restart()
            self._write(commits)


class Rotation:
    """Deals messages without a key to the partitions in runs, which cost far less than single messages."""

    def __init__(self) -> None:
        self._dealt: dict[str, int] = {}

    def deal(self, topic: str, count: int, partitions: int) -> Iterator[tuple[int, slice]]:
        dealt = self._dealt.get(topic) or random.randrange(partitions)
        length = max(_SHORTEST_RUN, -(-count // partitions))
        for start in range(0, count, length):
            self._dealt[topic] = dealt = dealt + 1
            yield dealt % partitions, slice(start, start + length)
