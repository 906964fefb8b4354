"""Lines of delimited text to rows of cells, such that a stray quote costs one row and no more."""

import csv
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice
from typing import TYPE_CHECKING, NamedTuple

from ...errors import ConfigError
from ...messages.quoting import quoted
from .chunk import CHUNK_ROWS, ROW_CHARACTERS, TOO_LONG, RefusedLines
from .source import OVERLONG, Lines

if TYPE_CHECKING:
    from _csv import Reader

QUOTES = {"double": '"', "single": "'", "none": None}
_SAMPLE_ROWS = 500
_DIGITS = re.compile(r"\d+")

CellRows = list[list[str]]
SplitRows = tuple[CellRows, Sequence[int], RefusedLines]
"""Rows, the line on which each starts, and the lines that gave none."""


class EvenRows(NamedTuple):
    """Rows of the header's width, end to end: a list for each would cost more than splitting them does."""

    cells: list[str]
    lines: Sequence[int]


class _Unfinished(Exception):
    """The lines ended inside a quoted cell."""


def split(lines: Iterable[str], delimiter: str, quote: str | None, strict: bool = True) -> "Reader":
    if csv.field_size_limit() < ROW_CHARACTERS:
        csv.field_size_limit(ROW_CHARACTERS)
    return csv.reader(
        lines,
        delimiter=delimiter,
        quotechar=quote,
        quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=strict,
    )


