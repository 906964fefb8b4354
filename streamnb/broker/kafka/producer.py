"""Sending to Kafka, whichever client is underneath."""

import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence

import numpy as np

from ...errors import StreamnbError
from ..batching import MAX_MESSAGE_BYTES, MessageColumns, Rotation, pieces
from ..protocol import Headers, MissingTopicError
from .broker import KafkaBroker, TopicShape
from .settings import REFRESH_S

Placement = Sequence[tuple[int | None, slice]]
"""Consecutive runs of messages, each with its partition, or None to go by the keys."""


class KafkaProducer(ABC):
    def __init__(self, broker: KafkaBroker) -> None:
        self._broker = broker
        self._rotation = Rotation()
        self._shapes: dict[str, tuple[TopicShape, float]] = {}

    @abstractmethod
    def _deliver(self, topic: str, messages: MessageColumns, placement: Placement) -> list[int]:
        """Connect if need be, send and wait. Returns the indices refused as too large, in order."""

    @abstractmethod
    def close(self) -> None:
        """Drop the client and whatever it still holds. The next send makes a new one."""

    def send(
        self,
        topic: str,
        values: Sequence[bytes | None],
        keys: Sequence[bytes | None] | None = None,
        headers: Sequence[Headers | None] | None = None,
        partition: int | None = None,
    ) -> list[int]:
        if not values:
            return []
        try:
            return self._send(topic, MessageColumns.of(values, keys, headers), partition)
        except StreamnbError:
            # Otherwise the client would go on retrying these messages behind the caller's own retry.
            self.close()
            self._shapes.clear()
            raise

    def _send(self, topic: str, messages: MessageColumns, partition: int | None) -> list[int]:
        partitions = self._count_partitions(topic, partition or 0)
        if not 0 <= (partition or 0) < partitions:
            raise MissingTopicError(self._broker.address, topic, partition)
        sizes = messages.sizes()
        too_large: list[int] = np.flatnonzero(sizes > MAX_MESSAGE_BYTES).tolist()
        waiting = deque(pieces(np.flatnonzero(sizes <= MAX_MESSAGE_BYTES), sizes, MAX_MESSAGE_BYTES))
        while waiting:
            piece = waiting.popleft()
            placement: Placement = [(partition, slice(0, len(piece)))]
            if partition is None and messages.keys is None:
                placement = list(self._rotation.deal(topic, len(piece), partitions))
            refused = piece[self._deliver(topic, messages.take(piece), placement)]
            if len(piece) == 1:
                too_large += refused.tolist()
            elif len(refused):
                # Kafka refuses a whole batch for its size, so only a message sent alone is to blame.
                # The rest go again in pieces of at most half the size that just failed.
                budget_bytes = int(sizes[refused].sum()) // 2
                rest = np.sort(np.concatenate([refused, *waiting]))
                waiting = deque(pieces(rest, sizes, budget_bytes))
        return sorted(too_large)

    def _count_partitions(self, topic: str, wanted: int) -> int:
        shape, refresh_at = self._shapes.get(topic, (None, 0.0))
        if shape is None or wanted >= shape.partitions or time.monotonic() >= refresh_at:
            known, shape = shape, self._broker.shape(topic)
            self._shapes[topic] = shape, time.monotonic() + REFRESH_S
            if known not in (None, shape):
                self.close()  # The client still believes in the old partitions.
        return shape.partitions
