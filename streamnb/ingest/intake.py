"""A trainer's batch on its way through the filters, and the shape that every filter has."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from msgspec import structs

from ..bayes.delta import Delta
from ..broker.protocol import Batch
from ..features.encoder import Encoder, Labeled
from ..features.registry import Registry
from ..journal.identities import Identity
from ..messages.decoded import Decoded, PlacedRefusal
from ..store.protocol import NO_CHANGE, Change


@dataclass
class Intake:
    """Each stage is worked out when it is first asked for, so the messages dropped before then cost nothing.

    A filter that deals with some events itself takes them out of `labeled.refused`, and adds to `deltas`,
    `refusals` and `accepted`. It must come after those that drop messages.
    """

    batch: Batch
    decode: Callable[[Batch], Decoded]
    encoder: Encoder
    registry: Registry
    identities: dict[int, Identity] = field(default_factory=dict)
    """By the index of the message, for those that have one."""
    partly_new: dict[int, list[int]] = field(default_factory=dict)
    """For a list of which the model has some events already, the places of the others."""

    def without(self, messages: Collection[int]) -> "Intake":
        if not messages:
            return self
        kept = [at for at in range(len(self.batch.values)) if at not in messages]
        return replace(
            self,
            batch=Batch.of(list(map(self.batch.message, kept)), self.batch.next_offsets),
            identities={new: self.identities[at] for new, at in enumerate(kept) if at in self.identities},
            partly_new={new: self.partly_new[at] for new, at in enumerate(kept) if at in self.partly_new},
        )

    @cached_property
    def decoded(self) -> Decoded:
        decoded = self.decode(self.batch)
        if not self.partly_new:
            return decoded
        is_new = np.ones(decoded.events.count, bool)
        for message, places in self.partly_new.items():
            own = slice(*decoded.messages.searchsorted([message, message + 1]))
            is_new[own] = np.isin(decoded.places[own], places)
        # Such a list that is refused whole gets a letter for each new event, or a replay would repeat the others.
        unreadable = [
            structs.replace(refusal, index=place)
            for refusal in decoded.unreadable
            for place in self.partly_new.get(refusal.message, [refusal.index])
            if refusal.index in (None, place)
        ]
        events = decoded.events.take(is_new.nonzero()[0].tolist())
        messages, places_left = decoded.messages[is_new], decoded.places[is_new]
        return replace(decoded, events=events, messages=messages, places=places_left, unreadable=unreadable)

    @cached_property
    def labeled(self) -> Labeled:
        decoded, forgets = self.decoded, self.encoder.settings.model.half_life
        arrivals_s = self.batch.timestamps_ms()[decoded.messages] / 1000 if forgets else None
        return self.encoder.labeled(decoded.events, self.registry, arrivals_s)

    @cached_property
    def deltas(self) -> list[Delta]:
        return (
            [self.encoder.fold(self.labeled, self.decoded.events)] if len(self.labeled.targets.rows) else []
        )

    @cached_property
    def refusals(self) -> list[PlacedRefusal]:
        return self.decoded.refusals(self.labeled.refused)

    @cached_property
    def accepted(self) -> int:
        return self.decoded.events.count - len(self.labeled.refused)


Write = Callable[[], Change]
"""Gives what to commit with the batch. If another trainer changed a value that it expects, it is asked again."""
Filter = Callable[[Intake], tuple[Intake, Write]]


def no_write() -> Change:
    return NO_CHANGE
