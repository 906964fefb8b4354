"""Topics, reading and sending with confluent-kafka."""

import struct
import threading
import time
from collections import Counter, deque
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from itertools import count, groupby, repeat
from operator import length_hint
from typing import Any, TypeVar

import confluent_kafka as ck
from confluent_kafka import KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec  # type: ignore[attr-defined]

from ....config.kafka import KafkaConfig
from ....errors import StreamnbError
from ...batching import MAX_BATCH_BYTES, MessageColumns
from ...protocol import Consumer, Headers, NotedOffsets, Offsets, Producer, Resource
from ..broker import KafkaBroker, TopicShape
from ..consumer import KafkaConsumer, RecordReader
from ..errors import TOO_LARGE, TOPIC_EXISTS, UNKNOWN_TOPIC
from ..producer import KafkaProducer, Placement
from ..settings import MAX_REQUEST_BYTES, REFRESH_S, TIMEOUT_S, consumer_settings
from .client import ConfluentConnector

T = TypeVar("T")
_CHUNK = 1000
"""Messages taken from the client at once: few enough to stay in the CPU's cache while they are sorted out."""


class ConfluentBroker(KafkaBroker):
    def __init__(self, config: KafkaConfig) -> None:
        super().__init__(config, "confluent")
        self._connector = ConfluentConnector(self.reporter)
        self._client: AdminClient | None = None
        self._offset_readers: dict[str, ck.Consumer] = {}

    def consumer(self, topic: str, group: str | None) -> Consumer:
        return ConfluentConsumer(self, topic, group)

    def producer(self) -> Producer:
        return ConfluentProducer(self)

    def close(self) -> None:
        self._client = None
        while self._offset_readers:
            self._offset_readers.popitem()[1].close()

    def _admin(self) -> AdminClient:
        if self._client is None:
            self._client = self._connector.open(AdminClient, {"socket.timeout.ms": TIMEOUT_S * 1000})
        else:
            self._client.poll(0)  # Runs the error callback for what happened before this request.
        self._connector.forget()
        return self._client

    def _results(self, doing: str, futures: dict[Any, Future[T]], harmless: int = 0) -> dict[Any, T]:
        """Wait for every answer, leaving out those that failed with the code `harmless`."""
        deadline = time.monotonic() + TIMEOUT_S
        while wait(futures.values(), 0.05).not_done:
            if self._client is not None:
                self._client.poll(0)
            self._connector.check(doing)
            if self._connector.all_down:
                deadline = min(deadline, time.monotonic() + 1.5)
            if time.monotonic() > deadline:
                raise self._connector.error(doing)
        errors = {key: future.exception() for key, future in futures.items()}
        for error in errors.values():
            if error and error.args[0].code() != harmless:
                raise self._connector.error(doing, error.args[0])
        return {key: future.result() for key, future in futures.items() if not errors[key]}

    def _describe(self, topic: str) -> TopicShape | None:
        futures = self._admin().describe_topics(ck.TopicCollection([topic]))
        found = self._results(f"look up topic {topic}", futures, UNKNOWN_TOPIC).get(topic)
        if found is None:
            return None
        halves = found.topic_id.get_most_significant_bits(), found.topic_id.get_least_significant_bits()
        replication = min(len(partition.replicas) for partition in found.partitions)
        return TopicShape(struct.pack(">qq", *halves), len(found.partitions), replication)

    def _offsets(self, topic: str, partitions: int, at_end: bool) -> Offsets:
        spec = OffsetSpec.latest() if at_end else OffsetSpec.earliest()  # type: ignore[no-untyped-call]
        specs = {TopicPartition(topic, partition): spec for partition in range(partitions)}
        futures = self._admin().list_offsets(specs, isolation_level=ck.IsolationLevel.READ_COMMITTED)
        results = self._results(f"list the offsets of topic {topic}", futures)
        return dict(sorted((place.partition, found.offset) for place, found in results.items()))

    def _create(self, topic: str) -> None:
        futures = self._admin().create_topics([NewTopic(topic, self.config.partitions)])
        self._results(f"create topic {topic}", futures, TOPIC_EXISTS)

    def _rights(self, kind: Resource, name: str) -> set[str]:
        admin = self._admin()
        futures = (
            admin.describe_topics(ck.TopicCollection([name]), include_authorized_operations=True)
            if kind == "topic"
            else admin.describe_consumer_groups([name], include_authorized_operations=True)
        )
        allowed = self._results(f"describe {kind} {name}", futures)[name].authorized_operations
        return {operation.name for operation in allowed or ()}

    def _committed(self, group: str, topic: str, partitions: int) -> NotedOffsets:
        doing = f"read the offsets of group {group}"
        # librdkafka's admin call for this crashes the process while the group's coordinator starts or moves.
        # A consumer that never subscribes can ask without joining the group.
        if group not in self._offset_readers:
            settings = {"group.id": group, "enable.auto.commit": False}
            self._offset_readers[group] = self._connector.open(ck.Consumer, settings)
        reader, deadline = self._offset_readers[group], time.monotonic() + TIMEOUT_S
        while True:
            try:
                places = reader.committed([TopicPartition(topic, p) for p in range(partitions)], 1)
                break
            except ck.KafkaException as failure:
                # A denial comes from `poll`, while the request itself only times out.
                notice = reader.poll(0)
                error = failure.args[0] if notice is None else notice.error()
                if (error and error.code() > 0) or time.monotonic() > deadline:
                    raise self._connector.error(doing, error) from None
            time.sleep(0.05)
        for place in places:
            if place.error:
                raise self._connector.error(doing, place.error)
        return {place.partition: (place.offset, place.metadata or "") for place in places}


