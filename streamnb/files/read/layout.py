"""Find a table's delimiter and its header, below any title."""

import csv
import re
from collections import Counter

from msgspec import Struct

from ...config.files import FileOptions
from ...errors import ConfigError
from ...messages.quoting import listed, quoted
from .chunk import ROW_CHARACTERS
from .columns import Wanted, loose
from .source import OVERLONG
from .splitting import QUOTES, split

SAMPLE_LINES = 200
NO_HEADER = (
    " If the file has no header, pass --columns with the names; --delimiter and --skip help to find one."
)
_DELIMITERS = ",\t;|"
_TITLE_ROWS = 30


class Layout(Struct, frozen=True):
    delimiter: str
    header: list[str]
    """As written, with any unnamed columns."""
    body: int
    """How many of the sampled lines come before the first row."""

    @property
    def width(self) -> int:
        """The columns up to the last named one."""
        return _width(self.header)


def _width(cells: list[str]) -> int:
    return max((at + 1 for at, cell in enumerate(cells) if cell.strip()), default=0)


def _filled(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


class _Reading:
    """The sampled lines as one delimiter would split them."""

    def __init__(self, lines: list[str], delimiter: str, quote: str | None) -> None:
        self.delimiter = delimiter
        self.rows: list[list[str]] = []
        self.spans: list[tuple[int, int]] = []
        # An open quote in a title or a tab-separated text would hide the rest of the sample.
        lines = [line.strip(" ") + "\n" for line in lines]
        at = 0
        while at < len(lines):
            reader = split(lines[at:], delimiter, quote)
            try:
                row, end = next(reader), at + reader.line_num
            except csv.Error:
                row, end = next(split([lines[at][:-1]], delimiter, quote, strict=False)), at + 1
            if _filled(row):
                self.rows.append(row)
                self.spans.append((at, end))
            at = end
        counts = Counter(map(len, self.rows))
        self.usual = max(counts, key=lambda width: (counts[width], width), default=0)
        self.regularity = counts[self.usual] / len(self.rows) if self.usual > 1 else 0.0

    def layout(self, row: int) -> Layout:
        return Layout(self.delimiter, self.rows[row], self.spans[row][1])


def find_layout(
    name: str, lines: list[str], above: int, options: FileOptions, wanted: Wanted, tabs: bool
) -> Layout | None:
    """`lines` are the first of the file, less `above` skipped ones. None if they hold nothing."""
    if next((line for line in lines if line.strip()), "") == OVERLONG:
        raise ConfigError(
            f"{name} starts with a line of more than {ROW_CHARACTERS:,} characters. "
            "If it is not a table, pass --format."
        )
    delimiters = options.delimiter or ("\t" if options.format == "tsv" else _DELIMITERS)
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?\1*', lines[0].strip(" "))):
        delimiters, lines = options.delimiter or declared[1], ["", *lines[1:]]
    readings = [_Reading(lines, delimiter, QUOTES[options.quote]) for delimiter in delimiters]
    if not all(reading.rows for reading in readings):
        return None
    readings.sort(key=lambda reading: (-reading.regularity, tabs and reading.delimiter != "\t"))
    if options.columns:
        return _by_columns(name, readings, list(options.columns), wanted)
    return _by_names(name, readings, wanted, above) or _by_shape(name, readings, wanted, tabs)


def _by_names(name: str, readings: list[_Reading], wanted: Wanted, above: int) -> Layout | None:
    """The header is the first row with the most of the names that the model reads."""
    names = set(map(loose, wanted.kinds))
    found = [
        (
            len(names.intersection(loose(cell) for cell in row if len(cell) < 1000)),
            len(row) == reading.usual,
            -at,
            -rank,
        )
        for rank, reading in enumerate(readings)
        for at, row in enumerate(reading.rows[:_TITLE_ROWS])
    ]
    matches, _, at, rank = max(found)
    if not matches:
        return None
    reading, at = readings[-rank], -at
    header = reading.rows[at]
    if matches == 1 and any(_filled(row) >= max(_filled(header), 2) for row in reading.rows[:at]):
        # One name below rows that look like data may be a value that happens to match.
        line = above + reading.spans[at][0]
        raise ConfigError(
            f"{name}: the header may be {listed(filter(None, header))}, but there are rows above it. "
            f"If those are not data, pass --skip {line}. If the file has no header, pass --columns."
        )
    if len(header) == 1:
        # Nothing is delimited, so a tab or a comma is only part of the text.
        return Layout(",", header, reading.spans[at][1])
    return reading.layout(at)


def _by_shape(name: str, readings: list[_Reading], wanted: Wanted, tabs: bool) -> Layout:
    """The header is the first row that is about as full as those below it."""
    best = readings[0]
    rivals = [reading for reading in readings if reading.regularity == best.regularity > 0]
    if len(rivals) > 1 and not wanted.kinds and not (tabs and best.delimiter == "\t"):
        shown = " or ".join(quoted(reading.delimiter) for reading in rivals)
        raise ConfigError(f"{name} could be split at {shown}. Say which with --delimiter.")
    fullest = sorted(map(_filled, best.rows))[len(best.rows) // 2]
    tops = enumerate(best.rows[:_TITLE_ROWS])
    return best.layout(
        next((at for at, row in tops if len(row) >= best.usual and _filled(row) >= min(fullest, 2)), 0)
    )


def _by_columns(name: str, readings: list[_Reading], columns: list[str], wanted: Wanted) -> Layout:
    """The options may have been saved for another file, so this one may have a header, or lack the label."""
    names = set(map(loose, columns))
    for reading in readings:
        for at, row in enumerate(reading.rows[:_TITLE_ROWS]):
            cells = [loose(cell) for cell in row if cell.strip()]
            known = len(names.intersection(cells))
            if known == len(cells) and (known > 1 or at == 0) and len(row) >= reading.usual:
                return reading.layout(at)
    choices = [columns]
    if not wanted.labeled and wanted.label and loose(wanted.label) in names:
        choices.append([column for column in columns if loose(column) != loose(wanted.label)])
    for header in choices:
        fitting = [
            r for r in readings if r.usual >= len(header) >= sorted(map(_width, r.rows))[len(r.rows) // 2]
        ]
        if len(header) == 1 and not any(
            reading.regularity == 1 for reading in readings if header is not columns
        ):
            fitting = [reading for reading in readings if reading.delimiter == ","] or fitting
        if len(fitting) > 1 and fitting[0].regularity == fitting[1].regularity and len(header) > 1:
            shown = " or ".join(quoted(reading.delimiter) for reading in fitting)
            raise ConfigError(f"{name} could be split at {shown}. Say which with --delimiter.")
        for reading in fitting:
            # A lone cell above a wide table is a title. Above a narrow one it may be a broken row.
            titles = 0
            while len(header) > 2 and titles < len(reading.rows) - 1 and len(reading.rows[titles]) == 1:
                titles += 1
            return Layout(reading.delimiter, header, reading.spans[titles][0])
    raise ConfigError(
        f"{name} has {readings[0].usual} cells in most rows, but --columns gives {len(columns)} names. "
        "Name every column, or say how cells are separated with --delimiter."
    )
