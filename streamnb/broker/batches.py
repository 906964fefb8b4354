"""Batches made of some of the messages that were read."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .protocol import Batch, Headers, Message, Offsets


@dataclass(frozen=True)
class MessageList:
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


def header_values(batch: Batch, name: str) -> dict[int, bytes]:
    """By the index of the message, for those that have this header."""
    if not any(headers := batch.headers()):
        return {}
    return {at: value or b"" for at, own in enumerate(headers) for key, value in own or () if key == name}
