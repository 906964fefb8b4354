"""A series: the versions of one file, with the fingerprint and the identity of every row that was sent of them.

A row that a later version shares with an earlier one keeps its identity, wherever in the file it now stands.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from msgspec.structs import replace

from ..bayes import wire
from ..bayes.arrays import Bools, Ints, Keys, Records, grown
from ..journal import files
from ..journal.files import FILES, INCOMPLETE, FileRecord, SeriesPart, fingerprints, series_table
from ..journal.identities import accepted_rows
from ..journal.row_sets import RowSet
from ..store.protocol import ANY_LOG_BYTES, Change, Conflict, Store

ROW = np.dtype([("source", np.int64), ("first", np.int64), ("number", np.int64)])
"""A row's identity, with its source as an index into `Series.sources`, and the first number that it stands for."""


class Series:
    """As the version with the source `own` sees it. Several `learn` commands may add to it at once."""

    def __init__(self, store: Store, name: str, own: str = "") -> None:
        self._store, self._table = store, series_table(name)
        self.sources, self._own_rows = [own], RowSet()
        self.others, self._fingerprints = np.empty(0, ROW), np.empty(0, np.uint64)
        """The rows of all other sources, in the order of their fingerprints."""
        self.matched = np.empty(0, bool)
        self.size = self._next_part = 0
        self._read_new_parts()

    def identify(self, rows: Records, packed: list[Any], may_add: Bools) -> Bools:
        """Give these rows of the own source the identities of equal rows in other versions, where there are any.

        Of the others, those that `may_add` names are added before they are sent, since they may arrive though
        the send fails. Returns which rows the series now has.
        """
        unseen = np.flatnonzero(~self._own_rows.has(rows["number"]))
        prints = fingerprints(chosen(packed, unseen))
        while True:
            found = self.match(prints)
            rows[unseen[found >= 0]] = self.others[found[found >= 0]]
            unseen, prints = unseen[found < 0], prints[found < 0]
            new = may_add[unseen]
            if self._add(rows[unseen[new]], prints[new]):
                return ~np.isin(np.arange(len(rows)), unseen[~new])
            self._read_new_parts()
            still = ~self._own_rows.has(rows["number"][unseen])
            unseen, prints = unseen[still], prints[still]

    def match(self, prints: Keys) -> Ints:
        """For each fingerprint, the index in `others` of an equal row that has not been matched before, or -1."""
        found = np.full(len(prints), -1)
        if len(self.others):
            order = np.argsort(prints, kind="stable")
            wanted = prints[order]
            first, end = (
                self._fingerprints.searchsorted(wanted),
                self._fingerprints.searchsorted(wanted, "right"),
            )
            index = first + self._taken[first] + np.arange(len(wanted)) - wanted.searchsorted(wanted)
            has = index < end
            np.add.at(self._taken, first[has], 1)
            self.matched[index[has]], found[order[has]] = True, index[has]
        return found

    def are_accepted(self, rows: Records) -> Bools:
        """As the model was when the series was last read."""
        accepted = np.zeros(len(rows), bool)
        for index, source in enumerate(self.sources):
            own = rows["source"] == index
            accepted[own] = self._accepted[source].has(rows["number"][own])
        return accepted

    def _add(self, rows: Records, prints: Keys) -> bool:
        """False if another `learn` has added other rows first."""
        if not (len(rows) and self.is_complete):
            return True
        item, mark = (self._table, str(self._next_part)), (self._table, INCOMPLETE)
        if self.size + len(rows) > files.MOST_FINGERPRINTS:
            self._store.apply(Change(put={mark: b""}))
            return False
        part = SeriesPart.encode(self.sources[0], prints, rows["first"], rows["number"])
        try:
            self._store.apply(Change({item: None, mark: None}, None, ANY_LOG_BYTES, put={item: part}))
        except Conflict:
            if self._store.get(self._table, [item[1]]) != [part]:
                return False
        self._next_part, self.size = self._next_part + 1, self.size + len(rows)
        return True

    def _read_new_parts(self) -> None:
        rows, prints = [self.others], [self._fingerprints]
        while True:
            stored, mark = self._store.get(self._table, [str(self._next_part), INCOMPLETE])
            self.is_complete = mark is None
            if stored is None:
                break
            part = wire.decode(stored, SeriesPart)
            self._next_part, self.size = self._next_part + 1, self.size + len(part.fingerprints)
            if part.source == self.sources[0]:
                self._own_rows.add(RowSet.of(part.firsts(), part.numbers()).edges)
                continue
            self.sources += [part.source] * (part.source not in self.sources)
            rows.append(rows_of(self.sources.index(part.source), part.firsts(), part.numbers()))
            prints.append(part.fingerprints)
        order = np.argsort(joined := np.concatenate(prints), kind="stable")
        self.others, self._fingerprints = np.concatenate(rows)[order], joined[order]
        self.matched = grown(self.matched, order.shape)[order]
        # At the first of each run of equal fingerprints, how many of them are matched.
        runs = self._fingerprints.searchsorted(self._fingerprints[self.matched])
        self._taken = np.bincount(runs, minlength=len(order) + 1)
        self._accepted = accepted_rows(self._store, self.sources)


def rows_of(source: int, firsts: Ints, numbers: Ints) -> Records:
    rows = np.empty(len(numbers), ROW)
    rows["source"], rows["first"], rows["number"] = source, firsts, numbers
    return rows


def chosen(events: list[Any], rows: Ints) -> list[Any]:
    return events if len(rows) == len(events) else [events[row] for row in rows.tolist()]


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
