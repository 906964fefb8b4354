"""Topics, reading and sending with kafka-python."""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import repeat
from operator import attrgetter
from typing import Any

import kafka
from kafka import OffsetAndMetadata, TopicPartition, errors
from kafka.admin import OffsetSpec
from kafka.future import Future

from ....config.kafka import KafkaConfig
from ....errors import StreamnbError
from ...batching import MessageColumns
from ...protocol import Consumer, NotedOffsets, Offsets, Producer, Resource
from ..broker import KafkaBroker, TopicShape
from ..consumer import KafkaConsumer, RecordReader
from ..errors import TOO_LARGE, UNKNOWN_TOPIC
from ..producer import KafkaProducer, Placement
from ..settings import MAX_REQUEST_BYTES, REFRESH_S, TIMEOUT_S, consumer_settings
from .client import KafkaPythonConnector

_NO_VALUE = object()


class KafkaPythonBroker(KafkaBroker):
    def __init__(self, config: KafkaConfig) -> None:
        super().__init__(config, "kafka-python")
        self.connector = KafkaPythonConnector(self.reporter)
        self._client: Any = None

    def consumer(self, topic: str, group: str | None) -> Consumer:
        return KafkaPythonConsumer(self, topic, group)

    def producer(self) -> Producer:
        return KafkaPythonProducer(self)

    def close(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            client.close()

    @contextmanager
    def _admin(self, doing: str) -> Iterator[Any]:
        if self._client is None:
            self._client = self.connector.open(kafka.KafkaAdminClient, request_timeout_ms=TIMEOUT_S * 1000)
        with self.connector.translated(doing):
            yield self._client

    def _describe(self, topic: str) -> TopicShape | None:
        with self._admin(f"look up topic {topic}") as admin:
            (found,) = admin.describe_topics([topic])
            if found["error_code"] == UNKNOWN_TOPIC:
                return None
            if found["error_code"]:
                raise errors.for_code(found["error_code"])()
        topic_id = uuid.UUID(str(found["topic_id"])).bytes if found.get("topic_id") else b""
        replication = min(len(partition["replica_nodes"]) for partition in found["partitions"])
        return TopicShape(topic_id, len(found["partitions"]), replication)

    def _offsets(self, topic: str, partitions: int, at_end: bool) -> Offsets:
        spec = OffsetSpec.LATEST if at_end else OffsetSpec.EARLIEST
        specs = {TopicPartition(topic, partition): spec for partition in range(partitions)}
        with self._admin(f"list the offsets of topic {topic}") as admin:
            results = admin.list_partition_offsets(specs, "read_committed", timeout_ms=TIMEOUT_S * 1000)
        return dict(sorted((place.partition, found.offset) for place, found in results.items()))

    def _create(self, topic: str) -> None:
        with self._admin(f"create topic {topic}") as admin, suppress(errors.TopicAlreadyExistsError):
            admin.create_topics({topic: {"num_partitions": self.config.partitions}})

    def _rights(self, kind: Resource, name: str) -> set[str]:
        with self._admin(f"describe {kind} {name}") as admin:
            found = (
                admin.describe_topics([name])[0]
                if kind == "topic"
                else admin.describe_groups([name], include_authorized_operations=True)[name]
            )
        return set(found.get("authorized_operations") or ())

    def _committed(self, group: str, topic: str, partitions: int) -> NotedOffsets:
        with self._admin(f"read the offsets of group {group}") as admin:
            found = admin.list_group_offsets({group: [TopicPartition(topic, p) for p in range(partitions)]})
        return {
            place.partition: (commit.offset, commit.metadata or "") for place, commit in found[group].items()
        }


class KafkaPythonConsumer(KafkaConsumer, kafka.ConsumerRebalanceListener):  # type: ignore[misc]
    """The `on_partitions_` methods run on the client's thread, but only while ours waits in `poll` or `close`."""

    reader = RecordReader(
        attrgetter("value"),
        attrgetter("key"),
        attrgetter("partition"),
        attrgetter("offset"),
        attrgetter("timestamp"),
        lambda records: [record.headers or None for record in records],
    )

    def __init__(self, broker: KafkaPythonBroker, topic: str, group: str | None) -> None:
        super().__init__(broker, topic, group)
        self._connector = broker.connector
        self._generation = self._stranded_polls = 0
        self._last_commit: dict[Any, Any] = {}
        self._client = broker.connector.open(
            kafka.KafkaConsumer,
            group_id=group,
            auto_offset_reset="none",
            metadata_max_age_ms=REFRESH_S * 1000,
            **consumer_settings(broker.config),
        )
        if group is not None:
            self._subscribe()

    def _subscribe(self) -> None:
        self._generation = self._stranded_polls = 0
        self._client.subscribe([self._topic], listener=self)

    def _rejoin_if_stranded(self) -> None:
        """The client never finishes a rebalance for new partitions if a poll ends in the middle of it."""
        joined = self._client.group_metadata().generation_id not in (-1, self._generation)
        self._stranded_polls = self._stranded_polls + 1 if joined else 0
        if self._stranded_polls > 4:
            self._client.unsubscribe()
            self._subscribe()

    def on_partitions_revoked(self, _: Any) -> None:
        self._on_revoke()

    def on_partitions_assigned(self, places: Any) -> None:
        self._on_assign(place.partition for place in places)
        self._last_commit = {}
        self._generation, self._stranded_polls = self._client.group_metadata().generation_id, 0
        self._read_from({})

    def _fetch(self, max_messages: int, wait_s: float) -> None:
        with self._connector.translated(self._doing):
            if self._assigned is None:
                self._rejoin_if_stranded()
                # The client starts joining all over again if the answer comes between two polls.
                wait_s = max(wait_s, 0.25)
            try:
                for place, records in self._client.poll(wait_s * 1000, max_messages).items():
                    self._add(place.partition, records, records[-1].offset + 1)
                self._pass_gaps()
            except errors.OffsetOutOfRangeError as error:
                raise self._out_of_range(next(iter(error.args[0])).partition) from None
            except errors.LogTruncationError as error:
                raise self._out_of_range(next(iter(error.divergent_offsets)).partition) from None
            except errors.CorruptRecordError:
                self.pause()
                raise StreamnbError(
                    f"{self._broker.address}: cannot {self._doing}: a message is damaged, or has a header "
                    "name that is not UTF-8. The confluent driver reads such headers: "
                    'install "streamnb[fast]".'
                ) from None

    def _pass_gaps(self) -> None:
        """Move past transaction markers and compacted gaps after the last record, as the client has."""
        reached = self._positions | {run.partition: run.next_offset for run in self._fetched}
        for partition, offset in reached.items() if self._reading else ():
            place = TopicPartition(self._topic, partition)
            if offset < (self._client.highwater(place) or 0):
                self._add(partition, [], self._client.position(place, 0) or 0)

    def _read_from(self, next_offsets: Offsets) -> None:
        if self._group is None and next_offsets:
            self._client.assign([TopicPartition(self._topic, partition) for partition in next_offsets])
        for place in self._client.assignment():
            # Even a paused partition needs some position, or the client looks for one.
            self._client.seek(place, next_offsets.get(place.partition, 0))
            (self._client.resume if place.partition in next_offsets else self._client.pause)(place)

    def _commit(self, commits: NotedOffsets) -> None:
        commit = {
            TopicPartition(self._topic, p): OffsetAndMetadata(offset, note, -1)
            for p, (offset, note) in commits.items()
        }
        self._last_commit |= commit
        with suppress(errors.KafkaError):
            self._client.commit_async(commit)

    def _close(self) -> None:
        # Closing does not wait for commits in flight.
        if self._last_commit and self._assigned:
            with suppress(errors.KafkaError):
                self._client.commit(self._last_commit, timeout_ms=3000)
        with suppress(errors.KafkaError):
            self._client.close(autocommit=False, timeout_ms=3000)


class _Tombstones(kafka.Serializer):  # type: ignore[misc]
    """The client refuses a message with neither key nor value, unless the None comes from a serializer."""

    def serialize(self, topic: str, headers: Any, data: Any) -> Any:
        return None if data is _NO_VALUE else data


class _QuietlyFlushingProducer(kafka.KafkaProducer):  # type: ignore[misc]
    def flush(self, timeout: float | None = None) -> None:
        # It raises when a batch is split or late, even inside `close`, which then leaves the client sending.
        with suppress(errors.KafkaError):
            super().flush(timeout)


class KafkaPythonProducer(KafkaProducer):
    """A message that is too large makes the client fail all others in flight, even those that arrive.

    So a message larger than any that its topic has accepted travels alone.
    """

    def __init__(self, broker: KafkaPythonBroker) -> None:
        super().__init__(broker)
        self._connector = broker.connector
        self._client: Any = None
        self._accepted_bytes: dict[str, int] = {}

    def _deliver(self, topic: str, messages: MessageColumns, placement: Placement) -> list[int]:
        partitions = [partition for partition, run in placement for _ in messages.values[run]]
        keys, headers = messages.keys or repeat(None), messages.headers or repeat(None)
        rows = list(zip(messages.values, keys, headers, partitions, strict=False))
        sizes = messages.sizes()
        accepted_bytes = self._accepted_bytes.get(topic, 1000)
        refused: list[int] = []
        start = 0
        with self._connector.translated(f"write to topic {topic}"):
            for index in (sizes > accepted_bytes).nonzero()[0].tolist():
                if sizes[index] > accepted_bytes:
                    refused += self._deliver_rows(topic, rows, start, index)
                    if self._deliver_rows(topic, rows, index, index + 1):
                        refused.append(index)
                    else:
                        self._accepted_bytes[topic] = accepted_bytes = int(sizes[index])
                    start = index + 1
            return refused + self._deliver_rows(topic, rows, start, len(rows))

    def _deliver_rows(self, topic: str, rows: list[Any], start: int, stop: int) -> list[int]:
        if start == stop:
            return []
        client = self._client = self._client or self._connect()
        futures = []
        for value, key, headers, partition in rows[start:stop]:
            # The client cannot send a header without a value.
            filled = [(name, content or b"") for name, content in headers] if headers else None
            try:
                future = client.send(topic, _NO_VALUE if value is None else value, key, filled, partition)
            except errors.MessageSizeTooLargeError as error:
                future = Future().failure(error)
            except ValueError as error:
                raise errors.StaleMetadata(str(error)) from None
            futures.append(future)
        deadline = time.monotonic() + TIMEOUT_S
        while not all(map(attrgetter("is_done"), futures)):
            if time.monotonic() > deadline:
                raise errors.KafkaTimeoutError("no answer")
            client.flush(0.25)
        failures = {index: f.exception for index, f in enumerate(futures, start) if f.exception is not None}
        for failure in failures.values():
            if getattr(failure, "errno", None) not in TOO_LARGE:
                raise failure
        if failures:
            self.close()  # It would refuse all further messages too.
        return list(failures)

    def _connect(self) -> Any:
        return self._connector.open(
            _QuietlyFlushingProducer,
            value_serializer=_Tombstones(),
            max_request_size=MAX_REQUEST_BYTES,
            max_block_ms=TIMEOUT_S * 1000,
            batch_size=256 << 10,
            # Every send ends in a flush, which does not linger.
            linger_ms=50,
            # Also how long a new client sleeps before its first send.
            retry_backoff_ms=25,
        )

    def close(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            client.close(timeout=0)
