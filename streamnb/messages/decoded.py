"""A decoded batch: its events, the messages that they came from, and what could not be used."""

from dataclasses import dataclass, field

import numpy as np

from ..bayes.arrays import Bools, Ints, runs
from .events import Events
from .refusals import Refusal, Refused


@dataclass(frozen=True)
class PlacedRefusal:
    """A refusal, with the message and the stage at which it happened."""

    message: int
    """Its index in the batch."""
    index: int | None
    """The event's place in the message, if that is a list."""
    stage: str
    refusal: Refusal
    rewritten: bytes | None = None
    """For an event of a list in another format: the whole list as msgpack, to cut the event from."""

    @property
    def reason(self) -> str:
        return str(self.refusal)


@dataclass(frozen=True)
class Decoded:
    events: Events
    messages: Ints
    """For each event, the index of its message."""
    places: Ints
    """For each event, its place in its list, or -1."""
    is_json: Bools
    """For each message."""
    empty_lists: list[int]
    unreadable: list[PlacedRefusal]
    rewritten: dict[int, bytes] = field(default_factory=dict)
    """The messages that came in another format, as msgpack."""

    def refusals(self, refused: Refused) -> list[PlacedRefusal]:
        """The messages that could not be read and the events that could not be used, in order."""
        refusals = self.unreadable + self.refusals_of(refused, "validate")
        return sorted(refusals, key=lambda refusal: (refusal.message, refusal.index or 0))

    def refusals_of(self, refused: Refused, stage: str) -> list[PlacedRefusal]:
        return [
            PlacedRefusal(
                int(self.messages[row]),
                None if self.places[row] < 0 else int(self.places[row]),
                stage,
                refusal,
                None if self.places[row] < 0 else self.rewritten.get(int(self.messages[row])),
            )
            for row, refusal in sorted(refused.items())
        ]


@dataclass
class MessageOutline:
    """What becomes known of a batch's messages as it is read."""

    is_json: Bools
    listed: dict[int, int] = field(default_factory=dict)
    """For each message that is not one event, the number of events that it gave."""
    empty_lists: list[int] = field(default_factory=list)
    unreadable: list[PlacedRefusal] = field(default_factory=list)

    def decoded(self, events: Events) -> Decoded:
        return Decoded(events, *self._positions(), self.is_json, self.empty_lists, self.unreadable)

    def _positions(self) -> tuple[Ints, Ints]:
        """Each event's message, and its place in its list."""
        count = len(self.is_json)
        if not self.listed:
            return np.arange(count), np.full(count, -1)
        lengths, firsts, listed = np.ones(count, np.int64), np.full(count, -1), list(self.listed)
        lengths[listed], firsts[listed] = list(self.listed.values()), 0
        messages, places = np.arange(count).repeat(lengths), runs(firsts, lengths)
        skipped: dict[int, list[int]] = {}
        for refusal in self.unreadable:
            if refusal.index is not None:
                skipped.setdefault(refusal.message, []).append(refusal.index)
        for message, indices in skipped.items():
            first, length = np.searchsorted(messages, message), lengths[message]
            places[first : first + length] = np.delete(np.arange(length + len(indices)), indices)
        return messages, places
