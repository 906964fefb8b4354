"""Sending a file's rows to the labeled topic so that each counts once, however often it is tried.

An attempt is written down before its first send, each message says which rows it holds, and no send is ever
repeated blindly: the next attempt fences it off, and reads the topic to see what arrived before the fences.
"""

import os
import random
import secrets
import time
from collections.abc import Callable
from contextlib import closing
from itertools import cycle
from typing import Literal

import msgspec
import numpy as np

from ..broker.protocol import Headers
from ..errors import ConfigError, GapError
from ..ingest import publish
from ..journal.backend import Backend
from ..journal.header import Header
from ..messages.refusals import Refused
from ..messages.writing import ENCODERS
from . import ledger, versions
from .arrivals import Arrivals
from .ledger import Record, Turn
from .read.chunk import Chunk
from .read.reader import read
from .tags import Span, Tag, columns_read

EVENTS_PER_MESSAGE = 2000

Mode = Literal["once", "again", "only-new"]


class Delivery:
    """One attempt to send one regular file. `say` takes notes for the user."""

    def __init__(self, backend: Backend, header: Header, turn: Turn, path: str, say: Callable[[str], None]):
        self._backend, self._config, self._header, self._turn = backend, backend.config, header, turn
        self._path, self._say = path, say
        self._topic = backend.config.topics.labeled
        self._options = msgspec.json.encode(backend.config.files)
        self._arrivals = Arrivals(backend, header, turn, say)
        self._places = versions.Places()
        self._refusals = False
        self.skipped = 0
        """Rows that had been sent before."""

    def begin(self, first: Chunk, mode: Mode) -> bool:
        """Work out what was sent before, given the file's first chunk. False if that is all of it."""
        columns = "" if first.as_written else columns_read(self._config.model)
        known = [
            record for record in ledger.records(self._backend.journal.store) if record.columns == columns
        ]
        digests = versions.digests(self._path, (record.size for record in known))
        size = max(digests)
        same = next((record for record in known if record.digest == digests[size]), None)
        ends = self._arrivals.ends()
        if same and not (mode == "again" and same.finished):
            self.record = self._verified(same, mode)
            # Whatever this version lacks, a later one may have sent.
            superseded = any(
                same.runs[-1] in other.runs[:-1] and other.era == self._header.era for other in known
            )
            if same.whole == self._options or superseded:
                self._turn.save(same)
                return False
        else:
            self.record = Record(
                digests[size],
                size,
                columns,
                os.path.realpath(self._path),
                [secrets.token_hex(8)],
                self._header.era,
                self._header.topic or "",
                ends,
                time.time(),
                versions.checksums(first.events[: versions.OPENING_ROWS]),
            )
            if mode != "again":
                self._inherit(known, digests, first, mode)
        self._covered = versions.Covered(self.record.sent)
        self.record.attempt, self.record.unclear = secrets.token_hex(8), ends
        # A partition that is added later might come after the fences too.
        self._partitions = cycle(random.sample(list(ends), len(ends)))
        self._turn.save(self.record)
        return True

    def send(self, chunk: Chunk, refused: Refused) -> Refused:
        """Send the chunk's rows but for those refused or sent before. Returns all that are refused."""
        record, places = self.record, self._places.of(chunk)
        earlier = self._covered.has(places)
        refused = {row: reason for row, reason in refused.items() if not earlier[row]}
        wanted = ~earlier
        wanted[list(refused)] = False
        rows = np.flatnonzero(wanted)
        if not record.sent and len(rows):
            record.opening = versions.checksums([chunk.events[row] for row in rows[: versions.OPENING_ROWS]])
        stretches = versions.stretches(chunk, places, wanted)

        def headers(part: range) -> Headers:
            own = rows[part.start : part.stop]
            spans = versions.spans(places[own], stretches[own])
            tag = Tag(self._config.model.name, record.runs[-1], record.attempt, record.columns, spans)
            return [*tag.headers(), *self._config.messages.own_headers]

        events = chunk.events if wanted.all() else [chunk.events[row] for row in rows.tolist()]
        self._turn.renew()
        unfit = publish.send(
            self._backend.producer,
            self._topic,
            events,
            ENCODERS["msgpack"],
            EVENTS_PER_MESSAGE,
            headers,
            next(self._partitions),
        )
        wanted[rows[list(unfit)]] = False
        record.sent += versions.spans_of(chunk, places, wanted)
        refused |= {int(rows[at]): reason for at, reason in unfit.items()}
        self.skipped += int(earlier.sum())
        self._refusals |= bool(refused or chunk.refused)
        return refused

    def end(self) -> None:
        """After the last chunk."""
        self.record.unclear, self.record.whole = None, None if self._refusals else self._options
        self._turn.save(self.record)

    def _verified(self, record: Record, mode: Mode) -> Record:
        """The record of this file, or of its beginning, with `sent` made true."""
        header = self._header
        if record.era != header.era and self._begins_later(record):
            # The model was reset, and relearns only what the topic still had.
            record.era, record.starts, record.topic = header.era, header.start_offsets, header.topic or ""
            record.sent, record.whole = self._matched(self._arrivals.held(record)), None
        elif record.unclear is not None:
            if self._arrivals.lost_since(record, record.unclear) and mode != "again":
                raise GapError(
                    f"learning {record.path} was interrupted, and {self._topic} no longer shows how far it got. "
                    "Pass --again to go on, though some rows may then count twice."
                )
            record.sent += self._arrivals.interrupted(record, record.unclear)
        if record.era != header.era and record.sent:
            self._say(
                f"warning: the model has been restored or replaced since it learned {record.path}. "
                "If that left the rows out, pass --again."
            )
        if record.unclear is not None:
            record.fenced, record.unclear = [*record.fenced, record.attempt], None
        return record

    def _inherit(self, known: list[Record], digests: dict[int, str], first: Chunk, mode: Mode) -> None:
        """Count as sent the rows that this file shares with an earlier version of it."""
        record = self.record
        begun = [earlier for earlier in known if digests.get(earlier.size) == earlier.digest]
        opening = versions.checksums(first.events[: 3 * versions.OPENING_ROWS])
        alike = [earlier for earlier in known if versions.opens_with(earlier.opening, opening)]
        here = [earlier for earlier in known if earlier.path == record.path]
        if mode == "only-new":
            candidates = [*here[:1], *begun, *alike, *known]
        else:
            # Under another name it is another file, unless it mends one that could not all be learned.
            mended = [
                earlier
                for earlier in alike
                if not earlier.whole and len(set(earlier.opening)) > versions.OPENING_ROWS // 2
            ]
            candidates = [*here[:1], *(earlier for earlier in here if earlier in begun), *mended]
        for earlier in {earlier.key: earlier for earlier in candidates}.values():
            if earlier in begun:
                sent: list[Span] | None = self._verified(earlier, mode).sent
            else:
                sent = self._shared(earlier, earlier in alike, mode)
            if sent is not None:
                record.sent, record.runs, record.starts = sent, earlier.runs + record.runs, earlier.starts
                self._say(f"{self._path} is a later version of {described(earlier)}")
                return
        if begun:
            self._say(
                f"{self._path} begins with all of {described(begun[0])}. Under another name those rows count "
                "again; for exports that grow, --only-new leaves them out."
            )

    def _shared(self, earlier: Record, alike: bool, mode: Mode) -> list[Span] | None:
        """The rows that an earlier version sent, or None if this is a different file."""
        is_suspect = earlier.path == self.record.path or mode == "only-new"
        if self._arrivals.lost_since(earlier, earlier.starts) and earlier.era == self._header.era:
            doubt = f"{self._path} may repeat rows of {described(earlier)}, which {self._topic} no longer has"
            if alike and is_suspect:
                raise ConfigError(
                    f"{doubt}. Give a file of only the new rows, or pass --again to learn them all."
                )
            self._say(f"warning: {doubt}. Any that it repeats will count twice.")
            return None
        held = self._arrivals.held(earlier)
        sent = self._matched(held)
        if not held.matched:
            return None
        overlap = f"{self._path} has {held.matched:,} of the {held.rows:,} rows of {described(earlier)}"
        # Where a few rows repeat over and over, any two files have them all, and open alike.
        varied = 2 * len(set(earlier.opening)) > len(earlier.opening)
        if mode == "only-new" or (alike and varied and held.matched == held.rows):
            if held.matched < held.rows:
                self._say(f"warning: {overlap}. The model keeps the others too.")
            return sent
        if is_suspect and 2 * held.matched > held.rows:
            raise ConfigError(
                f"{overlap}, so it may be an edited copy. Pass --only-new to learn just the rows that differ, "
                "or --again to learn them all."
            )
        self._say(f"{overlap}. They are taken for new rows that happen to be equal.")
        return None

    def _begins_later(self, record: Record) -> bool:
        origins = self._header.start_offsets
        return record.topic != self._header.topic or any(
            o > record.starts.get(p, 0) for p, o in origins.items()
        )

    def _matched(self, held: versions.Held) -> list[Span]:
        sent: list[Span] = []
        numbering = versions.Places()
        options, model, late = self._config.files, self._config.model, bool(self._config.feedback.window_s)
        with closing(read(self._path, options, model, labeled=True, late_labels=late)) as chunks:
            for chunk in chunks if held.rows else ():
                self._turn.renew()
                sent += versions.spans_of(chunk, numbering.of(chunk), held.match(chunk.events))
        return sent


def described(record: Record) -> str:
    return f"{record.path}, sent on {time.strftime('%Y-%m-%d at %H:%M', time.localtime(record.started_s))}"
