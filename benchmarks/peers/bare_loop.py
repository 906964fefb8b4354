"""The floor: learning only consumes, and scoring only consumes and produces."""

import argparse
import uuid
from collections.abc import Callable, Iterator

from .transport import Publisher, batches, serve

# As long as a short prediction.
REPLY = b"x" * 48


def values(args: argparse.Namespace) -> Iterator[list[bytes]]:
    if args.driver == "confluent":
        for batch in batches(args.servers, args.source, args.events, args.batch_events):
            yield [message.value() for message in batch]
        return
    from kafka import KafkaConsumer

    settings = {"auto_offset_reset": "earliest", "enable_auto_commit": False, "metrics_enabled": False}
    consumer = KafkaConsumer(
        args.source, bootstrap_servers=args.servers, group_id=uuid.uuid4().hex, **settings
    )
    left = args.events
    while left:
        batch = [
            record.value
            for records in consumer.poll(1000, min(left, args.batch_events)).values()
            for record in records
        ]
        left -= len(batch)
        yield batch
        consumer.commit_async()
    consumer.close()


def sender(args: argparse.Namespace) -> Callable[[list[bytes]], None]:
    if args.driver == "confluent":
        return Publisher(args.servers, args.sink).deliver
    from kafka import KafkaProducer

    producer = KafkaProducer(
        bootstrap_servers=args.servers, batch_size=512 << 10, linger_ms=50, metrics_enabled=False
    )
    turns = iter(range(1 << 60))

    def send(replies: list[bytes]) -> None:
        partition = next(turns) % len(producer.partitions_for(args.sink))
        for reply in replies:
            producer.send(args.sink, reply, partition=partition)
        producer.flush()

    return send


def learn(args: argparse.Namespace) -> int:
    return sum(map(len, values(args)))


def score(args: argparse.Namespace) -> int:
    send, count = sender(args), 0
    for batch in values(args):
        send([REPLY] * len(batch))
        count += len(batch)
    return count


if __name__ == "__main__":
    serve(learn, score)
