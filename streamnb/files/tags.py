"""The header with which `learn` marks each message from a file, so that the topic shows what has arrived."""

import hashlib
from collections.abc import Iterator

import msgspec
from msgspec import Struct

from ..broker.protocol import Batch, Headers
from ..config.files import FileOptions
from ..config.model import ModelConfig
from .wanted import Wanted

HEADER = "__streamnb.file"
NO_EVENTS = b"\x90"
"""An empty list, in msgpack."""

Span = tuple[int, int]
"""The first and the last place of consecutive rows. See `places`."""


class Tag(Struct, frozen=True):
    model: str
    run: str
    """Random, and shared by every attempt to learn one file once."""
    columns: str
    """See `columns_read`. Empty for JSON, whose events are sent whole."""
    spans: list[Span]

    def headers(self) -> Headers:
        return [(HEADER, msgspec.json.encode(self))]


def columns_read(model: ModelConfig) -> str:
    """A digest of the columns that this model takes from a table, and of their types."""
    # Only fold settings may show here, since only they need a reset to change.
    time = model.time if model.half_life else None
    kinds = Wanted(model, FileOptions(), labeled=True).kinds
    learned = sorted((key, kind) for key, kind in kinds.items() if kind != "plain" or key == time)
    return hashlib.sha256(msgspec.json.encode(learned)).hexdigest()[:16]


def tags_of(batch: Batch) -> Iterator[tuple[int, Tag]]:
    """Each tagged message's index, with its tag."""
    for index, headers in enumerate(batch.headers()):
        for name, value in headers or ():
            if name == HEADER:
                try:
                    yield index, msgspec.json.decode(value or b"", type=Tag)
                except (msgspec.DecodeError, ValueError):
                    continue


def without_outdated(batch: Batch, model: ModelConfig) -> list[bytes | None] | None:
    """The values less any rows of tables that were read for this model's former columns, or else None.

    After a reset those rows would lack the new columns, and `learn` sends their files afresh.
    """
    tags = [(index, tag) for index, tag in tags_of(batch) if tag.model == model.name and tag.columns]
    current = columns_read(model) if tags else ""
    outdated = {index for index, tag in tags if tag.columns != current}
    return (
        [NO_EVENTS if at in outdated else value for at, value in enumerate(batch.values)]
        if outdated
        else None
    )
