"""The meta table: everything that a write is conditional on, read in one piece."""

import time
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ..bayes.arrays import Bools, Ints
from ..errors import ConfigError, FormatError, require_known_format
from ..store.protocol import LOG_BYTES, META, TableValues, sequence
from .coverage import LABELED, Coverage
from .records import FORMAT_VERSION, TopicOffsets

# The two logs. Each one's head is kept in the meta table under its name.
DELTAS, UPDATES = "log:deltas", "log:updates"
COVERAGE = "coverage"
MIGRATING = "migrating_from"
"""While a migration is under way, the generation that it converts."""


class Checkpoint(Struct, frozen=True):
    id: str
    chunks: int
    position: str
    """The last update that it includes."""
    merged: str
    """The last commit that it includes."""
    previous_id: str = ""
    previous_log_bytes: int = 0
    """The size of the log entries that it includes, but that are kept for readers of the previous one."""


class Pin(Struct, frozen=True):
    """The snapshot that replicas serve in place of the latest version."""

    name: str
    version: int
    id: str
    chunks: int


class Skip(Struct, frozen=True):
    """Labeled messages to leave out, by their timestamps. Both ends are included."""

    since_ms: int | None
    until_ms: int
    from_offsets: dict[int, int] = msgspec.field(default_factory=dict)
    """Where a skip without `since_ms` begins."""
    topic: str | None = None
    """The topic of those offsets, and then the only one in which the skip holds."""

    def covers(self, partitions: Ints, offsets: Ints, times_ms: Ints) -> Bools:
        if self.since_ms is not None:
            return (self.since_ms <= times_ms) & (times_ms <= self.until_ms)
        return (offsets >= [self.from_offsets.get(p, 0) for p in partitions.tolist()]) & (
            times_ms <= self.until_ms
        )


@dataclass(frozen=True)
class Header:
    raw: dict[str, bytes]
    generation: str
    """Random, and new whenever the model starts over."""
    fold_settings: dict[str, Any]
    coverage: Coverage
    sizes: dict[str, int]
    deltas_head: str
    updates_head: str
    merged: str
    """The last commit that is in an update."""
    checkpoint: Checkpoint | None
    log_bytes: int
    pressure: bool
    """A trainer has been refused for lack of room."""
    start: str
    """The position before this generation's first update. Versions go on rising from one to the next."""
    started_s: float
    pin: Pin | None
    skips: list[Skip]

    @staticmethod
    def parse(raw: dict[str, bytes], address: str) -> "Header":
        offsets: TopicOffsets = {}
        sizes = {}
        try:
            require_known_format(int(raw["format"]), FORMAT_VERSION, f"the model in {address}")
            for key, value in raw.items():
                kind, _, name = key.partition(":")
                if kind == "size":
                    sizes[name] = int(value)
                elif kind == "offset":
                    topic, _, partition = name.rpartition(":")
                    offsets.setdefault(topic, {})[int(partition)] = int(value)
            return Header(
                raw,
                raw["generation"].decode(),
                msgspec.json.decode(raw["fold_settings"], type=dict[str, Any]),
                replace(msgspec.json.decode(raw.get(COVERAGE, b"{}"), type=Coverage), next_offsets=offsets),
                sizes,
                raw[DELTAS].decode(),
                raw[UPDATES].decode(),
                raw["merged"].decode(),
                msgspec.json.decode(raw.get("checkpoint", b"null"), type=Checkpoint | None),
                int(raw.get(LOG_BYTES, 0)),
                "pressure" in raw,
                raw["start"].decode(),
                float(raw["started_s"]),
                msgspec.json.decode(raw.get("pin", b"null"), type=Pin | None),
                msgspec.json.decode(raw.get("skips", b"[]"), type=list[Skip]),
            )
        except (KeyError, ValueError, msgspec.DecodeError) as error:
            raise FormatError(f"the model's header in {address} is damaged: {error!r}") from None

    @property
    def topic(self) -> str | None:
        """The labeled topic as "name/id", once a trainer has adopted it."""
        return self.coverage.topics.get(LABELED)

    @property
    def offsets(self) -> dict[int, int]:
        """Where trainers go on in the labeled topic."""
        return self.coverage.next_offsets.get(self.topic or "", {})

    @property
    def start_offsets(self) -> dict[int, int]:
        """Where learning began in the labeled topic."""
        return self.coverage.start_offsets.get(self.topic or "", {})

    @property
    def is_blank(self) -> bool:
        """Whether the generation has no counts, merged or waiting."""
        return not (self.checkpoint or sequence(self.deltas_head))

    @property
    def checkpoint_ids(self) -> set[str]:
        """Those that a replica may be loading."""
        return {self.checkpoint.id, self.checkpoint.previous_id} - {""} if self.checkpoint else set()

    def has_read(self, topic: str, partition: int, offset: int) -> bool:
        """Whether this generation's counts include a message of the topic "name/id", or will yet."""
        return self.coverage.has_read(topic, partition, offset)

    def skips_in(self, topic: str | None) -> list[Skip]:
        return [skip for skip in self.skips if skip.topic in (None, topic)]

    def unchanged(self, *keys: str) -> TableValues:
        """The condition that the generation and these keys still are as they were read."""
        return {(META, key): self.raw.get(key) for key in ("generation", *keys)}

    def require_fold_settings(self, own: dict[str, Any]) -> None:
        require_same_folding(own, self.fold_settings)


