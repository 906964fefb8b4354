"""What the labeled topic shows of the earlier attempts to send a file."""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import closing

from ..broker.gaps import gaps
from ..broker.protocol import Offsets
from ..broker.reading import read
from ..journal.backend import Backend
from ..journal.header import Header
from . import versions
from .fences import Fences
from .ledger import Record, Turn
from .tags import NO_EVENTS, Span, Tag, tags_of

_QUIET_S = 3


class Arrivals:
    def __init__(self, backend: Backend, header: Header, turn: Turn, say: Callable[[str], None]) -> None:
        self._backend, self._header, self._turn, self._say = backend, header, turn, say
        self._topic = backend.config.topics.labeled
        self._all_readable = False

    def ends(self) -> Offsets:
        return self._backend.topic(self._topic).end_offsets

    def lost_since(self, record: Record, starts: Offsets) -> bool:
        """Whether some of what came past `starts` is gone."""
        return record.topic != self._header.topic or bool(
            gaps(self._topic, self._backend.topic(self._topic), starts)
        )

    def interrupted(self, record: Record, starts: Offsets) -> list[Span]:
        """The rows past `starts` that count. No others of the interrupted attempt ever will."""
        self._fence(record)
        tags = (tag for tag, _ in self._counting(record.runs[-1:], starts))
        # Those attempts' fences lie before `starts`, and no trainer may have stored them yet.
        return [span for tag in tags if tag.attempt not in record.fenced for span in tag.spans]

    def held(self, record: Record) -> versions.Held:
        """The rows of a file and of its earlier versions that this generation finds in the topic."""
        self._fence(record)
        starts = record.starts if record.topic == self._header.topic else {}
        starts = {p: max(origin, starts.get(p, 0)) for p, origin in self._header.start_offsets.items()}
        return versions.Held(value for _, value in self._counting(record.runs, starts))

    def _fence(self, record: Record) -> None:
        """Close the last attempt if it was interrupted, and return once all that was sent can be read."""
        is_open = record.unclear is not None
        if self._all_readable and not is_open:
            return
        # The topic seems to end at any open transaction, so only reading a mark shows that all before it is there.
        config, starts = self._backend.config, self.ends()
        attempt = record.attempt if is_open else secrets.token_hex(8)
        mark = Tag(config.model.name, record.runs[-1], attempt, is_fence=is_open)
        headers = [*mark.headers(), *config.messages.own_headers]
        for partition in starts:
            self._backend.producer.send(self._topic, [NO_EVENTS], None, [headers], partition)
            self._turn.renew()
        unseen, say_at_s = set(starts), time.monotonic() + _QUIET_S
        with closing(read(self._backend.broker, self._topic, starts, None)) as batches:
            while unseen:
                batch = next(batches)
                self._turn.renew()
                seen = [at for at, tag in tags_of(batch).items() if tag == mark]
                unseen -= set(batch.partitions()[seen].tolist())
                if unseen and not batch.values and time.monotonic() > say_at_s:
                    say_at_s = float("inf")
                    self._say(f"waiting to read {self._topic}, which another's open transaction may hold up")
        self._all_readable = True

    def _counting(self, runs: list[str], starts: Offsets) -> Iterator[tuple[Tag, bytes]]:
        fences = Fences(self._backend.journal.store, self._header)
        for batch in read(self._backend.broker, self._topic, starts, self.ends()):
            self._turn.renew()
            tags = {at: tag for at, tag in tags_of(batch).items() if tag.run in runs}
            for at in tags.keys() - fences.late(batch, tags):
                yield tags[at], batch.values[at] or NO_EVENTS
