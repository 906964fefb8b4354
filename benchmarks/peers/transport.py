"""The tuned confluent-kafka loop that every peer shares."""

import argparse
import gc
import json
import sys
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgpack
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer

STALL_SECONDS = 60
_CLOCK = {"start": 0.0, "end": 0.0}

Task = Callable[[argparse.Namespace], int]


def serve(learn: Task, score: Task) -> None:
    """Run a peer's process. A task returns the events that it took, which are printed.

    So is its CPU time from subscribing to the last batch's end, without loading or saving a model.
    """
    # A batch holds no cycles, and collecting while it is built would only slow the peer.
    gc.disable()
    parser = argparse.ArgumentParser()
    parser.add_argument("task", choices=["learn", "score"])
    parser.add_argument("--servers", required=True)
    parser.add_argument("--source", required=True, help="the topic to read")
    parser.add_argument("--sink", help="the topic for predictions")
    parser.add_argument("--events", type=int, required=True)
    parser.add_argument("--batch-events", type=int, default=10_000)
    parser.add_argument("--model", help="the file that learning writes and scoring reads")
    parser.add_argument("--classes", nargs="+")
    parser.add_argument("--ngrams", type=int, default=1)
    parser.add_argument("--driver", default="confluent")
    args = parser.parse_args()
    events = {"learn": learn, "score": score}[args.task](args)
    print(json.dumps({"events": events, "seconds": _CLOCK["end"] - _CLOCK["start"]}))


def decoded(args: argparse.Namespace) -> Iterator[list[dict[str, Any]]]:
    for batch in batches(args.servers, args.source, args.events, args.batch_events):
        yield [msgpack.unpackb(message.value()) for message in batch]


def publish(args: argparse.Namespace, predict: Callable[[list[Any]], Iterable[tuple[str, float]]]) -> int:
    """Answer every event with the label and the probability that `predict` gives."""
    publisher, pack, count = Publisher(args.servers, args.sink), msgpack.Packer().pack, 0
    for events in decoded(args):
        publisher.deliver(
            pack({"id": event["id"], "label": label, "probability": probability})
            for event, (label, probability) in zip(events, predict(events), strict=True)
        )
        count += len(events)
    return count


def batches(servers: str, topic: str, events: int, batch_events: int) -> Iterator[list[Message]]:
    """The topic's first `events` messages. A batch is committed once the caller has finished with it."""
    consumer = Consumer(
        {
            "bootstrap.servers": servers,
            "group.id": uuid.uuid4().hex,
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
            # By default a full prefetch queue stops fetching for a whole second.
            "fetch.queue.backoff.ms": 10,
            "fetch.wait.max.ms": 250,
            "socket.nagle.disable": True,
        }
    )
    consumer.subscribe([topic])
    _CLOCK["start"] = time.process_time()
    deadline = time.monotonic() + STALL_SECONDS
    try:
        while events:
            # Asking for more than is left would wait out the timeout.
            if batch := consumer.consume(min(batch_events, events), timeout=5):
                yield batch
                _CLOCK["end"] = time.process_time()
                consumer.commit(asynchronous=True)
                events -= len(batch)
                deadline = time.monotonic() + STALL_SECONDS
            elif time.monotonic() > deadline:
                sys.exit(f"{topic} is {events:,} messages short.")
    finally:
        consumer.close()


class Publisher:
    def __init__(self, servers: str, topic: str) -> None:
        self._topic = topic
        self._failures: list[KafkaError] = []
        self._producer = Producer(
            {
                "bootstrap.servers": servers,
                "enable.idempotence": True,
                "queue.buffering.max.messages": 0,
                "socket.nagle.disable": True,
                "linger.ms": 50,
                "batch.size": 512 << 10,
                # A Python call for each delivered message would cost as much as producing it.
                "delivery.report.only.error": True,
                "on_delivery": lambda error, _: self._failures.append(error),
            }
        )

    def deliver(self, values: Iterable[bytes], partition: int = -1) -> None:
        """Return once the broker has acknowledged every value."""
        produce, topic = self._producer.produce, self._topic
        for value in values:
            produce(topic, value, None, partition)
        if self._producer.flush(STALL_SECONDS) or self._failures:
            raise KafkaException(self._failures[0] if self._failures else "delivery timed out")