def require_same_folding(own: dict[str, Any], stored: dict[str, Any]) -> None:
    if differing := difference(own, stored, "the stored model"):
        raise ConfigError(
            f"{differing}. Change it back, choose another model.name, or start over with `streamnb model reset`."
        )


def needs_migration(raw: dict[str, bytes]) -> bool:
    return raw.get("format") == b"1" or MIGRATING in raw


def difference(own: dict[str, Any], theirs: dict[str, Any], where: str) -> str | None:
    """A sentence on the first fold setting in which the two differ, if there is one."""
    for key in sorted(own.keys() | theirs.keys(), key=lambda key: (not key.endswith(".type"), key)):
        here, there = (msgspec.json.encode(s[key]).decode() if key in s else "not set" for s in (own, theirs))
        if here != there:
            return f"{key} is {here} here, but {there} in {where}, and the two count differently"
    return None


def meta_values(values: dict[str, object]) -> dict[tuple[str, str], bytes | None]:
    """For the meta table. A string is stored as it is, None deletes, and anything else is JSON."""
    return {
        (META, key): None
        if value is None
        else value.encode()
        if isinstance(value, str)
        else msgspec.json.encode(value)
        for key, value in values.items()
    }


def fresh(
    generation: str, fold_settings: dict[str, Any], version: int = 0
) -> dict[tuple[str, str], bytes | None]:
    """The meta table of a generation with empty logs, whose first update follows `version`."""
    deltas, updates = f"0:{generation}", f"{version}:{generation}"
    logs: dict[str, object] = {DELTAS: deltas, "merged": deltas, UPDATES: updates, "start": updates}
    own = {"format": FORMAT_VERSION, "generation": generation, "started_s": time.time()}
    return meta_values(logs | own | {"fold_settings": fold_settings})


def size_values(sizes: dict[str, int]) -> dict[tuple[str, str], bytes | None]:
    return {(META, f"size:{name}"): b"%d" % size for name, size in sizes.items()}


def offset_values(offsets: TopicOffsets) -> dict[tuple[str, str], bytes | None]:
    """Each partition has a key of its own, so that trainers of different ones commit without conflict."""
    return {
        (META, f"offset:{topic}:{partition}"): b"%d" % offset
        for topic, partitions in offsets.items()
        for partition, offset in partitions.items()
    }


def coverage_value(coverage: Coverage) -> dict[tuple[str, str], bytes | None]:
    """Without its next offsets, which are `offset_values`."""
    return meta_values({COVERAGE: replace(coverage, next_offsets={})})
