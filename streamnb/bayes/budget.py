"""Staying within `max_cells`, by dropping the rarest features."""

import numpy as np

from .arrays import starts_of
from .delta import CellDelta, Delta, MomentDelta
from .state import State

# Pruning reads every cell, so it leaves room for a tenth more before it is needed again.
_KEPT_SHARE = 0.9


def pruning(state: State, max_cells: int) -> Delta | None:
    """The delta that takes the rarest features out, or None while the state is within its budget."""
    if state.cells <= max_cells:
        return None
    tables = state.tables
    features = {name: table.features() for name, table in tables.items()}
    magnitudes = np.concatenate([tables[name].magnitudes(slots) for name, slots in features.items()])
    slots = np.concatenate([tables[name].slots[slots] for name, slots in features.items()])
    # Among equally rare features n-grams go before words, and then the hash decides.
    tie = ~((slots["key"] >> np.uint64(1)) | (slots["key"] << np.uint64(63)))
    order = np.lexsort((tie, magnitudes))
    excess = state.cells - int(_KEPT_SHARE * max_cells)
    count = int(np.searchsorted(np.cumsum(slots["count"][order], dtype=np.int64), excess)) + 1
    dropped = np.zeros(len(order), bool)
    dropped[order[:count]] = True

    fields: dict[str, CellDelta | MomentDelta] = {}
    bounds = starts_of(np.array([len(slots) for slots in features.values()]))
    for (name, table), chosen in zip(tables.items(), np.split(dropped, bounds[1:-1]), strict=True):
        keys, classes, sums = table.cells_of(features[name][chosen])
        fields[name] = CellDelta(table.size, np.zeros_like(table.rows), keys, classes, -sums)
    return state.cell_delta(fields, count)
