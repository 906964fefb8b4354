"""A trainer's batch on its way through the filters, and the shape that every filter has."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ..bayes.delta import Delta
from ..broker.protocol import Batch
from ..features.encoder import Encoder, Labeled
from ..features.registry import Registry
from ..journal.identities import Identity
from ..messages.decoded import Decoded, PlacedRefusal
from ..store.protocol import NO_CHANGE, Change


@dataclass
class Intake:
    """The messages are decoded and encoded when a filter first asks, so those dropped before cost nothing."""

    batch: Batch
    decode: Callable[[Batch], Decoded]
    encoder: Encoder
    registry: Registry
    identities: dict[int, Identity] = field(default_factory=dict)
    """By the index of the message, for those that have one."""
    dropped: dict[int, list[int]] = field(default_factory=dict)
    """For a message of which only some events count, the places of the others in its list."""
    more_deltas: list[Delta] = field(default_factory=list)
    more_refusals: list[PlacedRefusal] = field(default_factory=list)
    more_accepted: int = 0
    """These three are for a filter that takes events out of `labeled.refused`, to deal with them itself."""

    def without(self, messages: Collection[int]) -> "Intake":
        if not messages:
            return self
        kept = [at for at in range(len(self.batch.values)) if at not in messages]
        return replace(
            self,
            batch=Batch.of(list(map(self.batch.message, kept)), self.batch.next_offsets),
            identities={new: self.identities[at] for new, at in enumerate(kept) if at in self.identities},
            dropped={new: self.dropped[at] for new, at in enumerate(kept) if at in self.dropped},
        )

    @cached_property
    def decoded(self) -> Decoded:
        decoded = self.decode(self.batch)
        if not self.dropped:
            return decoded
        counts = np.ones(decoded.events.count, bool)
        for message, places in self.dropped.items():
            own = slice(*decoded.messages.searchsorted([message, message + 1]))
            counts[own] = ~np.isin(decoded.places[own], places)
        events = decoded.events.take(counts.nonzero()[0].tolist())
        return replace(
            decoded, events=events, messages=decoded.messages[counts], places=decoded.places[counts]
        )

    @cached_property
    def labeled(self) -> Labeled:
        decoded, forgets = self.decoded, self.encoder.settings.model.half_life
        arrivals_s = self.batch.timestamps_ms()[decoded.messages] / 1000 if forgets else None
        return self.encoder.labeled(decoded.events, self.registry, arrivals_s)

    def fold(self) -> list[Delta]:
        own = [self.encoder.fold(self.labeled, self.decoded.events)] if len(self.labeled.targets.rows) else []
        return own + self.more_deltas

    def refusals(self) -> list[PlacedRefusal]:
        return self.decoded.refusals(self.labeled.refused) + self.more_refusals

    def accepted(self) -> int:
        return self.decoded.events.count - len(self.labeled.refused) + self.more_accepted


Write = Callable[[], Change]
"""Gives what to commit with the batch. If another trainer changed a cell that it expects, it is asked again."""
Filter = Callable[[Intake], tuple[Intake, Write]]


def no_write() -> Change:
    return NO_CHANGE
