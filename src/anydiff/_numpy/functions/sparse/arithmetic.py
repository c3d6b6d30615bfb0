"""Sums and products of sparse matrices, with each other and with arrays."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._numpy.functions.indexing import getitem, scatter_add, setitem
from anydiff._numpy.functions.matrix import as_matrix, bare, matrix_operator
from anydiff._numpy.functions.sparse.moves import asformat, astype, construct, converted, dense
from anydiff._numpy.functions.sparse.storage import (
    MODULE,
    assembled,
    entries,
    is_matrix,
    mapped,
    overwrite,
    scipy,
    summed,
    with_values,
)
from anydiff._numpy.table import add
from anydiff._numpy.trace import refuse
from anydiff._numpy.values import concrete, is_sparse


def binary(name: str, a: Any, b: Any, in_place: bool = False) -> Any:
    """The operator `name`, where an operand is a sparse matrix or a `numpy.matrix`."""
    if not (is_sparse(a) or is_sparse(b)):
        if not (in_place and isinstance(a, np.ndarray)):
            return matrix_operator(name, a, b)
        if type(a) is np.matrix:
            refuse("a constant numpy.matrix", "cannot be updated in place", "Write a = a + b, not a += b.")
        is_entrywise = not isinstance(a, np.matrix)
        value = (
            getattr(operator, f"__{name}__")(bare(a), bare(b))
            if is_entrywise
            else matrix_operator(name, a, b)
        )
        setitem(a if is_entrywise else bare(a), ..., bare(value))
        return a
    if name not in _OPERATORS:
        refuse(f"the operator `{name}` of a sparse matrix")
    value = _OPERATORS[name](a, b)
    # Otherwise SciPy makes a new matrix.
    if in_place and is_sparse(a) and is_sparse(value) and (a.format in ("lil", "dok") or not np.ndim(b)):
        return overwrite(a, asformat(value, a.format))
    return value


def _empty_result(apply: Callable[..., Any], *operands: Any) -> Any:
    """SciPy's result for matrices without entries, which shows its class and shape, or raises its error."""
    return apply(*[type(a)(a.shape) for a in operands])


