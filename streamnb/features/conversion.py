"""One key's values across a batch, checked and converted together.

Each converter gives the rows that it cannot use a harmless value, and says why in `refused`.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np

from ..bayes.arrays import Floats, Ints
from ..messages.plain_values import LARGEST_NAMED, name_of, plain, scalars
from ..messages.quoting import quoted
from ..messages.refusals import Code, Refusal, RefusalError, Refused

# Squared and multiplied by the largest weight, this still leaves a sum room for any number of rows.
LARGEST_VALUE = 1e100


def each(
    values: list[Any],
    convert: Callable[[Any], Any],
    key: str,
    refused: Refused,
    rows: Ints | None = None,
    part: str = "",
) -> list[Any]:
    """Convert one value at a time, for a batch with an odd value in it. `convert` raises RefusalError.

    Where the values are parts of rows, `rows` gives each one's row, and `part` words that for a refusal.
    """
    converted: list[Any] = [None] * len(values)
    for at, row in enumerate(range(len(values)) if rows is None else rows.tolist()):
        if (rows is None or row not in refused) and (value := plain(values[at])) is not None:
            try:
                converted[at] = convert(value)
            except RefusalError as error:
                refused.setdefault(row, Refusal(error.code, key, value=quoted(value), part=part))
    return converted


def only(values: list[Any], *types: type) -> bool:
    return set(map(type, values)) <= {*types, type(None)}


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
            only(values, str, int)
            and all(abs(value) <= LARGEST_NAMED for value in distinct if type(value) is int)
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


def numbers(
    values: list[Any], key: str, refused: Refused, rows: Ints | None = None, part: str = ""
) -> Floats:
    """NaN where a value is missing. Infinities and huge values are left for the caller to refuse."""
    quick = scalars(values)
    return np.array(each(values, number_of, key, refused, rows, part), np.float64) if quick is None else quick


def amounts_of(flat: list[Any], rows: Ints, key: str, refused: Refused, part: str) -> Floats:
    """As `numbers`, but values that are too large are refused too."""
    amounts = numbers(flat, key, refused, rows, part)
    for at in (np.abs(amounts) > LARGEST_VALUE).nonzero()[0].tolist():
        if (row := int(rows[at])) not in refused:
            value = quoted(flat[at])
            refused[row] = Refusal(Code.NUMBER_TOO_LARGE, key, value=value, part=part, limit=LARGEST_VALUE)
        amounts[at] = np.nan
    return amounts
