"""A sparse field's state: a hash table from feature to its cells, each a class and a signed sum."""

import copy
import secrets
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from ...errors import FormatError
from ..arrays import Classes, Floats, Ints, Keys, Records, grown, kernel, starts_of
from ..rows import BINNED_GROUPS, Column
from ..sums import Sums
from . import slots as layout
from .delta import CellDelta

# A round of splits doubles the table. It begins when the slots are this full, and ends when the last segment
# to be split is that full.
_FIRST_SPLIT_LOAD, _LAST_SPLIT_LOAD = 0.55, 0.72
_MOST_SPARE_BYTES = 512 << 20
_MOST_ROOM_PER_CELL = 2.5


class Parts(Struct, frozen=True):
    """A division of a table's features by their hash, which stays the same while the table grows."""

    places: int
    """The number of slots that the table had when it was divided, rounded down to a power of two."""
    width: int
    """How many of those slots make one part."""

    @property
    def count(self) -> int:
        return self.places // self.width


class Cells(Struct, frozen=True):
    """Some features' cells, to be read before the table next changes."""

    found: Ints
    """Each feature's index in `slots`, or -1 if it has not been seen."""
    slots: Records
    classes: Classes
    sums: Floats
    terms: Floats
    """Cached cell terms, which hold for a feature whose slot has this `stamp`."""
    notes: Floats
    """One more cached number for a feature, at the index of its first cell."""
    stamp: int


