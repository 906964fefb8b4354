"""A sparse field's state: a hash table from feature to its cells, each a class and a signed sum.

A feature's cells lie together, sorted by class, in a block whose room is the next power of two. A block
that is full moves to the end of the cell arrays; the holes go when the table is next rebuilt.
"""

import secrets
from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from .arrays import Classes, Floats, Ints, Keys, Records, grown, inline, kernel, runs, starts_of
from .delta import RESIDUE, CellDelta
from .rows import BINNED_GROUPS, Column

# A slot's `use`. A feature is seen while one of its sums is above zero. `stamp` dates its cached terms.
FREE, UNSEEN, SEEN = 0, 1, 2
_SLOT = np.dtype(
    [("key", "u8"), ("start", "u4"), ("count", "u2"), ("use", "u1"), ("stamp", "u1")], align=True
)
_TALLY = np.dtype(
    [("slots", "i8"), ("end", "i8"), ("cells", "i8"), ("peak", "f8"), ("recount", "?"), ("touched", "f8")],
    align=True,
)

_LOOK_AHEAD = 64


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


class Table:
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
        self.slots: Records = np.zeros(16, _SLOT)
        self.classes: Classes = np.empty(16, np.uint16)
        self.sums: Floats = np.empty(16)
        self._terms: Floats = np.empty(16)
        self._notes: Floats = np.empty(16)
        # Copying one table into another in slot order is quadratic if both place keys alike.
        self._seed = np.uint64(secrets.randbits(64))
        self._tally: Records = np.zeros(1, _TALLY)
        self._stamp, self._stamped_for = 0, b""

    @property
    def cells(self) -> int:
        return int(self._tally[0]["cells"])

    def find(self, keys: Keys) -> Ints:
        """The slot of each feature, or -1 for one that has not been seen."""
        found = np.empty(len(keys), np.int64)
        _find(self.slots, self._seed, keys, found)
        return found

    def gather(self, keys: Keys, parameters: bytes) -> Cells:
        """`parameters` stands for all that the cell terms depend on, apart from the sums."""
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
        """`places` gives each of the delta's classes its index here, or -1 to leave it out."""
        self.size = max(self.size, delta.size)
        if self.group_mask == BINNED_GROUPS:
            self.widen(self.rows.shape[1], self.size)
        done = 0
        while True:
            done = _add(
                self.slots, self._seed, self.classes, self.sums, self._tally, self.group_mask,
                self.totals, self.filled, self.seen, delta.keys, delta.classes, delta.sums, places, factor,
                delta.peak, done,
            )  # fmt: skip
            if done == len(delta.keys):
                break
            self._rebuild(1.0, len(delta.keys) - done)
        if self._tally[0]["recount"]:
            self._rebuild(1.0)
        _add_rows(self.rows, delta.rows, places, factor)

    def rescale(self, factor: float) -> None:
        self.rows *= factor
        self._tally["peak"] *= factor
        self._rebuild(factor)

    def features(self) -> Ints:
        """The slots that have cells."""
        return np.flatnonzero(self.slots["count"])

    def magnitudes(self, features: Ints) -> Floats:
        magnitudes = np.zeros(len(features))
        _magnitudes(self.slots, self.sums, features, magnitudes)
        return magnitudes

    def cells_of(self, features: Ints) -> tuple[Keys, Classes, Floats]:
        slots = self.slots[features]
        counts = slots["count"].astype(np.int64)
        cells = runs(slots["start"].astype(np.int64), counts)
        return np.repeat(slots["key"], counts), self.classes[cells], self.sums[cells]

    def pieces(self, max_cells: int) -> Iterator[CellDelta]:
        """Deltas that add up to this table. The first has no cells, and the others have nothing else."""
        features = self.features()
        yield CellDelta(
            self.size, self.rows.copy(), *self.cells_of(features[:0]), float(self._tally[0]["peak"])
        )
        ends = np.cumsum(self.slots["count"][features], dtype=np.int64)
        for part in np.split(features, np.searchsorted(ends, np.arange(max_cells, self.cells, max_cells))):
            if len(part):
                yield CellDelta(self.size, np.zeros_like(self.rows), *self.cells_of(part))

    def _rebuild(self, factor: float, cells_to_come: int = 0) -> None:
        """Move to fresh arrays with room to grow, multiplying every sum, and count the totals afresh."""
        old = self.slots, self.classes, self.sums
        features, room = _extent(self.slots)
        features += min(cells_to_come // 2, 2 * features)
        self.slots = np.zeros(1 << max(4, (7 * features // 4).bit_length()), _SLOT)
        # Pages that are never written take no memory, so spare room is cheap.
        room = 2 * (room + cells_to_come) + 4 * self.rows.shape[1] + 1024
        self.classes = np.empty(room, np.uint16)
        self.sums, self._terms, self._notes = np.empty(room), np.empty(room), np.empty(room)
        self._tally["recount"] = False
        self.totals[:], self.filled[:], self.seen[:] = 0, 0, 0
        _copy(
            *old, factor, self.slots, self._seed, self.classes, self.sums, self._tally, self.group_mask,
            self.totals, self.filled, self.seen,
        )  # fmt: skip


@inline
def _home(slots: Records, seed: np.uint64, key: np.uint64) -> np.uint64:
    mixed = (key ^ seed) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return (mixed >> np.uint64(32)) & np.uint64(len(slots) - 1)


@inline
def _slot_for(slots: Records, seed: np.uint64, key: np.uint64) -> np.uint64:
    """The slot that has this key, or the free one where it belongs."""
    at, mask = _home(slots, seed, key), np.uint64(len(slots) - 1)
    while slots[at]["key"] != key and slots[at]["use"] != FREE:
        at = (at + np.uint64(1)) & mask
    return at


@kernel
def _room(count: int) -> int:
    room = min(count, 1)
    while room < count:
        room *= 2
    return room


@kernel
def _find(slots: Records, seed: np.uint64, keys: Keys, found: Ints) -> None:
    for i in range(len(keys)):
        at = _slot_for(slots, seed, keys[i])
        found[i] = np.int64(at) if slots[at]["use"] == SEEN else -1


@kernel
def _add_rows(rows: Floats, more: Floats, places: Ints, factor: float) -> None:
    for theirs in range(len(places)):
        if places[theirs] >= 0:
            for side in range(2):
                rows[side, places[theirs]] += factor * more[side, theirs]


@inline
def _touch(
    slots: Records, seed: np.uint64, classes: Classes, sums: Floats, keys: Keys, their_classes: Classes,
    first: int, width: int,
) -> float:  # fmt: skip
    """Read about where the next cells will go. Here the waits for memory overlap; in `_add` they would not.

    The result means nothing, and only keeps the reads from being optimised away.
    """
    total = 0.0
    for i in range(first, min(first + _LOOK_AHEAD, len(keys))):
        slot = slots[_home(slots, seed, keys[i])]
        at = np.uint64(slot["start"] + slot["count"] * np.int64(their_classes[i]) // width)
        total += classes[at] + sums[at]
    return total


@kernel
def _add(
    slots: Records, seed: np.uint64, classes: Classes, sums: Floats, tallies: Records, group_mask: np.uint64,
    totals: Floats, filled: Ints, seen: Ints, keys: Keys, their_classes: Classes, amounts: Floats,
    places: Ints, factor: float, their_peak: float, first: int,
) -> int:  # fmt: skip
    """Add cells from `first` on. Returns the index of the first for which there was no room."""
    tally = tallies[0]
    tally["peak"] = max(tally["peak"], their_peak * factor)
    for i in range(first, len(keys)):
        if i % _LOOK_AHEAD == 0:
            tally["touched"] = _touch(slots, seed, classes, sums, keys, their_classes, i, len(places))
        key, c, amount = keys[i], places[their_classes[i]], amounts[i] * factor
        if c < 0 or amount == 0:
            continue
        slot = slots[_slot_for(slots, seed, key)]
        start, count = np.int64(slot["start"]), np.int64(slot["count"])
        at, left = start, count
        while left:
            # No branch depends on the comparison, which cannot be predicted.
            half = (left + 1) >> 1
            at += half * (classes[np.uint64(at + half - 1)] < c)
            left -= half
        if at == start + count or classes[at] != c:
            if 3 * tally["slots"] >= 2 * len(slots) or tally["end"] + 2 * count + 1 > len(sums):
                return i
            if slot["use"] == FREE:
                slot["key"], slot["use"] = key, UNSEEN
                tally["slots"] += 1
            if count & (count - 1) == 0:
                if start + count != tally["end"]:
                    for j in range(count):
                        classes[tally["end"] + j], sums[tally["end"] + j] = (
                            classes[start + j],
                            sums[start + j],
                        )
                    at += tally["end"] - start
                    start = tally["end"]
                    slot["start"] = start
                tally["end"] = start + (2 * count if count else 1)
            for j in range(start + count, at, -1):
                to, source = np.uint64(j), np.uint64(j - 1)
                classes[to], sums[to] = classes[source], sums[source]
            classes[at], sums[at] = c, 0.0
            count += 1
            tally["cells"] += 1
        old = sums[at]
        new = old + amount
        if old != 0 and (old > 0) != (amount > 0):
            tally["peak"] = max(tally["peak"], abs(old))
            # Whole numbers cancel exactly. Otherwise a sliver left by a near-total cancellation is rounding.
            if abs(new) <= min(RESIDUE * tally["peak"], 1e-6 * abs(old)) and new != np.floor(new):
                new = 0.0
        sums[at] = new
        if new == 0:
            count -= 1
            tally["cells"] -= 1
            for j in range(at, start + count):
                classes[j], sums[j] = classes[j + 1], sums[j + 1]
        slot["count"], slot["stamp"] = count, 0
        group = key & group_mask
        totals[group, c] += max(new, 0.0) - max(old, 0.0)
        if new > 0 >= old:
            filled[group, c] += 1
            if slot["use"] != SEEN:
                slot["use"] = SEEN
                seen[group] += 1
        elif old > 0 >= new:
            filled[group, c] -= 1
            if filled[group, c] == 0:
                totals[group, c] = 0.0
            for j in range(start, start + count):
                if sums[j] > 0:
                    break
            else:
                slot["use"] = UNSEEN
                seen[group] -= 1
        # A huge sum has rounded the rest of its class's total away.
        if filled[group, c] and old > 1e6 * totals[group, c]:
            tally["recount"] = True
    return len(keys)


@kernel
def _extent(slots: Records) -> tuple[int, int]:
    features = room = 0
    for at in range(len(slots)):
        features += slots[at]["count"] > 0
        room += _room(int(slots[at]["count"]))
    return features, room


@kernel
def _copy(
    old_slots: Records, old_classes: Classes, old_sums: Floats, factor: float,
    slots: Records, seed: np.uint64, classes: Classes, sums: Floats, tallies: Records, group_mask: np.uint64,
    totals: Floats, filled: Ints, seen: Ints,
) -> None:  # fmt: skip
    features = cells = end = 0
    for old_at in range(len(old_slots)):
        old = old_slots[old_at]
        group, count, use = old["key"] & group_mask, 0, UNSEEN
        for j in range(np.int64(old["start"]), np.int64(old["start"]) + np.int64(old["count"])):
            amount = old_sums[j] * factor
            if amount != 0:
                classes[end + count], sums[end + count] = old_classes[j], amount
                count += 1
            if amount > 0:
                totals[group, old_classes[j]] += amount
                filled[group, old_classes[j]] += 1
                use = SEEN
        if count:
            slot = slots[_slot_for(slots, seed, old["key"])]
            slot["key"], slot["start"], slot["count"], slot["use"] = old["key"], end, count, use
            seen[group] += use == SEEN
            features, cells, end = features + 1, cells + count, end + _room(count)
    tallies[0]["slots"], tallies[0]["cells"], tallies[0]["end"] = features, cells, end


@kernel
def _magnitudes(slots: Records, sums: Floats, features: Ints, magnitudes: Floats) -> None:
    for i in range(len(features)):
        slot = slots[features[i]]
        for j in range(slot["count"]):
            magnitudes[i] += abs(sums[slot["start"] + j])
