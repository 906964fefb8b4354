"""CSV and TSV."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, compress, repeat
from typing import Any

from ...config.files import FileOptions
from ...messages.quoting import counted, quoted
from .cells import CellConverter
from .chunk import Chunk, Event, RefusedLines
from .columns import ColumnMatcher, loose
from .header import NO_HEADER, SAMPLE_LINES, TableLayout, find_layout
from .numbers import parse
from .source import Lines
from .splitting import QUOTES, CellRows, EvenRows, RowSplitter, SplitRows

_CELL_ENDS = re.compile(r'[,;|\t"]')
_TOTALS = frozenset(
    ["Total", "TOTAL", "total", "Total:", "Totals", "Grand Total", "Grand total", "Sum", "Summe"]
)


def read_table(
    name: str,
    blocks: Iterator[Lines],
    options: FileOptions,
    matcher: ColumnMatcher,
    tabs: bool,
    keep_columns: bool,
) -> Iterator[Chunk]:
    """`tabs` says that the file's name suggests tabs as the delimiter."""
    top = next(blocks, (1, []))
    blocks, skip = chain([top], blocks), _lines_to_skip(top[1], options, matcher)
    first, lines = skip + 1, list[str]()
    names = [key.casefold() for key in matcher.kinds]
    for number, block in blocks:
        lines += block[max(first - number, 0) :]
        if not any(map(str.strip, lines)):
            first, lines = first + len(lines), []
        # A slow pipe may take long to fill the sample, so stop as soon as the header may have come.
        elif (
            len(lines) >= SAMPLE_LINES
            or options.columns
            or any(key in line.casefold() for line in lines[:-1] for key in names)
        ):
            break
    blank = next((at for at, line in enumerate(lines) if line.strip()), 0)
    layout = find_layout(name, lines[blank : blank + SAMPLE_LINES], first + blank - 1, options, matcher, tabs)
    if layout is None:
        return
    table = _Table(name, layout, options, matcher, keep_columns)
    last_skipped = (
        "".join(top[1][skip - 1 : skip]) if skip and options.columns and not matcher.labeled else ""
    )
    if last_skipped.strip() and last_skipped.count(layout.delimiter) + 1 >= layout.width:
        table.warnings.append(
            f"{name}, line {skip}: skip = {skip} drops {quoted(last_skipped)}. If that is a row, pass --skip 0."
        )
    body = blank + layout.body
    splitter = RowSplitter(name, layout.delimiter, QUOTES[options.quote], layout.width, len(layout.header))
    yield from map(table.chunk, splitter.rows(chain([(first + body, lines[body:])], blocks)))


def _lines_to_skip(lines: list[str], options: FileOptions, matcher: ColumnMatcher) -> int:
    """`skip`, but never past the header: the setting may be meant for a file with a longer title."""
    if not options.skip or options.columns or not matcher.fields:
        return options.skip
    names = set(map(loose, matcher.fields))
    headers = [
        at
        for at, line in enumerate(lines[: min(options.skip, SAMPLE_LINES) + 30])
        if names.intersection(map(loose, _CELL_ENDS.split(line[:100_000])))
    ]
    return min(options.skip, headers[-1]) if headers else options.skip


def events_of(keys: Sequence[str], columns: Sequence[Sequence[Any]]) -> list[Event]:
    # Literals are several times as fast as dict(zip()), which shows in narrow tables.
    match keys:
        case [a]:
            return [{a: x} for x in columns[0]]
        case [a, b]:
            return [{a: x, b: y} for x, y in zip(*columns, strict=True)]
        case [a, b, c]:
            return [{a: x, b: y, c: z} for x, y, z in zip(*columns, strict=True)]
    return list(map(dict, map(zip, repeat(keys), zip(*columns, strict=True))))


