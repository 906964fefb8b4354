"""The part of the migration that gives format 1's rows their identities.

Format 1 tagged each message of a file with a *run*, one for each time that a file's content was learned, and
with the *attempt* that sent it. After an interruption it put a *fence* in each partition, behind which that
attempt's messages never count. Such messages stay on the topic, so trainers go on reading them through this.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated
from zlib import crc32

import msgspec
import numpy as np
from msgspec import Meta, Struct, field

from ...bayes import wire
from ...bayes.arrays import Ints
from ...broker.gaps import bridged, gaps
from ...broker.protocol import Batch, Broker, Offsets, Topic
from ...broker.reading import read
from ...config.spelling import canonical
from ...messages.events import PREVIOUS_LABEL
from ...messages.parsing import list_items
from ...store.protocol import Change, Store
from .. import files
from ..header import Skip
from ..identities import Identity, SourceFile, confirmed_key, message_source, pack_numbers
from ..records import SOURCES, Carried, decoded
from ..row_sets import RowSet

FILE_HEADER = "__streamnb.file"
_FENCES = "fences"
OLD_TABLES = _RECORDS, _RUNS, _TAKEN = "files", "replay:runs", "replay:taken"

_RESPELLED = re.compile(rb"True|TRUE|False|FALSE")
_Number = Annotated[int, Meta(ge=0, lt=2**62)]
_Spans = list[tuple[_Number, _Number]]
"""The first and the last number of each range of rows."""


class _Tag(Struct):
    model: str
    run: str
    attempt: str
    columns: str = ""
    spans: _Spans = field(default_factory=list)
    is_fence: bool = False


class _Record(Struct):
    digest: str
    size: int
    columns: str
    path: str
    runs: list[str]
    """Its own last, after those of the file's earlier versions."""
    era: str
    topic: str
    starts: Offsets
    """All of those runs' messages lie past these offsets."""
    started_s: float
    opening: list[int]
    sent: _Spans
    unclear: Offsets | None
    whole: bytes | None
    finished: bool


class Tags:
    """Reads the tagged messages of one topic, whose batches it must be given in order."""

    def __init__(self, store: Store, topic: str | None) -> None:
        self._store, self._topic = store, topic
        self._fences: dict[str, dict[str, int]] = {}

    def read(self, batch: Batch) -> tuple[dict[int, Identity], set[int], Change]:
        """The messages' identities, the indices of those behind a fence, and the write of any new fences."""
        identities, shut_out, put = {}, set(), {}
        for at, value in batch.header_values(FILE_HEADER).items():
            # A header that streamnb did not write is no tag.
            with suppress(ValueError, RecursionError, msgspec.DecodeError):
                tag, message = msgspec.json.decode(value, type=_Tag), batch.message(at)
                fences = self._fences_in(key := f"{self._topic}:{message.partition}")
                if tag.is_fence:
                    fences[tag.attempt] = min(fences.get(tag.attempt, message.offset), message.offset)
                    put[_FENCES, key] = msgspec.json.encode(fences)
                elif message.offset > fences.get(tag.attempt, message.offset):
                    shut_out.add(at)
                elif tag.spans:
                    numbers = pack_numbers(_spread(tag.spans, len(list_items(message.value or b""))))
                    file = SourceFile("", 0, "", _source(tag.run), tag.model, tag.columns)
                    identities[at] = Identity(file.source, _rows(tag.spans).edges, numbers, file)
        return identities, shut_out, Change(put=put)

    def _fences_in(self, key: str) -> dict[str, int]:
        if key not in self._fences:
            stored = self._store.get(_FENCES, [key])[0] or b"{}"
            self._fences[key] = decoded(stored, dict[str, int], f"a fence in {self._store.address}")
        return self._fences[key]


@dataclass(frozen=True)
class Extent:
    """What a format 1 model, live or in a snapshot, had read."""

    generation: str
    ancestors: Mapping[str, object]
    era: str
    topic: str | None
    origins: Offsets
    beginnings: Offsets | None
    """Where its generation began to read, if that is known."""
    next_offsets: Offsets
    skips: list[Skip]
    time_s: float


