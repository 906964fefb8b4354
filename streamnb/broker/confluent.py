"""The confluent-kafka driver."""

import struct
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from functools import partial
from itertools import compress, count, groupby, repeat
from typing import Any, TypeVar

import confluent_kafka as ck
from confluent_kafka import KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec  # type: ignore[attr-defined]

from ..config.kafka import KafkaConfig
from ..errors import StreamnbError
from .batching import MAX_BATCH_BYTES, Outgoing
from .kafka_broker import REFRESH_S, TIMEOUT_S, KafkaBroker, Layout
from .kafka_consumer import Columns, KafkaConsumer, Run
from .kafka_errors import TOO_LARGE, TOPIC_EXISTS, UNKNOWN_TOPIC, Reporter, is_refusal
from .kafka_producer import MAX_REQUEST_BYTES, KafkaProducer, Shares
from .protocol import Consumer, Headers, Offsets, Producer

T = TypeVar("T")


class _Connection:
    """Makes one client, and keeps what its error callback says, which is where the causes are."""

    def __init__(self, config: KafkaConfig, reporter: Reporter) -> None:
        self._config = config
        self._reporter = reporter
        self.cause = ""
        self.all_down = False

    def open(self, kind: Callable[[dict[str, Any]], T], settings: dict[str, Any]) -> T:
        config, password = self._config, self._reporter.password
        settings = settings | {
            "bootstrap.servers": config.servers,
            "client.id": "streamnb",
            "allow.auto.create.topics": False,
            "socket.nagle.disable": True,
            "reconnect.backoff.max.ms": 1000,
            "security.protocol": config.security_protocol,
            "ssl.ca.location": config.ca_file,
            "ssl.certificate.location": config.cert_file,
            "ssl.key.location": config.key_file,
            "ssl.key.password": config.key_password and config.key_password.reveal(),
            "sasl.mechanism": config.username and config.sasl.upper(),
            "sasl.username": config.username,
            "sasl.password": password and password.reveal(),
        }
        settings = {name: value for name, value in settings.items() if value is not None}
        settings |= {name: value.reveal() for name, value in config.properties.items()}
        try:
            return kind(settings | {"logger": self._reporter, "error_cb": self._note})
        except (KafkaException, TypeError, ValueError) as error:
            cause = error.args[0].str() if isinstance(error, KafkaException) else str(error)
            raise self._reporter.bad_setting(f"the confluent driver refuses a setting: {cause}") from None

    def _note(self, error: KafkaError) -> None:
        if error.code() == KafkaError._ALL_BROKERS_DOWN:
            self.all_down = True
        elif not is_refusal(self.cause):
            self.cause = error.str()

    def forget(self) -> None:
        self.cause, self.all_down = "", False

    def check(self, doing: str) -> None:
        """The client retries a refused login or certificate for ever."""
        if self.cause and is_refusal(self.cause):
            raise self.error(doing)

    def error(self, doing: str, error: KafkaError | None = None) -> StreamnbError:
        cause = self.cause
        self.forget()
        # Negative codes are the client's own, such as a timeout, and say less than the last cause.
        if error is None or (error.code() < 0 and cause):
            return self._reporter.error(doing, None, cause or "no answer")
        return self._reporter.error(doing, error.code(), error.str())

    @contextmanager
    def translated(self, doing: str) -> Iterator[None]:
        try:
            yield
        except KafkaException as error:
            raise self.error(doing, error.args[0]) from None