class _Table:
    def __init__(
        self, name: str, layout: TableLayout, options: FileOptions, matcher: ColumnMatcher, keep_columns: bool
    ) -> None:
        self._layout = layout
        self._width = layout.width
        self._header = layout.header[: self._width]
        self._keep_columns = keep_columns
        self._places = matcher.places(name, self._header)
        self.warnings = matcher.check(name, self._header, self._places, NO_HEADER)
        self._converter = CellConverter(name, matcher.kinds, options, layout.delimiter)
        last = [key for key, place in self._places.items() if place == self._width - 1]
        ends_in_text = any(matcher.kinds.get(key, "text") == "text" for key in last)
        # A spreadsheet that split a text at its commas saved the pieces in unnamed columns.
        self._spill_width = len(layout.header) if ends_in_text else 0
        self._whole_lines = len(layout.header) == 1
        self._totals_are_data = False
        self._odd_starts = {"", self._header[0].strip(), "\ufeff" + self._header[0], *_TOTALS}

    def chunk(self, split: EvenRows | SplitRows) -> Chunk:
        refused: RefusedLines = []
        width = self._width
        cells, lines = split if isinstance(split, EvenRows) else self._evened(split, refused)
        # Blank rows, totals and the headers of files that were joined all show in the first column.
        odd = self._odd_starts.intersection(map(str.strip, cells[::width]))
        if odd - _TOTALS:
            rows = self._rows(cells)
            kept = list(map(self._is_data, rows))
            cells, lines = list(chain.from_iterable(compress(rows, kept))), list(compress(lines, kept))
        columns = {key: cells[place::width] for key, place in self._places.items()}
        values, bad = self._converter.convert(columns, lines.__getitem__)
        if cells and odd & _TOTALS and self._ends_in_totals(cells):
            bad[len(lines) - 1] = (
                f"{quoted(cells[-width])} starts what looks like a row of totals. Remove it."
            )
        events = events_of(list(columns), values) if columns else [{} for _ in lines]
        warnings, self.warnings = self.warnings, []
        chunk = Chunk(events, lines, sorted(refused), warnings=warnings, delimiter=self._layout.delimiter)
        chunk.header, chunk.cells = self._header, self._rows(cells) if self._keep_columns else None
        chunk.refuse(bad)
        return chunk

    def _rows(self, cells: list[str]) -> CellRows:
        return [cells[at : at + self._width] for at in range(0, len(cells), self._width)]

    def _ends_in_totals(self, cells: list[str]) -> bool:
        """Whether the last row, and no other, is a word such as Total followed only by numbers."""
        self._totals_are_data |= not _TOTALS.isdisjoint(map(str.strip, cells[: -self._width : self._width]))
        word, *others = map(str.strip, cells[-self._width :])
        amounts = [parse(cell, ".") is not None or parse(cell, ",") is not None for cell in others if cell]
        return word in _TOTALS and not self._totals_are_data and bool(amounts) and all(amounts)

    def _is_data(self, row: list[str]) -> bool:
        if not "".join(row).strip():
            return False
        if self._width == 1 or row[-1].strip() != self._header[-1].strip():
            return True
        return [cell.strip().lstrip("\ufeff") for cell in row] != [name.strip() for name in self._header]

    def _evened(self, split: SplitRows, refused: RefusedLines) -> EvenRows:
        """The rows that have the header's width, or can be given it without a guess."""
        rows, lines, unsplit = split
        refused += unsplit
        width, delimiter = self._width, self._layout.delimiter
        if set(map(len, rows)) == {width}:
            return EvenRows(list(chain.from_iterable(rows)), lines)
        even: list[str] = []
        numbers = []
        for row, line in zip(rows, lines, strict=True):
            if len(row) > width and not "".join(row[width:]).strip():
                del row[width:]
            elif len(row) > width and (self._whole_lines or len(row) <= self._spill_width):
                row[width - 1 :] = [delimiter.join(row[width - 1 :]).rstrip(delimiter)]
            if len(row) == width:
                even += row
                numbers.append(line)
            elif "".join(row).strip():
                remedy = (
                    f"Put quotes around a cell with {quoted(delimiter)} in it."
                    if len(row) > width
                    else "Give every column a cell, and put quotes around one with a line break in it."
                )
                cells = counted(len(row), "cell")
                refused.append(
                    (line, f"{quoted(delimiter.join(row))} has {cells} for {width} columns. {remedy}")
                )
        return EvenRows(even, numbers)
