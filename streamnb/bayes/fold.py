"""Folding: rows to a delta."""

import numpy as np

from ..config.model import ModelConfig
from .arrays import Classes, Floats, Ints, Keys, Records, grown, kernel
from .delta import CellDelta, Delta, MomentDelta
from .families.moments import fold_moments, fold_table
from .rows import Column, Rows, TabledRows, Targets
from .sample import Sample

_REMOVAL = 1 << 16
_ENTRY = np.dtype([("key", np.uint64), ("sum", np.float64), ("tag", np.int64)])


def fold(model: ModelConfig, rows: Rows, targets: Targets, sample: Sample | None = None) -> Delta:
    weights, latest_s = targets.weights, None
    if model.half_life_s and targets.times_s is not None and len(weights):
        latest_s = float(targets.times_s.max())
        weights = weights * np.exp2((targets.times_s - latest_s) / model.half_life_s)
    count = len(targets.labels)
    removals = targets.weights < 0
    removed = int(np.count_nonzero(removals))
    sides, magnitudes = (
        (targets.classes + count * removals, np.abs(weights)) if removed else (targets.classes, weights)
    )
    gross = _gross(sides, magnitudes, count)
    tabled: dict[str, Floats] = {}
    if isinstance(rows, TabledRows):
        tabled = dict(
            zip(rows.names, fold_table(rows.table, targets.rows, sides, magnitudes, count), strict=True)
        )
    fields: dict[str, CellDelta | MomentDelta] = {}
    for name, column in rows.columns.items():
        if name in tabled and column.size == 1:
            fields[name] = MomentDelta(tabled[name])
        elif model.fields[name].family == "gaussian":
            fields[name] = MomentDelta(fold_moments(column, targets.rows, sides, magnitudes, count))
        else:
            everywhere = np.count_nonzero(column.present) == rows.count
            had = gross if everywhere else _gross(sides, magnitudes * column.present[targets.rows], count)
            fields[name] = CellDelta(column.size, had, *_fold_cells(column, targets, weights))
    examples = len(weights) - 2 * removed
    return Delta(targets.labels, gross, fields, examples, len(weights), 0, latest_s, latest_s, sample)


def _gross(sides: Ints, magnitudes: Floats, count: int) -> Floats:
    return np.bincount(sides, magnitudes, 2 * count).astype(np.float64, copy=False).reshape(2, count)


def _fold_cells(column: Column, targets: Targets, weights: Floats) -> tuple[Keys, Classes, Floats]:
    """Add up the rows by (feature, class), in a hash table that grows until they fit."""
    room = 1 << min(len(column.keys), 30_000).bit_length()
    entries = np.empty(room, _ENTRY)
    done = used = 0
    while True:
        index = np.zeros(4 * room, np.int32)
        done, used = _add_up(
            column.starts, column.keys, column.values, targets.rows, targets.classes, weights,
            index, entries, done, used,
        )  # fmt: skip
        if done == len(weights):
            cells = entries[:used]
            return cells["key"].copy(), cells["tag"].astype(np.uint16), cells["sum"].copy()
        room *= 4
        entries = grown(entries, (room,))


@kernel
def _place(key: np.uint64, tag: int, mask: np.uint64) -> np.uint64:
    mixed = (key ^ (np.uint64(tag) * np.uint64(0xD6E8FEB86659FD93))) * np.uint64(0x9E3779B97F4A7C15)
    return ((mixed ^ (mixed >> np.uint64(29))) >> np.uint64(24)) & mask


@kernel
def _add_up(
    starts: Ints, keys: Keys, values: Floats, rows: Ints, classes: Ints, weights: Floats,
    index: Records, entries: Records, first: int, used: int,
) -> tuple[int, int]:  # fmt: skip
    """Go on from target `first` until one might not fit. Returns that target and the entries used."""
    one = np.uint64(1)
    mask = np.uint64(len(index) - 1)
    for entry in range(used):
        at = _place(entries[entry]["key"], entries[entry]["tag"], mask)
        while index[at]:
            at = (at + one) & mask
        index[at] = entry + 1
    for target in range(first, len(rows)):
        start, stop = starts[rows[target]], starts[rows[target] + 1]
        if used + stop - start > len(entries):
            return target, used
        weight = weights[target]
        tag = classes[target] + (_REMOVAL if weight < 0 else 0)
        for i in range(np.uint64(start), np.uint64(stop)):
            key = keys[i]
            amount = weight * values[i] if len(values) else weight
            at = _place(key, tag, mask)
            while index[at]:
                found = entries[np.uint64(index[at] - 1)]
                if found["key"] == key and found["tag"] == tag:
                    found["sum"] += amount
                    break
                at = (at + one) & mask
            else:
                entries[used]["key"] = key
                entries[used]["tag"] = tag
                entries[used]["sum"] = amount
                used += 1
                index[at] = used
    return len(rows), used
