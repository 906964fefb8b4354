"""Sending dead letters back to the topics that they came from.

Sending and noting what was sent cannot be one step, so a copy may go twice. The trainer then learns only
one of them (see `copies`), and a scorer answers both, as it does after a crash.
"""

import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from ..broker.protocol import Headers, Message
from ..broker.reading import read
from ..errors import StreamnbError
from ..journal.backend import Backend
from ..store.protocol import Change, Conflict, Store, TableValues
from .copies import REPLAY
from .delivery import CUT, PREFIX, WITHHELD
from .refusals import Origin, Refusals

SENT = "replay:sent"

_TURN = (SENT, "turn")
_PATIENCE_S = 8.0


@dataclass
class Outcome:
    sent: int = 0
    settled: int = 0
    """Letters whose event has been sent or learned already, or that a trainer has yet to stand by."""
    foreign: int = 0
    """Letters from topics that are not this model's."""
    refused: dict[str, str] = field(default_factory=dict)
    """Where an event came from, and why it cannot be sent."""


@dataclass(frozen=True)
class _Letter:
    topic: str
    origin: Origin
    message: Message
    defect: str | None

    @staticmethod
    def of(message: Message) -> "_Letter | None":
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
        return _Letter(topic, Origin(identity, partition, offset, index, run, timestamp_ms), message, defect)

    @property
    def mark(self) -> str:
        return f"{self.origin.name}@{self.origin.run}"

    @property
    def place(self) -> str:
        origin = self.origin
        return f"{self.topic} partition {origin.partition}, offset {origin.offset}, index {origin.index}"

    @property
    def headers(self) -> Headers:
        own = [header for header in self.message.headers if not header[0].startswith(PREFIX)]
        return [*own, (REPLAY, msgspec.json.encode(self.origin))] if self.origin.run else own


class _Turn:
    """One replay at a time, to spare needless copies. One that shows no progress is taken for dead."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._token: bytes | None = None

    def take(self, waiting: Callable[[], None]) -> None:
        seen, seen_s = None, time.monotonic()
        while True:
            (holder,) = self._store.get(SENT, [_TURN[1]])
            if holder is None or (holder == seen and time.monotonic() - seen_s > _PATIENCE_S):
                self._token = holder
                with suppress(Conflict):
                    return self.note({})
            elif holder != seen:
                if seen is None:
                    waiting()
                seen, seen_s = holder, time.monotonic()
            time.sleep(0.05)

    def note(self, marks: TableValues) -> None:
        """Raises Conflict if another replay has taken over."""
        token = secrets.token_hex(8).encode()
        self._store.apply(Change({_TURN: self._token}, put={**marks, _TURN: token}))
        self._token = token

    def give_up(self) -> None:
        with suppress(Conflict, StreamnbError):
            self._store.apply(Change({_TURN: self._token}, put={_TURN: None}))


class Replay:
    def __init__(self, backend: Backend, dry_run: bool = False) -> None:
        self._backend, self._topics, self._store = backend, backend.config.topics, backend.journal.store
        self._dry_run = dry_run
        self._turn = _Turn(self._store)
        self._outcome = Outcome()
        self._unnoted: set[str] = set()

    def run(self, waiting: Callable[[], None] = lambda: None) -> Outcome:
        """Go through the letters that are there now. `waiting` is called if another replay is at work."""
        # Before the wait, or this one would send what the other's copies bring back.
        held = self._backend.topic(self._topics.dead_letters)
        while True:
            try:
                if not self._dry_run:
                    self._turn.take(waiting)
                for letters in self._letters(held.first_offsets, held.end_offsets):
                    self._resend(self._due(letters))
                return self._outcome
            except Conflict:
                self._outcome = Outcome(self._outcome.sent)
            finally:
                if not self._dry_run:
                    self._turn.give_up()

    def _letters(self, starts: dict[int, int], ends: dict[int, int]) -> Iterator[list[_Letter]]:
        for batch in read(self._backend.broker, self._topics.dead_letters, starts, ends):
            messages = [batch.message(i) for i in range(len(batch.values))]
            letters = [
                _Letter.of(message) for message in messages if message.offset < ends.get(message.partition, 0)
            ]
            own = [one for one in letters if one and one.topic in (self._topics.labeled, self._topics.events)]
            self._outcome.foreign += len(letters) - len(own)
            yield own

    def _due(self, letters: list[_Letter]) -> list[_Letter]:
        marks = self._store.get(SENT, [letter.mark for letter in letters])
        unsent = [one for one, mark in zip(letters, marks, strict=True) if mark is None]
        void = self._void([letter.origin for letter in unsent if letter.origin.run])
        due: dict[str, _Letter] = {}
        for letter in unsent:
            if letter.origin in void or letter.mark in due or letter.mark in self._unnoted:
                continue
            if letter.defect:
                self._outcome.refused[letter.place] = letter.defect
                self._outcome.settled -= 1
            else:
                due[letter.mark] = letter
        self._outcome.settled += len(letters) - len(due)
        return list(due.values())

    def _void(self, origins: list[Origin]) -> set[Origin]:
        """Those whose copy a trainer would pass over."""
        if not origins:
            return set()
        header = self._backend.journal.header()
        if not header or not header.topic:
            raise StreamnbError(
                f"no trainer has begun on the model in {self._store.address}, so it may yet learn these events "
                "from where they first stood. Start a trainer, and replay once it has caught up."
            )
        owed = Refusals(self._store, header).owed(origins)
        return {origin for origin, is_owed in zip(origins, owed, strict=True) if not is_owed}

    def _resend(self, letters: list[_Letter]) -> None:
        if self._dry_run:
            self._unnoted.update(letter.mark for letter in letters)
            self._outcome.sent += len(letters)
            return
        # All copies of an event go to its own partition, so that one trainer sees them, one after another.
        counts = {name: len(self._backend.topic(name).end_offsets) for name in {one.topic for one in letters}}
        groups: defaultdict[tuple[str, int], list[_Letter]] = defaultdict(list)
        for letter in letters:
            groups[letter.topic, letter.origin.partition % counts[letter.topic]].append(letter)
        self._turn.note({})
        for (topic, partition), group in groups.items():
            values, keys = [one.message.value for one in group], [one.message.key for one in group]
            headers = [letter.headers for letter in group]
            too_large = set(self._backend.producer.send(topic, values, keys, headers, partition))
            sent = [letter for at, letter in enumerate(group) if at not in too_large]
            self._outcome.refused |= {
                group[at].place: f"the message is too large for {topic}" for at in too_large
            }
            for letter in sent:
                self._outcome.refused.pop(letter.place, None)
            self._outcome.sent += len(sent)
            self._turn.note({(SENT, letter.mark): b"" for letter in sent})