def _all_headers(records: list[Any]) -> list[Headers | None]:
    # The client fails on a header name that is not UTF-8. Such a message counts as having no headers.
    headers: list[Any] = []
    reader = map(ck.Message.headers, records)
    while len(headers) < len(records):
        try:
            headers.extend(reader)
        except (UnicodeError, SystemError):
            # It keeps the half-made list, which would crash the interpreter if it were read again.
            records[len(headers)].set_headers(None)
            headers.append(None)
    return headers


class ConfluentConsumer(KafkaConsumer):
    reader = RecordReader(
        ck.Message.value,
        ck.Message.key,
        ck.Message.partition,
        ck.Message.offset,
        lambda record: record.timestamp()[1],
        _all_headers,
    )

    def __init__(self, broker: KafkaBroker, topic: str, group: str | None) -> None:
        super().__init__(broker, topic, group)
        settings = consumer_settings(broker.config) | {
            # The client insists on a name even where it joins nothing.
            "group.id": group or "streamnb-reader",
            "partition.assignment.strategy": "range",
            "enable.auto.offset.store": False,
            "auto.offset.reset": "error",
            # The end-of-partition event is what carries a position past markers and compacted gaps.
            "enable.partition.eof": True,
            "topic.metadata.refresh.interval.ms": REFRESH_S * 1000,
            "fetch.wait.max.ms": 250,
            "fetch.queue.backoff.ms": 10,
            "queued.max.messages.kbytes": 2 * MAX_BATCH_BYTES >> 10,
        }
        self._connector = ConfluentConnector(broker.reporter)
        self._failure: KafkaError | None = None
        self._client = self._connector.open(ck.Consumer, settings)
        if group is not None:
            self._subscribe()

    def _subscribe(self) -> None:
        self._client.subscribe([self._topic], on_assign=self._assign, on_revoke=lambda *_: self._on_revoke())

    def _assign(self, client: ck.Consumer, places: list[TopicPartition]) -> None:
        self._on_assign(place.partition for place in places)
        client.assign([])  # Fetch nothing until `seek`.

    def _fetch(self, max_messages: int, wait_s: float) -> None:
        with self._connector.translated(self._doing):
            # One call for many messages would wait out its whole timeout for the last of them.
            events = self._client.consume(1, wait_s)
            room, room_bytes, asked = max_messages, MAX_BATCH_BYTES, 1
            while events:
                room -= len(events)
                room_bytes -= self._keep(events)
                if len(events) < asked or min(room, room_bytes) <= 0 or not self._reading:
                    break
                asked = min(room, _CHUNK)
                events = self._client.consume(asked, 0)
        failure, self._failure = self._failure, None
        if failure is not None:
            raise self._connector.error(self._doing, failure)
        self._connector.check(self._doing)

    def _keep(self, events: list[Any]) -> int:
        """Queue the messages, and return their size. Among them are notices: events that hold an error."""
        start = size_bytes = 0
        # Notices are rare, and this is the quickest way to see that there is none.
        mixed = any(map(ck.Message.error, events))
        notices = [at for at, event in enumerate(events) if event.error()] if mixed else []
        for stop in [*notices, len(events)]:
            for partition, same in groupby(events[start:stop], self.reader.partition):
                records = list(same)
                size_bytes += self._add(partition, records, records[-1].offset() + 1)
            if stop < len(events):
                self._heed(events[stop])
            start = stop + 1
        return size_bytes

    def _heed(self, notice: Any) -> None:
        code = notice.error().code()
        if code == KafkaError._PARTITION_EOF:
            self._add(notice.partition(), [], notice.offset())
        elif code in (KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION):
            if self._reading:
                raise self._out_of_range(notice.partition())
        elif code in (KafkaError._BAD_MSG, KafkaError._BAD_COMPRESSION, KafkaError._NOT_IMPLEMENTED):
            # The client would go on past what it cannot decode.
            self.pause()
            raise StreamnbError(str(self._connector.error(self._doing, notice.error())))
        elif code > 0 and (self._group or code != KafkaError.GROUP_AUTHORIZATION_FAILED):
            # Raised only after the rest of this fetch is queued. A negative code is the client's, and it recovers.
            self._failure = notice.error()

    def _read_from(self, next_offsets: Offsets) -> None:
        # Unlike seek and pause, assign works in every state, and drops all that was fetched.
        with self._connector.translated(self._doing):
            self._client.assign([TopicPartition(self._topic, *place) for place in next_offsets.items()])

    def _commit(self, commits: NotedOffsets) -> None:
        places = [TopicPartition(self._topic, p, offset, note) for p, (offset, note) in commits.items()]
        with suppress(KafkaException):
            self._client.commit(offsets=places, asynchronous=True)

    def _close(self) -> None:
        def close() -> None:
            with suppress(KafkaException):
                self._client.close()

        # The call has no timeout, and waits minutes for a broker that has gone silent.
        closing = threading.Thread(target=close, name="streamnb-close", daemon=True)
        closing.start()
        closing.join(TIMEOUT_S)


