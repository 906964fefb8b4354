"""Find a table's delimiter and its header, below any title."""

import csv
import re
from collections import Counter

from msgspec import Struct

from ...config.files import FileOptions
from ...errors import ConfigError
from ...messages.quoting import listed, quoted
from .chunk import ROW_CHARACTERS
from .columns import ColumnMatcher, loose
from .source import OVERLONG
from .splitting import QUOTES, split

SAMPLE_LINES = 200
NO_HEADER = (
    " If the file has no header, pass --columns with the names; --delimiter and --skip help to find one."
)
_DELIMITERS = ",\t;|"
_TITLE_ROWS = 30


class TableLayout(Struct, frozen=True):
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


class _Trial:
    """The sampled lines as one delimiter would split them."""

    def __init__(self, lines: list[str], delimiter: str, quote: str | None) -> None:
        self.delimiter = delimiter
        self.rows: list[list[str]] = []
        self.spans: list[tuple[int, int]] = []
        """Each row's first line, and the line after its last."""
        lines = [line.strip(" ") + "\n" for line in lines]
        at = 0
        while at < len(lines):
            reader = split(lines[at:], delimiter, quote)
            try:
                row, end = next(reader), at + reader.line_num
            except csv.Error:
                # An unclosed quote would swallow the rest of the sample, so this line is split alone.
                row, end = next(split([lines[at][:-1]], delimiter, quote, strict=False)), at + 1
            if _filled(row):
                self.rows.append(row)
                self.spans.append((at, end))
            at = end
        counts = Counter(map(len, self.rows))
        self.usual = max(counts, key=lambda width: (counts[width], width), default=0)
        self.regularity = counts[self.usual] / len(self.rows) if self.usual > 1 else 0.0

    def layout(self, row: int) -> TableLayout:
        return TableLayout(self.delimiter, self.rows[row], self.spans[row][1])


def find_layout(
    name: str, lines: list[str], above: int, options: FileOptions, matcher: ColumnMatcher, tabs: bool
) -> TableLayout | None:
    """`lines` are the first of the file, less `above` skipped ones. None if they hold nothing."""
    if next((line for line in lines if line.strip()), "") == OVERLONG:
        raise ConfigError(
            f"{name} starts with a line of more than {ROW_CHARACTERS:,} characters. "
            "If it is not a table, pass --format."
        )
    delimiters = options.delimiter or ("\t" if options.format == "tsv" else _DELIMITERS)
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?\1*', lines[0].strip(" "))):
        delimiters, lines = options.delimiter or declared[1], ["", *lines[1:]]
    trials = [_Trial(lines, delimiter, QUOTES[options.quote]) for delimiter in delimiters]
    if not all(trial.rows for trial in trials):
        return None
    trials.sort(key=lambda trial: (-trial.regularity, tabs and trial.delimiter != "\t"))
    if options.columns:
        return _by_columns(name, trials, list(options.columns), matcher)
    return _by_names(name, trials, matcher, above) or _by_shape(name, trials, matcher, tabs)


def _ambiguous(name: str, trials: list[_Trial]) -> ConfigError:
    shown = " or ".join(quoted(trial.delimiter) for trial in trials)
    return ConfigError(f"{name} could be split at {shown}. Say which with --delimiter.")


def _by_names(name: str, trials: list[_Trial], matcher: ColumnMatcher, above: int) -> TableLayout | None:
    """The header is the first row with the most of the names that the model reads."""
    names = set(map(loose, matcher.kinds))
    found = [
        (
            len(names.intersection(loose(cell) for cell in row if len(cell) < 1000)),
            len(row) == trial.usual,
            -at,
            -rank,
        )
        for rank, trial in enumerate(trials)
        for at, row in enumerate(trial.rows[:_TITLE_ROWS])
    ]
    matches, _, at, rank = max(found)
    if not matches:
        return None
    trial, at = trials[-rank], -at
    header = trial.rows[at]
    if matches == 1 and any(_filled(row) >= max(_filled(header), 2) for row in trial.rows[:at]):
        # One name below rows that look like data may be a value that happens to match.
        line = above + trial.spans[at][0]
        raise ConfigError(
            f"{name}: the header may be {listed(filter(None, header))}, but there are rows above it. "
            f"If those are not data, pass --skip {line}. If the file has no header, pass --columns."
        )
    if len(header) == 1:
        # Nothing is delimited, so a tab or a comma is only part of the text.
        return TableLayout(",", header, trial.spans[at][1])
    return trial.layout(at)


def _by_shape(name: str, trials: list[_Trial], matcher: ColumnMatcher, tabs: bool) -> TableLayout:
    """The header is the first row that is about as full as those below it."""
    best = trials[0]
    rivals = [trial for trial in trials if trial.regularity == best.regularity > 0]
    if len(rivals) > 1 and not matcher.kinds and not (tabs and best.delimiter == "\t"):
        raise _ambiguous(name, rivals)
    fullest = sorted(map(_filled, best.rows))[len(best.rows) // 2]
    tops = enumerate(best.rows[:_TITLE_ROWS])
    return best.layout(
        next((at for at, row in tops if len(row) >= best.usual and _filled(row) >= min(fullest, 2)), 0)
    )


def _by_columns(name: str, trials: list[_Trial], columns: list[str], matcher: ColumnMatcher) -> TableLayout:
    """With `--columns`. It may be meant for another file, so this one may have a header, or lack the label."""
    names = set(map(loose, columns))
    for trial in trials:
        for at, row in enumerate(trial.rows[:_TITLE_ROWS]):
            cells = [loose(cell) for cell in row if cell.strip()]
            known = len(names.intersection(cells))
            if known == len(cells) and (known > 1 or at == 0) and len(row) >= trial.usual:
                return trial.layout(at)
    choices = [columns]
    if not matcher.labeled and matcher.label and loose(matcher.label) in names:
        choices.append([column for column in columns if loose(column) != loose(matcher.label)])
    for header in choices:
        fitting = [
            r for r in trials if r.usual >= len(header) >= sorted(map(_width, r.rows))[len(r.rows) // 2]
        ]
        if len(header) == 1 and not any(trial.regularity == 1 for trial in trials if header is not columns):
            fitting = [trial for trial in trials if trial.delimiter == ","] or fitting
        if len(fitting) > 1 and fitting[0].regularity == fitting[1].regularity and len(header) > 1:
            raise _ambiguous(name, fitting)
        for trial in fitting:
            # A lone cell above a wide table is a title. Above a narrow one it may be a broken row.
            titles = 0
            while len(header) > 2 and titles < len(trial.rows) - 1 and len(trial.rows[titles]) == 1:
                titles += 1
            return TableLayout(trial.delimiter, header, trial.spans[titles][0])
    raise ConfigError(
        f"{name} has {trials[0].usual} cells in most rows, but --columns gives {len(columns)} names. "
        "Name every column, or say how cells are separated with --delimiter."
    )
