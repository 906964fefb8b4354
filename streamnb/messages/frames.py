"""pandas objects as events, read a column at a time. pandas is optional, so it is never imported here."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from ..bayes.arrays import Floats
from ..errors import EventError
from .events import Events
from .plain_values import floats
from .quoting import quoted


class Frame(Protocol):
    """A pandas DataFrame."""

    def iterrows(self) -> Iterator[Any]: ...


def is_pandas(value: object, kind: str) -> bool:
    return isinstance(value, getattr(sys.modules.get("pandas"), kind, ()))


class FrameColumns:
    """A DataFrame's columns by name, each converted when it is first read."""

    def __init__(self, frame: Any) -> None:
        self._frame = frame
        self.names: list[str] = list(map(str, frame.columns))
        self._converted: dict[str, list[Any]] = {}

    def events(self) -> Events:
        return Events(range(len(self._frame)), self._lookup, self._numbers)

    def records(self) -> list[dict[str, Any]]:
        """The rows as dicts, without their missing values."""
        columns = [self._column(name) for name in self.names]
        return [
            {name: value for name, value in zip(self.names, row, strict=True) if value is not None}
            for row in zip(*columns, strict=True)
        ]

    def _lookup(self, rows: Sequence[int], key: str) -> list[Any]:
        if key not in self.names:
            return [None] * len(rows)
        column = self._column(key)
        return column if rows == range(len(column)) else [column[row] for row in rows]

    def _numbers(self, paths: list[str]) -> Floats:
        """A column that NumPy already holds as numbers is never turned into objects."""
        table = np.empty((len(paths), len(self._frame)))
        for row, path in zip(table, paths, strict=True):
            series = self._series(path) if path in self.names and "." not in path else None
            if series is not None and isinstance(series.dtype, np.dtype) and series.dtype.kind in "fiu":
                row[:] = series.to_numpy()
            else:
                row[:] = floats(self.events().values(path))
        return table

    def _column(self, name: str) -> list[Any]:
        if name not in self._converted:
            self._converted[name] = values_of(self._series(name))
        return self._converted[name]

    def _series(self, name: str) -> Any:
        if self.names.count(name) > 1:
            raise EventError(f"the DataFrame has two columns named {quoted(name)}. Rename or drop one.")
        return self._frame.iloc[:, self.names.index(name)]


def values_of(series: Any) -> list[Any]:
    """Python's own values, with None for each of pandas's marks for a missing one."""
    if series.dtype.name == "category":
        # Converted as a whole, integer categories with a gap among them would turn into floats.
        categories = [*values_of(series.cat.categories.to_series()), None]
        return list(map(categories.__getitem__, series.cat.codes.tolist()))
    converted = series.dt.to_pydatetime() if series.dtype.name.startswith("datetime64") else series
    values: list[Any] = converted.to_numpy(object).tolist()
    for row in np.flatnonzero(series.isna()).tolist():
        values[row] = None
    return values


def from_series(row: Any) -> Any:
    """One event, as `frame.iloc[0]` gives. A Series of events stays as it is."""
    if row.index.inferred_type == "integer" and all(isinstance(item, Mapping) for item in row):
        return row
    if row.index.inferred_type in ("integer", "empty"):
        raise EventError(
            'a Series is one event, indexed by its keys. For a column, pass `.to_frame("text")`.'
        )
    return dict(zip(map(str, row.index), values_of(row), strict=True))


def series(values: list[Any], frame: Any, name: str) -> Any:
    return sys.modules["pandas"].Series(values, frame.index, object, name)


def table(values: Any, frame: Any, columns: list[str]) -> Any:
    return sys.modules["pandas"].DataFrame(values, frame.index, columns)
