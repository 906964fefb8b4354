"""Which rows of files and replayed letters a format 1 model had accepted, and its records of those files."""

import re
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import cached_property
from typing import NamedTuple
from zlib import crc32

import msgspec
import numpy as np
from msgspec import Struct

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
from ..identities import confirmed_key, message_source
from ..records import decoded
from ..row_sets import RowSet
from .format1 import Model1
from .tags import RECORDS, Spans, Tags, rows_in, run_source

_RUNS, _TAKEN = "replay:runs", "replay:taken"
OLD_TABLES = RECORDS, _RUNS, _TAKEN
_RESPELLED = re.compile(rb"True|TRUE|False|FALSE|[.,]0")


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
    sent: Spans
    unclear: Offsets | None
    whole: bytes | None
    finished: bool


class _FileMessage(NamedTuple):
    place: Ints
    """Its partition, offset and timestamp."""
    rows: list[int]
    series_part: bytes
    events: int


class OldRows:
    """It reads the labeled topic once, if files were learned."""

    def __init__(self, store: Store, broker: Callable[[], Broker], live: Model1) -> None:
        self._store, self._broker, self._live = store, broker, live
        self._topic_name = (live.topic or "").partition("/")[0]
        self._records = [
            wire.decode(v, _Record) for key, v in sorted(store.table(RECORDS).items()) if key != "turn"
        ]
        self._table_sources = {run_source(run) for old in self._records if old.columns for run in old.runs}
        self._respelled: dict[int, int] = {}
        """From the old checksum of a row that opens a file to its new one."""

    def lack_their_topic(self) -> bool:
        return bool(self._records and self._live.topic and not self._topic)

    def try_reading(self) -> None:
        """Raises whatever would stop the reading of the topic."""
        with closing(self._batches()) as batches:
            next(batches, None)

    def accepted(self, model: Model1) -> dict[str, bytes | None]:
        """The table of sources of the live model or a snapshot."""
        sets: defaultdict[str, RowSet] = defaultdict(RowSet)
        for source, edges in (*self._file_rows(model), *self._letter_rows(model)):
            sets[source].add(edges)
        return {source: rows.encode() for source, rows in sets.items() if rows.edges}

    def file_records(self, generation: str) -> Iterator[Change]:
        """The writes of the records and their series' fingerprints, which are safe to repeat."""
        by_series: defaultdict[str, list[_Record]] = defaultdict(list)
        for old in self._records:
            by_series[f"{run_source(old.runs[0])}/{old.columns}"].append(old)
        for series, versions in by_series.items():
            table, era = files.series_table(series), self._live.era
            sources = dict.fromkeys(run_source(run) for old in versions for run in old.runs)
            messages = [one for source in sources for one in self._messages.get(source, ())]
            for number, message in enumerate(messages):
                yield Change(put={(table, str(number)): message.series_part})
            if any(old.era == era and self._has_lost(old) for old in versions):
                yield Change(put={(table, files.INCOMPLETE): b""})
            for old in versions:
                new = files.FileRecord(
                    digest=old.digest,
                    size=old.size,
                    columns_digest=old.columns,
                    path=old.path,
                    series=series,
                    source=run_source(old.runs[-1]),
                    started_s=old.started_s,
                    opening=[self._respelled.get(one, one) for one in old.opening],
                    rows=sum(message.events for message in messages),
                    sent=old.unclear is None,
                    whole=old.whole,
                    learned_in=(generation if old.era == era else old.era) if old.finished else "",
                )
                yield Change(put={(files.FILES, new.key): wire.encode(new)})

    def _file_rows(self, model: Model1) -> Iterator[tuple[str, list[int]]]:
        for source, messages in self._messages.items() if model.topic == self._live.topic else ():
            for sent in messages:
                is_skipped = any(skip.covers(*sent.place[:, None]).any() for skip in model.skips)
                if sent.place[1] < model.next_offsets.get(int(sent.place[0]), 0) and not is_skipped:
                    yield source, sent.rows
        # The topic cannot show the rows that a file shares with an earlier version, nor those it has deleted.
        for old in self._records:
            began_before = all(origin <= old.starts.get(p, 0) for p, origin in model.origins.items())
            has_read = old.era == model.era or (old.topic == model.topic and began_before)
            if has_read and old.started_s <= model.created_s:
                source, rows = run_source(old.runs[-1]), rows_in(old.sent)
                for sent in self._messages.get(source, ()):
                    rows.remove(sent.rows)
                yield source, rows.edges

    def _letter_rows(self, model: Model1) -> Iterator[tuple[str, list[int]]]:
        def reached(generation: str, partition: int) -> int:
            """How far the model has what that generation read."""
            own = generation == model.generation or model.beginnings is None
            return (model.next_offsets if own else model.beginnings or {}).get(partition, 0)

        what = f"the record of replayed letters in {self._store.address}"
        for run, stored in sorted(self._store.table(_RUNS).items()):
            generation, next_offsets = decoded(stored, tuple[str, Offsets], what)
            if generation == model.generation or generation in model.lineage:
                for p, offset in next_offsets.items():
                    if stop := min(offset, reached(generation, p)):
                        yield confirmed_key(run, p), [0, stop]
        for key, stored in sorted(self._store.table(_TAKEN).items()):
            generation, copy_offset = decoded(stored, tuple[str, int], what)
            topic, partition, original, index = key.rsplit(":", 3)
            if copy_offset < reached(generation, int(partition)):
                yield message_source(topic, int(partition), int(original)), [int(index), int(index) + 1]

    def _as_read_now(self, rows: list[bytes], source: str) -> list[bytes]:
        """A table's label True was sent as it stood, and is now sent as "true"."""
        if source not in self._table_sources or not _RESPELLED.search(b"".join(rows)):
            return rows
        events = list(map(msgspec.msgpack.decode, rows))
        keys = self._live.fold_settings["model.label"], PREVIOUS_LABEL
        for event in events:
            event |= {key: canonical(event[key]) for key in keys if type(event.get(key)) is str}
        now = files.packed(events)
        openings = {checksum for old in self._records for checksum in old.opening}
        self._respelled |= {
            old: crc32(new) for old, new in zip(map(crc32, rows), now, strict=True) if old in openings
        }
        return now

    def _has_lost(self, record: _Record) -> bool:
        return (
            record.topic != self._live.topic or not self._topic or bool(gaps("", self._topic, record.starts))
        )

    @cached_property
    def _topic(self) -> Topic | None:
        """The labeled topic, unless it is not needed or has been deleted."""
        topic = self._broker().topic(self._topic_name) if self._topic_name and self._records else None
        return topic if topic and topic.qualified(self._topic_name) == self._live.topic else None

    def _batches(self) -> Generator[Batch, None, None]:
        own = [old.starts for old in self._records if old.topic == self._live.topic]
        if own and (topic := self._topic):
            starts = bridged(topic, {p: min(one.get(p, 0) for one in own) for p in topic.end_offsets})
            yield from read(self._broker(), self._topic_name, starts, topic.end_offsets)

    @cached_property
    def _messages(self) -> dict[str, list[_FileMessage]]:
        """Each source's messages that count, in the order of their rows."""
        found: defaultdict[str, list[_FileMessage]] = defaultdict(list)
        tags = Tags(self._store, self._live.topic)
        for batch in self._batches():
            for at, identity in tags.read(batch)[0].items():
                message = batch.message(at)
                prints = files.fingerprints(
                    self._as_read_now(list_items(message.value or b""), identity.source)
                )
                numbers, edges = identity.event_numbers(len(prints)), np.array(identity.rows)
                range_firsts = edges[edges.searchsorted(numbers, "right") - 1]
                firsts = np.maximum(range_firsts, np.append(0, numbers[:-1] + 1)).clip(max=numbers)
                part = files.SeriesPart.encode(identity.source, prints, firsts, numbers)
                place = np.array([message.partition, message.offset, message.timestamp_ms])
                found[identity.source].append(_FileMessage(place, identity.rows, part, len(prints)))
        return {source: sorted(own, key=lambda one: one.rows) for source, own in found.items()}