class ConfluentBroker(KafkaBroker):
    def __init__(self, config: KafkaConfig) -> None:
        super().__init__(config, "confluent")
        self._connection = _Connection(config, self.reporter)
        self._client: AdminClient | None = None

    def consumer(self, topic: str, group: str | None) -> Consumer:
        return ConfluentConsumer(self, topic, group)

    def producer(self) -> Producer:
        return ConfluentProducer(self)

    def close(self) -> None:
        self._client = None

    def _admin(self) -> AdminClient:
        if self._client is None:
            self._connection.forget()
            self._client = self._connection.open(AdminClient, {"socket.timeout.ms": TIMEOUT_S * 1000})
        else:
            self._client.poll(0)
            self._connection.forget()
        return self._client

    def _results(self, doing: str, futures: dict[Any, Future[T]], harmless: int = 0) -> dict[Any, T]:
        """Wait for every answer, leaving out those that failed with the code `harmless`."""
        deadline = time.monotonic() + TIMEOUT_S
        while wait(futures.values(), 0.05).not_done:
            if self._client is not None:
                self._client.poll(0)
            self._connection.check(doing)
            if self._connection.all_down:
                deadline = min(deadline, time.monotonic() + 1.5)
            if time.monotonic() > deadline:
                raise self._connection.error(doing)
        errors = {key: future.exception() for key, future in futures.items()}
        for error in errors.values():
            if error and error.args[0].code() != harmless:
                raise self._connection.error(doing, error.args[0])
        return {key: future.result() for key, future in futures.items() if not errors[key]}

    def _describe(self, topic: str) -> Layout | None:
        futures = self._admin().describe_topics(ck.TopicCollection([topic]))
        found = self._results(f"look up topic {topic}", futures, UNKNOWN_TOPIC).get(topic)
        if found is None:
            return None
        halves = found.topic_id.get_most_significant_bits(), found.topic_id.get_least_significant_bits()
        replication = min(len(partition.replicas) for partition in found.partitions)
        return Layout(struct.pack(">qq", *halves), len(found.partitions), replication)

    def _bounds(self, topic: str, partitions: int) -> tuple[Offsets, Offsets]:
        def offsets(spec: Any) -> Offsets:
            specs = {TopicPartition(topic, partition): spec for partition in range(partitions)}
            futures = self._admin().list_offsets(specs, isolation_level=ck.IsolationLevel.READ_COMMITTED)
            results = self._results(f"list the offsets of topic {topic}", futures)
            return dict(sorted((place.partition, found.offset) for place, found in results.items()))

        return offsets(OffsetSpec.earliest()), offsets(OffsetSpec.latest())  # type: ignore[no-untyped-call]

    def _create(self, topic: str) -> None:
        futures = self._admin().create_topics([NewTopic(topic, self.config.partitions)])
        self._results(f"create topic {topic}", futures, TOPIC_EXISTS)

    def _committed(self, group: str, topic: str, partitions: int) -> Offsets:
        doing = f"read the offsets of group {group}"
        request = ck.ConsumerGroupTopicPartitions(
            group, [TopicPartition(topic, p) for p in range(partitions)]
        )
        places = self._results(doing, self._admin().list_consumer_group_offsets([request]))[
            group
        ].topic_partitions
        for place in places:
            if place.error:
                raise self._connection.error(doing, place.error)
        return {place.partition: place.offset for place in places}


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
    columns = Columns(
        ck.Message.value,
        ck.Message.key,
        ck.Message.partition,
        ck.Message.offset,
        lambda record: record.timestamp()[1],
        _all_headers,
    )

    def __init__(self, broker: KafkaBroker, topic: str, group: str | None) -> None:
        super().__init__(broker, topic, group)
        session_ms = round(broker.config.session_timeout_s * 1000)
        settings = {
            # The client insists on a name even where it joins nothing.
            "group.id": group or "streamnb-reader",
            "session.timeout.ms": session_ms,
            "heartbeat.interval.ms": min(1000, session_ms // 4),
            "max.poll.interval.ms": max(300_000, session_ms),
            "partition.assignment.strategy": "range",
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "auto.offset.reset": "error",
            "isolation.level": "read_committed",
            # The end-of-partition event is what carries a position past markers and compacted gaps.
            "enable.partition.eof": True,
            "topic.metadata.refresh.interval.ms": REFRESH_S * 1000,
            "fetch.wait.max.ms": 250,
            "fetch.queue.backoff.ms": 10,
            "fetch.max.bytes": MAX_BATCH_BYTES,
            "queued.max.messages.kbytes": 2 * MAX_BATCH_BYTES >> 10,
        }
        self._connection = _Connection(broker.config, broker.reporter)
        self._failure: KafkaError | None = None
        self._client = self._connection.open(ck.Consumer, settings)
        if group is not None:
            self._client.subscribe([topic], on_assign=self._assign, on_revoke=lambda *_: self._on_revoke())

    def _assign(self, client: ck.Consumer, places: list[TopicPartition]) -> None:
        self._on_assign(place.partition for place in places)
        client.assign([])

    def _fetch(self, max_messages: int, wait_s: float) -> None:
        with self._connection.translated(self._doing):
            # One call for many messages would wait out its whole timeout for the last of them.
            events = self._client.consume(1, wait_s)
            if events and max_messages > 1:
                self._keep(events)
                events = self._client.consume(min(max_messages - 1, 1_000_000), 0)
            self._keep(events)
        failure, self._failure = self._failure, None
        if failure is not None:
            raise self._connection.error(self._doing, failure)
        self._connection.check(self._doing)

    def _keep(self, events: list[Any]) -> None:
        """Messages come mixed with notices, which carry an error."""
        start = 0
        for stop in [*compress(count(), map(ck.Message.error, events)), len(events)]:
            for partition, same in groupby(events[start:stop], self.columns.partition):
                records = list(same)
                self._fetched.append(Run(partition, records, records[-1].offset() + 1))
            if stop < len(events):
                self._heed(events[stop])
            start = stop + 1

    def _heed(self, notice: Any) -> None:
        code = notice.error().code()
        if code == KafkaError._PARTITION_EOF:
            self._fetched.append(Run(notice.partition(), [], notice.offset()))
        elif code in (KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION):
            if self._reading:
                raise self._out_of_range(notice.partition())
        elif code in (KafkaError._BAD_MSG, KafkaError._BAD_COMPRESSION, KafkaError._NOT_IMPLEMENTED):
            # The client would go on past what it cannot decode.
            self.pause()
            raise StreamnbError(str(self._connection.error(self._doing, notice.error())))
        elif code > 0 and (self._group or code != KafkaError.GROUP_AUTHORIZATION_FAILED):
            # Raised once the messages behind it are kept. Negative codes pass by themselves.
            self._failure = notice.error()

    def _read_from(self, next_offsets: Offsets) -> None:
        # Unlike seek and pause, assign works in every state, and drops all that was fetched.
        with self._connection.translated(self._doing):
            self._client.assign(self._places(next_offsets))

    def _commit(self, next_offsets: Offsets) -> None:
        with suppress(KafkaException):
            self._client.commit(offsets=self._places(next_offsets), asynchronous=True)

    def _close(self) -> None:
        with suppress(KafkaException):
            self._client.close()

    def _places(self, next_offsets: Offsets) -> list[TopicPartition]:
        return [TopicPartition(self._topic, partition, offset) for partition, offset in next_offsets.items()]


class ConfluentProducer(KafkaProducer):
    def __init__(self, broker: KafkaBroker) -> None:
        super().__init__(broker)
        self._connection = _Connection(broker.config, broker.reporter)
        self._client: ck.Producer | None = None
        self._failures: list[tuple[int | None, KafkaError, ck.Message | None]] = []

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
        return self._connection.open(ck.Producer, settings)

    def _deliver(self, topic: str, messages: Outgoing, shares: Shares) -> list[int]:
        doing = f"write to topic {topic}"
        if self._client is None:
            self._client = self._connect()
        self._failures.clear()
        self._connection.forget()
        with self._connection.translated(doing):
            for partition, run in shares:
                self._produce(self._client, topic, -1 if partition is None else partition, messages, run)
            deadline = time.monotonic() + TIMEOUT_S + 1
            while self._client.flush(0.1):
                self._connection.check(doing)
                if time.monotonic() > deadline:
                    raise self._connection.error(doing)
        for _, error, _ in self._failures:
            if error.code() not in TOO_LARGE:
                raise self._connection.error(doing, error)
        return self._refused(messages) if self._failures else []

    def _produce(self, client: Any, topic: str, partition: int, messages: Outgoing, run: slice) -> None:
        produce = client.produce
        keys = messages.keys[run] if messages.keys else repeat(None)
        all_headers = messages.headers[run] if messages.headers else repeat(None)
        index = run.start
        for value, key, headers in zip(messages.values[run], keys, all_headers, strict=False):
            try:
                if headers:
                    report = partial(_report, self._failures, index)
                    produce(topic, value, key, partition, report, headers=list(headers))
                else:
                    produce(topic, value, key, partition)
            except BufferError:
                self._failures.append((index, KafkaError(KafkaError.MSG_SIZE_TOO_LARGE), None))
            except KafkaException as error:
                self._failures.append((index, error.args[0], None))
            index += 1

    def _refused(self, messages: Outgoing) -> list[int]:
        """A callback for each message would cost more than sending it, so plain ones are found by content."""
        refused = {index for index, _, _ in self._failures if index is not None}
        contents = Counter(
            (sent.key(), sent.value())
            for index, _, sent in self._failures
            if index is None and sent is not None
        )
        for index, content in enumerate(zip(messages.keys or repeat(None), messages.values, strict=False)):
            if (
                contents[content]
                and index not in refused
                and not (messages.headers and messages.headers[index])
            ):
                contents[content] -= 1
                refused.add(index)
        if contents.total():
            raise self._connection.error("tell which messages were too large")
        return sorted(refused)

    def close(self) -> None:
        if self._client is not None:
            self._client.purge()
            self._client.flush(0)
            self._client = None


def _report(failures: list[Any], index: int | None, error: KafkaError, message: ck.Message) -> None:
    failures.append((index, error, message))
