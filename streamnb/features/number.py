"""The number field: one number or a list of them. Each is a feature, or its bin is."""

import math
import operator
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from ..bayes.arrays import Bools, Floats, Ints, Keys, kernel, starts_of
from ..bayes.rows import ALL_ONES, BINNED_GROUPS, Column
from ..config.model import Field
from ..messages.events import joined
from ..messages.refusals import Code, RefusalError, Refused
from .conversion import LARGEST_VALUE, amounts_of, each
from .field_type import Encoded, FieldType
from .ragged import lengths_of, one_each, positions

_BIN_SHIFT = BINNED_GROUPS.bit_length()


class NumberField(FieldType):
    cell_form = "number"
    json_schema: ClassVar = {"type": ["number", "array", "null"], "items": {"type": ["number", "null"]}}
    named_by_values = False
    largest_size = 65_536

    def __init__(self, field: Field, source: str) -> None:
        super().__init__(field, source)
        self.scalar, self._binned = (field.size or 1) == 1, field.traits.bins

    def encode(self, values: list[Any], refused: Refused) -> Encoded:
        lists = values
        if set(map(type, values)) != {list} or not all(values):
            lists = [items or () for items in each(values, _as_list, self.source, refused)]
        filled = lengths = lengths_of(lists)
        rows, places = positions(lengths)
        part = "an item of " if len(rows) > len(values) else ""
        amounts = amounts_of(joined(lists), rows, self.source, refused, part)
        if not (kept := ~np.isnan(amounts)).all():
            filled = np.bincount(rows[kept], minlength=len(values))
            places, amounts = places[kept], amounts[kept]
        return Encoded(self._column(filled > 0, starts_of(filled), places.view(np.uint64), amounts), lengths)

    def names(self, values: list[Any], keys: Keys, size: int) -> dict[int, str]:
        named = {}
        for key in set(keys.tolist()):
            place = f"[{key & BINNED_GROUPS}]" if size > 1 else ""
            named[key] = f"{place} {bin_name(key)}".strip() if self._binned else place
        return named

    def key_of(self, feature: Any) -> Keys:
        """A bin is named by a number in it, or in a list by (dimension, number)."""
        dimension, value = feature if isinstance(feature, tuple) else (0, feature)
        if not (math.isfinite(value) and 0 <= operator.index(dimension) <= BINNED_GROUPS):
            return np.empty(0, np.uint64)
        return bin_keys(np.array([dimension], np.uint64), np.array([value], np.float64))

    def _column(self, present: Bools, starts: Ints, dimensions: Keys, amounts: Floats) -> Column:
        if self._binned:
            return Column(present, starts, bin_keys(dimensions, amounts), ALL_ONES)
        return Column(present, starts, dimensions, amounts)


def encode_scalars(fields: Mapping[str, NumberField], table: Floats) -> dict[str, Encoded]:
    """Many fields at once, from `Events.numbers`. One with a value to refuse is left to `NumberField.encode`."""
    full, encoded = one_each(table.shape[1]), {}
    # NaN where any value is missing.
    largest = np.maximum(table.max(axis=1, initial=0), -table.min(axis=1, initial=0)).tolist()
    for (name, field), amounts, magnitude in zip(fields.items(), table, largest, strict=True):
        present, starts, dimensions, lengths = full.present, full.starts, full.dimensions, full.lengths
        if math.isnan(magnitude):
            present = ~np.isnan(amounts)
            amounts, starts, lengths = amounts[present], starts_of(present), present.astype(np.int64)
            dimensions, magnitude = dimensions[: len(amounts)], np.abs(amounts).max(initial=0)
        if magnitude <= LARGEST_VALUE:
            encoded[name] = Encoded(field._column(present, starts, dimensions, amounts), lengths, scalar=True)
    return encoded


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


@kernel
def _bin(dimensions: Keys, values: Floats, keys: Keys) -> None:
    for i in range(len(keys)):
        fraction, exponent = math.frexp(values[i])
        code = np.int64(np.sign(fraction)) * (2 * exponent + (abs(fraction) >= 0.5**0.5) + 4096)
        keys[i] = np.uint64((code + 8192) << _BIN_SHIFT) | dimensions[i]
