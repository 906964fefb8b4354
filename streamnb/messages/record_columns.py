"""Decoded records to columns, a few at a time, while their objects are still in the processor's cache."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from msgspec.structs import astuple

from ..bayes.arrays import Floats
from .events import Events, joined
from .floats import doubles, floats

KeyValues = list[tuple[Any, ...]]


def transposed(records: list[Any]) -> KeyValues:
    """Each key's values, or nothing if there are no records. Raises TypeError if one is not a record."""
    return list(zip(*map(astuple, records), strict=False))


class RecordColumns:
    """Collects a batch's values by key. The first `numeric` keys go into an array, which frees their objects."""

    def __init__(self, keys: list[str], numeric: int, expected: int) -> None:
        self._keys, self._numeric = keys, keys[:numeric]
        self._count = 0
        self._columns: dict[str, list[Any]] = {key: [] for key in keys[numeric:]}
        self._numbers: Floats = np.empty((numeric, expected))
        self._as_sent: list[Callable[[], KeyValues]] = []
        self._sent: list[KeyValues] = []

    def add(self, columns: KeyValues, as_sent: Callable[[], KeyValues] | None = None) -> None:
        """If decoding turned the numbers into floats, `as_sent` decodes the same columns again without that."""
        if not columns:
            return
        numeric, first = len(self._numeric), self._count
        self._count += len(columns[0])
        for column, more in zip(self._columns.values(), columns[numeric:], strict=True):
            column += more
        if not numeric:
            return
        if self._count > self._numbers.shape[1]:
            earlier, self._numbers = self._numbers, np.empty((numeric, 2 * self._count))
            self._numbers[:, :first] = earlier[:, :first]
        self._as_sent.append(as_sent or columns.copy)
        added, own = self._numbers[:, first : self._count], columns[:numeric]
        if as_sent:
            added[:] = np.frombuffer(b"".join(map(doubles, own))).reshape(added.shape)
        else:
            added[:] = list(map(floats, own))

    def events(self) -> Events:
        return Events(range(self._count), self._lookup, self._converted)

    def _converted(self, paths: list[str]) -> Floats:
        ready = self._numbers[:, : self._count]
        if paths == self._numeric:
            return np.ascontiguousarray(ready)
        convert = Events(range(self._count), self._lookup).numbers
        return np.stack(
            [ready[self._keys.index(path)] if path in self._numeric else convert([path])[0] for path in paths]
        )

    def _lookup(self, rows: Sequence[int], key: str) -> list[Any]:
        if key not in self._columns:
            # Decoding again is rare: only refusals and late labels need a number exactly as it was sent.
            self._sent = self._sent or [as_sent() for as_sent in self._as_sent]
            at = self._keys.index(key)
            self._columns[key] = joined([part[at] for part in self._sent])
        column = self._columns[key]
        return column if rows == range(self._count) else [column[row] for row in rows]
