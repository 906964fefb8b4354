"""A number field's values to a column of features."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..bayes.arrays import Bools, Floats, Ints, Keys, kernel, starts_of
from ..bayes.rows import ALL_ONES, BINNED_GROUPS, Column
from ..config.model import Field
from ..messages.lists import Encoded, amounts_of, joined, lengths_of, positions, whole
from ..messages.refusals import Code, RefusalError, Refused
from ..messages.values import LARGEST_VALUE, each

_BIN_SHIFT = BINNED_GROUPS.bit_length()


def encode_scalars(fields: Mapping[str, Field], table: Floats) -> dict[str, Encoded]:
    """Those of the fields whose row of `Events.numbers` is sound. The others are left to `encode_numbers`."""
    full, encoded = whole(table.shape[1]), {}
    # NaN where any value is missing.
    largest = np.maximum(table.max(axis=1, initial=0), -table.min(axis=1, initial=0)).tolist()
    for (name, field), amounts, magnitude in zip(fields.items(), table, largest, strict=True):
        present, starts, dimensions, lengths = full.present, full.starts, full.dimensions, full.lengths
        if math.isnan(magnitude):
            present = ~np.isnan(amounts)
            amounts, starts, lengths = amounts[present], starts_of(present), present.astype(np.int64)
            dimensions, magnitude = dimensions[: len(amounts)], np.abs(amounts).max(initial=0)
        if magnitude <= LARGEST_VALUE:
            encoded[name] = Encoded(
                _column(field, present, starts, dimensions, amounts), lengths, scalar=True
            )
    return encoded


def encode_numbers(field: Field, key: str, values: list[Any], refused: Refused) -> Encoded:
    lists = values
    if set(map(type, values)) != {list} or not all(values):
        lists = [items or () for items in each(values, _as_list, key, refused)]
    filled = lengths = lengths_of(lists)
    rows, places = positions(lengths)
    amounts = amounts_of(joined(lists), rows, key, refused, "an item of " if len(rows) > len(values) else "")
    if not (kept := ~np.isnan(amounts)).all():
        filled, places, amounts = np.bincount(rows[kept], minlength=len(values)), places[kept], amounts[kept]
    return Encoded(_column(field, filled > 0, starts_of(filled), places.view(np.uint64), amounts), lengths)


def bin_keys(dimensions: Keys, values: Floats) -> Keys:
    """Signed half-octave bins: [1, 1.41), [1.41, 2), [2, 2.83) and so on both ways, with 0 on its own."""
    keys = np.empty(len(values), np.uint64)
    _bin(dimensions, values, keys)
    return keys


def bin_name(key: int) -> str:
    code = (key >> _BIN_SHIFT) - 8192
    if not code:
        return "0"
    edges = sorted(np.sign(code) * 2.0 ** ((abs(code) - 4098 + step) / 2) for step in (0, 1))
    return f"{edges[0]:.4g} to {edges[1]:.4g}"


def _as_list(value: Any) -> list[Any]:
    if isinstance(value, list) and not value:
        raise RefusalError(Code.EMPTY_LIST)
    return value if isinstance(value, list) else [value]


def _column(field: Field, present: Bools, starts: Ints, dimensions: Keys, amounts: Floats) -> Column:
    if field.family != "binned":
        return Column(present, starts, dimensions, amounts)
    return Column(present, starts, bin_keys(dimensions, amounts), ALL_ONES)


@kernel
def _bin(dimensions: Keys, values: Floats, keys: Keys) -> None:
    for i in range(len(keys)):
        fraction, exponent = math.frexp(values[i])
        code = np.int64(np.sign(fraction)) * (2 * exponent + (abs(fraction) >= 0.5**0.5) + 4096)
        keys[i] = np.uint64((code + 8192) << _BIN_SHIFT) | dimensions[i]
