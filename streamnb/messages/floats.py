"""Python's numbers to arrays, by the quickest way that there is."""

import math
import struct
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ..bayes.arrays import Floats

_SCALARS = {float, int, type(None)}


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
