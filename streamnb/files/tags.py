"""The header with which `learn` marks each message from a file, so that the topic shows what has arrived."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress

import msgspec
from msgspec import Struct, field

from ..broker.protocol import Batch, Headers
from ..config.files import FileOptions
from ..config.model import ModelConfig
from .read.columns import ColumnMatcher

HEADER = "__streamnb.file"
NO_EVENTS = b"\x90"
"""An empty list, in msgpack."""

Span = tuple[int, int]
"""The first and the last place of consecutive rows. See `versions.Places`."""


class Tag(Struct, frozen=True, omit_defaults=True):
    model: str
    run: str
    """Random, and shared by every attempt to learn one file once."""
    attempt: str
    """Random."""
    columns: str = ""
    """See `columns_read`. Empty for JSON, whose events are sent whole."""
    spans: list[Span] = field(default_factory=list)
    is_fence: bool = False
    """The message has no rows, and ends the attempt in its partition."""

    def headers(self) -> Headers:
        """To go first among a message's headers."""
        return [(HEADER, msgspec.json.encode(self))]


def columns_read(model: ModelConfig) -> str:
    """A digest of the columns that this model takes from a table, and of their types."""
    # Only fold settings may show here, since only they need a reset to change.
    time = model.time if model.half_life else None
    kinds = ColumnMatcher(model, FileOptions(), labeled=True).kinds
    learned = sorted((key, kind) for key, kind in kinds.items() if kind != "plain" or key == time)
    return hashlib.sha256(msgspec.json.encode(learned)).hexdigest()[:16]


def tags_of(batch: Batch) -> dict[int, Tag]:
    """By the index of the message, in order."""
    tags: dict[int, Tag] = {}
    if any(headers := batch.headers()):
        for at, value in [(at, own[0][1]) for at, own in enumerate(headers) if own and own[0][0] == HEADER]:
            # A header that `learn` did not write is no tag.
            with suppress(ValueError, RecursionError, msgspec.DecodeError):
                tags[at] = msgspec.json.decode(value or b"", type=Tag)
    return tags


def outdated(tags: Mapping[int, Tag], model: ModelConfig) -> set[int]:
    """The messages from tables that were read for this model's former columns.

    After a reset those rows would lack the new columns, and `learn` sends their files afresh.
    """
    columns = {at: tag.columns for at, tag in tags.items() if tag.model == model.name and tag.columns}
    current = columns_read(model) if columns else ""
    return {at for at in columns if columns[at] != current}