class Table(Sums):
    """A key's bits under `group_mask` name its group, and totals are kept for each group."""

    delta_type = CellDelta

    def __init__(self, group_mask: int, size: int = 0) -> None:
        self.group_mask = np.uint64(group_mask)
        self.size = size
        groups = size if group_mask == BINNED_GROUPS else group_mask + 1
        self.rows: Floats = np.zeros((2, 0))
        self.totals: Floats = np.zeros((groups, 0))
        """Per group and class, the total of the sums above zero."""
        self.filled: Ints = np.zeros((groups, 0), np.int64)
        """Per group and class, the number of sums above zero."""
        self.seen: Ints = np.zeros(groups, np.int64)
        """Per group, the number of features seen."""
        # Copying one table into another in slot order is quadratic if both place keys alike.
        self._seed = np.uint64(secrets.randbits(64))
        self._stamp = 0
        self._clear(16)

    def _clear(self, slots: int) -> None:
        self._all_slots: Records = np.zeros(slots, layout.SLOT)
        self.slots: Records = self._all_slots[:]
        self.classes: Classes = np.empty(16, np.uint16)
        self.sums: Floats = np.empty(16)
        self._terms: Floats = np.empty(0)
        self._notes: Floats = np.empty(0)
        self._spare: Ints = np.full(layout.BLOCK_SIZES, -1)
        self._tally: Records = np.zeros(1, layout.TALLY)
        self._stamped_for: bytes | None = None

    @property
    def cells(self) -> int:
        return int(self._tally[0]["cells"])

    @property
    def feature_count(self) -> int:
        return int(self.seen.sum())

    def is_empty(self) -> bool:
        return not self.rows.any()

    def check(self, name: str, delta: CellDelta) -> None:
        super().check(name, delta)
        if self.group_mask == BINNED_GROUPS:
            reach = int((delta.keys & self.group_mask).max()) + 1 if len(delta.keys) else 0
            if not reach <= delta.size <= BINNED_GROUPS:
                raise FormatError(f'"{name}" has bins outside its size')

    def find(self, keys: Keys) -> Ints:
        """The slot of each feature, or -1 for one that has not been seen."""
        found = np.empty(len(keys), np.int64)
        layout.find(self.slots, self._seed, keys, found)
        return found

    def gather(self, keys: Keys, parameters: bytes) -> Cells:
        """`parameters` is all that the cell terms depend on beside the sums. When it changes, all are stale."""
        if len(self._terms) < len(self.sums):
            self._terms, self._notes = np.empty(len(self.sums)), np.empty(len(self.sums))
            self._stamped_for = None
        if parameters != self._stamped_for:
            if self._stamp == 255:
                self.slots["stamp"] = 0
            self._stamp, self._stamped_for = self._stamp % 255 + 1, parameters
        return Cells(
            self.find(keys), self.slots, self.classes, self.sums, self._terms, self._notes, self._stamp
        )

    def without(self, column: Column, classes: Ints, weights: Floats) -> Cells:
        """A copy of each row's cells with that row taken out. A feature that only it had is not seen."""
        found = self.find(column.keys)
        seen = np.flatnonzero(found >= 0)
        slots = self.slots[found[seen]]
        _, cell_classes, sums = self.cells_of(found[seen])
        counts, rows = slots["count"].astype(np.int64), column.row_of_each()[seen]
        slots["start"], slots["stamp"] = starts_of(counts)[:-1], 0
        # A word that a row has twice is two features here, and both occurrences go.
        _, same = np.unique(column.keys[seen] + rows.astype(np.uint64), return_inverse=True)
        taken = np.bincount(same, column.amounts()[seen])[same] * weights[rows]
        own = cell_classes == np.repeat(classes[rows], counts)
        left = sums - np.repeat(taken, counts) * own
        features = np.repeat(np.arange(len(seen)), counts)
        # What the subtraction cannot tell from rounding goes in every class, or it would favour the others.
        left[left <= 1e-9 * np.bincount(features, np.abs(sums) * own, len(seen))[features]] = 0
        remains = np.bincount(features, left, len(seen)) > 0
        found[seen] = np.where(remains, np.arange(len(seen)), -1)
        return Cells(found, slots, cell_classes, left, np.empty(len(left)), np.empty(len(left)), 1)

    def widen(self, classes: int, groups: int = 0) -> None:
        groups = max(groups, len(self.seen))
        self.rows = grown(self.rows, (2, classes))
        self.totals = grown(self.totals, (groups, classes))
        self.filled = grown(self.filled, (groups, classes))
        self.seen = grown(self.seen, (groups,))

    def merge(self, delta: CellDelta, places: Ints, factor: float) -> None:
        self.size = max(self.size, delta.size)
        if self.group_mask == BINNED_GROUPS:
            self.widen(self.rows.shape[1], self.size)
        tally = self._tally[0]
        if delta.peak:
            tally["peak"] = max(tally["peak"], delta.peak * factor)
        self._add(delta.keys, delta.classes, delta.sums, places, factor)
        if tally["recount"] or tally["end"] > _MOST_ROOM_PER_CELL * tally["cells"] + layout.LARGEST_BLOCK:
            self._rebuild(1.0)
        add_rows(self.rows, delta.rows, places, factor)

    def rescale(self, factor: float) -> None:
        self.rows *= factor
        self._rebuild(factor)

    def features(self) -> Ints:
        """The slots that have cells."""
        return np.flatnonzero(self.slots["count"])

    def magnitudes(self, features: Ints) -> Floats:
        magnitudes = np.zeros(len(features))
        layout.magnitudes(self.slots, self.sums, features, magnitudes)
        return magnitudes

    def cells_of(self, features: Ints) -> tuple[Keys, Classes, Floats]:
        count = int(self.slots["count"][features].sum(dtype=np.int64))
        cells = np.empty(count, np.uint64), np.empty(count, np.uint16), np.empty(count)
        layout.cells_of(self.slots, self.classes, self.sums, features, *cells)
        return cells

    def without_cells(self) -> CellDelta:
        return self._piece(self.rows.copy(), np.empty(0, np.int64))

    def parts(self, cells_each: int) -> Parts:
        """Parts of up to about so many cells."""
        places = _whole(len(self.slots))
        return Parts(places, max(places >> (self.cells // cells_each).bit_length(), 1))

    def part(self, parts: Parts, number: int) -> CellDelta:
        first, width = (
            number * parts.width // layout.SEGMENT * layout.SEGMENT,
            max(parts.width, layout.SEGMENT),
        )
        starts = range(first, len(self.slots), max(parts.places, layout.SEGMENT))
        features = np.concatenate(
            [at + np.flatnonzero(self.slots["count"][at : at + width]) for at in starts]
        )
        if parts.width < layout.SEGMENT:
            features = features[self._parts_of(parts, self.slots["key"][features]) == number]
        return self._piece(np.zeros_like(self.rows), features)

    def earlier_cells(self, parts: Parts, number: int, delta: Any) -> CellDelta:
        """The cells of a delta that belong to the parts before this one."""
        kept = self._parts_of(parts, delta.keys) < number
        cells = delta.keys[kept], delta.classes[kept], delta.sums[kept]
        return CellDelta(delta.size, np.zeros_like(delta.rows), *cells, delta.peak)

    def _piece(self, rows: Floats, features: Ints) -> CellDelta:
        return CellDelta(self.size, rows, *self.cells_of(features), float(self._tally[0]["peak"]))

    def _parts_of(self, parts: Parts, keys: Keys) -> Ints:
        numbers = np.empty(len(keys), np.int64)
        layout.parts_of(keys, self._seed, parts.places, parts.width, numbers)
        return numbers

    def _add(self, keys: Keys, classes: Classes, sums: Floats, places: Ints, factor: float) -> None:
        done = 0
        while True:
            most_features = _most_features(len(self.slots))
            done = layout.add(
                self.slots, self._seed, most_features, self.classes, self.sums, self._spare, self._tally,
                self.group_mask, self.totals, self.filled, self.seen, keys, classes, sums, places, factor, done,
            )  # fmt: skip
            if done == len(keys):
                return
            if self._tally[0]["features"] >= most_features:
                self._split()
            else:
                end = int(self._tally[0]["end"])
                room = end + len(keys) - done + 2 * self.rows.shape[1]
                self.sums = _with_room(self.sums[:end], room)
                self.classes = grown(self.classes[:end], self.sums.shape)

    def _split(self) -> None:
        """Share the keys of the next segment between it and a new one. A small table is one short segment."""
        length = len(self.slots)
        width, first = min(length, layout.SEGMENT), length - _whole(length)
        if length + width > len(self._all_slots):
            self._all_slots = _with_room(self.slots, length + width)
        self.slots = self._all_slots[: length + width]
        segment = self.slots[first : first + width].view(np.uint64)
        moved = segment.copy().view(layout.SLOT)
        segment[:] = 0
        layout.place(self.slots, self._seed, moved)

    def _rebuild(self, factor: float) -> None:
        """Move to fresh arrays, multiplying every sum, and count the totals afresh. No slots are given up."""
        old, places = copy.copy(self), np.arange(self.rows.shape[1])
        self._clear(len(old.slots))
        self._tally["peak"] = old._tally["peak"] * factor
        self.totals[:], self.filled[:], self.seen[:] = 0, 0, 0
        for first in range(0, len(old.slots), layout.SEGMENT):
            features = first + np.flatnonzero(old.slots["count"][first : first + layout.SEGMENT])
            self._add(*old.cells_of(features), places, factor)


def tables_among(fields: dict[str, Sums]) -> dict[str, Table]:
    return {name: sums for name, sums in fields.items() if isinstance(sums, Table)}


def _whole(slots: int) -> int:
    """How many slots there were before the current round of splits."""
    return 1 << (slots.bit_length() - 1)


def _most_features(slots: int) -> int:
    whole = _whole(slots)
    return int(_FIRST_SPLIT_LOAD * whole + (_LAST_SPLIT_LOAD - _FIRST_SPLIT_LOAD) * (slots - whole))


def _with_room(array: NDArray[Any], length: int) -> NDArray[Any]:
    """Pages that are never written take no memory, so ample room is cheap, and makes copying rare."""
    length += min(7 * length, _MOST_SPARE_BYTES // array.itemsize)
    longer = np.zeros(length, array.dtype)
    longer[: len(array)].view(np.uint8)[:] = array.view(np.uint8)
    return longer


@kernel
def add_rows(rows: Floats, more: Floats, places: Ints, factor: float) -> None:
    for theirs in range(len(places)):
        if places[theirs] >= 0:
            for side in range(2):
                rows[side, places[theirs]] += factor * more[side, theirs]
