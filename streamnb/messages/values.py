"""One key's values across a batch, checked and converted together.

Each converter gives the rows that it cannot use a harmless value, and says why in `refused`.
"""

import math
import struct
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from itertools import count
from typing import Any

import numpy as np

from ..bayes.arrays import Floats, Ints
from .quoting import quoted
from .refusals import Code, Refusal, RefusalError, Refused

Read = Callable[[bytes], Any]
"""A message to a map or a list of maps. Raises EventError with the reason to refuse it."""

# Squared and multiplied by the largest weight, this still leaves a sum room for any number of rows.
LARGEST_VALUE = 1e100

_NONE = type(None)
_SCALARS, _PLAIN = {float, int, _NONE}, {str, int, dict, list, _NONE}
_HUGE = 10**400


def plain(value: Any) -> Any:
    """NumPy's values and decimals as plain ones, tuples as lists, and NaN and pandas' missing values as None."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    elif isinstance(value, Decimal):
        value = math.nan if value.is_nan() else float(value)
    if (isinstance(value, float) and math.isnan(value)) or type(value).__name__ in ("NAType", "NaTType"):
        return None
    return list(value) if isinstance(value, tuple) else value


def writable(value: Any) -> Any:
    """An encoder's hook for the types that it does not know."""
    if (converted := plain(value)) is value:
        raise TypeError(f"it has a value of type {type(value).__name__}")
    return converted


def each(
    values: list[Any],
    convert: Callable[[Any], Any],
    key: str,
    refused: Refused,
    rows: Ints | None = None,
    part: str = "",
) -> list[Any]:
    """The slow way, for a batch with an odd value in it. `convert` raises RefusalError.

    With `rows`, which says whose each value is, the rest of a refused row's values are passed over.
    """
    converted: list[Any] = [None] * len(values)
    for at, row in enumerate(range(len(values)) if rows is None else rows.tolist()):
        if (rows is None or row not in refused) and (value := plain(values[at])) is not None:
            try:
                converted[at] = convert(value)
            except RefusalError as error:
                refused.setdefault(row, Refusal(error.refusal.code, key, value=quoted(value), part=part))
    return converted


def only(values: list[Any], *types: type) -> bool:
    return set(map(type, values)) <= {*types, _NONE}


def name_of(value: Any) -> str:
    """The text that names a class, category or feature: 1, 1.0 and "1" are all "1"."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int) and abs(value) > _HUGE:
        raise RefusalError(Code.NAME_TOO_LONG)
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return str(int(value) if value == int(value) else value)
    raise RefusalError(Code.NOT_A_NAME)


def names(
    values: list[Any], key: str, refused: Refused, convert: Callable[[Any], str] = name_of
) -> tuple[list[str], Ints]:
    """The distinct names, and each row's index among them, or -1 where it has none."""
    try:
        distinct, codes = _coded(values)
        # True equals 1 as a key and NaN equals nothing, so only strings can be trusted without a second look.
        if set(map(type, distinct)) == {str}:
            return distinct, codes
        clean = only(distinct, str) or (
            only(values, str, int) and all(abs(value) <= _HUGE for value in distinct if type(value) is int)
        )
    except TypeError:
        clean = False
    if not clean:
        distinct, codes = _coded(each(values, convert, key, refused))
    index: dict[str, int] = {}
    places = [-1 if value is None else index.setdefault(name_of(value), len(index)) for value in distinct]
    return list(index), np.array(places, np.int64)[codes]


def _coded(values: list[Any]) -> tuple[list[Any], Ints]:
    index: defaultdict[Any, int] = defaultdict(count().__next__)
    codes = np.fromiter(map(index.__getitem__, values), np.int64, len(values))
    return list(index), codes


def number_of(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise RefusalError(Code.NOT_A_NUMBER)
    return float(value) if abs(value) < 1e308 else math.inf


def doubles(values: Sequence[Any]) -> bytes:
    """Numbers as NumPy holds them, with NaN for None, three times as fast as it converts them itself."""
    pack = struct.Struct(f"{len(values)}d").pack
    try:
        return pack(*values)
    except struct.error:
        return pack(*[math.nan if value is None else value for value in values])


def scalars(values: Sequence[Any]) -> Floats | None:
    """The quick way, if every value is a plain number or missing."""
    if set(map(type, values)) <= _SCALARS:
        with suppress(OverflowError, struct.error):
            return np.frombuffer(bytearray(doubles(values)))
    return None


def floats(values: Sequence[Any]) -> Floats:
    """As `scalars`, but all infinite if any value needs a closer look."""
    quick = scalars(values)
    return np.full(len(values), np.inf) if quick is None else quick


def numbers(
    values: list[Any], key: str, refused: Refused, rows: Ints | None = None, part: str = ""
) -> Floats:
    """NaN where a value is missing. Infinities and huge values are left for the caller to refuse."""
    quick = scalars(values)
    return np.array(each(values, number_of, key, refused, rows, part), np.float64) if quick is None else quick
