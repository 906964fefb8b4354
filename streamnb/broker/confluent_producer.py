"""Sending with confluent-kafka."""

import time
from collections import Counter
from functools import partial
from itertools import repeat
from typing import Any

import confluent_kafka as ck
from confluent_kafka import KafkaError, KafkaException

from .batching import Outgoing
from .confluent_client import Connection
from .kafka_broker import TIMEOUT_S, KafkaBroker
from .kafka_errors import TOO_LARGE
from .kafka_producer import MAX_REQUEST_BYTES, KafkaProducer, Shares


class ConfluentProducer(KafkaProducer):
    def __init__(self, broker: KafkaBroker) -> None:
        super().__init__(broker)
        self._connection = Connection(broker.config, broker.reporter)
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
        self._failures.clear()
        self._connection.forget()
        with self._connection.translated(doing):
            if self._client is None:
                self._client = self._connect()
                # Connecting now often spares the half second that the client waits for its producer id.
                self._client.list_topics(topic, TIMEOUT_S)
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
