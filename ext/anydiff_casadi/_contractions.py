"""Sums and matrix products. CasADi's matrices are stored by columns, so each is the transpose of ours."""

from __future__ import annotations

import math
from typing import Any

import casadi as ca
import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from anydiff_casadi._array import SXArray, constant, derived, operand
from anydiff_casadi._elementwise import astype
from anydiff_casadi._shapes import permute_dims, reshape
from anydiff_casadi._trace import join


def sum(x: Any, /, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    x = operand(x)
    value = None if x.value is None else x.value.sum(axis, dtype, keepdims=keepdims)
    if x.trace is None:
        return constant(value)
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    kept = [i for i in range(x.ndim) if i not in axes]
    shape = tuple(n if i in kept else 1 for i, n in enumerate(x.shape) if keepdims or i in kept)
    x.trace.spend(x.size)
    count = math.prod(shape)
    rows = x if count == 1 else permute_dims(x, (*axes, *kept))

    def add_up(sx: Any) -> Any:
        return ca.sum1(sx) if count == 1 else ca.sum2(sx.reshape((count, -1)))

    total = derived(shape, np.zeros(0, x.dtype).sum().dtype, value, add_up, rows)
    return total if dtype is None else astype(total, dtype)


def matmul(a: Any, b: Any, /) -> Any:
    a, b = operand(a), operand(b)
    value = None if a.value is None or b.value is None else a.value @ b.value
    if (trace := join([a.trace, b.trace])) is None:
        return constant(value)
    if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"matmul: the shapes {a.shape} and {b.shape} do not fit.")
    dtype, length = np.result_type(a.dtype, b.dtype), a.shape[-1]
    if b.ndim > 2 or not a.size or not b.size or dtype.kind == "b":
        return _stacked_product(a, b, dtype)
    rows, columns = a.size // length, b.size // length
    trace.spend(2 * min(_nonzeros(a) * columns, _nonzeros(b) * rows))

    def multiply(*_: Any) -> Any:
        return ca.vec(
            ca.densify(ca.mtimes(_transposed(b, (columns, length)), _transposed(a, (length, rows))))
        )

    return derived(a.shape[:-1] + b.shape[1:], dtype, value, multiply, *[x for x in (a, b) if x.trace])


def _nonzeros(a: SXArray) -> int:
    return a.size if a.trace else int(np.count_nonzero(a.value))


def _transposed(a: SXArray, shape: tuple[int, int]) -> Any:
    """A constant's zeros are left out, so that a banded matrix costs only its band."""
    if a.trace or _nonzeros(a) == a.size:
        return a.sx.reshape(shape)
    positions = np.flatnonzero(a.value)
    columns, rows = np.divmod(positions, shape[0])
    pattern = ca.Sparsity.triplet(*shape, rows.tolist(), columns.tolist())
    return ca.SX(pattern, constant(a.value.ravel()[positions]).sx) if len(positions) else ca.SX(*shape)


def _stacked_product(a: Any, b: Any, dtype: Any) -> Any:
    if b.ndim == 1:
        return sum(a * b, axis=-1, dtype=dtype)
    if a.ndim == 1:
        return sum(reshape(a, (*a.shape, 1)) * b, axis=-2, dtype=dtype)
    return sum(a[..., None] * b[..., None, :, :], axis=-2, dtype=dtype)
