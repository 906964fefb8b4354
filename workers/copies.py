"""The trainer's half of `streamnb replay`: of the copies of a refused event, it learns the one that is owed."""

import secrets
from contextlib import suppress
from dataclasses import dataclass, replace

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamnb.broker.protocol import Batch, Headers, Message, Offsets
from streamnb.store.header import Header
from streamnb.store.protocol import Cells, Store
from streamnb.store.refusals import Origin, Refusals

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
        kept, offsets = np.ones(len(batch.values), bool), batch.offsets()
        timestamps_ms, seen = batch.timestamps_ms().copy(), set()
        for (at, origin), owed in zip(
            copies.items(), self._refusals.owed(list(copies.values())), strict=True
        ):
            kept[at] = owed and origin.name not in seen
            if kept[at]:
                seen.add(origin.name)
                self._taken.append((origin, int(offsets[at])))
                timestamps_ms[at] = origin.timestamp_ms
        indices = np.flatnonzero(kept).tolist()
        return _Sifted(batch, indices, [batch.values[at] for at in indices], timestamps_ms[kept])

    def cells(self, batch: Batch, any_refused: bool) -> Cells:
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


@dataclass(frozen=True)
class _Sifted:
    whole: Batch
    indices: list[int]
    values: list[bytes | None]
    original_timestamps_ms: NDArray[np.int64]

    @property
    def next_offsets(self) -> Offsets:
        return self.whole.next_offsets

    def partitions(self) -> NDArray[np.int64]:
        return self.whole.partitions()[self.indices]

    def offsets(self) -> NDArray[np.int64]:
        return self.whole.offsets()[self.indices]

    def timestamps_ms(self) -> NDArray[np.int64]:
        return self.original_timestamps_ms

    def keys(self) -> list[bytes | None]:
        return list(map(self.whole.keys().__getitem__, self.indices))

    def headers(self) -> list[Headers | None]:
        return list(map(self.whole.headers().__getitem__, self.indices))

    def message(self, index: int) -> Message:
        message = self.whole.message(self.indices[index])
        return replace(message, timestamp_ms=int(self.original_timestamps_ms[index]))
