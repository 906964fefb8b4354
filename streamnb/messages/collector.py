"""Decoded messages to a batch's columns, a few at a time, while their objects are in the processor's cache."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import astuple

from ..bayes.arrays import Bools, Floats, Ints, runs, starts_of
from .decoded import Decoded, PlacedRefusal
from .events import Events, joined
from .plain_values import doubles, floats
from .refusals import Code, Refusal


class Flawed(NamedTuple):
    """A message that is refused under the key None, or a list with items that are refused under their places."""

    refusals: dict[int | None, Refusal]
    records: Sequence[Any] = ()


Values = Sequence[bytes | None]
MessageContents = list[Any]
"""For each message: a record, a list of records, or a Flawed."""
_KeyValues = list[tuple[Any, ...]]


class Collector:
    """Collects a batch's values by key. The first `numeric` keys go into arrays, which frees their objects."""

    def __init__(self, keys: list[str], numeric: int) -> None:
        self._numeric, self._count, self._messages = keys[:numeric], 0, 0
        self._columns: dict[str, list[Any]] = {key: [] for key in keys[numeric:]}
        self._numbers: list[Floats] = []
        self._as_sent: list[Callable[[], _KeyValues]] = []
        self._lengths: dict[int, int] = {}
        """For each message that is not one event, the number of its events and refusals."""
        self._unreadable: list[PlacedRefusal] = []

    def add(
        self, values: Values, contents: MessageContents, as_sent: Callable[[], MessageContents] | None = None
    ) -> None:
        """If decoding turned the numbers into floats, `as_sent` decodes the same messages again without that."""
        columns, numeric = self._by_key(values, contents), len(self._numeric)
        self._messages += len(contents)
        if not columns:
            return
        self._count += len(columns[0])
        for column, more in zip(self._columns.values(), columns[numeric:], strict=True):
            column += more
        if numeric and as_sent:
            packed = bytearray().join(map(doubles, columns[:numeric]))
            self._numbers.append(np.frombuffer(packed).reshape(numeric, -1))
            self._as_sent.append(lambda: Collector([], 0)._by_key(values, as_sent()))
        elif numeric:
            self._numbers.append(np.array(list(map(floats, columns[:numeric]))))
            self._as_sent.append(columns.copy)

    def decoded(self, is_json: Bools) -> Decoded:
        events = Events(range(self._count), self._lookup, self._converted)
        empty_lists = [message for message, length in self._lengths.items() if not length]
        return Decoded(events, *self._messages_and_places(), is_json, empty_lists, self._unreadable, {})

    def _by_key(self, values: Values, contents: MessageContents) -> _KeyValues:
        """Each key's values, or nothing if there are no events. Notes the messages that are not one event."""
        with suppress(TypeError):
            return list(zip(*map(astuple, contents), strict=False))
        records = []
        for message, (value, content) in enumerate(zip(values, contents, strict=True), self._messages):
            if type(content) is not list and type(content) is not Flawed:
                records.append(content)
                continue
            refusals, own = content if isinstance(content, Flawed) else ({}, content)
            # An event with a field takes four bytes or more. Refusing millions one by one would exhaust memory.
            if len(own) > 1000 and len(own) > len(value or b"") // 4:
                refusals, own = {None: Refusal(Code.EMPTY_EVENTS)}, []
            records += own
            self._lengths[message] = len(own) + len(refusals)
            for index, refusal in refusals.items():
                self._unreadable.append(PlacedRefusal(message, index, "decode", refusal))
        return list(zip(*map(astuple, records), strict=False))

    def _messages_and_places(self) -> tuple[Ints, Ints]:
        """Each event's message, and its place in its list."""
        count, listed = self._messages, list(self._lengths)
        if not listed:
            return np.arange(count), np.full(count, -1)
        lengths, firsts = np.ones(count, np.int64), np.full(count, -1)
        lengths[listed], firsts[listed] = list(self._lengths.values()), 0
        messages, places = np.arange(count).repeat(lengths), runs(firsts, lengths)
        if not self._unreadable:
            return messages, places
        gaps = starts_of(lengths)[[one.message for one in self._unreadable]]
        gaps += [one.index or 0 for one in self._unreadable]
        return np.delete(messages, gaps), np.delete(places, gaps)

    def _converted(self, paths: list[str]) -> Floats:
        ready = np.concatenate([np.empty((len(self._numeric), 0)), *self._numbers], axis=1)
        if paths == self._numeric:
            return ready
        rows, events = dict(zip(self._numeric, ready, strict=True)), Events(range(self._count), self._lookup)
        return np.stack([rows[path] if path in rows else floats(events.values(path)) for path in paths])

    def _lookup(self, rows: Sequence[int], key: str) -> list[Any]:
        if key not in self._columns:
            # Decoding again is rare: only refusals and late labels need a number exactly as it was sent.
            parts = [as_sent() for as_sent in self._as_sent]
            for at, numeric_key in enumerate(self._numeric):
                self._columns[numeric_key] = joined([part[at] for part in parts])
        column = self._columns[key]
        return column if rows == range(self._count) else [column[row] for row in rows]
