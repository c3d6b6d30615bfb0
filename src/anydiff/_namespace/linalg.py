"""The `linalg` extension. What iterates cannot be derived: `eig`, `eigh` and `svd` are the backend's."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from anydiff._namespace import elimination
from anydiff._namespace.arguments import (
    XP,
    Axes,
    as_dtype,
    axes_of,
    inexact,
    inexact_pair,
    squared_modulus,
    unless,
)
from anydiff._namespace.elimination import adjoint
from anydiff._protocol.arrays import Array


class _QR(NamedTuple):
    Q: Array
    R: Array


class _Slogdet(NamedTuple):
    sign: Array
    logabsdet: Array


def _as_in_main(name: str) -> Any:
    return lambda xp, *args, **options: getattr(xp, name)(*args, **options)


cross, matmul, matrix_transpose = map(_as_in_main, ("cross", "matmul", "matrix_transpose"))
outer, tensordot, vecdot = map(_as_in_main, ("outer", "tensordot", "vecdot"))


def diagonal(xp: XP, x: Any, /, *, offset: int = 0) -> Array:
    return xp.diagonal(x, offset, -2, -1)


def trace(xp: XP, x: Any, /, *, offset: int = 0, dtype: Any = None) -> Array:
    return xp.sum(xp.linalg.diagonal(x, offset=offset), axis=-1, dtype=dtype)


def _square(xp: XP, x: Any) -> Array:
    x = inexact(xp, x)
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise np.linalg.LinAlgError("Last 2 dimensions of the array must be square")
    return x


def _identity_like(xp: XP, x: Array) -> Array:
    return xp.broadcast_to(xp.eye(x.shape[-1], dtype=x.dtype), tuple(x.shape))


def solve(xp: XP, a: Any, b: Any, /) -> Array:
    a, b = inexact_pair(xp, _square(xp, a), b)
    if b.ndim == 1:
        return solve(xp, a, b[:, None])[..., 0]
    stack = np.broadcast_shapes(tuple(a.shape[:-2]), tuple(b.shape[:-2]))
    return elimination.solve(xp, *[xp.broadcast_to(x, (*stack, *x.shape[-2:])) for x in (a, b)])


def inv(xp: XP, x: Any, /) -> Array:
    x = _square(xp, x)
    return xp.linalg.solve(x, _identity_like(xp, x))


def det(xp: XP, x: Any, /) -> Array:
    return elimination.determinant(xp, _square(xp, x))


def slogdet(xp: XP, x: Any, /) -> _Slogdet:
    rows = elimination.triangular_rows(xp, _square(xp, x))
    factors = xp.stack([sign * row[..., 0, 0] for row, sign in rows], axis=-1)
    return _Slogdet(xp.prod(xp.sign(factors), axis=-1), xp.sum(xp.log(xp.abs(factors)), axis=-1))


def cholesky(xp: XP, x: Any, /, *, upper: bool = False) -> Array:
    x = _square(xp, x)
    return adjoint(xp, elimination.cholesky(xp, adjoint(xp, x))) if upper else elimination.cholesky(xp, x)


def qr(xp: XP, x: Any, /, mode: str = "reduced") -> _QR:
    if mode not in ("reduced", "complete"):
        raise ValueError(f"`mode` must be 'reduced' or 'complete', not {mode!r}.")
    q, r = elimination.householder(xp, inexact(xp, x))
    return _QR(q, r) if mode == "complete" else _QR(q[..., : r.shape[-1]], r[..., : r.shape[-1], :])


def matrix_power(xp: XP, x: Any, n: int, /) -> Array:
    x = xp.asarray(x)
    if n < 0:
        return matrix_power(xp, xp.linalg.inv(x), -n)
    if n < 2:
        return xp.copy(x if n else _identity_like(xp, x))
    even = matrix_power(xp, xp.matmul(x, x), n // 2)
    return xp.matmul(even, x) if n % 2 else even


def eigvals(xp: XP, x: Any, /) -> Array:
    return xp.linalg.eig(x)[0]


def eigvalsh(xp: XP, x: Any, /) -> Array:
    return xp.linalg.eigh(x)[0]


def svdvals(xp: XP, x: Any, /) -> Array:
    return xp.linalg.svd(x, full_matrices=False)[1]


def _is_negligible(xp: XP, singular_values: Array, x: Array, rtol: Any) -> Array:
    if rtol is None:
        rtol = max(x.shape[-2:]) * float(xp.finfo(singular_values.dtype).eps)
    return (
        singular_values <= xp.asarray(rtol, dtype=singular_values.dtype)[..., None] * singular_values[..., :1]
    )


def matrix_rank(xp: XP, x: Any, /, *, rtol: Any = None) -> Array:
    x = inexact(xp, x)
    return xp.count_nonzero(~_is_negligible(xp, xp.linalg.svdvals(x), x, rtol), axis=-1)


def pinv(xp: XP, x: Any, /, *, rtol: Any = None) -> Array:
    x = inexact(xp, x)
    u, s, vh = xp.linalg.svd(x, full_matrices=False)
    inverses = as_dtype(xp, 1 / unless(xp, _is_negligible(xp, s, x, rtol), math.inf, s), x.dtype)
    return xp.matmul(adjoint(xp, vh) * inverses[..., None, :], adjoint(xp, u))


def vector_norm(xp: XP, x: Any, /, *, axis: Axes = None, keepdims: bool = False, ord: Any = 2) -> Array:
    """Its slope at the zero vector is 0."""
    x = inexact(xp, x)
    if ord in (math.inf, -math.inf, 1):
        reduce = xp.sum if ord == 1 else xp.max if ord > 0 else xp.min
        return reduce(xp.abs(x), axis=axis, keepdims=keepdims)
    if ord == 0:
        return xp.sum(xp.astype(x != 0, xp.real(x).dtype), axis=axis, keepdims=keepdims)
    total = xp.sum(squared_modulus(xp, x) if ord == 2 else xp.abs(x) ** ord, axis=axis, keepdims=keepdims)
    is_zero = total == 0
    total = unless(xp, is_zero, 1, total)
    return unless(xp, is_zero, 0, xp.sqrt(total) if ord == 2 else total ** (1 / ord))


def matrix_norm(xp: XP, x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    x = inexact(xp, x)
    if ord == "fro":
        return vector_norm(xp, x, axis=(-2, -1), keepdims=keepdims)
    if ord in ("nuc", 2, -2):
        sizes = xp.linalg.svdvals(x)
    elif ord in (1, -1, math.inf, -math.inf):
        sizes = xp.sum(xp.abs(x), axis=-2 if abs(ord) == 1 else -1)
    else:
        raise ValueError("Invalid norm order for matrices.")
    value = (xp.sum if ord == "nuc" else xp.max if ord > 0 else xp.min)(sizes, axis=-1)
    return xp.expand_dims(value, axis=(-2, -1)) if keepdims else value


def norm(xp: XP, x: Any, /, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Array:
    x = xp.asarray(x)
    axes = axes_of(x, axis)
    if len(axes) == 1 or (ord is None and axis is None):
        return vector_norm(xp, x, axis=axis, keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ValueError("Improper number of dimensions to norm.")
    value = matrix_norm(xp, xp.moveaxis(x, axes, (-2, -1)), ord="fro" if ord is None else ord)
    return xp.expand_dims(value, axis=axes) if keepdims else value
