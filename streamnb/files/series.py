"""A series: the versions of one file, with the fingerprint and the identity of every row that was sent of them.

A row that a later version shares with an earlier one keeps its identity, wherever in the file it now stands.
"""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from ..bayes import wire
from ..bayes.arrays import Bools, Ints, Keys
from ..errors import StreamnbError
from ..journal import files
from ..journal.files import FILES, INCOMPLETE, FileRecord, SeriesPart, series_table
from ..journal.identities import accepted_rows
from ..journal.row_sets import RowSet
from ..store.protocol import ANY_LOG_BYTES, Change, Conflict, Store


class Series:
    """As the version with the source `own` sees it. The arrays describe the rows of all other sources."""

    def __init__(self, store: Store, name: str, own: str = "") -> None:
        self._store, self._table, self._own = store, series_table(name), own
        stored = store.table(self._table)
        self.is_complete = stored.pop(INCOMPLETE, None) is None
        parts = [wire.decode(stored[key], SeriesPart) for key in sorted(stored, key=int)]
        self._next_part, self.size = len(parts), sum(len(part.fingerprints) for part in parts)
        self.own_rows = RowSet()
        for part in parts:
            if part.source == own:
                self.own_rows.add(RowSet.of(part.firsts(), part.numbers()).edges)
        others, nothing = [part for part in parts if part.source != own], np.empty(0, np.int64)
        self.sources = list(dict.fromkeys([own, *(part.source for part in others)]))
        fingerprints = np.concatenate([nothing.view(np.uint64), *(part.fingerprints for part in others)])
        order = np.argsort(fingerprints, kind="stable")
        self._fingerprints = fingerprints[order]
        places = np.array([self.sources.index(part.source) for part in others], np.int64)
        self.source_places = places.repeat([len(part.fingerprints) for part in others])[order]
        self.firsts = np.concatenate([nothing, *(part.firsts() for part in others)])[order]
        self.numbers = np.concatenate([nothing, *(part.numbers() for part in others)])[order]
        self.matched = np.zeros(len(order), bool)
        # At the first of each run of equal fingerprints, how many of them are matched.
        self._taken = np.zeros(len(order) + 1, np.int32)
        self.accepted = accepted_rows(store, self.sources)

    def match(self, fingerprints: Keys) -> Ints:
        """For each, the index of an equal row that has not been matched before, or -1."""
        found = np.full(len(fingerprints), -1)
        if len(self._fingerprints):
            order = np.argsort(fingerprints, kind="stable")
            wanted = fingerprints[order]
            first, end = (
                self._fingerprints.searchsorted(wanted),
                self._fingerprints.searchsorted(wanted, "right"),
            )
            index = first + self._taken[first] + np.arange(len(wanted)) - wanted.searchsorted(wanted)
            has = index < end
            np.add.at(self._taken, first[has], 1)
            self.matched[index[has]], found[order[has]] = True, index[has]
        return found

    def are_accepted(self, source_places: Ints, numbers: Ints) -> Bools:
        accepted = np.zeros(len(numbers), bool)
        for place, source in enumerate(self.sources):
            rows = source_places == place
            accepted[rows] = self.accepted[source].has(numbers[rows])
        return accepted

    def add(self, fingerprints: Keys, firsts: Ints, numbers: Ints) -> None:
        """Note new rows of the own source. Call before sending them: they may arrive though the send fails."""
        if not (len(fingerprints) and self.is_complete):
            return
        cell, mark = (self._table, str(self._next_part)), (self._table, INCOMPLETE)
        if self.size + len(fingerprints) > files.MOST_FINGERPRINTS:
            self._store.apply(Change(put={mark: b""}))
            self.is_complete = False
            return
        part = SeriesPart.encode(self._own, fingerprints, firsts, numbers)
        try:
            self._store.apply(Change({cell: None, mark: None}, None, ANY_LOG_BYTES, put={cell: part}))
        except Conflict:
            # Another `learn` of the same file writes the same parts.
            theirs, marked = self._store.get(self._table, [cell[1], INCOMPLETE])
            self.is_complete = marked is None
            if theirs != part and self.is_complete:
                raise StreamnbError(
                    "another `streamnb learn` is sending a version of the same file. Run this one again after it."
                ) from None
        self._next_part, self.size = self._next_part + 1, self.size + len(fingerprints)


def trim(store: Store, latest_first: Sequence[FileRecord]) -> None:
    """Delete the oldest series' fingerprints, past the limit on them all."""
    by_series: dict[str, list[FileRecord]] = {}
    for record in latest_first:
        by_series.setdefault(record.series, []).append(record)
    kept = 0
    for name, records in by_series.items():
        kept += (rows := max(record.rows for record in records))
        # With several sources, only the fingerprints say which identity a row has.
        if rows and kept > files.MOST_FINGERPRINTS and len({record.source for record in records}) == 1:
            expect = {(FILES, record.key): wire.encode(record) for record in records}
            put = {(FILES, record.key): wire.encode(replace(record, rows=0)) for record in records}
            table = series_table(name)
            with suppress(Conflict):
                store.apply(Change(expect, drop=[table], put=put | {(table, INCOMPLETE): b""}))
