"""A table's cells to an event's values, a column at a time."""

from collections.abc import Sequence
from typing import Any

from ...config.spelling import canonical
from ...errors import ConfigError
from ...messages.quoting import argument, quoted
from . import json_events, numbers
from .plan import ReadPlan

_NOT_JSON = 'not JSON. Write a list such as [1, 0, 2] or a map such as {"a": 1}.'

_ByColumn = dict[str, list[Any]]


class CellConverter:
    """Converts one file's columns, and remembers the decimal mark that each has shown."""

    def __init__(self, plan: ReadPlan, delimiter: str) -> None:
        self._plan = plan
        self._na = frozenset(mark.strip() for mark in plan.options.na)
        self._nulls = dict.fromkeys(numbers.MISSING | self._na, "null")
        given = plan.options.decimal
        self._marks: dict[str, numbers.Mark] = dict.fromkeys(plan.kinds, given) if given else {}
        # Spreadsheets delimit with semicolons in the countries where 1.234 means 1234.
        self._expects_points = delimiter != ";"

    def convert(
        self, columns: dict[str, list[str]], lines: Sequence[int]
    ) -> tuple[_ByColumn, dict[int, str]]:
        """The values of each column, and the reason for each row that has a bad cell."""
        bad: dict[int, str] = {}
        self._settle_marks(columns, lines)
        return {key: self._column(key, cells, bad) for key, cells in columns.items()}, bad

    def _column(self, key: str, cells: list[str], bad: dict[int, str]) -> list[Any]:
        kind, mark = self._plan.kinds.get(key, "text"), self._marks.get(key, ".")
        if kind in ("text", "plain"):
            stripped = list(map(str.strip, cells))
            missing = self._na if kind == "text" else self._na | {""}
            return [None if cell in missing else cell for cell in stripped] if missing else stripped
        if kind == "number" and (amounts := self._plain_numbers(cells, mark)) is not None:
            return amounts
        # Such columns repeat their cells, so each distinct one is converted once.
        values: dict[str, Any] = dict.fromkeys(cells)
        reasons = {}
        for cell in values:
            if (text := cell.strip()) not in self._na:
                try:
                    values[cell] = self._value(text, kind, mark)
                except ValueError as problem:
                    reasons[cell] = f"{key} is {quoted(text)}, {problem}"
        if reasons:
            for row, cell in enumerate(cells):
                if cell in reasons:
                    bad.setdefault(row, reasons[cell])
        return list(map(values.__getitem__, cells))

    def _plain_numbers(self, cells: list[str], mark: numbers.Mark) -> list[float | None] | None:
        if not self._na and (values := numbers.parse_plain(cells, mark)) is not None:
            return values
        stripped = list(map(str.strip, cells))
        return numbers.parse_plain(list(map(self._nulls.get, stripped, stripped)), mark)

    def _value(self, cell: str, kind: str, mark: numbers.Mark) -> Any:
        """Raises ValueError with what is wrong."""
        if kind == "label":
            return canonical(cell) or None
        if kind == "category":
            return None if cell in ("", "?") else cell
        if cell in self._nulls:
            return None
        if kind == "counts" or cell.startswith("["):
            try:
                return json_events.decode(cell)
            except ValueError:
                raise ValueError(_NOT_JSON) from None
        if (number := numbers.parse(cell, mark)) is not None:
            return number
        if numbers.parse(cell, "," if mark == "." else ".") is not None:
            raise ValueError(f'but the decimal mark here is "{mark}". Mend the cell, or pass --decimal.')
        raise ValueError(f"not a number. If that means missing, pass --na {argument(cell)}.")

    def _settle_marks(self, columns: dict[str, list[str]], lines: Sequence[int]) -> None:
        """A column's own cells settle its decimal mark, or else the other columns do."""
        doubts = {}
        for key, cells in columns.items():
            is_open = self._plan.kinds.get(key) == "number" and key not in self._marks
            joined = "".join(cells) if is_open else ""
            if "." in joined or "," in joined:
                mark, doubtful = numbers.decimal_mark(cell for cell in cells if cell.strip() not in self._na)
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
                line = lines[[written.strip() for written in columns[key]].index(cell)]
                raise ConfigError(
                    f"{self._plan.file}, line {line}: {key} is {quoted(cell)}, which could be "
                    f"{numbers.parse(cell, '.'):g} or {numbers.parse(cell, ','):g}. "
                    "Pass --decimal . for the first, or --decimal , for the second."
                )
