"""An event's values as plain Python, as the text that names them, and as arrays of numbers."""

import math
import struct
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np

from ..bayes.arrays import Floats
from .refusals import Code, RefusalError

_PLAIN = {str, int, dict, list, type(None)}
_SCALARS = {float, int, type(None)}
LARGEST_NAMED = 10**400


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


def name_of(value: Any) -> str:
    """A label, category, id or feature as text: 1 and 1.0 are "1", and a string stays as it is."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int) and abs(value) > LARGEST_NAMED:
        raise RefusalError(Code.NAME_TOO_LONG)
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return str(int(value) if value == int(value) else value)
    raise RefusalError(Code.NOT_A_NAME)


def doubles(values: Sequence[Any]) -> bytes:
    """Numbers as NumPy holds them, with NaN for None, three times as fast as it converts them itself."""
    pack = struct.Struct(f"{len(values)}d").pack
    try:
        return pack(*values)
    except struct.error:
        return pack(*[math.nan if value is None else value for value in values])


def scalars(values: Sequence[Any]) -> Floats | None:
    """NaN where a value is missing. None unless all the others are plain numbers."""
    if set(map(type, values)) <= _SCALARS:
        with suppress(OverflowError, struct.error):
            return np.frombuffer(bytearray(doubles(values)))
    return None


def floats(values: Sequence[Any]) -> Floats:
    """As `scalars`, but all infinite in place of None, so that the caller checks each value."""
    quick = scalars(values)
    return np.full(len(values), np.inf) if quick is None else quick
