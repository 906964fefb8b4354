"""The topics that every contender reads, and the checks on what it wrote."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

import msgpack
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from tests.waiting import wait_for

from .peers.transport import Publisher, batches

PARTITIONS = 12
_PREDICTIONS_CHECKED = 100_000


def verify(what: str, count: float, expected: int) -> None:
    if count != expected:
        raise RuntimeError(f"Counted {count:,} {what}, and there should be {expected:,}.")


@dataclass(frozen=True)
class Stream:
    """`<name>.labeled` and `<name>.events` hold `events` msgpack events: the rows, over and over."""

    servers: str
    name: str
    rows: list[dict[str, Any]]
    events: int
    per_message: int
    admin: AdminClient

    @contextmanager
    def topic(self, name: str) -> Iterator[str]:
        self.admin.create_topics([NewTopic(name, PARTITIONS)])[name].result()
        wait_for(lambda: name in self.admin.list_topics(timeout=30).topics, 30, name)
        yield name
        self.admin.delete_topics([name])[name].result()

    def verify_length(self, topic: str, events: int) -> None:
        latest = {TopicPartition(topic, partition): OffsetSpec.latest() for partition in range(PARTITIONS)}
        ends = [end.result().offset for end in self.admin.list_offsets(latest).values()]
        verify(f"messages in {topic}", sum(ends), events // self.per_message)

    def accuracy(self, topic: str, events: int) -> float:
        """The share of the first predictions that is right."""
        right = []
        for batch in batches(
            self.servers, topic, min(events, _PREDICTIONS_CHECKED) // self.per_message, 10_000
        ):
            for answers in map(msgpack.unpackb, (message.value() for message in batch)):
                for answer in answers if self.per_message > 1 else [answers]:
                    right.append(
                        answer["label"] == self.rows[int(answer["id"][1:]) % len(self.rows)]["label"]
                    )
        return sum(right) / len(right)

    def fill(self, topic: str, rows: list[dict[str, Any]]) -> None:
        publisher, pack = Publisher(self.servers, topic), msgpack.Packer().pack
        events = ({"id": f"e{i}", **rows[i % len(rows)]} for i in range(self.events))
        lists = iter(lambda: list(islice(events, self.per_message)), [])
        messages = map(pack, lists if self.per_message > 1 else events)
        # Left to itself, the client would fill only some of the partitions.
        parts = iter(lambda: list(islice(messages, 5000 // self.per_message)), [])
        for number, part in enumerate(parts):
            publisher.deliver(part, number % PARTITIONS)


@contextmanager
def published(
    servers: str, rows: list[dict[str, Any]], events: int, per_message: int = 1
) -> Iterator[Stream]:
    admin = AdminClient({"bootstrap.servers": servers})
    stream = Stream(servers, f"bench-{uuid.uuid4().hex[:8]}", rows, events, per_message, admin)
    with (
        stream.topic(f"{stream.name}.labeled") as labeled,
        stream.topic(f"{stream.name}.events") as unlabeled,
    ):
        stream.fill(labeled, rows)
        stream.fill(unlabeled, [{key: value for key, value in row.items() if key != "label"} for row in rows])
        yield stream