def _sum(apply: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    if is_sparse(a) and is_sparse(b):
        like = _empty_result(apply, a, b)
        (left, first), (right, second) = entries(a), entries(b)
        coords = tuple(map(np.concatenate, zip(left, right, strict=True)))
        return assembled(type(like), like.shape, coords, np.concatenate([first, apply(0, second)]))
    matrix, other = (a, b) if is_sparse(a) else (b, a)
    if not np.ndim(other):
        if other != 0:
            raise NotImplementedError("adding a nonzero scalar to a sparse array is not supported")
        return mapped(lambda values: values.copy() if matrix is a else apply(0, values), matrix)
    value = apply(dense(a), bare(b)) if matrix is a else apply(bare(a), dense(b))
    return as_matrix(value) if is_matrix(matrix) else value


def _times(a: Any, b: Any) -> Any:
    """The operator `*`."""
    matrix, other = (a, b) if is_sparse(a) else (b, a)
    if not is_matrix(matrix) or not np.ndim(other):
        return multiply(matrix, other)
    is_lone = not is_sparse(other) and np.shape(other) == (1,) and matrix.shape[matrix is a] != 1
    return multiply(matrix, other[0]) if is_lone else matmul(a, b)


def multiply(a: Any, other: Any) -> Any:
    """Entry by entry."""
    if not np.ndim(other):
        return mapped(lambda values: values * other, a)
    shape = np.broadcast_shapes(a.shape, np.shape(other))
    coords, values = _spread(summed(a), shape)
    if not is_sparse(other):
        like = scipy("coo_matrix" if is_matrix(a) else "coo_array")
        return assembled(like, shape, coords, values * getitem(np.broadcast_to(bare(other), shape), coords))
    other_coords, factors = _spread(summed(other), shape)
    places = [np.ravel_multi_index(each, shape) for each in (coords, other_coords)]
    _, left, right = np.intersect1d(*places, assume_unique=True, return_indices=True)  # type: ignore[call-overload]
    like = _empty_result(lambda x, y: x.multiply(y), a, other)
    products = getitem(values, left) * getitem(factors, right)
    return assembled(type(like), shape, tuple(index[left] for index in coords), products)


def _spread(a: Any, shape: tuple[int, ...]) -> tuple[tuple[Any, ...], Any]:
    """The entries of `a`, broadcast to `shape`."""
    own, values = entries(a)
    coords = [np.zeros_like(own[0])] * (len(shape) - a.ndim) + list(own)
    for axis, length in enumerate((1,) * (len(shape) - a.ndim) + a.shape):
        if length != shape[axis]:
            coords = [np.repeat(index, shape[axis]) for index in coords]
            coords[axis] = np.tile(np.arange(shape[axis]), len(values))
            values = np.repeat(values, shape[axis])
    return tuple(coords), values


def _divide(a: Any, b: Any) -> Any:
    if is_sparse(b):
        refuse("a division by a sparse matrix", "divides by its zeros too")
    return multiply(a, 1 / bare(b)) if np.ndim(b) else mapped(lambda values: values / b, a)


def _power(a: Any, n: Any) -> Any:
    if not is_sparse(a) or np.ndim(n):
        refuse("a power with a sparse or an array exponent")
    if not is_matrix(a):
        return power(a, n)
    count = operator.index(concrete(n))
    return functools.reduce(matmul, [a] * count) if count > 0 else _empty_result(lambda b: b**count, a)


def power(a: Any, n: Any, dtype: Any = None) -> Any:
    if n == 0:
        raise NotImplementedError("zero power is not supported as it would densify the matrix")
    source = converted("csr", a) if a.format in ("lil", "dok", "dia") else summed(a)
    return mapped(lambda values: values**n, astype(source, dtype, copy=False))


def matmul(a: Any, b: Any) -> Any:
    if not (np.ndim(a) and np.ndim(b)):
        raise ValueError("Scalar operands are not allowed, use '*' instead")
    if is_sparse(a) and is_sparse(b):
        return _sparse_product(a, b)
    matrix, other = (a, b) if is_sparse(a) else (b, a)
    if matrix.ndim != 2:
        return dense(a) @ bare(b) if matrix is a else bare(a) @ dense(b)
    (rows, columns), values = entries(matrix)
    if matrix is a:
        value = _product(a.shape, rows, columns, values, bare(b))
    else:
        value = _product(b.shape[::-1], columns, rows, values, bare(a).T).T
    return as_matrix(value) if isinstance(other, np.matrix) and is_matrix(matrix) else value


def _product(shape: tuple[int, ...], rows: Any, columns: Any, values: Any, b: Any) -> Any:
    if b.ndim > 2 or shape[1] != len(b):
        raise ValueError("matmul: dimension mismatch")
    return scatter_add(shape[0], rows, values.reshape(-1, *[1] * (b.ndim - 1)) * getitem(b, columns))


def _sparse_product(a: Any, b: Any) -> Any:
    like = _empty_result(operator.matmul, a, b)
    if a.ndim != 2 or b.ndim != 2:
        refuse("a product of sparse arrays that are not both matrices")
    ((rows, inner), first), b = entries(summed(a)), converted("csr", b)
    # Each entry (i, k) of `a` meets each entry in row k of `b`.
    counts = np.diff(b.indptr)[inner]
    left = np.repeat(np.arange(len(inner)), counts)
    right = np.arange(len(left)) + np.repeat(b.indptr[inner] - (np.cumsum(counts) - counts), counts)
    products = getitem(first, left) * getitem(entries(b)[1], right)
    return assembled(type(like), like.shape, (rows[left], b.indices[right]), products)


def kron(A: Any, B: Any, format: Any = None) -> Any:
    a, b = (m if is_sparse(m) else construct("coo_array", np.atleast_2d(bare(m))) for m in (A, B))
    (left, first), (right, second) = entries(a), entries(b)
    coords = [(i[:, None] * n + j).ravel() for i, j, n in zip(left, right, b.shape, strict=True)]
    shape = tuple(m * n for m, n in zip(a.shape, b.shape, strict=True))
    kind = "array" if any(is_sparse(m) and not is_matrix(m) for m in (A, B)) else "matrix"
    return assembled(scipy(f"{format or 'coo'}_{kind}"), shape, coords, np.outer(first, second).reshape(-1))


def total(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    if out is not None:
        refuse("the `out` of a sparse matrix's sum")
    coords, values = entries(astype(a, dtype, copy=False))
    if axis is None or a.ndim == np.size(axis):
        return np.sum(values)
    if a.ndim != 2:
        refuse("a sum along an axis of a sparse array that is no matrix")
    kept = 1 - np.lib.array_utils.normalize_axis_index(np.ravel(axis)[0], 2)
    sums = scatter_add(a.shape[kept], coords[kept], values)
    return as_matrix(np.expand_dims(sums, 1 - kept)) if is_matrix(a) else sums


def mean(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    sums = total(a, axis, dtype, out)
    return sums * (np.size(sums) / np.prod(a.shape, dtype=float)).item()


def _with_data(a: Any, data: Any, copy: bool = True) -> Any:
    """What SciPy's elementwise methods, such as `sqrt` and `conj`, end in."""
    return with_values(a, data)


_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "add": functools.partial(_sum, operator.add),
    "sub": functools.partial(_sum, operator.sub),
    "mul": _times,
    "matmul": matmul,
    "truediv": _divide,
    "pow": _power,
}

METHODS: dict[str, Callable[..., Any]] = {
    **{f"__{name}__": rule for name, rule in _OPERATORS.items()},
    "__abs__": lambda a: mapped(abs, summed(a)),
    "__neg__": lambda a: mapped(operator.neg, a),
    "_with_data": _with_data,
    "dot": lambda a, other: matmul(a, other) if np.ndim(other) else multiply(a, other),
    "mean": mean,
    "multiply": multiply,
    "power": power,
    "sum": total,
}

add(MODULE, "kron", kron, on_holders=True)
add(MODULE, "kronsum", None, "source")
add(f"{MODULE}.linalg", "matrix_power norm", None, "source")
