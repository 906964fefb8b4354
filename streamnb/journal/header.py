"""The meta table: everything that a write is conditional on, read in one piece."""

import time
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import Struct

from ..errors import ConfigError, FormatError
from ..store.protocol import LOG_BYTES, META, Cells, sequence

FORMAT_VERSION = 1

# The two logs. Each one's head is kept in the meta table under its name.
DELTAS, UPDATES = "deltas", "updates"
_NUMBERED = {"offset", "origin", "beginning", "turn", "size"}


class Checkpoint(Struct, frozen=True):
    id: str
    chunks: int
    position: str
    """The update that it includes last."""
    merged: str
    """The delta that it includes last."""
    previous_id: str = ""
    previous_log_bytes: int = 0
    """The size of the updates and deltas that it includes, but that are kept for readers of the previous one."""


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
    """Where a stretch without `since_ms` begins."""


Lineage = dict[str, dict[int, int]]
"""For each generation that a model descends from, the last turn in each partition that it includes."""


@dataclass(frozen=True)
class Header:
    raw: dict[str, bytes]
    generation: str
    """Random, and new whenever the model starts over."""
    fold_settings: dict[str, Any]
    topic: str | None
    """The labeled topic as "name/id", once a trainer has adopted it."""
    offsets: dict[int, int]
    origins: dict[int, int]
    """Where learning began in each partition."""
    sizes: dict[str, int]
    deltas_head: str
    updates_head: str
    merged: str
    """The last delta that is in an update."""
    checkpoint: Checkpoint | None
    log_bytes: int
    pressure: bool
    """A trainer has been refused for lack of room."""
    start: str
    """The position before this generation's first update. Versions go on rising from one to the next."""
    started_s: float
    era: str
    """Lasts as long as everything sent to the labeled topic is in the model, or will be again."""
    pin: Pin | None
    skips: list[Skip]
    turns: dict[int, int]
    """For each partition, how many commits have moved the ledger of late labels."""
    lineage: Lineage
    beginnings: dict[int, int]
    """Where this generation began to read: past `origins`, if it took its first counts from elsewhere."""

    @staticmethod
    def parse(raw: dict[str, bytes], address: str) -> "Header":
        numbers: defaultdict[str, dict[Any, int]] = defaultdict(dict)
        try:
            if (version := int(raw["format"])) > FORMAT_VERSION:
                raise FormatError(
                    f"the model in {address} has format {version}, and this release reads up to {FORMAT_VERSION}. "
                    "Upgrade streamnb."
                )
            for key, value in raw.items():
                kind, _, name = key.partition(":")
                if kind in _NUMBERED:
                    numbers[kind][name if kind == "size" else int(name)] = int(value)
            return Header(
                raw,
                raw["generation"].decode(),
                msgspec.json.decode(raw["fold_settings"], type=dict[str, Any]),
                raw["topic"].decode() if "topic" in raw else None,
                numbers["offset"],
                numbers["origin"],
                numbers["size"],
                raw[DELTAS].decode(),
                raw[UPDATES].decode(),
                raw["merged"].decode(),
                msgspec.json.decode(raw.get("checkpoint", b"null"), type=Checkpoint | None),
                int(raw.get(LOG_BYTES, 0)),
                "pressure" in raw,
                raw.get("start", b"0:" + raw["generation"]).decode(),
                float(raw.get("started_s", 0)),
                raw.get("era", raw["generation"]).decode(),
                msgspec.json.decode(raw.get("pin", b"null"), type=Pin | None),
                msgspec.json.decode(raw.get("skips", b"[]"), type=list[Skip]),
                numbers["turn"],
                msgspec.json.decode(raw.get("lineage", b"{}"), type=Lineage),
                numbers["origin"] | numbers["beginning"],
            )
        except (KeyError, ValueError, msgspec.DecodeError) as error:
            raise FormatError(f"the model's header in {address} is damaged: {error!r}") from None

    @property
    def is_blank(self) -> bool:
        """Whether the generation has no counts, merged or waiting."""
        return not (self.checkpoint or sequence(self.deltas_head))

    def unchanged(self, *keys: str) -> Cells:
        """The condition that the generation and these keys still are as they were read."""
        return {(META, key): self.raw.get(key) for key in ("generation", *keys)}

    def require_fold_settings(self, own: dict[str, Any]) -> None:
        if differing := difference(own, self.fold_settings, "the stored model"):
            raise ConfigError(
                f"{differing}. "
                "Change it back, choose another model.name, or start over with `streamnb model reset`."
            )


def difference(own: dict[str, Any], theirs: dict[str, Any], where: str) -> str | None:
    """A sentence on the first fold setting in which the two differ, if there is one."""
    for key in sorted(own.keys() | theirs.keys(), key=lambda key: (not key.endswith(".type"), key)):
        here, there = (msgspec.json.encode(s[key]).decode() if key in s else "not set" for s in (own, theirs))
        if here != there:
            return f"{key} is {here} here, but {there} in {where}, and the two count differently"
    return None


def log_start(generation: str) -> str:
    """The position before a log's first entry."""
    return f"0:{generation}"


def fresh(generation: str, fold_settings: dict[str, Any]) -> Cells:
    """The meta table of a model that has learned nothing."""
    start = log_start(generation).encode()
    values = {
        "format": b"%d" % FORMAT_VERSION,
        "generation": generation.encode(),
        DELTAS: start,
        "merged": start,
        "started_s": b"%f" % time.time(),
    }
    values |= {UPDATES: start, "fold_settings": msgspec.json.encode(fold_settings)}
    return {(META, key): value for key, value in values.items()}


def numbered(prefix: str, values: dict[Any, int]) -> dict[tuple[str, str], bytes | None]:
    return {(META, f"{prefix}:{key}"): b"%d" % value for key, value in values.items()}
