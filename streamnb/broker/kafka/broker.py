"""Topics and groups on Kafka, whichever client is underneath."""

import base64
import ssl
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from ...config.kafka import KafkaConfig
from ...errors import StreamnbError
from ..protocol import MissingTopicError, Noted, Offsets, Resource, Topic
from .errors import Reporter, SettlingError

T = TypeVar("T")

TIMEOUT_S = 8
"""How long a request may go unanswered before the broker counts as away."""
REFRESH_S = 4
"""How often a topic is checked for new partitions."""


@dataclass(frozen=True)
class Layout:
    id: bytes
    partitions: int
    replication: int


class KafkaBroker(ABC):
    """A driver supplies the single requests, which raise our errors."""

    def __init__(self, config: KafkaConfig, driver: str) -> None:
        self.config = config
        self.reporter = Reporter(config, driver)
        self._lock = threading.RLock()
        self._check_certificates()

    @abstractmethod
    def _describe(self, topic: str) -> Layout | None: ...

    @abstractmethod
    def _bounds(self, topic: str, partitions: int) -> tuple[Offsets, Offsets]:
        """The first offsets, and the end offsets for a reader of committed messages."""

    @abstractmethod
    def _create(self, topic: str) -> None:
        """Finding that the topic exists is no error."""

    @abstractmethod
    def _committed(self, group: str, topic: str, partitions: int) -> Noted: ...

    @abstractmethod
    def _rights(self, kind: Resource, name: str) -> set[str]: ...

    @abstractmethod
    def close(self) -> None:
        """Drop the connection that these requests use. The next request makes a new one."""

    @property
    def address(self) -> str:
        return self.reporter.address

    def create_topic(self, name: str) -> None:
        def usable() -> None:
            if self._topic(name) is None:
                raise SettlingError(f"{self.address}: topic {name} was created, but has not appeared")

        # Looking first spares users the right to create a topic that is there.
        if self._ask(lambda: self._describe(name)) is None:
            self._ask(lambda: self._create(name))
        self._ask(usable)

    def topic(self, name: str) -> Topic | None:
        return self._ask(lambda: self._topic(name))

    def layout(self, topic: str) -> Layout:
        layout = self._ask(lambda: self._describe(topic))
        if layout is None:
            raise MissingTopicError(self.address, topic)
        return layout

    def committed(self, group: str, topic: str) -> Offsets:
        return {partition: offset for partition, (offset, _) in self._noted(group, topic).items()}

    def commit_notes(self, group: str, topic: str) -> dict[int, str]:
        return {partition: note for partition, (_, note) in self._noted(group, topic).items()}

    def rights(self, kind: Resource, name: str) -> set[str] | None:
        return self._ask(lambda: self._rights(kind, name)) or None

    def _noted(self, group: str, topic: str) -> Noted:
        def read() -> Noted:
            layout = self._describe(topic)
            return self._committed(group, topic, layout.partitions) if layout else {}

        return {partition: commit for partition, commit in self._ask(read).items() if commit[0] >= 0}

    def _topic(self, name: str) -> Topic | None:
        layout = self._describe(name)
        if layout is None:
            return None
        # Spelled as Kafka's own tools do.
        topic_id = base64.urlsafe_b64encode(layout.id).decode().rstrip("=") if any(layout.id) else ""
        bounds = self._bounds(name, layout.partitions)
        # When the broker goes away in mid-request, confluent gives -1001 and no error. That would look like a gap.
        if any(offsets.get(p, -1) < 0 for offsets in bounds for p in range(layout.partitions)):
            raise SettlingError(f"{self.address}: cannot list the offsets of topic {name}: no answer.")
        return Topic(topic_id, layout.replication, *bounds)

    def _ask(self, request: Callable[[], T]) -> T:
        deadline = time.monotonic() + TIMEOUT_S
        with self._lock:
            while True:
                try:
                    return request()
                except StreamnbError as error:
                    # A new connection has no stale leaders and no back-off to sit out.
                    self.close()
                    if not isinstance(error, SettlingError) or time.monotonic() > deadline:
                        raise
                time.sleep(0.05)

    def _check_certificates(self) -> None:
        """Neither client says which file it could not read."""
        config = self.config
        what = f"ca_file {config.ca_file}"
        try:
            if config.ca_file:
                ssl.create_default_context(cafile=config.ca_file)
            if config.cert_file:
                what = f"cert_file {config.cert_file} with key_file {config.key_file} and key_password"
                password = config.key_password.reveal() if config.key_password else ""
                ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(
                    config.cert_file, config.key_file, password
                )
        except OSError as error:
            raise self.reporter.bad_setting(f"cannot load {what} as PEM: {error.strerror}") from None
