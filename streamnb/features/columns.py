"""A field's values to a column of features, for each type of field."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np
from msgspec import Struct

from ..bayes.arrays import Bools, Floats, Ints, Keys, starts_of
from ..bayes.rows import ALL_ONES, BINNED_GROUPS, Column
from ..config.model import Field
from .tokens import index_keys, name_keys, text_keys
from .values import LARGEST_VALUE, Refused, each, name_of, names, numbers, quoted, refuse, scalars

_BOOLEANS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}


class Encoded(Struct, frozen=True):
    column: Column
    lengths: Ints | None = None
    """The size that each row gives the field, or 0 where it gives none."""
    reaches: Ints | None = None
    """One more than each row's highest index."""


def encode(field: Field, key: str, values: list[Any], refused: Refused) -> Encoded:
    return _ENCODERS[field.type](field, key, values, refused)


def bin_keys(dimensions: Keys, values: Floats) -> Keys:
    """Signed half-octave bins: [1, 1.41), [1.41, 2), [2, 2.83) and so on both ways, with 0 on its own."""
    fraction, exponent = np.frexp(values)
    bins = np.sign(values).astype(np.int64) * (2 * exponent + (np.abs(fraction) >= 0.5**0.5) + 4096)
    keys: Keys = (bins + 8192).astype(np.uint64) << np.uint64(BINNED_GROUPS.bit_length())
    return keys | dimensions


def bin_name(key: int) -> str:
    code = (key >> BINNED_GROUPS.bit_length()) - 8192
    if not code:
        return "0"
    edges = sorted(np.sign(code) * 2.0 ** ((abs(code) - 4098 + step) / 2) for step in (0, 1))
    return f"{edges[0]:.4g} to {edges[1]:.4g}"


def _present(values: list[Any]) -> Bools:
    return np.array([value is not None for value in values], bool)


