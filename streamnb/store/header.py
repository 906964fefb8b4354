"""The meta table: everything that a write is conditional on, read in one piece."""

from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import Struct

from ..errors import ConfigError, FormatError
from .protocol import LOG_BYTES, META, Cells

FORMAT_VERSION = 1

# The two logs. Each one's head is kept in the meta table under its name.
DELTAS, UPDATES = "deltas", "updates"


class Checkpoint(Struct, frozen=True):
    id: str
    chunks: int
    position: str
    """The update that it includes last."""
    previous_id: str = ""
    previous_log_bytes: int = 0
    """The size of the updates before `position` that are kept for readers of the previous checkpoint."""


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
    """Where this generation began in each partition."""
    sizes: dict[str, int]
    deltas_head: str
    updates_head: str
    merged: str
    """The last delta that is in an update."""
    checkpoint: Checkpoint | None
    log_bytes: int
    pressure: bool
    """A trainer has been refused for lack of room."""

    @staticmethod
    def parse(raw: dict[str, bytes], address: str) -> "Header":
        def prefixed(prefix: str) -> dict[str, int]:
            return {
                key.removeprefix(prefix): int(value) for key, value in raw.items() if key.startswith(prefix)
            }

        try:
            if (version := int(raw["format"])) > FORMAT_VERSION:
                raise FormatError(
                    f"the model in {address} has format {version}, and this release reads up to {FORMAT_VERSION}. "
                    "Upgrade streamnb."
                )
            return Header(
                raw,
                raw["generation"].decode(),
                msgspec.json.decode(raw["fold_settings"], type=dict[str, Any]),
                raw["topic"].decode() if "topic" in raw else None,
                {int(partition): offset for partition, offset in prefixed("offset:").items()},
                {int(partition): offset for partition, offset in prefixed("origin:").items()},
                prefixed("size:"),
                raw[DELTAS].decode(),
                raw[UPDATES].decode(),
                raw["merged"].decode(),
                msgspec.json.decode(raw.get("checkpoint", b"null"), type=Checkpoint | None),
                int(raw.get(LOG_BYTES, 0)),
                "pressure" in raw,
            )
        except (KeyError, ValueError, msgspec.DecodeError) as error:
            raise FormatError(f"the model's header in {address} is damaged: {error!r}") from None

    def unchanged(self, *keys: str) -> Cells:
        """The condition that the generation and these keys still are as they were read."""
        return {(META, key): self.raw.get(key) for key in ("generation", *keys)}

    def require_fold_settings(self, own: dict[str, Any]) -> None:
        for key in sorted(
            own.keys() | self.fold_settings.keys(), key=lambda key: (not key.endswith(".type"), key)
        ):
            here, stored = (
                msgspec.json.encode(s[key]).decode() if key in s else "not set"
                for s in (own, self.fold_settings)
            )
            if here != stored:
                raise ConfigError(
                    f"{key} is {here} here, but {stored} in the stored model, and the two count differently. "
                    "Change it back, choose another model.name, or start over with `streamnb model reset`."
                )


def fresh(generation: str, fold_settings: dict[str, Any]) -> Cells:
    """The meta table of a model that has learned nothing."""
    start = f"0:{generation}".encode()
    values = {
        "format": b"%d" % FORMAT_VERSION,
        "generation": generation.encode(),
        DELTAS: start,
        "merged": start,
    }
    values |= {UPDATES: start, "fold_settings": msgspec.json.encode(fold_settings)}
    return {(META, key): value for key, value in values.items()}


def numbered(prefix: str, values: dict[Any, int]) -> dict[tuple[str, str], bytes | None]:
    return {(META, f"{prefix}:{key}"): b"%d" % value for key, value in values.items()}
