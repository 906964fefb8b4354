"""Find a table's delimiter and its header, below any title."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from statistics import median_high

from ...errors import ConfigError
from ...messages.quoting import listed, quoted
from .chunk import ROW_CHARACTERS
from .plan import ReadPlan, loose
from .source import OVERLONG, Lines
from .splitting import QUOTES, split, width_of

NO_HEADER = (
    " If the file has no header, pass --columns with the names; --delimiter and --skip help to find one."
)
_SAMPLE_LINES = 200
_TITLE_ROWS = 30
_DELIMITERS = ",\t;|"
_CELL_ENDS = re.compile(r'[,;|\t"]')

_Found = tuple[str, list[str], int]
"""The delimiter, the header with any unnamed columns, and the number of the line after it."""


def _filled(cells: list[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


class _Trial:
    """The sampled lines as one delimiter would split them."""

    def __init__(self, first: int, lines: list[str], delimiter: str, quote: str | None) -> None:
        self.delimiter = delimiter
        self.rows: list[list[str]] = []
        self.spans: list[tuple[int, int]] = []
        """The number of each row's first line, and of the line after its last."""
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
                self.spans.append((first + at, first + end))
            at = end
        counts = Counter(map(len, self.rows))
        self.usual = max(counts, key=lambda width: (counts[width], width), default=0)
        self.regularity = counts[self.usual] / len(self.rows) if self.usual > 1 else 0.0

    def headed_by(self, row: int) -> _Found:
        return self.delimiter, self.rows[row], self.spans[row][1]


def find_header(
    blocks: Iterator[Lines], plan: ReadPlan, tabs: bool
) -> tuple[str, list[str], Iterator[Lines]] | None:
    """The delimiter, the header and the lines below it, or None if the file holds nothing.

    `tabs` says that the file's name suggests tabs as the delimiter.
    """
    options, top = plan.options, next(blocks, (1, []))
    skip = _lines_to_skip(top[1], plan)
    first, lines = _opening(chain([top], blocks), skip, plan)
    if not (trials := _trials(first, lines[:_SAMPLE_LINES], plan)):
        return None
    trials.sort(key=lambda trial: (-trial.regularity, tabs and trial.delimiter != "\t"))
    if options.columns:
        delimiter, header, body = _by_columns(trials, list(options.columns), plan)
        dropped = "".join(top[1][skip - 1 : skip])
        if dropped.strip() and not plan.labeled and dropped.count(delimiter) + 1 >= width_of(header):
            plan.warnings.append(
                f"{plan.file}, line {skip}: skip = {skip} drops {quoted(dropped)}. If that is a row, pass --skip 0."
            )
    else:
        delimiter, header, body = _by_names(trials, plan) or _by_shape(trials, plan, tabs)
    return delimiter, header, chain([(body, lines[body - first :])], blocks)


def _lines_to_skip(lines: list[str], plan: ReadPlan) -> int:
    """`skip`, but never past the header: the setting may be meant for a file with a longer title."""
    skip, names = plan.options.skip, set(map(loose, plan.fields))
    if skip and not plan.options.columns:
        for at, line in reversed(list(enumerate(lines[: min(skip, _SAMPLE_LINES) + _TITLE_ROWS]))):
            if names.intersection(map(loose, _CELL_ENDS.split(line[:100_000]))):
                return min(skip, at)
    return skip


def _opening(blocks: Iterator[Lines], skip: int, plan: ReadPlan) -> Lines:
    """Enough lines to find the header in, from the first that is neither skipped nor blank."""
    first, lines = skip + 1, list[str]()
    names = [key.casefold() for key in plan.kinds]
    for number, block in blocks:
        lines += block[max(first - number, 0) :]
        blank = next((at for at, line in enumerate(lines) if line.strip()), len(lines))
        first, lines = first + blank, lines[blank:]
        # A slow pipe may take long to fill the sample, so stop as soon as the header may have come.
        enough = 1 if plan.options.columns else _SAMPLE_LINES
        if len(lines) >= enough or any(key in line.casefold() for line in lines[:-1] for key in names):
            break
    return first, lines