def _text_of(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("not a string")
    return value


def _text(field: Field, key: str, values: list[Any], refused: Refused) -> Encoded:
    types = set(map(type, values))
    present = np.ones(len(values), bool)
    if types != {str}:
        if not types <= {str, type(None)}:
            values = each(values, _text_of, key, refused)
        present, values = _present(values), [value or "" for value in values]
    return Encoded(Column(present, *text_keys(values, field.ngrams or 1, bool(field.binary)), ALL_ONES))


def _category_of(value: Any) -> str:
    if not isinstance(value, str | int) and not (isinstance(value, float) and value.is_integer()):
        raise ValueError("not a string, an integer or a boolean")
    return name_of(value)


def category_keys(categories: list[str]) -> Keys:
    """A boolean or a whole number is one category, however JSON, pandas or a spreadsheet spelled it."""
    return name_keys([_BOOLEANS.get(name) or _whole(name) for name in categories])


def _whole(name: str) -> str:
    return name[:-2] if name.endswith(".0") and name[:-2].removeprefix("-").isdecimal() else name


def _category(field: Field, key: str, values: list[Any], refused: Refused) -> Encoded:
    distinct, codes = names(values, key, refused, _category_of)
    present = codes >= 0
    return Encoded(Column(present, starts_of(present), category_keys(distinct)[codes[present]], ALL_ONES))


def _amounts(flat: list[Any], rows: Ints, key: str, refused: Refused) -> Floats:
    """The numbers of all rows end to end, where `rows` says whose each one is. NaN where there is none."""
    amounts = numbers(flat, key, refused, rows)
    huge = np.flatnonzero(np.abs(amounts) > LARGEST_VALUE)
    for at, row in zip(huge.tolist(), rows[huge].tolist(), strict=True):
        if row not in refused:
            refused[row] = f"{key} is {quoted(flat[at])}, but a number must be within ±{LARGEST_VALUE:g}"
    amounts[huge] = np.nan
    return amounts


def _positions(counts: Ints) -> tuple[Ints, Ints]:
    """For lists of these lengths laid end to end, each element's row and its place in its list."""
    rows = np.repeat(np.arange(len(counts)), counts)
    return rows, np.arange(len(rows)) - starts_of(counts)[rows]


def _counts_of(items: list[Any]) -> Ints:
    return np.fromiter(map(len, items), np.int64, len(items))


def _number_list(value: Any) -> list[Any]:
    if isinstance(value, list) and not value:
        raise ValueError("an empty list")
    return value if isinstance(value, list) else [value]


def _number(field: Field, key: str, values: list[Any], refused: Refused) -> Encoded:
    count = len(values)
    amounts = scalars(values)
    if amounts is not None and not (np.abs(amounts) > LARGEST_VALUE).any():
        kept = present = ~np.isnan(amounts)
        lengths = filled = present.astype(np.int64)
        places = np.zeros(count, np.int64)
    else:
        lists = [items or () for items in each(values, _number_list, key, refused)]
        lengths = _counts_of(lists)
        rows, places = _positions(lengths)
        amounts = _amounts(
            list(chain.from_iterable(lists)), rows, f"an item of {key}" if len(rows) > count else key, refused
        )
        kept = ~np.isnan(amounts)
        filled = np.bincount(rows[kept], minlength=count)
        present = filled > 0
    dimensions, amounts = places[kept].astype(np.uint64), amounts[kept]
    if field.family == "binned":
        return Encoded(Column(present, starts_of(filled), bin_keys(dimensions, amounts), ALL_ONES), lengths)
    return Encoded(Column(present, starts_of(filled), dimensions, amounts), lengths)


class _Counts(Struct, gc=False):
    """Any of the three forms of a counts value."""

    values: Any
    size: int = 0
    indices: list[int] | None = None
    names: list[str] | None = None


def _count_form(value: Any) -> _Counts:
    if isinstance(value, list):
        return _Counts(value, len(value))
    if not isinstance(value, Mapping):
        raise ValueError("not a list of numbers, a map of name to number, or {size, indices, values}")
    indices, values, size = value.get("indices"), value.get("values"), value.get("size")
    if not isinstance(indices, list | tuple | np.ndarray):
        if set(map(type, value)) <= {str}:
            return _Counts(value.values(), names=list(value))
        named = list(map(name_of, value))
        if len(set(named)) < len(named):
            raise ValueError("which names a feature twice")
        return _Counts(value.values(), names=named)
    indices = indices.tolist() if isinstance(indices, np.ndarray) else list(indices)
    if not isinstance(values, list | tuple | np.ndarray) or len(values) != len(indices):
        raise ValueError("which needs a list of values as long as its indices")
    if size is not None and (
        isinstance(size, bool) or not isinstance(size, int | np.integer) or not 0 < size <= 2**53
    ):
        raise ValueError("whose size must be a whole number above zero")
    if indices and (set(map(type, indices)) != {int} or min(indices) < 0 or max(indices) >= (size or 2**53)):
        raise ValueError("whose indices must be whole numbers from 0 to size - 1")
    if len(set(indices)) < len(indices):
        raise ValueError("which has an index twice")
    return _Counts(values, int(size or 0), indices)


def _counts(field: Field, key: str, values: list[Any], refused: Refused) -> Encoded:
    given = each(values, _count_form, key, refused)
    forms: list[_Counts] = [form or _Counts(()) for form in given]
    counts = _counts_of([form.values for form in forms])
    rows, places = _positions(counts)
    flat = list(chain.from_iterable([form.values for form in forms]))
    by_presence = field.binary or field.family == "bernoulli"
    if by_presence and bool in set(map(type, flat)):
        flat = [int(item) if type(item) is bool else item for item in flat]
    amounts = _amounts(flat, rows, f"a count of {key}", refused)
    refuse(rows[amounts < 0], lambda row: f"{key} has a negative count: {quoted(values[row])}", refused)
    kept = amounts > 0
    if field.family == "bernoulli" and not field.binary:
        remedy = "To count any amount as 1, set binary = true."
        refuse(
            rows[kept & (amounts != 1)], lambda row: f"{key} has a count other than 0 or 1. {remedy}", refused
        )

    indexed = np.repeat(np.array([form.indices is not None for form in forms], bool), counts)
    places[indexed] = list(chain.from_iterable([form.indices for form in forms if form.indices]))
    reaches = np.zeros(len(forms), np.int64)
    np.maximum.at(reaches, rows[indexed], places[indexed] + 1)
    keys = index_keys(places[kept])
    if named := list(chain.from_iterable([form.names for form in forms if form.names])):
        is_named = np.repeat(np.array([form.names is not None for form in forms], bool), counts)
        keys[is_named[kept]] = name_keys(named)[kept[is_named]]
    starts = starts_of(np.bincount(rows[kept], minlength=len(forms)))
    column = Column(_present(given), starts, keys, ALL_ONES if by_presence else amounts[kept])
    return Encoded(column, np.array([form.size for form in forms], np.int64), reaches)


_ENCODERS = {"text": _text, "category": _category, "number": _number, "counts": _counts}
