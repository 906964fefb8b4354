"""What the workers need of a message broker.

Every call raises UnavailableError when the broker is away (within about 10 s, never blocking for ever)
and DeniedError when it refuses the credentials or the operation. No client's own exception escapes, and
the same object works again once the broker is back.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from ..errors import GapError, UnavailableError

Headers = Sequence[tuple[str, bytes | None]]
Offsets = dict[int, int]
"""Partition to the next offset to read."""
NotedOffsets = dict[int, tuple[int, str]]
"""Partition to a committed offset and the note that goes with it."""
Resource = Literal["topic", "group"]


@dataclass(frozen=True)
class Message:
    partition: int
    offset: int
    timestamp_ms: int
    key: bytes | None
    value: bytes | None
    headers: Headers


@dataclass(frozen=True)
class Topic:
    id: str
    """Differs once the topic has been deleted and made again. Empty if the broker has no topic ids."""
    replication: int
    first_offsets: Offsets
    end_offsets: Offsets
    """Where a reader of committed messages has caught up."""


class Reassigned(Exception):
    """The group moved partitions. The consumer now holds `partitions`, and is silent until `seek`."""

    def __init__(self, partitions: Sequence[int]) -> None:
        super().__init__(f"now assigned partitions {sorted(partitions)}")
        self.partitions = sorted(partitions)


class OutOfRangeError(GapError):
    """A partition lacks the next offset, or the topic was made again. The consumer is silent until `seek`."""


class MissingTopicError(UnavailableError):
    """A consumer or a send named a topic or partition that does not exist, perhaps only for the moment."""

    def __init__(self, address: str, topic: str, partition: int | None = None) -> None:
        missing = "topic" if partition is None else f"partition {partition} in topic"
        super().__init__(f"{address} has no {missing} {topic}")
        self.topic = topic


class Batch(Protocol):
    """Messages in offset order within each partition. A column costs nothing until it is asked for."""

    @property
    def values(self) -> list[bytes | None]: ...

    @property
    def next_offsets(self) -> Offsets:
        """The position in every assigned partition after this batch, which may be empty.

        It moves past transaction markers, aborted messages and compacted gaps, but no undelivered message.
        It is empty from the start of a rebalance until the `seek` that follows Reassigned.
        """

    def partitions(self) -> NDArray[np.int64]: ...

    def offsets(self) -> NDArray[np.int64]: ...

    def timestamps_ms(self) -> NDArray[np.int64]:
        """A message that has none, which Kafka writes as -1, takes the time when it is read."""

    def keys(self) -> list[bytes | None]: ...

    def headers(self) -> list[Headers | None]: ...

    def message(self, index: int) -> Message: ...


class Consumer(Protocol):
    """Reads committed messages of one topic. It never resets or commits an offset by itself."""

    def poll(self, max_messages: int, wait_s: float) -> Batch:
        """Wait up to `wait_s` for a first message, then add those that are at hand without waiting.

        A batch holds about 16 MiB of values at most, or one message, and nothing below the running position.
        Raises Reassigned after every rebalance, the first included, and OutOfRangeError.
        """

    def seek(self, next_offsets: Mapping[int, int]) -> None:
        """Set the position of every assigned partition, dropping whatever was fetched ahead."""

    def pause(self) -> None:
        """Deliver nothing until the next `seek`. Polling still keeps the consumer in its group."""

    def commit(self, next_offsets: Mapping[int, int], notes: Mapping[int, str] = {}) -> None:
        """Record the group's offsets without waiting, by the next `poll` or so.

        A commit lost to a rebalance or an outage is no error.
        """

    def close(self) -> None:
        """Finish the last commit and leave the group, so that its partitions move at once."""


class Producer(Protocol):
    def send(
        self,
        topic: str,
        values: Sequence[bytes | None],
        keys: Sequence[bytes | None] | None = None,
        headers: Sequence[Headers | None] | None = None,
        partition: int | None = None,
    ) -> list[int]:
        """Return once the broker has acknowledged every message but those too large for the topic.

        The result is the indices of those. Keys partition as in Kafka's Java client, and messages without
        a key are spread over the partitions. After UnavailableError any of the messages may have arrived.
        """

    def close(self) -> None: ...


class Broker(Protocol):
    @property
    def address(self) -> str:
        """For people: "Kafka at localhost:9092 (confluent)". Holds no secret."""

    def create_topic(self, name: str) -> None:
        """Make the topic unless it exists, and return once it can be used."""

    def topic(self, name: str) -> Topic | None: ...

    def committed(self, group: str, topic: str) -> Offsets:
        """The group's offsets, for those partitions that have one."""

    def commit_notes(self, group: str, topic: str) -> dict[int, str]:
        """The note committed with each of those offsets, which may be empty."""

    def rights(self, kind: Resource, name: str) -> set[str] | None:
        """The operations allowed on a topic that exists or on a group, such as "READ". None if not told."""

    def consumer(self, topic: str, group: str | None) -> Consumer:
        """Join `group`. With None, take every partition and join nothing."""

    def producer(self) -> Producer: ...

    def close(self) -> None: ...
