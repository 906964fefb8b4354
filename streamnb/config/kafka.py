"""The `[kafka]` table."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta
from msgspec.structs import force_setattr

from .section import Duration, Secret, Section, seconds

# Native properties that streamnb sets itself, in both drivers' spellings, keyed by why a user may not.
_RESERVED = {
    "streamnb decides where reading resumes": (
        "enable.auto.commit auto.commit.enable enable.auto.offset.store auto.offset.reset "
        "enable.partition.eof"
    ),
    "aborted messages would be counted": "isolation.level",
    "messages could be lost or doubled": (
        "acks request.required.acks enable.idempotence enable.gapless.guarantee transactional.id "
        "retries message.send.max.retries delivery.report.only.error"
    ),
    "keys must partition as in Kafka's Java client": "partitioner",
    "all workers of a group must agree on it": (
        "partition.assignment.strategy group.protocol group.protocol.type group.remote.assignor"
    ),
    "workers sharing it would shut each other out": "group.instance.id",
    "streamnb reads and writes the messages itself": (
        "key.serializer value.serializer key.deserializer value.deserializer kafka.client"
    ),
    "set the names under [groups]": "group.id",
    "set kafka.servers": "bootstrap.servers metadata.broker.list",
    "set kafka.create_topics": "allow.auto.create.topics",
    "set kafka.session_timeout": "session.timeout.ms",
}


class KafkaConfig(Section, frozen=True):
    servers: str | None = None
    driver: Literal["auto", "kafka-python", "confluent"] = "auto"
    partitions: Annotated[int, Meta(ge=1, le=10_000)] = 12
    create_topics: bool = True
    start: Literal["earliest", "latest"] = "earliest"
    session_timeout: Duration = "8s"
    tls: bool | None = None
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    key_password: Secret | None = None
    sasl: Literal["plain", "scram-sha-256", "scram-sha-512"] = "plain"
    username: str | None = None
    password: Secret | None = None
    password_file: str | None = None
    properties: dict[str, Any] = msgspec.field(default_factory=dict)
    """The driver's own settings, by dotted name. Each becomes a Secret, since any may hold a credential."""

    def __post_init__(self) -> None:
        force_setattr(self, "properties", dict(_flatten(self.properties)))
        for name in self.properties:
            for reason, names in _RESERVED.items():
                # librdkafka also takes a topic's properties with this prefix.
                if name.replace("_", ".").removeprefix("topic.") in names.split():
                    raise ValueError(f"properties.{name} cannot be set: {reason}")
        if self.servers is not None:
            if "@" in self.servers:
                raise ValueError("servers cannot hold credentials. Set username and password.")
            if "://" in self.servers or not self.servers.strip(", "):
                raise ValueError(f'servers is "{self.servers}". Write it as "host:9092,other:9092".')
            force_setattr(self, "servers", ",".join(self.servers.replace(",", " ").split()))
        has_password = self.password is not None or self.password_file is not None
        if self.username is None and (has_password or self.sasl != "plain"):
            raise ValueError("SASL needs a username. Set it here or in STREAMNB_KAFKA_USERNAME.")
        if self.username is not None and not has_password:
            raise ValueError("username needs a password. Set STREAMNB_KAFKA_PASSWORD or password_file.")
        if (self.cert_file is None) != (self.key_file is None):
            raise ValueError("cert_file and key_file go together. They may name the same file.")
        if self.tls is False and (self.ca_file or self.cert_file):
            raise ValueError(
                "tls = false, so the certificate files would not be used. Remove one or the other."
            )

    @property
    def session_timeout_s(self) -> float:
        return seconds(self.session_timeout)

    @property
    def security_protocol(self) -> str:
        """Kafka's name for it. A password travels unencrypted only if `tls = false` says so."""
        tls = bool(self.ca_file or self.cert_file or self.username) if self.tls is None else self.tls
        if self.username is not None:
            return "SASL_SSL" if tls else "SASL_PLAINTEXT"
        return "SSL" if tls else "PLAINTEXT"


def _flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Secret]]:
    """TOML reads `linger.ms = 5` as a table `linger` that holds `ms`."""
    for key, value in table.items():
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{prefix}{key}.")
        elif isinstance(value, Secret):
            yield prefix + key, value
        elif isinstance(value, str | int | float):
            yield prefix + key, Secret(str(value).lower() if isinstance(value, bool) else str(value))
        else:
            raise ValueError(f"properties.{prefix}{key} must be a string, a number or a boolean")