class RowSplitter:
    """Splits one table, whose header has `widest` cells, with the last name in cell `width`."""

    def __init__(self, name: str, delimiter: str, quote: str | None, width: int, widest: int) -> None:
        self._name = name
        self._delimiter = delimiter
        self._quote = quote
        self._width = width
        self._widest = widest
        self._sample: CellRows = []
        # After a stray quote lines are parsed again. This bounds how many, or time could grow quadratically.
        self._spare_lines = 1_000_000
        self._padding = re.compile(f"(?<={quote}) +(?={re.escape(delimiter)}|$)")

    def rows(self, blocks: Iterable[Lines]) -> Iterator[EvenRows | SplitRows]:
        held: list[str] = []
        after = 1
        for first, lines in blocks:
            self._spare_lines += 20 * len(lines)
            after = first + len(lines)
            if len(self._sample) < _SAMPLE_ROWS:
                with suppress(csv.Error):
                    rows = split(held + lines, self._delimiter, self._quote, strict=False)
                    self._sample.extend(islice(rows, _SAMPLE_ROWS))
            lines, first = held + lines, first - len(held)
            if quick := self._even(lines, first):
                even, taken = quick
                yield even
                lines, first = lines[taken:], first + taken
            held = []
            if lines:
                records, held = self._row_by_row(lines, first, final=False)
                yield records
        if held:
            yield self._row_by_row(held, after - len(held), final=True)[0]

    def _even(self, lines: list[str], first: int) -> tuple[EvenRows, int] | None:
        """The quick way, or None if a row is malformed. Also the lines used, which omit an unfinished row."""
        quote = self._quote
        if self._delimiter == " " or self._width != self._widest or OVERLONG in lines:
            return None
        with_quotes = [at for at, line in enumerate(lines) if quote in line] if quote else []
        odd = [at for at in with_quotes if lines[at].count(quote) % 2] if quote else []
        if odd and (joined := self._even_with_breaks(lines, first, with_quotes, odd)):
            return joined
        cells = self._even_cells(lines, with_quotes)
        return None if cells is None else (EvenRows(cells, range(first, first + len(lines))), len(lines))

    def _even_with_breaks(
        self, lines: list[str], first: int, with_quotes: list[int], odd: list[int]
    ) -> tuple[EvenRows, int] | None:
        """As `_even`, where cells have line breaks in them.

        Assumes that the lines with an `odd` number of quotes alternately open and close a cell.
        """
        taken = odd[-1] if len(odd) % 2 else len(lines)
        spans = list(zip(odd[::2], odd[1::2], strict=False))
        rows: list[str] = []
        numbers: list[int] = []
        places: list[int] = []
        joined: list[int] = []
        at = 0
        for start, last in [*spans, (taken, None)]:
            shift = len(rows) - at
            places += [
                line + shift
                for line in with_quotes[bisect_left(with_quotes, at) : bisect_left(with_quotes, start)]
            ]
            rows += lines[at:start]
            numbers += range(first + at, first + start)
            if last is not None:
                at = last + 1
                places.append(len(rows))
                joined.append(len(rows))
                rows.append("\n".join(lines[start:at]))
                numbers.append(first + start)
        if not rows or (cells := self._even_cells(rows, places)) is None:
            return None
        for place, (start, last) in zip(joined, spans, strict=True):
            row = cells[place * self._width : (place + 1) * self._width]
            if self._swallows_rows(row, lines[start : last + 1]):
                return None
        return EvenRows(cells, numbers), taken

    def _even_cells(self, lines: list[str], with_quotes: list[int]) -> list[str] | None:
        """The cells, if each line is one well-formed row. Only those `with_quotes` need a parser."""
        delimiter, quote, width = self._delimiter, self._quote, self._width
        try:
            parsed = list(split(map(lines.__getitem__, with_quotes), delimiter, quote))
        except csv.Error:
            return None
        if len(parsed) < len(with_quotes) or set(map(len, parsed)) - {width}:
            return None
        if len(with_quotes) == len(lines):
            return list(chain.from_iterable(parsed))
        easy, blank = lines.copy(), delimiter * (width - 1)
        for at in with_quotes:
            easy[at] = blank
        # A line feed between the rows comes out as a cell, and shows whether each had the right width.
        cells = f"{delimiter}\n{delimiter}".join(easy).split(delimiter)
        ends = slice(width, None, width + 1)
        if len(cells) + 1 != len(lines) * (width + 1) or cells[ends].count("\n") + 1 != len(lines):
            return None
        del cells[ends]
        for at, row in zip(with_quotes, parsed, strict=True):
            cells[at * width : (at + 1) * width] = row
        return cells

    def _row_by_row(self, lines: list[str], first: int, final: bool) -> tuple[SplitRows, list[str]]:
        """The slow way. Also returns the last lines, if they begin a row that the next block may finish."""
        rows: CellRows = []
        numbers: list[int] = []
        refused: RefusedLines = []
        at = 0
        try:
            while at < len(lines):
                for row, end in self._sound_rows(lines, at, final):
                    if (
                        len(row) > self._width
                        and self._delimiter != " "
                        and (self._quote or "\n") not in lines[at]
                    ):
                        # The parser drops the space after a comma, which text that is joined again needs.
                        row = lines[at].split(self._delimiter)
                    rows.append(row)
                    numbers.append(first + at)
                    at = end
                if at < len(lines):
                    mended, end = self._mend(lines, at, final)
                    if isinstance(mended, str):
                        refused.append((first + at, mended))
                    else:
                        rows.append(mended)
                        numbers.append(first + at)
                    at = end
        except _Unfinished:
            if len(lines) - at > CHUNK_ROWS or sum(map(len, lines[at:])) > ROW_CHARACTERS:
                (more, at_lines, worse), _ = self._row_by_row(lines[at : at + 1], first + at, final=True)
                rest, held = self._row_by_row(lines[at + 1 :], first + at + 1, final)
                return (
                    rows + more + rest[0],
                    [*numbers, *at_lines, *rest[1]],
                    refused + worse + rest[2],
                ), held
        return (rows, numbers, refused), lines[at:]

    def _sound_rows(
        self, lines: list[str], at: int, final: bool, unpad: bool = False
    ) -> Iterator[tuple[list[str], int]]:
        """Each row from `at` with the place after it, up to the first that is not well formed."""

        def feed() -> Iterator[str]:
            for place in range(start, len(lines)):
                if (line := lines[place]) == OVERLONG:
                    return
                yield (self._padding.sub("", line) if unpad else line) + "\n"
            if at < len(lines) and not final:
                raise _Unfinished

        start = at
        reader = split(feed(), self._delimiter, self._quote)
        try:
            for row in reader:
                end = start + reader.line_num
                if end > at + 1 and self._swallows_rows(row, lines[at:end]):
                    break
                at = end
                yield row, end
        except csv.Error:
            pass
        self._spare_lines -= start + reader.line_num - at
        if self._spare_lines < 0:
            raise ConfigError(
                f"{self._name} has unbalanced quotes all through. If they are only text, pass --quote none."
            )

    def _mend(self, lines: list[str], at: int, final: bool) -> tuple[list[str] | str, int]:
        """The row at a line that is not well formed, or the reason for refusing that line."""
        line = lines[at]
        if line == OVERLONG:
            return TOO_LONG, at + 1
        for unpadded in self._sound_rows(lines, at, final, unpad=True):
            return unpadded
        # Tab-separated files seldom quote at all. Elsewhere an open quote may be half of a longer cell.
        cells = line.split(self._delimiter)
        balanced = all(cell.count(self._quote or '"') % 2 == 0 for cell in cells)
        if self._delimiter == "\t" or (balanced and self._fits(cells)):
            return cells, at + 1
        return (
            f"a quote is not closed, or not doubled inside a quoted cell: {quoted(line)}. "
            "Mend it, or pass --quote none if quotes in this file are only text."
        ), at + 1

    def _fits(self, cells: list[str]) -> bool:
        return len(cells) >= self._width and not any(map(str.strip, cells[self._width :]))

    def _swallows_rows(self, row: list[str], lines: list[str]) -> bool:
        """Whether a row over several lines is really several rows, joined by two stray quotes.

        It is if every line could be a row, and in some column holds what other rows hold there.
        """
        if len(row) < self._width:
            return True
        apart = [line.split(self._delimiter) for line in lines if line.strip()]
        if self._width < 2 or len(apart) < 2 or any(len(cells) < self._width for cells in apart):
            return False
        if "".join(row[self._widest :]).strip():
            return True
        for place, (names, shapes) in enumerate(self._columns):
            # A cell with the delimiter in it moves the later ones, so count from either end.
            for column in (place, place - self._width):
                cells = [pieces[column].strip() for pieces in apart]
                if sum(cell in names for cell in cells) > len(cells) / 2:
                    return True
                if len(cells) > 2 and all(_DIGITS.sub("0", cell) in shapes for cell in cells):
                    return True
        return False

    @cached_property
    def _columns(self) -> list[tuple[set[str], set[str]]]:
        """For each column, the values that could be labels, and the shapes of those with digits."""
        rows = [row for row in self._sample if self._fits(row)]
        columns = []
        for place in range(self._width):
            values = {row[place].strip() for row in rows} - {""}
            numbered = set(filter(_DIGITS.search, values))
            repeats = len(values) <= len(rows) / 2
            columns.append(
                (values if repeats else values - numbered, {_DIGITS.sub("0", v) for v in numbered})
            )
        return columns
