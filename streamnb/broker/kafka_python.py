"""The kafka-python driver."""

import json
import logging
import re
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import repeat
from operator import attrgetter
from typing import Any
from weakref import WeakSet

import kafka
from kafka import OffsetAndMetadata, TopicPartition, errors
from kafka.admin import OffsetSpec
from kafka.future import Future

from ..config.kafka import KafkaConfig
from ..config.section import suggest
from ..errors import StreamnbError
from .batching import MAX_BATCH_BYTES, Outgoing
from .kafka_broker import REFRESH_S, TIMEOUT_S, KafkaBroker, Layout
from .kafka_consumer import Columns, KafkaConsumer, Run
from .kafka_errors import TOO_LARGE, UNKNOWN_TOPIC, Reporter, is_refusal
from .kafka_producer import MAX_REQUEST_BYTES, KafkaProducer, Shares
from .protocol import Consumer, Offsets, Producer

_KINDS = (kafka.KafkaAdminClient, kafka.KafkaConsumer, kafka.KafkaProducer)


class _ClientLog(logging.Handler):
    """Takes over the client's log, the only place where it says why it cannot connect."""

    def __init__(self) -> None:
        super().__init__()
        self.connectors: WeakSet[_Connector] = WeakSet()
        logger = logging.getLogger("kafka")
        # Below this level it logs whole requests, logins included.
        logger.setLevel(logging.WARNING)
        logger.propagate = False
        logger.addHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        line = record.getMessage()
        connectors = list(self.connectors)
        for connector in connectors:
            line = connector.reporter.scrub(line)
        for connector in connectors:
            if match := re.match(r"Bootstrap \w+ to \S+ failed: (.*) \(backoff", line):
                connector.causes.append(match[1])
        if connectors:
            connectors[0].reporter.log(record.levelno, line)


_CLIENT_LOG = _ClientLog()


class _Connector:
    def __init__(self, config: KafkaConfig, reporter: Reporter) -> None:
        self.reporter = reporter
        self.causes: deque[str] = deque(maxlen=8)
        self._properties = dict(
            self._native(name, value.reveal()) for name, value in config.properties.items()
        )
        self._settings = {
            "bootstrap_servers": str(config.servers).split(","),
            "client_id": "streamnb",
            "allow_auto_create_topics": False,
            "metrics_enabled": False,
            "reconnect_backoff_max_ms": 1000,
            "security_protocol": config.security_protocol,
            "ssl_cafile": config.ca_file,
            "ssl_certfile": config.cert_file,
            "ssl_keyfile": config.key_file,
            "ssl_password": config.key_password and config.key_password.reveal(),
            "sasl_mechanism": config.username and config.sasl.upper(),
            "sasl_plain_username": config.username,
            "sasl_plain_password": reporter.password and reporter.password.reveal(),
        }
        _CLIENT_LOG.connectors.add(self)

    def _native(self, name: str, text: str) -> tuple[str, Any]:
        defaults = {key: value for kind in _KINDS for key, value in kind.DEFAULT_CONFIG.items()}
        key = name.replace(".", "_")
        if key not in defaults:
            raise self.reporter.bad_setting(f"kafka-python has no property {name}. {suggest(key, defaults)}")
        if not (isinstance(defaults[key], int | float) or key.endswith("_bytes")):
            return key, text
        with suppress(ValueError):
            if isinstance(value := json.loads(text), int | float):
                return key, value
        raise self.reporter.bad_setting(f"properties.{name} must be a number or a boolean")

    def open(self, kind: Any, **settings: Any) -> Any:
        settings = self._settings | settings | self._properties
        settings = {key: value for key, value in settings.items() if key in kind.DEFAULT_CONFIG}
        networks = []

        def network(**options: Any) -> Any:
            networks.append(kind.DEFAULT_CONFIG["kafka_client"](**options))
            return networks[-1]

        self.causes.clear()
        # The client retries even a refused login until its timeout, so the long one is kept for silence.
        for timeout_s in (1.5, TIMEOUT_S - 1.5):
            try:
                return kind(**{"bootstrap_timeout_ms": timeout_s * 1000, "kafka_client": network} | settings)
            except (errors.KafkaError, ValueError, TypeError) as error:
                # A client that fails to start leaves its thread running.
                while networks:
                    networks.pop().close()
                if isinstance(error, errors.KafkaConfigurationError | ValueError | TypeError):
                    raise self.reporter.bad_setting(f"kafka-python refuses a setting: {error}") from None
            causes = sorted((c for c in self.causes if "time" not in c.lower()), key=is_refusal)
            if causes:
                raise self.reporter.error("connect", None, causes[-1])
        raise self.reporter.error("connect", None, "no answer")

    def error(self, doing: str, error: Exception) -> StreamnbError:
        # A broker's error repeats the whole request, and its class says all that there is to say.
        if isinstance(error, errors.BrokerResponseError):
            return self.reporter.error(doing, error.errno, type(error).__name__)
        wrapped = re.search(r"\[Error (\d+)\]", str(error))
        return self.reporter.error(doing, int(wrapped[1]) if wrapped else None, str(error))

    @contextmanager
    def translated(self, doing: str) -> Iterator[None]:
        try:
            yield
        except (errors.KafkaError, OSError) as error:
            raise self.error(doing, error) from None


