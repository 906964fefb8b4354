"""The filters that go by a message's identity and time. `intake` has the shape that they share."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import msgspec
import numpy as np

from ..config.model import ModelConfig
from ..journal import files
from ..journal.header import Skip
from ..journal.identities import HEADER, Identity, accepted_rows
from ..journal.migration.tags import Tags
from ..journal.records import SOURCES
from ..journal.row_sets import RowSet
from ..messages.parsing import list_items
from ..store.protocol import Change, Conflict, Store
from .columns import ModelColumns
from .intake import Intake, Write, no_write


def read_identities(old_tags: Tags, intake: Intake) -> tuple[Intake, Write]:
    if not any(intake.batch.headers()):
        return intake, no_write
    identities, shut_out, change = old_tags.read(intake.batch)
    identities |= intake.batch.decoded_headers(HEADER, Identity)
    return replace(intake, identities=identities).without(shut_out), lambda: change


def drop_skipped(skips: Sequence[Skip], intake: Intake) -> tuple[Intake, Write]:
    if not (skips and (batch := intake.batch).values):
        return intake, no_write
    times_ms, skipped = batch.timestamps_ms(), set[int]()
    for skip in skips:
        if (times_ms <= skip.until_ms).any():
            covered = skip.covers(batch.partitions(), batch.offsets(), times_ms)
            skipped.update(np.flatnonzero(covered).tolist())
    return intake.without(skipped), no_write


class IncompleteRows:
    """Leaves out the rows of a table that was read for other columns, and notes which files the model has."""

    def __init__(self, model: ModelConfig, log: logging.Logger) -> None:
        self._columns, self._log = ModelColumns(model), log
        self._named: set[str] = set()

    def __call__(self, intake: Intake) -> tuple[Intake, Write]:
        read_from = {at: identity.file for at, identity in intake.identities.items() if identity.file}
        if not read_from:
            return intake, no_write
        left_out = {at for at, file in read_from.items() if not self._columns.are_in(file)}
        for name in {read_from[at].name for at in left_out} - self._named - {""}:
            self._named.add(name)
            self._log.warning("leaving out rows of %r that were read for other columns; learn it again", name)
        times_ms = intake.batch.timestamps_ms().tolist()
        notes = dict(
            files.note(file, at in left_out, times_ms[at]) for at, file in read_from.items() if file.name
        )
        return intake.without(left_out), lambda: Change(put=notes)


def drop_repeats(store: Store, intake: Intake) -> tuple[Intake, Write]:
    """Leaves out the rows that the model has accepted before, and accepts the others."""
    if not intake.identities:
        return intake, no_write
    times_ms = intake.batch.timestamps_ms().tolist()
    keys = {at: tuple(identity.table_keys(times_ms[at])) for at, identity in intake.identities.items()}
    accepted = accepted_rows(store, (key for own in keys.values() for key in own))
    new_rows: defaultdict[tuple[str, ...], RowSet] = defaultdict(RowSet)
    repeated, partly_new = set(), {}
    for at, own in keys.items():
        identity = intake.identities[at]
        new = RowSet(identity.rows)
        for key in own:
            if accepted[key].overlaps(identity.rows):
                new.remove(accepted[key].edges)
        if not new.edges:
            repeated.add(at)
            continue
        if new.edges != identity.rows:
            # A value that is no list is left for the decoder to refuse.
            with suppress(ValueError, TypeError, RecursionError, msgspec.DecodeError):
                numbers = identity.event_numbers(len(list_items(intake.batch.values[at] or b"")))
                partly_new[at] = np.flatnonzero(new.has(numbers)).tolist()
        accepted[own[0]].add(new.edges)
        new_rows[own].add(new.edges)

    def write() -> Change:
        # Other trainers accept other rows of the same sources all the time, so the sets are read afresh.
        read = list({key for own in new_rows for key in own})
        stored = dict(zip(read, store.get(SOURCES, read), strict=True))
        now = {key: RowSet.decode(value) for key, value in stored.items()}
        for own, rows in new_rows.items():
            if any(now[key].overlaps(rows.edges) for key in own):
                raise Conflict
            now[own[0]].add(rows.edges)
        expect = {(SOURCES, key): value for key, value in stored.items()}
        return Change(expect, put={(SOURCES, own[0]): now[own[0]].encode() for own in new_rows})

    return replace(intake, partly_new=partly_new).without(repeated), write