def _trials(first: int, lines: list[str], plan: ReadPlan) -> list[_Trial]:
    """One for each delimiter that the file may have, or none if it has no cells."""
    options = plan.options
    if lines[:1] == [OVERLONG]:
        raise ConfigError(
            f"{plan.file} starts with a line of more than {ROW_CHARACTERS:,} characters. "
            "If it is not a table, pass --format."
        )
    delimiters = "\t" if options.format == "tsv" else _DELIMITERS
    if lines and (declared := re.fullmatch(r'"?sep=(.)"?\1*', lines[0].strip(" "))):
        delimiters, first, lines = declared[1], first + 1, lines[1:]
    trials = [_Trial(first, lines, one, QUOTES[options.quote]) for one in options.delimiter or delimiters]
    return trials if all(trial.rows for trial in trials) else []


def _ambiguous(trials: list[_Trial], plan: ReadPlan) -> ConfigError:
    shown = " or ".join(quoted(trial.delimiter) for trial in trials)
    return ConfigError(f"{plan.file} could be split at {shown}. Say which with --delimiter.")


def _by_names(trials: list[_Trial], plan: ReadPlan) -> _Found | None:
    """The header is the first row with the most of the names that the model reads."""
    names = set(map(loose, plan.kinds))

    def merit(trial: _Trial, at: int) -> tuple[int, bool, int]:
        row = trial.rows[at]
        return len(names & {loose(cell) for cell in row if len(cell) < 1000}), len(row) == trial.usual, -at

    tops = [(trial, at) for trial in trials for at in range(min(len(trial.rows), _TITLE_ROWS))]
    trial, at = max(tops, key=lambda top: merit(*top))
    matches, header = merit(trial, at)[0], trial.rows[at]
    if not matches:
        return None
    if matches == 1 and any(_filled(row) >= max(_filled(header), 2) for row in trial.rows[:at]):
        # One name below rows that look like data may be a value that happens to match.
        raise ConfigError(
            f"{plan.file}: the header may be {listed(filter(None, header))}, but there are rows above it. "
            f"If those are not data, pass --skip {trial.spans[at][0] - 1}. If the file has no header, pass --columns."
        )
    # With one column nothing is delimited, so a tab or a comma is only part of the text.
    return trial.delimiter if len(header) > 1 else ",", header, trial.spans[at][1]


def _by_shape(trials: list[_Trial], plan: ReadPlan, tabs: bool) -> _Found:
    """The header is the first row that is about as full as those below it."""
    best = trials[0]
    rivals = [trial for trial in trials if trial.regularity == best.regularity > 0]
    if len(rivals) > 1 and not plan.kinds and not (tabs and best.delimiter == "\t"):
        raise _ambiguous(rivals, plan)
    fewest = min(median_high(map(_filled, best.rows)), 2)
    for at, row in enumerate(best.rows[:_TITLE_ROWS]):
        if len(row) >= best.usual and _filled(row) >= fewest:
            return best.headed_by(at)
    return best.headed_by(0)


def _by_columns(trials: list[_Trial], columns: list[str], plan: ReadPlan) -> _Found:
    """With `--columns`. It may be meant for another file, so this one may have a header, or lack the label."""
    names = set(map(loose, columns))
    for trial in trials:
        for at, row in enumerate(trial.rows[:_TITLE_ROWS]):
            cells = [loose(cell) for cell in row if cell.strip()]
            known = len(names.intersection(cells))
            if known == len(cells) and (known > 1 or at == 0) and len(row) >= trial.usual:
                return trial.headed_by(at)
    choices = [columns]
    if not plan.labeled and plan.label and loose(plan.label) in names:
        choices.append([column for column in columns if loose(column) != loose(plan.label)])
    for header in choices:
        fitting = [one for one in trials if one.usual >= len(header) >= median_high(map(width_of, one.rows))]
        if len(header) == 1 and (header is columns or all(trial.regularity < 1 for trial in trials)):
            fitting = [trial for trial in trials if trial.delimiter == ","] or fitting
        if len(fitting) > 1 and fitting[0].regularity == fitting[1].regularity and len(header) > 1:
            raise _ambiguous(fitting, plan)
        for trial in fitting:
            # A lone cell above a wide table is a title. Above a narrow one it may be a broken row.
            titles = 0
            while len(header) > 2 and titles < len(trial.rows) - 1 and len(trial.rows[titles]) == 1:
                titles += 1
            return trial.delimiter, header, trial.spans[titles][0]
    raise ConfigError(
        f"{plan.file} has {trials[0].usual} cells in most rows, but --columns gives {len(columns)} names. "
        "Name every column, or say how cells are separated with --delimiter."
    )
