"""Shutting out what an interrupted `learn` still had on its way, however late that arrives.

The next attempt first puts a *fence* in each partition. The interrupted attempt's messages count if they lie
before it, and never if they lie behind. That depends on the topic alone, so `learn`, the trainers and any
later replay all judge alike.
"""

from collections.abc import Mapping

import msgspec

from ..broker.protocol import Batch
from ..errors import FormatError
from ..journal.header import Header
from ..store.protocol import Store, TableValues
from .tags import Tag

TABLE = "fences"
"""Outlives a generation, since the next one may begin to read between a fence and a late message."""
KEPT = 1000
"""Fences for each partition. The one that was read longest ago makes way."""

_decode = msgspec.json.Decoder(dict[str, int]).decode


class Fences:
    """The stored fences of the partitions that are read, and those that the reading comes across."""

    def __init__(self, store: Store, header: Header) -> None:
        self._store, self._topic = store, header.topic
        self._offsets: dict[int, dict[str, int]] = {}
        """For each partition, an attempt to the offset of its first fence."""
        self._stored: dict[int, bytes | None] = {}
        self._changed: set[int] = set()

    def late(self, batch: Batch, tags: Mapping[int, Tag]) -> set[int]:
        """The indices of the messages that lie behind their attempt's fence. Give batches in order."""
        late: set[int] = set()
        if not tags:
            return late
        partitions, offsets = (
            column[list(tags)].tolist() for column in (batch.partitions(), batch.offsets())
        )
        self._load(list(set(partitions) - self._offsets.keys()))
        for (index, tag), partition, offset in zip(tags.items(), partitions, offsets, strict=True):
            fences = self._offsets[partition]
            if tag.is_fence:
                fences[tag.attempt] = min(fences.pop(tag.attempt, offset), offset)
                self._changed.add(partition)
                if len(fences) > KEPT:
                    del fences[next(iter(fences))]
            elif offset > fences.get(tag.attempt, offset):
                late.add(index)
        return late

    @property
    def expect(self) -> TableValues:
        """The condition that what was judged by still is stored."""
        return {(TABLE, self._key(partition)): value for partition, value in self._stored.items()}

    @property
    def put(self) -> TableValues:
        """For a trainer to commit together with the offsets. Mostly nothing."""
        return {(TABLE, self._key(p)): msgspec.json.encode(self._offsets[p]) for p in self._changed}

    def _key(self, partition: int) -> str:
        return f"{self._topic}:{partition}"

    def _load(self, partitions: list[int]) -> None:
        values = self._store.get(TABLE, list(map(self._key, partitions)))
        for partition, value in zip(partitions, values, strict=True):
            try:
                self._stored[partition], self._offsets[partition] = value, _decode(value or b"{}")
            except msgspec.DecodeError as error:
                raise FormatError(
                    f"the model's {TABLE} in {self._store.address} are damaged: {error}"
                ) from None
