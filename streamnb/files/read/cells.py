"""A table's cells to an event's values, a column at a time."""

from collections.abc import Callable
from typing import Any

import msgspec

from ...config.files import FileOptions
from ...config.spelling import canonical
from ...errors import ConfigError
from ...messages.quoting import argument, quoted
from . import json_events, numbers
from .columns import ColumnKind

_decode_numbers = msgspec.json.Decoder(list[float | None]).decode


class CellConverter:
    """Converts one file's columns, and remembers the decimal mark that each has shown."""

    def __init__(self, name: str, kinds: dict[str, ColumnKind], options: FileOptions, delimiter: str) -> None:
        self._name = name
        self._kinds = kinds
        self._na = frozenset(mark.strip() for mark in options.na)
        self._nulls = dict.fromkeys(numbers.MISSING | self._na, "null")
        self._given = options.decimal
        self._marks: dict[str, numbers.Mark] = {}
        # Spreadsheets delimit with semicolons in the countries where 1.234 means 1234.
        self._expects_points = delimiter != ";"

    def convert(
        self, columns: dict[str, list[str]], line_of: Callable[[int], int]
    ) -> tuple[list[list[Any]], dict[int, str]]:
        """The values of each column, and the reason for each row that has a bad cell."""
        bad: dict[int, str] = {}
        if not self._given:
            self._settle_marks(columns, line_of)
        return [self._column(key, cells, bad) for key, cells in columns.items()], bad

    def _column(self, key: str, cells: list[str], bad: dict[int, str]) -> list[Any]:
        kind = self._kinds.get(key, "text")
        if kind == "number":
            return self._numbers(key, cells, bad)
        if kind == "counts":
            return self._distinct(key, cells, self._counts, bad)
        if kind == "label":
            return self._distinct(key, cells, lambda cell: canonical(cell) or None, bad)
        if kind == "category":
            return self._distinct(key, cells, lambda cell: None if cell in ("", "?") else cell, bad)
        stripped = list(map(str.strip, cells))
        missing = self._na if kind == "text" else self._na | {""}
        return [None if cell in missing else cell for cell in stripped] if missing else stripped

    def _distinct(
        self, key: str, cells: list[str], convert: Callable[[str], Any], bad: dict[int, str]
    ) -> list[Any]:
        """Convert each distinct cell once. `convert` raises ValueError with what is wrong."""
        values: dict[str, Any] = dict.fromkeys(cells)
        reasons = {}
        for cell in values:
            if (text := cell.strip()) not in self._na:
                try:
                    values[cell] = convert(text)
                except ValueError as problem:
                    reasons[cell] = f"{key} is {quoted(text)}, {problem}"
        if reasons:
            for row, cell in enumerate(cells):
                if cell in reasons:
                    bad.setdefault(row, reasons[cell])
        return list(map(values.__getitem__, cells))

    def _numbers(self, key: str, cells: list[str], bad: dict[int, str]) -> list[Any]:
        mark = self._given or self._marks.get(key, ".")
        if not self._na and (values := _plain_numbers(cells, mark)) is not None:
            return values
        stripped = list(map(str.strip, cells))
        if (values := _plain_numbers(list(map(self._nulls.get, stripped, stripped)), mark)) is not None:
            return values
        return self._distinct(key, cells, lambda cell: self._number(cell, mark), bad)

    def _number(self, cell: str, mark: numbers.Mark) -> Any:
        if cell in self._nulls:
            return None
        if (number := numbers.parse(cell, mark)) is not None:
            return number
        if cell.startswith("["):
            return self._counts(cell)
        if numbers.parse(cell, "," if mark == "." else ".") is not None:
            raise ValueError(f'but the decimal mark here is "{mark}". Mend the cell, or pass --decimal.')
        raise ValueError(f"not a number. If that means missing, pass --na {argument(cell)}.")

    def _counts(self, cell: str) -> Any:
        try:
            return None if cell in self._nulls else json_events.decode(cell)
        except ValueError:
            raise ValueError('not JSON. Write a list such as [1, 0, 2] or a map such as {"a": 1}.') from None

    def _settle_marks(self, columns: dict[str, list[str]], line_of: Callable[[int], int]) -> None:
        """A column's own cells settle its decimal mark, or else the other columns do."""
        doubts = {}
        for key, cells in columns.items():
            if self._kinds.get(key) == "number" and key not in self._marks:
                joined = "".join(cells)
                if "." in joined or "," in joined:
                    mark, doubtful = numbers.decimal_mark(
                        cell for cell in cells if cell.strip() not in self._na
                    )
                    if mark:
                        self._marks[key] = mark
                    elif doubtful:
                        doubts[key] = doubtful, "," in joined
        shown = set(self._marks.values())
        for key, (cell, has_commas) in doubts.items():
            if len(shown) == 1:
                self._marks[key] = next(iter(shown))
            elif self._expects_points and not has_commas and not shown:
                self._marks[key] = "."
            else:
                line = line_of([written.strip() for written in columns[key]].index(cell))
                raise ConfigError(
                    f"{self._name}, line {line}: {key} is {quoted(cell)}, which could be "
                    f"{numbers.parse(cell, '.'):g} or {numbers.parse(cell, ','):g}. "
                    "Pass --decimal . for the first, or --decimal , for the second."
                )


def _plain_numbers(cells: list[str], mark: numbers.Mark) -> list[float | None] | None:
    """A whole column in one call, if every cell is a number or null as JSON spells them."""
    if mark == ",":
        joined = ";".join(cells)
        if "." in joined:
            return None
        joined = joined.replace(",", ".").replace(";", ",")
    else:
        joined = ",".join(cells)
    try:
        values = _decode_numbers(f"[{joined}]")
    except msgspec.DecodeError:
        return None
    return values if len(values) == len(cells) else None
