"""The whole configuration: a model's settings, and the tables that say where and how its workers run."""

import re
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta
from msgspec.structs import force_setattr

from .files import FileOptions
from .kafka import KafkaConfig
from .messages import MessagesConfig
from .model import Positive, Settings
from .redis import RedisConfig
from .section import Section, seconds
from .workers import DeadLettersConfig, FeedbackConfig, MetricsConfig, SnapshotsConfig, WebConfig

Share = Annotated[float, Meta(ge=0, le=1)]


class Topics(Section, frozen=True):
    labeled: str = ""
    events: str = ""
    predictions: str = ""
    dead_letters: str = ""


class Groups(Section, frozen=True):
    trainers: str = ""
    scorers: str = ""


class TrainerConfig(Section, frozen=True):
    batch_messages: Positive = 30_000


class MergerConfig(Section, frozen=True):
    lease: str | float = "6s"
    max_log_bytes: Positive = 256 << 20

    def __post_init__(self) -> None:
        seconds(self.lease)


class ScorerConfig(Section, frozen=True):
    batch_messages: Positive = 10_000
    top: Annotated[int, Meta(ge=0)] | Literal["all"] = 0
    threshold: Share | dict[str, Share] = 0.0
    explain: bool = False
    format: Literal["same", "json", "msgpack"] = "same"
    """The predictions' encoding: by default that of each event."""


class Config(Settings, frozen=True):
    kafka: KafkaConfig = msgspec.field(default_factory=KafkaConfig)
    redis: RedisConfig = msgspec.field(default_factory=RedisConfig)
    topics: Topics = Topics()
    groups: Groups = Groups()
    trainer: TrainerConfig = TrainerConfig()
    merger: MergerConfig = MergerConfig()
    scorer: ScorerConfig = ScorerConfig()
    messages: MessagesConfig = msgspec.field(default_factory=MessagesConfig)
    dead_letters: DeadLettersConfig = msgspec.field(default_factory=DeadLettersConfig)
    feedback: FeedbackConfig = msgspec.field(default_factory=FeedbackConfig)
    snapshots: SnapshotsConfig = msgspec.field(default_factory=SnapshotsConfig)
    metrics: MetricsConfig = msgspec.field(default_factory=MetricsConfig)
    web: WebConfig = msgspec.field(default_factory=WebConfig)
    files: FileOptions = msgspec.field(default_factory=FileOptions)
    home: str = ".streamnb"
    """The folder of the embedded backend."""
    _written: dict[str, dict[str, Any]] | None = None
    """The tables of `Settings` as the user wrote them, with no defaults. None if every value is to stand."""

    def __post_init__(self) -> None:
        if self.kafka.servers and not self.redis.url:
            raise ValueError(
                "Kafka is set but Redis is not, and workers need it to share the model. Set STREAMNB_REDIS."
            )
        for table in "topics", "groups":
            given = msgspec.structs.asdict(getattr(self, table))
            named = {key: name or f"{self.model.name}.{key.replace('_', '-')}" for key, name in given.items()}
            if len(set(named.values())) < len(named):
                raise ValueError(f"two {table} have the same name: {named}")
            force_setattr(self, table, type(getattr(self, table))(**named))
        for name in msgspec.structs.astuple(self.topics):
            if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", name):
                raise ValueError(f"the topic name {name!r} can hold only letters, digits and . _ -")

    @property
    def names_fields(self) -> bool:
        return self._written is None or bool(self._written.get("model", {}).get("fields"))

    @property
    def settings(self) -> Settings:
        return Settings(self.model, self.labels, self.limits)
