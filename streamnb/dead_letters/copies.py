"""The trainer's half of `streamnb replay`: of the copies of a refused event, it learns the one that is owed."""

import secrets
from contextlib import suppress
from dataclasses import replace

import msgspec

from ..broker.batches import Messages
from ..broker.protocol import Batch
from ..journal.header import Header
from ..store.protocol import Store, TableValues
from .refusals import Origin, Refusals

REPLAY = "__streamnb.replay"
"""On a copy: its Origin as JSON."""

_ORIGIN = msgspec.json.Decoder(Origin)


class Copies:
    """Lasts for one run: from a seek to the stored offsets until the first batch that does not commit."""

    def __init__(self, store: Store, header: Header) -> None:
        self._refusals = Refusals(store, header)
        self._run = secrets.token_hex(8)
        self._taken: list[tuple[Origin, int]] = []
        self.receipt = f"{self._run}@{header.topic}"
        """For this run's dead letters."""

    def sift(self, batch: Batch) -> Batch:
        """The batch without the copies that must not count, and with the others at their originals' times."""
        self._taken = []
        if not (copies := _origins(batch)):
            return batch
        owed = dict(zip(copies, self._refusals.owed(list(copies.values())), strict=True))
        kept, seen = [], set()
        for at in range(len(batch.values)):
            if not (origin := copies.get(at)):
                kept.append(batch.message(at))
            elif owed[at] and origin.name not in seen:
                seen.add(origin.name)
                kept.append(replace(batch.message(at), timestamp_ms=origin.timestamp_ms))
                self._taken.append((origin, kept[-1].offset))
        return Messages(kept, batch.next_offsets)

    def cells(self, batch: Batch, any_refused: bool) -> TableValues:
        """What has to be committed together with the batch that was sifted last. Mostly nothing."""
        refusing = self._refusals.refusing(self._run, batch.next_offsets) if any_refused else {}
        return {**refusing, **self._refusals.taking(self._taken)}


def _origins(batch: Batch) -> dict[int, Origin]:
    origins: dict[int, Origin] = {}
    if any(headers := batch.headers()):
        for at, value in [(at, own[-1][1]) for at, own in enumerate(headers) if own and own[-1][0] == REPLAY]:
            # A header that `replay` did not write makes no copy.
            with suppress(ValueError, RecursionError, msgspec.DecodeError):
                if abs((origin := _ORIGIN.decode(value or b"")).timestamp_ms) < 2**63:
                    origins[at] = origin
    return origins
