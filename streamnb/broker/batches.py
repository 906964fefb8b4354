"""Batches made of some of the messages that were read."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..journal.header import Skip
from .protocol import Batch, Headers, Message, Offsets


@dataclass(frozen=True)
class Messages:
    messages: Sequence[Message]
    next_offsets: Offsets

    @cached_property
    def values(self) -> list[bytes | None]:
        return [message.value for message in self.messages]

    def partitions(self) -> NDArray[np.int64]:
        return np.array([message.partition for message in self.messages], np.int64)

    def offsets(self) -> NDArray[np.int64]:
        return np.array([message.offset for message in self.messages], np.int64)

    def timestamps_ms(self) -> NDArray[np.int64]:
        return np.array([message.timestamp_ms for message in self.messages], np.int64)

    def keys(self) -> list[bytes | None]:
        return [message.key for message in self.messages]

    def headers(self) -> list[Headers | None]:
        return [message.headers for message in self.messages]

    def message(self, index: int) -> Message:
        return self.messages[index]


def without(batch: Batch, indices: Collection[int]) -> Batch:
    if not indices:
        return batch
    return Messages(
        [batch.message(at) for at in range(len(batch.values)) if at not in indices], batch.next_offsets
    )


def without_skipped(batch: Batch, skips: Sequence[Skip]) -> Batch:
    """Less the stretches that a restore left out."""
    if not (skips and batch.values):
        return batch
    times_ms, skipped = batch.timestamps_ms(), np.zeros(len(batch.values), bool)
    for skip in skips:
        if not (within := times_ms <= skip.until_ms).any():
            continue
        if skip.since_ms is None:
            within &= batch.offsets() >= [skip.from_offsets.get(p, 0) for p in batch.partitions().tolist()]
        else:
            within &= times_ms >= skip.since_ms
        skipped |= within
    return without(batch, set(np.flatnonzero(skipped).tolist()))
