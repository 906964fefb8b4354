"""A random sample of a whole file, a column at a time, with nested objects spread over dotted paths."""

import random
from collections import Counter
from itertools import chain
from typing import Any

import msgspec
from msgspec import Struct, field

from ...config.files import FileOptions
from ..read.chunk import Chunk, Event, RefusedLines
from ..read.reader import read

_MOST_ROWS = 10_000
_MOST_BYTES = 8 << 20
_DEEPEST = 6


class FileSample(Struct):
    events: list[Event] = field(default_factory=list)
    """Shuffled."""
    lines: list[int] = field(default_factory=list)
    rows: int = 0
    """In the whole file."""
    reaches: Counter[str] = field(default_factory=Counter)
    """For each top-level sparse vector, one more than its highest index in the whole file."""
    delimiter: str | None = None
    refused: RefusedLines = field(default_factory=list)
    """The first few."""


def draw(path: str, options: FileOptions, label: str) -> FileSample:
    """Every row is as likely to be drawn, so the file's order does not matter. The draw is repeatable."""
    chance = random.Random(0)
    sample = FileSample()
    drawn: list[tuple[int, Event]] = []
    share, most = 1.0, 0
    for chunk in read(path, options, None, labeled=True, label=label):
        sample.rows += len(chunk.events)
        sample.delimiter = chunk.delimiter
        sample.refused += chunk.refused[: 10 - len(sample.refused)]
        if not chunk.events:
            continue
        _note_reaches(chunk, sample.reaches)
        most = most or max(
            200, min(_MOST_ROWS, _MOST_BYTES * len(chunk.events) // len(msgspec.json.encode(chunk.events)))
        )
        count = min(len(chunk.events), int(len(chunk.events) * share + chance.random()))
        drawn += [
            (chunk.lines[at], chunk.events[at]) for at in chance.sample(range(len(chunk.events)), count)
        ]
        while len(drawn) > 2 * most:
            drawn, share = chance.sample(drawn, len(drawn) // 2), share / 2
    chance.shuffle(drawn)
    sample.lines = [line for line, _ in drawn[:most]]
    sample.events = [event for _, event in drawn[:most]]
    return sample


def is_sparse(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and isinstance(value.get("indices"), list)
        and isinstance(value.get("values"), list)
    )


def _note_reaches(chunk: Chunk, reaches: Counter[str]) -> None:
    if chunk.delimiter is None:
        for key in {key for event in chunk.events[:20] for key, value in event.items() if is_sparse(value)}:
            vectors = (event[key] for event in chunk.events if is_sparse(event.get(key)))
            indices = chain.from_iterable(vector["indices"] for vector in vectors)
            reaches[key] = max(reaches[key], max((at + 1 for at in indices if type(at) is int), default=0))


def columns_of(objects: list[Any], prefix: str = "", depth: int = 0) -> dict[str, list[Any]]:
    """Each dotted path's value in every event. A map of counts is not split into paths."""
    columns: dict[str, list[Any]] = {}
    for key in dict.fromkeys(chain.from_iterable(filter(None, objects))):
        if prefix and "." in key:
            continue  # No path could name it.
        values = [item.get(key) if item else None for item in objects]
        present = [value for value in values if value is not None]
        if (
            present
            and depth < _DEEPEST
            and "." not in key
            and set(map(type, present)) == {dict}
            and _is_record(present)
        ):
            columns |= columns_of(values, f"{prefix}{key}.", depth + 1)
        else:
            columns[prefix + key] = values
    return columns


def _is_record(objects: list[Event]) -> bool:
    """A record has much the same keys every time, and a map of counts has different ones."""
    keys = set(chain.from_iterable(objects))
    if not keys or len(keys) > 200 or any(map(is_sparse, objects)):
        return False
    amounts = [value for item in objects for value in item.values()]
    could_count = all(type(value) in (int, float) and value >= 0 for value in amounts)
    return not could_count or len(amounts) >= 0.8 * len(keys) * len(objects)
