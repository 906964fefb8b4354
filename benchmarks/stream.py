"""One round's topics, which every contender reads, and the checks on what it wrote."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import msgpack
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from tests.waiting import wait_for

from .data import Example
from .peers.transport import Publisher, batches

PARTITIONS = 12


def verify(what: str, count: float, expected: int) -> None:
    if count != expected:
        raise RuntimeError(f"Counted {count:,} {what}, and there should be {expected:,}.")


@dataclass(frozen=True)
class Stream:
    """`<name>.labeled` and `<name>.events` hold the examples, one msgpack event a message."""

    servers: str
    name: str
    examples: list[Example]
    admin: AdminClient

    @property
    def events(self) -> int:
        return len(self.examples)

    def create_topic(self, suffix: str) -> str:
        topic = f"{self.name}.{suffix}"
        self.admin.create_topics([NewTopic(topic, PARTITIONS)])[topic].result()
        wait_for(lambda: topic in self.admin.list_topics(timeout=30).topics, 30, topic)
        return topic

    def verify_length(self, topic: str) -> None:
        latest = {TopicPartition(topic, partition): OffsetSpec.latest() for partition in range(PARTITIONS)}
        ends = [end.result().offset for end in self.admin.list_offsets(latest).values()]
        verify(f"messages in {topic}", sum(ends), self.events)

    def verify_predictions(self, topic: str) -> float:
        """Check that every event has one prediction, and return the share that is right."""
        self.verify_length(topic)
        labels = {}
        for batch in batches(self.servers, topic, self.events, 10_000):
            for message in batch:
                prediction = msgpack.unpackb(message.value())
                if prediction["label"] is not None and 0 < prediction["probability"] <= 1:
                    labels[prediction["id"]] = prediction["label"]
        verify(f"events answered in {topic}", len(labels), self.events)
        return sum(labels[f"e{i}"] == label for i, (label, _) in enumerate(self.examples)) / self.events


@contextmanager
def published(servers: str, examples: list[Example]) -> Iterator[Stream]:
    admin = AdminClient({"bootstrap.servers": servers})
    stream = Stream(servers, f"bench-{uuid.uuid4().hex[:8]}", examples, admin)
    Publisher(servers, stream.create_topic("labeled")).deliver(
        msgpack.packb({"id": f"e{i}", "label": label, "text": text})
        for i, (label, text) in enumerate(examples)
    )
    Publisher(servers, stream.create_topic("events")).deliver(
        msgpack.packb({"id": f"e{i}", "text": text}) for i, (_, text) in enumerate(examples)
    )
    yield stream
    topics = [topic for topic in admin.list_topics(timeout=30).topics if topic.startswith(stream.name)]
    for deletion in admin.delete_topics(topics).values():
        deletion.result()
