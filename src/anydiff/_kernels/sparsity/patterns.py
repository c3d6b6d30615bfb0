"""Patterns: boolean CSR arrays with sorted indices, in which every stored entry is true."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from anydiff._protocol.arrays import Array
from anydiff.errors import BackendConfigError

Pattern: TypeAlias = Any


def from_entries(rows: Array, columns: Array, shape: tuple[int, int]) -> Pattern:
    index = np.int32 if max(*shape, len(rows)) < 2**31 else np.int64
    where = np.asarray(rows, index), np.asarray(columns, index)
    return sparse.coo_array((np.ones(len(rows), bool), where), shape).tocsr()


def empty(shape: tuple[int, int]) -> Pattern:
    return from_entries([], [], shape)


def rows_of(pattern: Pattern) -> Array:
    """The row of each entry."""
    return np.repeat(np.arange(pattern.shape[0]), np.diff(pattern.indptr))


def transposed(pattern: Pattern) -> Pattern:
    return pattern.T.tocsr()


def only_rows(pattern: Pattern, keep: Array) -> Pattern:
    """`pattern` with the rows emptied where `keep` is false."""
    if keep.all():
        return pattern
    rows = rows_of(pattern)
    return from_entries(rows[keep[rows]], pattern.indices[keep[rows]], pattern.shape)


def same(a: Pattern, b: Pattern) -> bool:
    return a.shape == b.shape and np.array_equal(a.indptr, b.indptr) and np.array_equal(a.indices, b.indices)


def filled(pattern: Pattern, data: Array) -> Any:
    """The matrix with these entries. It shares no index with `pattern`, as SciPy edits them in place."""
    matrix = with_data(pattern, data)
    matrix.indices, matrix.indptr = pattern.indices.copy(), pattern.indptr.copy()
    return matrix


def with_data(matrix: Any, data: Array) -> Any:
    """A matrix on the same indices. SciPy's constructor would spend its time checking them again."""
    result = copy.copy(matrix)
    result.data = data
    return result


def read(value: Any) -> Pattern:
    """A read-only copy of a pattern that the user gave."""
    try:
        if isinstance(value, Mapping):
            pattern = from_entries(value["rows"], value["columns"], tuple(value["shape"]))
        elif sparse.issparse(value):
            entries = value.tocoo()
            rows, columns = entries.coords
            pattern = from_entries(rows, columns, value.shape)
        else:
            dense = np.asarray(value)
            if dense.dtype.kind not in "biufc" or dense.ndim != 2:
                raise ValueError(f"it is a {dense.ndim}-dimensional array of {dense.dtype}")
            rows, columns = np.nonzero(dense)
            pattern = from_entries(rows, columns, (dense.shape[0], dense.shape[1]))
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise BackendConfigError(
            f"Sparse does not accept this pattern ({type(error).__name__}: {error}).",
            "Pass a SciPy sparse matrix, a two-dimensional array, "
            "or a mapping with 'shape', 'rows' and 'columns'.",
        ) from error
    for part in (pattern.data, pattern.indices, pattern.indptr):
        part.flags.writeable = False
    return pattern


def to_spec(pattern: Pattern) -> dict[str, list[int]]:
    shape, rows = list(map(int, pattern.shape)), rows_of(pattern).tolist()
    return {"shape": shape, "rows": rows, "columns": pattern.indices.tolist()}
