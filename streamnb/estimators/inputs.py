"""scikit-learn's matrices, labels and weights: checked, and put the way a Model takes them."""

from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, issparse
from sklearn.utils import assert_all_finite
from sklearn.utils.validation import check_array, check_non_negative

from ..bayes.arrays import Floats, Ints, Keys
from ..bayes.rows import Column, Rows
from ..errors import ConfigError, EventError
from ..features.conversion import LARGEST_VALUE
from ..features.encoder import LARGEST_WEIGHT
from ..messages.quoting import quoted

Matrix = Any
"""A two-dimensional array, or a CSR matrix."""
LabelArray = NDArray[Any]

FIELD = "x"

# A piece this large stays in the processor's cache while it is converted and read.
_NUMBERS_AT_ONCE = 1 << 18


def check_values(X: Matrix, owner: str, signed: bool) -> None:
    values = X.data if issparse(X) else X
    if not values.size or (values.dtype.kind in "bu") or (values.dtype.kind == "i" and signed):
        return
    lowest = float(values.min())
    highest = float(values.max()) if values.dtype.kind == "f" else lowest
    if not -LARGEST_VALUE <= lowest <= highest <= LARGEST_VALUE:
        assert_all_finite(values, estimator_name=owner, input_name="X")
        raise EventError(
            f"X has {max(lowest, highest, key=abs):g}, but a number must be within ±{LARGEST_VALUE:g}"
        )
    if lowest < 0 and not signed:
        check_non_negative(X, f"{owner} (input X)")


def weights_of(sample_weight: Any, count: int) -> Floats:
    if sample_weight is None:
        return np.ones(count)
    if isinstance(sample_weight, Real):
        sample_weight = np.full(count, sample_weight)
    weights: Floats = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if weights.shape != (count,):
        raise EventError(f"sample_weight has shape {weights.shape}, but X has {count:,} rows")
    if len(wrong := np.flatnonzero((weights < 0) | (weights > LARGEST_WEIGHT))):
        raise EventError(
            f"sample_weight[{wrong[0]}] is {weights[wrong[0]]:g}, but a weight must be from 0 to {LARGEST_WEIGHT:g}"
        )
    return weights


def distinct(y: LabelArray) -> tuple[LabelArray, Ints]:
    """The sorted labels, and each row's index among them."""
    if y.dtype.kind == "O":
        # Sorting every row's Python object is slow, so only the distinct ones are sorted.
        rows = y.tolist()
        try:
            index = {label: i for i, label in enumerate(sorted(set(rows)))}
        except TypeError as error:
            raise EventError(
                f"the labels must be of one kind that can be sorted, with none missing: {error}"
            ) from None
        labels = np.fromiter(index, object, len(index))
        codes = np.fromiter(map(index.__getitem__, rows), np.int64, len(rows))
    else:
        labels = np.unique(y)
        codes = np.searchsorted(labels, y)
    for label in labels.tolist() if labels.dtype.kind in "fO" else ():
        if isinstance(label, float) and not label.is_integer():
            raise EventError(f"the label {label!r} looks continuous. A class is a whole number or a string.")
    return labels, codes


def at_least_zero(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1e50:
        raise ConfigError(f"{name} is {quoted(value)}, but must be a number from 0 to 1e50")
    return float(value)


def alpha_of(value: Any, features: int | None) -> Floats:
    """One number, or if `features` is given, maybe one for each of them."""
    if features is None or np.ndim(value) == 0:
        return np.array([at_least_zero("alpha", value)])
    alpha: Floats = np.array(value, np.float64)
    if alpha.shape != (features,):
        raise ConfigError(f"alpha has shape {alpha.shape}, but X has {features:,} features")
    for bound in alpha.min(), alpha.max():
        at_least_zero("an item of alpha", float(bound))
    return alpha


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ConfigError(f"{name} is {quoted(value)}, but must be True or False")
    return bool(value)


def shares(name: str, value: Any, classes: int) -> Floats:
    """A prior that the user gave."""
    prior: Floats = np.array(value, np.float64)
    if prior.shape != (classes,):
        raise ConfigError(
            f"{name} is {quoted(prior.tolist())}, but needs one number for each of {classes:,} classes. "
            "If more classes are to come, pass `classes` to partial_fit."
        )
    if not (np.isfinite(prior).all() and prior.min() >= 0 and prior.any()):
        raise ConfigError(f"{name} is {quoted(prior.tolist())}, but must be non-negative and not all zero")
    return prior


def pieces(X: Matrix, width: int) -> Iterator[tuple[slice, Matrix]]:
    """Runs of rows, for work that takes `width` numbers a row."""
    step = max(_NUMBERS_AT_ONCE // width, 1)
    for first in range(0, X.shape[0], step):
        span = slice(first, first + step)
        yield span, X if step >= X.shape[0] else _rows_in(X, span)


def _rows_in(X: Matrix, span: slice) -> Matrix:
    if not issparse(X):
        return X[span]
    # SciPy's own slicing tests every entry's column.
    starts = X.indptr[span.start : span.stop + 1]
    held = slice(starts[0], starts[-1])
    return csr_array((X.data[held], X.indices[held], starts - starts[0]), (len(starts) - 1, X.shape[1]))


def dense(X: Matrix) -> Floats:
    return flat(X.toarray() if issparse(X) else X, np.float64).reshape(X.shape)


def flat(array: NDArray[Any], dtype: type) -> NDArray[Any]:
    """Contiguous and writable, so that the kernels are compiled for one kind of array only."""
    return np.require(np.asarray(array), dtype, ["C", "A", "W"]).ravel()


def rows_of(starts: Ints, keys: Keys, values: Floats, size: int) -> Rows:
    count = len(starts) - 1
    return Rows(count, {FIELD: Column(np.ones(count, bool), starts, keys, values, size)})
