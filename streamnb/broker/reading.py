"""Reading a topic outside any consumer group."""

from collections.abc import Generator
from contextlib import closing

from .gaps import bridged, reached
from .protocol import Batch, Broker, MissingTopicError, Offsets, OutOfRangeError, Reassigned


def read(
    broker: Broker, topic: str, starts: Offsets, ends: Offsets | None, wait_s: float = 0.2
) -> Generator[Batch, None, None]:
    """Batches from `starts` on, until `ends` or for ever. An idle topic gives empty ones.

    Offsets that the topic no longer has are passed over.
    """
    positions = dict(starts)
    with closing(broker.consumer(topic, None)) as consumer:
        while ends is None or not reached(positions, ends):
            try:
                batch = consumer.poll(10_000, wait_s)
            except Reassigned as change:
                positions = {partition: positions.get(partition, 0) for partition in change.partitions}
                consumer.seek(positions)
            except OutOfRangeError:
                if not (bounds := broker.topic(topic)):
                    raise MissingTopicError(broker.address, topic) from None
                positions = bridged(bounds, positions)
                ends = ends and bridged(bounds, ends)
                consumer.seek(positions)
            else:
                positions |= batch.next_offsets
                yield batch
