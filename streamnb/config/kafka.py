"""The `[kafka]` table."""

from typing import Annotated, Literal

from msgspec import Meta

from .section import Section


class KafkaConfig(Section, frozen=True):
    servers: str | None = None
    driver: Literal["auto", "kafka-python", "confluent"] = "auto"
    partitions: Annotated[int, Meta(ge=1)] = 12
    create_topics: bool = True
    start: Literal["earliest", "latest"] = "earliest"
    session_timeout: str | float = "8s"