class ConfluentProducer(KafkaProducer):
    def __init__(self, broker: KafkaBroker) -> None:
        super().__init__(broker)
        self._connector = ConfluentConnector(broker.reporter)
        self._client: ck.Producer | None = None
        self._failures: list[tuple[int | None, KafkaError, ck.Message | None]] = []
        """Each failed message's index if known, its error, and the message if the client had taken it."""

    def _connect(self) -> ck.Producer:
        settings = {
            "enable.idempotence": True,
            "partitioner": "murmur2_random",
            "message.timeout.ms": TIMEOUT_S * 1000,
            "message.max.bytes": MAX_REQUEST_BYTES,
            "batch.size": 512 << 10,
            "queue.buffering.max.messages": 0,
            # Every send ends in a flush, which does not linger.
            "linger.ms": 50,
            "delivery.report.only.error": True,
            "on_delivery": partial(_report, self._failures, None),
        }
        return self._connector.open(ck.Producer, settings)

    def _deliver(self, topic: str, messages: MessageColumns, placement: Placement) -> list[int]:
        doing = f"write to topic {topic}"
        self._failures.clear()
        self._connector.forget()
        with self._connector.translated(doing):
            if self._client is None:
                self._client = self._connect()
                # Connecting now often spares the half second that the client waits for its producer id.
                self._client.list_topics(topic, TIMEOUT_S)
            for partition, run in placement:
                self._produce(self._client, topic, -1 if partition is None else partition, messages, run)
            deadline = time.monotonic() + TIMEOUT_S + 1
            while self._client.flush(0.1):
                self._connector.check(doing)
                if time.monotonic() > deadline:
                    raise self._connector.error(doing)
        for _, error, _ in self._failures:
            if error.code() not in TOO_LARGE:
                raise self._connector.error(doing, error)
        return self._refused(messages) if self._failures else []

    def _produce(self, client: Any, topic: str, partition: int, messages: MessageColumns, run: slice) -> None:
        def produce(value: bytes | None, key: bytes | None, headers: Headers | None, index: int) -> None:
            if headers:
                report = partial(_report, self._failures, index)
                client.produce(topic, value, key, partition, report, headers=list(headers))
            else:
                client.produce(topic, value, key, partition)

        values = messages.values[run]
        unsent = iter(values)
        keys = messages.keys[run] if messages.keys else repeat(None)
        if messages.headers:
            calls = map(produce, unsent, keys, messages.headers[run], count(run.start))
        else:
            # This loop runs in C, and costs less than the client's own produce_batch.
            calls = map(client.produce, repeat(topic), unsent, keys, repeat(partition))
        while length_hint(unsent):
            try:
                deque(calls, maxlen=0)
            except (BufferError, KafkaException) as error:
                # A full queue is treated like a full batch: the message goes again with fewer others.
                full = isinstance(error, BufferError)
                cause = KafkaError(KafkaError.MSG_SIZE_TOO_LARGE) if full else error.args[0]
                self._failures.append((run.start + len(values) - length_hint(unsent) - 1, cause, None))

    def _refused(self, messages: MessageColumns) -> list[int]:
        """The failures' indices. A message without headers is sent with none, for speed, and found by content."""
        refused = {index for index, _, _ in self._failures if index is not None}
        unplaced = [sent for index, _, sent in self._failures if index is None and sent is not None]
        contents = Counter((sent.key(), sent.value()) for sent in unplaced)
        for index, content in enumerate(zip(messages.keys or repeat(None), messages.values, strict=False)):
            has_headers = messages.headers and messages.headers[index]
            if contents[content] and index not in refused and not has_headers:
                contents[content] -= 1
                refused.add(index)
        if contents.total():
            raise self._connector.error("tell which messages were too large")
        return sorted(refused)

    def close(self) -> None:
        if self._client is not None:
            self._client.purge()
            self._client.flush(0)
            self._client = None


def _report(failures: list[Any], index: int | None, error: KafkaError, message: ck.Message) -> None:
    failures.append((index, error, message))
