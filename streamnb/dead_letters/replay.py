"""Sending dead letters back to the topics that they came from.

Sending and noting what was sent cannot be one step, so a copy may go twice. A trainer then learns only one of
them, since both have the original's identity. A scorer answers both, as it does after a crash.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from ..broker.protocol import Headers, Message
from ..broker.reading import read
from ..errors import StreamnbError
from ..journal.backend import Backend
from ..journal.identities import accepted_rows
from ..store.protocol import Change, Conflict
from .copies import REPLAY, Original, unlearned
from .delivery import CUT, PREFIX, WITHHELD

SENT = "replay:sent"
"""The table of the letters that have been replayed. It outlives a reset, as their copies do."""


@dataclass
class ReplayCounts:
    sent: int = 0
    settled: int = 0
    """Letters whose event has been sent or learned already, or whose batch has not been committed."""
    foreign: int = 0
    """Letters from topics that are not this model's."""
    refused: dict[str, str] = field(default_factory=dict)
    """Where an event came from, and why it cannot be sent."""


@dataclass(frozen=True)
class _ReadLetter:
    topic: str
    original: Original
    message: Message
    defect: str | None

    @staticmethod
    def of(message: Message) -> "_ReadLetter | None":
        """None unless streamnb wrote it."""
        facts = {name: (value or b"").decode(errors="replace") for name, value in message.headers}
        try:
            topic = facts[PREFIX + "topic"]
            partition, offset, index = (
                int(facts[PREFIX + name]) for name in ("partition", "offset", "index")
            )
            timestamp_ms = int(facts.get(PREFIX + "timestamp", message.timestamp_ms))
        except (KeyError, ValueError):
            return None
        run, _, identity = facts.get(PREFIX + "receipt", "").partition("@")
        defect = None
        if CUT in facts:
            defect = "the letter was cut to fit the dead-letter topic"
        elif facts.get(WITHHELD) == "payload":
            defect = "the letter has no payload, since dead_letters.payload was false"
        elif not message.value:
            defect = "the letter has no payload"
        # A scorer's letter has no receipt. The time tells a topic from an earlier one of the same name.
        identity = identity or f"{topic}/{timestamp_ms}"
        return _ReadLetter(
            topic, Original(identity, partition, offset, index, run, timestamp_ms), message, defect
        )

    @property
    def mark(self) -> str:
        one = self.original
        return f"{one.topic}:{one.partition}:{one.offset}:{one.index}@{one.run}"

    @property
    def place(self) -> str:
        original = self.original
        return (
            f"{self.topic} partition {original.partition}, offset {original.offset}, index {original.index}"
        )

    @property
    def headers(self) -> Headers:
        own = [header for header in self.message.headers if not header[0].startswith(PREFIX)]
        return [*own, (REPLAY, msgspec.json.encode(self.original))] if self.original.run else own


class Replay:
    def __init__(self, backend: Backend, dry_run: bool = False) -> None:
        self._backend, self._topics, self._store = backend, backend.config.topics, backend.journal.store
        self._dry_run = dry_run
        self._counts = ReplayCounts()
        self._unnoted: set[str] = set()

    def run(self) -> ReplayCounts:
        """Go through the letters that are there now."""
        for letters in self._letters():
            self._resend(self._due(letters))
        return self._counts

    def _letters(self) -> Iterator[list[_ReadLetter]]:
        topic = self._backend.topic(self._topics.dead_letters)
        ends = topic.end_offsets
        for batch in read(self._backend.broker, self._topics.dead_letters, topic.first_offsets, ends):
            messages = [batch.message(i) for i in range(len(batch.values))]
            letters = [
                _ReadLetter.of(message)
                for message in messages
                if message.offset < ends.get(message.partition, 0)
            ]
            own = [one for one in letters if one and one.topic in (self._topics.labeled, self._topics.events)]
            self._counts.foreign += len(letters) - len(own)
            yield own

    def _due(self, letters: list[_ReadLetter]) -> list[_ReadLetter]:
        marks = self._store.get(SENT, [letter.mark for letter in letters])
        unsent = [one for one, mark in zip(letters, marks, strict=True) if mark is None]
        void = self._void([letter.original for letter in unsent if letter.original.run])
        due: dict[str, _ReadLetter] = {}
        for letter in unsent:
            if letter.original in void or letter.mark in due or letter.mark in self._unnoted:
                continue
            if letter.defect:
                self._counts.refused[letter.place] = letter.defect
                self._counts.settled -= 1
            else:
                due[letter.mark] = letter
        self._counts.settled += len(letters) - len(due)
        return list(due.values())

    def _void(self, originals: list[Original]) -> set[Original]:
        """Those whose copy a trainer would pass over."""
        if not originals:
            return set()
        header = self._backend.journal.header()
        if not header or not header.topic:
            raise StreamnbError(
                f"no trainer has begun on the model in {self._store.address}, so it may yet learn these events "
                "from where they first stood. Start a trainer, and replay once it has caught up."
            )
        accepted = accepted_rows(self._store, (one.identity.source for one in originals))
        return {
            one
            for one, is_needed in zip(originals, unlearned(self._store, header, originals), strict=True)
            if not is_needed or one.index in accepted[one.identity.source]
        }

    def _resend(self, letters: list[_ReadLetter]) -> None:
        if self._dry_run:
            self._unnoted.update(letter.mark for letter in letters)
            self._counts.sent += len(letters)
            return
        # A copy goes to its original's partition, so that no trainer can read it before the original.
        counts = {name: len(self._backend.topic(name).end_offsets) for name in {one.topic for one in letters}}
        groups: defaultdict[tuple[str, int], list[_ReadLetter]] = defaultdict(list)
        for letter in letters:
            groups[letter.topic, letter.original.partition % counts[letter.topic]].append(letter)
        for (topic, partition), group in groups.items():
            values, keys = [one.message.value for one in group], [one.message.key for one in group]
            headers = [letter.headers for letter in group]
            too_large = set(self._backend.producer.send(topic, values, keys, headers, partition))
            sent = [letter for at, letter in enumerate(group) if at not in too_large]
            self._counts.refused |= {
                group[at].place: f"the message is too large for {topic}" for at in too_large
            }
            for letter in sent:
                self._counts.refused.pop(letter.place, None)
            self._note({letter.mark for letter in sent})

    def _note(self, marks: set[str]) -> None:
        """Of replays that run at once, each counts the letters that it notes first."""
        while marks:
            stored = zip(marks, self._store.get(SENT, list(marks)), strict=True)
            cells = [(SENT, mark) for mark, value in stored if value is None]
            with suppress(Conflict):
                self._store.apply(Change(dict.fromkeys(cells), put=dict.fromkeys(cells, b"")))
                self._counts.sent += len(cells)
                return