@dataclass(frozen=True)
class _Sent:
    place: Ints
    """Its message's partition, offset and timestamp."""
    identity: Identity
    part: bytes


class OldRows:
    """What format 1 knew of files and replayed letters. It reads the labeled topic once, if files were learned."""

    def __init__(self, store: Store, broker: Callable[[], Broker], topic: str | None, label: str) -> None:
        self._store, self._broker, self._topic, self._label = store, broker, topic, label
        self._respelled: dict[int, int] = {}
        """From the old checksum of a row that opens a file to its new one."""
        self._records = [wire.decode(v, _Record) for key, v in store.table(_RECORDS).items() if key != "turn"]

    def lack_their_topic(self) -> bool:
        return bool(self._records and self._topic and not self._broker().topic(self._topic.partition("/")[0]))

    def accepted(self, model: Extent) -> Carried:
        sets: defaultdict[str, RowSet] = defaultdict(RowSet)
        for source, edges in (*self._file_rows(model), *self._letter_rows(model)):
            sets[source].add(edges)
        return {SOURCES: {source: rows.encode() for source, rows in sets.items() if rows.edges}}

    def file_records(self, era: str, generation: str) -> Iterator[Change]:
        """The writes of the records and their series' fingerprints, which are safe to repeat."""
        by_series: defaultdict[str, list[_Record]] = defaultdict(list)
        for old in self._records:
            by_series[f"{_source(old.runs[0])}/{old.columns}"].append(old)
        for series, versions in by_series.items():
            table, rows = files.series_table(series), 0
            runs = dict.fromkeys(run for old in versions for run in old.runs)
            for number, sent in enumerate(
                one for run in runs for one in self._on_topic.get(_source(run), ())
            ):
                rows += len(wire.decode(sent.part, files.SeriesPart).fingerprints)
                yield Change(put={(table, str(number)): sent.part})
            if any(old.era == era and self._has_lost(old) for old in versions):
                yield Change(put={(table, files.INCOMPLETE): b""})
            for old in versions:
                learned_in = (generation if old.era == era else old.era) * old.finished
                opening = [self._respelled.get(one, one) for one in old.opening]
                new = files.FileRecord(
                    old.digest, old.size, old.columns, old.path, series, _source(old.runs[-1]), old.started_s,
                    opening, rows, old.unclear is None, old.whole, learned_in,
                )  # fmt: skip
                yield Change(put={(files.FILES, new.key): wire.encode(new)})

    def _file_rows(self, model: Extent) -> Iterator[tuple[str, list[int]]]:
        for source, messages in self._on_topic.items() if model.topic == self._topic else ():
            for sent in messages:
                is_skipped = any(skip.covers(*sent.place[:, None]).any() for skip in model.skips)
                if sent.place[1] < model.next_offsets.get(int(sent.place[0]), 0) and not is_skipped:
                    yield source, sent.identity.rows
        # The topic cannot show the rows that a file shares with an earlier version, nor those it has deleted.
        for old in self._records:
            began_later = old.topic != model.topic or any(
                o > old.starts.get(p, 0) for p, o in model.origins.items()
            )
            if old.started_s <= model.time_s and (old.era == model.era or not began_later):
                source, rows = _source(old.runs[-1]), _rows(old.sent)
                for sent in self._on_topic.get(source, ()):
                    rows.remove(sent.identity.rows)
                yield source, rows.edges

    def _letter_rows(self, model: Extent) -> Iterator[tuple[str, list[int]]]:
        def reached(generation: str, partition: int) -> int:
            """How far the model has what that generation read."""
            own = generation == model.generation or model.beginnings is None
            return (model.next_offsets if own else model.beginnings or {}).get(partition, 0)

        what = f"the record of replayed letters in {self._store.address}"
        for run, stored in self._store.table(_RUNS).items():
            generation, next_offsets = decoded(stored, tuple[str, Offsets], what)
            for p, offset in (
                next_offsets.items() if generation in (model.generation, *model.ancestors) else ()
            ):
                if stop := min(offset, reached(generation, p)):
                    yield confirmed_key(run, p), [0, stop]
        for key, stored in self._store.table(_TAKEN).items():
            generation, copy_offset = decoded(stored, tuple[str, int], what)
            topic, partition, original, index = key.rsplit(":", 3)
            if copy_offset < reached(generation, int(partition)):
                yield message_source(topic, int(partition), int(original)), [int(index), int(index) + 1]

    def _as_read_now(self, rows: list[bytes], identity: Identity) -> list[bytes]:
        """A table's label True was sent as it stood, and is now sent as "true"."""
        if not (identity.file and identity.file.columns_digest and _RESPELLED.search(b"".join(rows))):
            return rows
        events = list(map(msgspec.msgpack.decode, rows))
        for event in events:
            event |= {
                key: canonical(event[key])
                for key in (self._label, PREVIOUS_LABEL)
                if type(event.get(key)) is str
            }
        now = files.packed(events)
        openings = {checksum for old in self._records for checksum in old.opening}
        self._respelled |= {
            old: crc32(new) for old, new in zip(map(crc32, rows), now, strict=True) if old in openings
        }
        return now

    def _has_lost(self, record: _Record) -> bool:
        return record.topic != self._topic or not self._held or bool(gaps("", self._held, record.starts))

    @cached_property
    def _held(self) -> Topic | None:
        """The labeled topic, unless it has been deleted."""
        name = (self._topic or "").partition("/")[0]
        topic = self._broker().topic(name) if name and self._records else None
        return topic if topic and f"{name}/{topic.id}" == self._topic else None

    @cached_property
    def _on_topic(self) -> dict[str, list[_Sent]]:
        """Each source's messages that count, in the order of their rows."""
        found: defaultdict[str, list[_Sent]] = defaultdict(list)
        own = [old.starts for old in self._records if old.topic == self._topic]
        if not (own and self._topic and (topic := self._held)):
            return {}
        starts = bridged(topic, {p: min(one.get(p, 0) for one in own) for p in topic.end_offsets})
        tags = Tags(self._store, self._topic)
        for batch in read(self._broker(), self._topic.partition("/")[0], starts, topic.end_offsets):
            for at, identity in tags.read(batch)[0].items():
                message = batch.message(at)
                prints = files.fingerprints(self._as_read_now(list_items(message.value or b""), identity))
                numbers, edges = identity.event_numbers(len(prints)), np.array(identity.rows)
                range_firsts = edges[edges.searchsorted(numbers, "right") - 1]
                firsts = np.maximum(range_firsts, np.append(0, numbers[:-1] + 1)).clip(max=numbers)
                part = files.SeriesPart.encode(identity.source, prints, firsts, numbers)
                place = np.array([message.partition, message.offset, message.timestamp_ms])
                found[identity.source].append(_Sent(place, identity, part))
        return {source: sorted(own, key=lambda one: one.identity.rows) for source, own in found.items()}


def _source(run: str) -> str:
    return f"run:{run}"


def _rows(spans: _Spans) -> RowSet:
    return RowSet.of(*np.array(spans, np.int64).reshape(-1, 2).T)


def _spread(spans: _Spans, events: int) -> Ints:
    """A tag has no number for each event. These are the true ones unless a row takes several lines or shares one."""
    line, candidates = 1 << files.LINE_BITS, []
    for first, last in spans:
        step = line if last - first >= line else 1
        steps = (last - first) // step
        candidates.append(first + step * np.linspace(0, steps, min(steps + 1, events)).astype(np.int64))
    numbers = np.concatenate(candidates)
    chosen: Ints = numbers[np.linspace(0, len(numbers) - 1, events).round().astype(np.int64)]
    return chosen
