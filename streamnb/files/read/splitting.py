"""Lines of delimited text to rows of cells, such that a stray quote costs one row and no more."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, islice
from typing import TYPE_CHECKING

from ...errors import ConfigError
from ...messages.quoting import counted, quoted
from .chunk import CHUNK_ROWS, ROW_CHARACTERS, TOO_LONG, RefusedLines
from .plan import ReadPlan
from .source import OVERLONG, Lines

if TYPE_CHECKING:
    from _csv import Reader

QUOTES = {"double": '"', "single": "'", "none": None}
_SAMPLE_ROWS = 500
_DIGITS = re.compile(r"\d+")

SplitRows = tuple[list[str], Sequence[int], RefusedLines]
"""The cells of rows of the header's width, the line on which each row starts, and the lines that gave none.

The rows lie end to end, since a list for each would cost more than splitting them does.
"""


class _Unfinished(Exception):
    """The lines ended inside a quoted cell."""


def width_of(cells: list[str]) -> int:
    """The cells up to the last one that is filled."""
    return max((at + 1 for at, cell in enumerate(cells) if cell.strip()), default=0)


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
    """Splits one table. `ends_in_text` says that its last named column is a text."""

    def __init__(self, plan: ReadPlan, delimiter: str, header: list[str], ends_in_text: bool) -> None:
        self._file, self._delimiter, self._quote = plan.file, delimiter, QUOTES[plan.options.quote]
        self._width, self._widest = width_of(header), len(header)
        self._ends_in_text = ends_in_text
        self._sample: list[list[str]] = []
        # After a stray quote lines are parsed again. This bounds how many, or time could grow quadratically.
        self._spare_lines = 1_000_000
        self._padding = re.compile(f"(?<={self._quote}) +(?={re.escape(delimiter)}|$)")

    def rows(self, blocks: Iterable[Lines]) -> Iterator[SplitRows]:
        unfinished: list[str] = []
        after = 1
        for first, lines in blocks:
            self._spare_lines += 20 * len(lines)
            after, lines = first + len(lines), unfinished + lines
            if len(self._sample) < _SAMPLE_ROWS:
                with suppress(csv.Error):
                    rows = split(lines, self._delimiter, self._quote, strict=False)
                    self._sample.extend(islice(rows, _SAMPLE_ROWS))
            unfinished = lines
            if quick := self._all_at_once(lines, after - len(lines)):
                found, unfinished = quick
                yield found
            if unfinished:
                found, unfinished = self._row_by_row(unfinished, after - len(unfinished), final=False)
                yield found
        if unfinished:
            yield self._row_by_row(unfinished, after - len(unfinished), final=True)[0]

    def _all_at_once(self, lines: list[str], first: int) -> tuple[SplitRows, list[str]] | None:
        """The quick way, or None if a row is malformed. Also returns the lines of an unfinished last row."""
        quote = self._quote
        if self._delimiter == " " or self._width != self._widest or OVERLONG in lines:
            return None
        with_quotes = self._with_quotes(lines)
        # Take the lines with an odd number of quotes to open and close, in turn, cells with line breaks.
        if quote and (odd := [at for at in with_quotes if lines[at].count(quote) % 2]):
            rows, numbers, at = list[str](), list[int](), 0
            for opening, closing in zip(odd[::2], odd[1::2], strict=False):
                rows += [*lines[at:opening], "\n".join(lines[opening : closing + 1])]
                numbers += range(first + at, first + opening + 1)
                at = closing + 1
            end = odd[-1] if len(odd) % 2 else len(lines)
            rows += lines[at:end]
            if rows and (cells := self._cells(rows, self._with_quotes(rows))) is not None:
                return (cells, [*numbers, *range(first + at, first + end)], []), lines[end:]
        cells = self._cells(lines, with_quotes)
        return None if cells is None else ((cells, range(first, first + len(lines)), []), [])

    def _with_quotes(self, lines: list[str]) -> list[int]:
        quote = self._quote
        return [at for at, line in enumerate(lines) if quote in line] if quote else []

    def _cells(self, lines: list[str], with_quotes: list[int]) -> list[str] | None:
        """The cells, if each of `lines` is one well-formed row. Only those `with_quotes` need a parser."""
        delimiter, quote, width = self._delimiter, self._quote, self._width
        try:
            parsed = list(split(map(lines.__getitem__, with_quotes), delimiter, quote))
        except csv.Error:
            return None
        if len(parsed) < len(with_quotes) or set(map(len, parsed)) - {width}:
            return None
        for at, row in zip(with_quotes, parsed, strict=True):
            if "\n" in lines[at] and self._swallows_rows(row, lines[at].split("\n")):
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
        cells, numbers, refused, at = list[str](), [], [], 0
        for row, end in self._any_rows(lines, final):
            if not isinstance(row, str) and len(row) != self._width:
                row = self._fitted(row, lines[at])
            if isinstance(row, str):
                refused.append((first + at, row))
            elif row:
                cells += row
                numbers.append(first + at)
            at = end
        return (cells, numbers, refused), lines[at:]

    def _any_rows(self, lines: list[str], final: bool) -> Iterator[tuple[list[str] | str, int]]:
        """Each row, or the reason for refusing a line, with the place after it."""
        at = 0
        while at < len(lines):
            try:
                for row, end in self._sound_rows(lines, at, final):
                    yield row, end
                    at = end
                if at < len(lines):
                    mended, at = self._mend(lines, at, final)
                    yield mended, at
            except _Unfinished:
                if len(lines) - at <= CHUNK_ROWS and sum(map(len, lines[at:])) <= ROW_CHARACTERS:
                    return
                # The cell is past the limits, so its first line is judged alone.
                alone, _ = next(self._any_rows(lines[at : at + 1], final=True))
                at += 1
                yield alone, at

    def _fitted(self, row: list[str], line: str) -> list[str] | str:
        """The row at the header's width if that takes no guess, or else why not. Empty if it is blank."""
        width, delimiter = self._width, self._delimiter
        if len(row) > width:
            if delimiter != " " and (self._quote or "\n") not in line:
                # The parser drops the space after a comma, which text that is joined again needs.
                row = line.split(delimiter)
            if self._fits(row):
                return row[:width]
            # A spreadsheet that split a text at its commas saved the pieces in unnamed columns.
            if self._widest == 1 or (self._ends_in_text and len(row) <= self._widest):
                return [*row[: width - 1], delimiter.join(row[width - 1 :]).rstrip(delimiter)]
            remedy = f"Put quotes around a cell with {quoted(delimiter)} in it."
        elif "".join(row).strip():
            remedy = "Give every column a cell, and put quotes around one with a line break in it."
        else:
            return []
        return f"{quoted(delimiter.join(row))} has {counted(len(row), 'cell')} for {width} columns. {remedy}"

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
                f"{self._file} has unbalanced quotes all through. If they are only text, pass --quote none."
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
            names = values if len(values) <= len(rows) / 2 else values - numbered
            columns.append((names, {_DIGITS.sub("0", value) for value in numbered}))
        return columns
