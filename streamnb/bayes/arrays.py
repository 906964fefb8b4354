"""Array types, and the decorator that compiles a kernel over them."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]
Classes = NDArray[np.uint16]
Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Keys = NDArray[np.uint64]
Records = NDArray[Any]

F = TypeVar("F", bound=Callable[..., Any])


def kernel(function: F, **options: Any) -> F:
    """Compile on first call, and keep the result on disk where a folder is writable.

    A kernel checks no bounds, so its arrays must have been validated. It may call only kernels of its own
    file: the disk cache does not notice an edit to another file.
    """
    options |= {"error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return cast(F, numba.njit(function, cache=True, **options))
    except RuntimeError:
        return cast(F, numba.njit(function, **options))


def inline(function: F) -> F:
    """A piece of a kernel, pasted into its callers so that passing arrays costs nothing."""
    return cast(F, numba.njit(function, inline="always", error_model="numpy"))


def starts_of(lengths: NDArray[Any]) -> Ints:
    """Where each run of these lengths begins, and where the last one ends."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=starts[1:])
    return starts


def runs(firsts: Ints, lengths: Ints) -> Ints:
    """The indices `first, first + 1, ...` of every run, end to end."""
    starts = starts_of(lengths)
    return np.repeat(firsts - starts[:-1], lengths) + np.arange(starts[-1])


def grown(array: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """The array padded with zeros to a shape that is no smaller."""
    if array.shape == shape:
        return array
    padded = np.zeros(shape, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded
