"""Predictions as CSV, beside the input's own columns."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from operator import attrgetter
from typing import Any, TextIO

from ..config.service import ScorerConfig
from ..reports.predictions import Prediction
from .read.chunk import Chunk, cells_of
from .read.plan import loose

_STARTS = "=+-@＝＋－＠"
_SUSPECT = frozenset(_STARTS + " \t\r\n\xa0")
_HARMLESS = re.compile(r"[-+]?[.,]?[0-9][0-9.,]*(?:[eE][-+]?[0-9]+)?%?|-+")


def _as_text(cell: str) -> str:
    """A cell that a spreadsheet would run as a formula gets a leading apostrophe. Signed numbers do not."""
    text = cell.strip()
    return "'" + cell if text and text[0] in _STARTS and not _HARMLESS.fullmatch(text) else cell


def _guarded(cells: Sequence[str]) -> list[str]:
    return [_as_text(cell) if cell[:1] in _SUSPECT else cell for cell in cells]


class CsvWriter:
    """Writes one table. The first rows settle its columns, and later ones are matched to those by name."""

    def __init__(self, out: TextIO, added: Sequence[str]) -> None:
        """`added` names the prediction's columns. One that the input has too gets the prefix `predicted_`."""
        self._out = out
        self._added = added
        self._header: list[str] | None = None
        self.dropped: dict[str, None] = {}
        """Input columns that came too late for the header, of which the caller should warn."""

    def write(
        self, header: Sequence[str], cells: Sequence[Sequence[str]], added: Sequence[Sequence[Any]]
    ) -> None:
        """`header` and `cells` are a chunk's. `added` has a list of values for each added column."""
        if self._header is None:
            self._header = list(header)
            self._emit([_guarded([*header, *self._added_names()])])
        flat = _guarded(list(chain.from_iterable(cells)))
        columns = [
            [""] * len(cells) if at is None else flat[at :: len(header)] for at in self._places(header)
        ]
        self._emit(list(zip(*columns, *(_guarded(cells_of(values)) for values in added), strict=True)))

    def _added_names(self) -> list[str]:
        taken = set(map(loose, self._header or ()))
        names = []
        for name in self._added:
            while loose(name) in taken:
                name = f"predicted_{name}"
            taken.add(loose(name))
            names.append(name)
        return names

    def _places(self, header: Sequence[str]) -> Sequence[int | None]:
        if list(header) == self._header:
            return range(len(header))
        free: dict[str, list[int]] = {}
        for at, name in enumerate(header):
            free.setdefault(loose(name), []).append(at)
        places = [left.pop(0) if (left := free.get(loose(name))) else None for name in self._header or ()]
        self.dropped |= dict.fromkeys(header[at] for left in free.values() for at in left)
        return places

    def _emit(self, rows: Sequence[Sequence[str]]) -> None:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(rows)
        if "\r" in text.getvalue():
            # Before Python 3.13 the writer leaves a lone carriage return unquoted, where it starts a row.
            text = io.StringIO()
            csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL).writerows(rows)
        self._out.write(text.getvalue())


class PredictionTable:
    """A row for each row of the input. One that was refused has no prediction, and says why."""

    def __init__(self, out: TextIO, options: ScorerConfig, classes: Sequence[str]) -> None:
        self._keys = ["label", "probability", *["best"] * bool(options.threshold), "reason"]
        self._keys += ["probabilities"] * (options.top not in (0, "all")) + ["explanation"] * options.explain
        self._classes = classes if options.top == "all" else []
        self.writer = CsvWriter(out, self._keys + [f"probability_{label}" for label in self._classes])

    def write(self, chunk: Chunk, predictions: Sequence[Prediction]) -> None:
        header, cells = chunk.header or [], chunk.cells or []
        added = [list(map(attrgetter(key), predictions)) for key in self._keys]
        added += [[(one.probabilities or {}).get(label) for one in predictions] for label in self._classes]
        if chunk.refused:
            # A refused row that could not be split into cells gets empty ones.
            unsplit = Counter(chunk.refused) - Counter((line, why) for line, why, _ in chunk.set_aside)
            refused = chunk.set_aside + [(line, why, [""] * len(header)) for line, why in unsplit.elements()]
            lines = [*chunk.lines, *(line for line, _, _ in refused)]
            order = sorted(range(len(lines)), key=lines.__getitem__)
            cells = cells + [row for _, _, row in refused]
            for at, column in enumerate(added):
                is_reason = at == self._keys.index("reason")
                column += [f"refused, line {line}: {why}" if is_reason else None for line, why, _ in refused]
            cells, added = [cells[at] for at in order], [[column[at] for at in order] for column in added]
        self.writer.write(header, cells, added)