class KafkaPythonBroker(KafkaBroker):
    def __init__(self, config: KafkaConfig) -> None:
        super().__init__(config, "kafka-python")
        self._connector = _Connector(config, self.reporter)
        self._client: Any = None

    def consumer(self, topic: str, group: str | None) -> Consumer:
        return KafkaPythonConsumer(self, self._connector, topic, group)

    def producer(self) -> Producer:
        return KafkaPythonProducer(self, self._connector)

    def close(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            client.close()

    @contextmanager
    def _admin(self, doing: str) -> Iterator[Any]:
        if self._client is None:
            self._client = self._connector.open(kafka.KafkaAdminClient, request_timeout_ms=TIMEOUT_S * 1000)
        with self._connector.translated(doing):
            yield self._client

    def _describe(self, topic: str) -> Layout | None:
        with self._admin(f"look up topic {topic}") as admin:
            (found,) = admin.describe_topics([topic])
            if found["error_code"] == UNKNOWN_TOPIC:
                return None
            if found["error_code"]:
                raise errors.for_code(found["error_code"])()
        topic_id = uuid.UUID(str(found["topic_id"])).bytes if found.get("topic_id") else b""
        replication = min(len(partition["replica_nodes"]) for partition in found["partitions"])
        return Layout(topic_id, len(found["partitions"]), replication)

    def _bounds(self, topic: str, partitions: int) -> tuple[Offsets, Offsets]:
        def offsets(spec: Any) -> Offsets:
            specs = {TopicPartition(topic, partition): spec for partition in range(partitions)}
            with self._admin(f"list the offsets of topic {topic}") as admin:
                results = admin.list_partition_offsets(specs, "read_committed", timeout_ms=TIMEOUT_S * 1000)
            return dict(sorted((place.partition, found.offset) for place, found in results.items()))

        return offsets(OffsetSpec.EARLIEST), offsets(OffsetSpec.LATEST)

    def _create(self, topic: str) -> None:
        with self._admin(f"create topic {topic}") as admin, suppress(errors.TopicAlreadyExistsError):
            admin.create_topics({topic: {"num_partitions": self.config.partitions}})

    def _committed(self, group: str, topic: str, partitions: int) -> Offsets:
        with self._admin(f"read the offsets of group {group}") as admin:
            found = admin.list_group_offsets({group: [TopicPartition(topic, p) for p in range(partitions)]})
        return {place.partition: commit.offset for place, commit in found[group].items()}


class _Listener(kafka.ConsumerRebalanceListener):  # type: ignore[misc]
    """Runs on the client's network thread, but only while the worker's thread waits in `poll` or `close`."""

    def __init__(self, on_revoke: Callable[[], None], on_assign: Callable[[Any], None]) -> None:
        self._on_revoke, self._on_assign = on_revoke, on_assign

    def on_partitions_revoked(self, revoked: Any) -> None:
        self._on_revoke()

    def on_partitions_assigned(self, assigned: Any) -> None:
        self._on_assign(assigned)


class KafkaPythonConsumer(KafkaConsumer):
    columns = Columns(
        attrgetter("value"),
        attrgetter("key"),
        attrgetter("partition"),
        attrgetter("offset"),
        attrgetter("timestamp"),
        lambda records: [record.headers or None for record in records],
    )

    def __init__(self, broker: KafkaBroker, connector: _Connector, topic: str, group: str | None) -> None:
        super().__init__(broker, topic, group)
        session_ms = round(broker.config.session_timeout_s * 1000)
        self._connector = connector
        self._last_commit: dict[Any, Any] = {}
        self._client = connector.open(
            kafka.KafkaConsumer,
            group_id=group,
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=min(1000, session_ms // 4),
            max_poll_interval_ms=max(300_000, session_ms),
            enable_auto_commit=False,
            auto_offset_reset="none",
            isolation_level="read_committed",
            metadata_max_age_ms=REFRESH_S * 1000,
            fetch_max_bytes=MAX_BATCH_BYTES,
        )
        if group is not None:
            self._client.subscribe([topic], listener=_Listener(self._on_revoke, self._assign))

    def _assign(self, places: Any) -> None:
        self._on_assign(place.partition for place in places)
        self._last_commit = {}
        self._read_from({})

    def _fetch(self, max_messages: int, wait_s: float) -> None:
        if self._assigned is None:
            # The client starts joining all over again if the answer comes between two polls.
            wait_s = max(wait_s, 0.25)
        with self._connector.translated(self._doing):
            try:
                for place, records in self._client.poll(wait_s * 1000, max_messages).items():
                    self._fetched.append(Run(place.partition, records, records[-1].offset + 1))
                self._pass_gaps()
            except errors.OffsetOutOfRangeError as error:
                raise self._out_of_range(next(iter(error.args[0])).partition) from None
            except errors.LogTruncationError as error:
                raise self._out_of_range(next(iter(error.divergent_offsets)).partition) from None
            except errors.CorruptRecordError:
                self.pause()
                raise StreamnbError(
                    f"{self._broker.address}: cannot {self._doing}: a message is damaged, or has a header name "
                    'that is not UTF-8. The confluent driver reads such headers: install "streamnb[fast]".'
                ) from None

    def _pass_gaps(self) -> None:
        """The client's position is also past the markers and gaps that follow its last record."""
        reached = self._positions | {run.partition: run.next_offset for run in self._fetched}
        for partition, offset in reached.items() if self._reading else ():
            place = TopicPartition(self._topic, partition)
            if offset < (self._client.highwater(place) or 0):
                self._fetched.append(Run(partition, [], self._client.position(place, 0) or 0))

    def _read_from(self, next_offsets: Offsets) -> None:
        if self._group is None and next_offsets:
            self._client.assign([TopicPartition(self._topic, partition) for partition in next_offsets])
        for place in self._client.assignment():
            # Even a paused partition needs some position, or the client looks for one.
            self._client.seek(place, next_offsets.get(place.partition, 0))
            (self._client.resume if place.partition in next_offsets else self._client.pause)(place)

    def _commit(self, next_offsets: Offsets) -> None:
        commit = {
            TopicPartition(self._topic, p): OffsetAndMetadata(offset, "", -1)
            for p, offset in next_offsets.items()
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


_NO_VALUE = object()


class _Tombstones(kafka.Serializer):  # type: ignore[misc]
    """The client refuses a message with neither key nor value, unless the None comes from a serializer."""

    def serialize(self, topic: str, headers: Any, data: Any) -> Any:
        return None if data is _NO_VALUE else data


class _Client(kafka.KafkaProducer):  # type: ignore[misc]
    def flush(self, timeout: float | None = None) -> None:
        # It raises when a batch is split or late, even inside `close`, which then leaves the client sending.
        with suppress(errors.KafkaError):
            super().flush(timeout)


class KafkaPythonProducer(KafkaProducer):
    """One message that is too large fails every other in flight, whether it arrives or not.

    So a message larger than any that its topic has accepted travels alone.
    """

    def __init__(self, broker: KafkaBroker, connector: _Connector) -> None:
        super().__init__(broker)
        self._connector = connector
        self._client: Any = None
        self._accepted_bytes: dict[str, int] = {}

    def _deliver(self, topic: str, messages: Outgoing, shares: Shares) -> list[int]:
        partitions = [partition for partition, run in shares for _ in messages.values[run]]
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
                futures.append(
                    client.send(topic, _NO_VALUE if value is None else value, key, filled, partition)
                )
            except errors.MessageSizeTooLargeError as error:
                futures.append(Future().failure(error))
            except ValueError as error:
                raise errors.StaleMetadata(str(error)) from None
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
            _Client,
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
