"""A sparse matrix against a table of features by classes, for batches that are large beside that table.

A large table does not fit in the processor's cache. Unlike SciPy's products, these ask for its rows ahead of their use.
"""

import numpy as np
from scipy.sparse import issparse

from ..bayes.arrays import Floats, Ints, Records, kernel, prefetch
from ..errors import EventError
from .inputs import Matrix, flat

_SMALL_TABLE, _CACHED_TABLE = 1 << 16, 1 << 18
_AHEAD = np.uint64(12)
_ONE = np.uint64(1)


def pays(table_size: int, values: int) -> bool:
    """Whether a batch with this many values is worth a table of this many numbers."""
    return table_size <= max(2 * values, _SMALL_TABLE)


def sums(X: Matrix, classes: Ints, weights: Floats, count: int) -> Floats:
    """Shape (features, count): each class's rows, weighted and added up."""
    table = np.zeros((X.shape[1], count))
    _add_to_table(*_arrays(X), classes, flat(weights, np.float64), np.uint64(count), table.ravel())
    return table


def scores(X: Matrix, table: Floats) -> Floats:
    """`X @ table`."""
    if table.size <= _CACHED_TABLE or not issparse(X):
        return np.asarray(X @ table)
    product = np.zeros((X.shape[0], table.shape[1]))
    _add_from_table(*_arrays(X), table.ravel(), product)
    return product


def _arrays(X: Matrix) -> tuple[Ints, Records, Floats]:
    """SciPy builds a matrix from any indices, and a kernel checks no bounds."""
    starts, columns = flat(X.indptr, np.int64), flat(X.indices, X.indices.dtype)
    columns = columns.view(f"u{columns.itemsize}")
    if (np.diff(starts, prepend=0, append=len(columns)) < 0).any() or columns.max(initial=0) >= X.shape[1]:
        raise EventError(f"X is a sparse matrix with indices outside its shape, {X.shape}")
    return starts, columns, flat(X.data, np.float64)


@kernel
def _add_to_table(
    starts: Ints, columns: Records, values: Floats, classes: Ints, weights: Floats, width: np.uint64, table: Floats
) -> None:  # fmt: skip
    last = np.uint64(len(columns)) - _ONE
    for row in range(len(classes)):
        own, weight = np.uint64(classes[row]), weights[row]
        for i in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            prefetch(table, columns[min(i + _AHEAD, last)] * width + own)
            table[columns[i] * width + own] += weight * values[i]


@kernel
def _add_from_table(starts: Ints, columns: Records, values: Floats, table: Floats, product: Floats) -> None:
    last, width = np.uint64(len(columns)) - _ONE, np.uint64(product.shape[1])
    for row in range(len(product)):
        for i in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            coming = columns[min(i + _AHEAD, last)] * width
            prefetch(table, coming)
            prefetch(table, coming + (width >> _ONE))
            prefetch(table, coming + width - _ONE)
            first, value = columns[i] * width, values[i]
            for c in range(width):
                product[row, c] += value * table[first + c]
