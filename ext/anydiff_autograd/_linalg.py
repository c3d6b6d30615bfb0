"""The factorisations on boxes. Each has a pushforward; its pullback is the transpose."""

from __future__ import annotations

import functools
from typing import Any

import autograd.numpy as anp
import numpy as np

from anydiff.extend import Array
from anydiff_autograd import _operations as ops
from anydiff_autograd._complete import on_values, xp
from anydiff_autograd._internals import getval

matrix_rank = on_values(np.linalg.matrix_rank)
eigvals = None  # It would derive from `eig`, which has no rule here.


def _adjoint(x: Array) -> Array:
    return anp.conj(anp.swapaxes(x, -1, -2))


def _hermitian(x: Array) -> Array:
    return (x + _adjoint(x)) / 2


def _eye(x: Array) -> Array:
    return np.eye(x.shape[-1], dtype=np.finfo(x.dtype).dtype)


def _inverse_gaps(w: Array) -> Array:
    """`1 / (w[j] - w[i])`, with zeros on the diagonal, and NaN where a repeated value has no derivative."""
    gaps = w[..., None, :] - w[..., :, None]
    repeated = getval(gaps) == 0
    factor = np.where(np.eye(w.shape[-1], dtype=bool), 0, np.where(repeated, np.nan, 1))
    return factor.astype(np.finfo(w.dtype).dtype) / ops.select(repeated, 1, gaps)


def solve(a: Any, b: Any, /) -> Array:
    a, b = xp.asarray(a), xp.asarray(b)
    return ops.solve(a, b[:, None])[..., 0] if b.ndim == 1 else ops.solve(a, b)


def inv(x: Any, /) -> Array:
    return ops.derived(x, np.linalg.inv(getval(x)), lambda dx, x, y: -y @ dx @ y)


def det(x: Any, /) -> Array:
    x = xp.asarray(x)
    value = np.linalg.det(getval(x))
    if x.size and np.all(np.linalg.cond(getval(x), 1) < np.finfo(value.dtype).eps ** -0.5):
        return ops.derived(x, value, lambda dx, x, y: y * xp.sum(anp.swapaxes(inv(x), -1, -2) * dx, (-2, -1)))
    # It is slower, but needs no inverse.
    return xp.derived.linalg.det(x)


def slogdet(x: Any, /) -> Any:
    found = np.linalg.slogdet(getval(x))
    sign = found.sign
    if ops.is_complex(x):
        sign = ops.derived(x, sign, lambda dx, x, y: 1j * y * anp.imag(xp.linalg.trace(solve(x, dx))))
    size = ops.derived(x, found.logabsdet, lambda dx, x, y: anp.real(xp.linalg.trace(solve(x, dx))))
    return type(found)(sign, size)


def cholesky(x: Any, /, *, upper: bool = False) -> Array:
    def pushforward(dx: Array, x: Array, lower: Array) -> Array:
        inner = solve(lower, _adjoint(solve(lower, _hermitian(dx))))
        return lower @ (xp.tril(inner) / (1 + _eye(x)))

    if upper:
        return _adjoint(cholesky(_adjoint(x)))
    return ops.derived(x, np.linalg.cholesky(getval(x)), pushforward)


def _eigenvalue_pushforward(dx: Array, x: Array, w: Array) -> Array:
    v = eigh(x)[1]
    return anp.real(xp.vecdot(v, _hermitian(dx) @ v, axis=-2))


def eigh(x: Any, /) -> Any:
    def pushforward(dx: Array, x: Array, v: Array) -> Array:
        return v @ (_inverse_gaps(eigvalsh(x)) * (_adjoint(v) @ _hermitian(dx) @ v))

    found = np.linalg.eigh(getval(x))
    return type(found)(
        ops.derived(x, found[0], _eigenvalue_pushforward), ops.derived(x, found[1], pushforward)
    )


def eigvalsh(x: Any, /) -> Array:
    return ops.derived(x, np.linalg.eigvalsh(getval(x)), _eigenvalue_pushforward)


def svdvals(x: Any, /) -> Array:
    def pushforward(dx: Array, x: Array, s: Array) -> Array:
        u, _, vh = svd(x, full_matrices=False)
        return anp.real(xp.vecdot(u, dx @ _adjoint(vh), axis=-2))

    return ops.derived(x, np.linalg.svdvals(getval(x)), pushforward)


def _singular_vector_pushforward(side: int, dx: Array, x: Array, _: Array) -> Array:
    u, s, vh = svd(x, full_matrices=False)
    v, row, column = _adjoint(vh), s[..., None, :], s[..., :, None]
    inner = _adjoint(u) @ dx @ v
    if side == 0:
        turn = _inverse_gaps(s * s) * 2 * _hermitian(inner * row)
        if ops.is_complex(x):  # The phase of each pair of vectors is free; the left one takes all its change.
            turn = turn + 1j * anp.imag(inner) * _eye(inner) / row
        return u @ turn + (dx @ v - u @ inner) / row if x.shape[-2] > x.shape[-1] else u @ turn
    dv = v @ (_inverse_gaps(s * s) * 2 * _hermitian(column * inner))
    return _adjoint(dv + (_adjoint(dx) @ u - v @ _adjoint(inner)) / row if x.shape[-2] < x.shape[-1] else dv)


def svd(x: Any, /, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    if not compute_uv:
        return svdvals(x)
    if full_matrices and x.shape[-2] != x.shape[-1]:
        raise NotImplementedError(
            "The full SVD of an oblong matrix has no derivative; pass full_matrices=False."
        )
    found = np.linalg.svd(getval(x), full_matrices=False)
    u, vh = (ops.derived(x, found[i], functools.partial(_singular_vector_pushforward, i)) for i in (0, 2))
    return type(found)(u, svdvals(x), vh)


def qr(x: Any, /, mode: str = "reduced") -> Any:
    def pushforward(dx: Array, x: Array, q: Array) -> Array:
        scaled = dx @ inv(_adjoint(q) @ x)
        inner = _adjoint(q) @ scaled
        below = xp.tril(inner, -1)
        turn = below - _adjoint(below) + (inner - anp.real(inner)) * _eye(inner)
        return q @ (turn - inner) + scaled

    rows, columns = x.shape[-2:]
    if mode not in ("reduced", "complete") or (mode == "complete" and rows > columns):
        raise NotImplementedError(f"QR of this matrix has no derivative with mode={mode!r}; use 'reduced'.")
    found = np.linalg.qr(getval(x))
    q = ops.derived(x[..., :rows], found[0], pushforward)
    return type(found)(q, xp.triu(_adjoint(q) @ x))


def pinv(x: Any, /, *, rtol: Any = None) -> Array:
    def pushforward(dx: Array, x: Array, y: Array) -> Array:
        left, right = y @ _adjoint(y) @ _adjoint(dx), _adjoint(dx) @ _adjoint(y) @ y
        return -y @ dx @ y + left - left @ x @ y + right - y @ x @ right

    return ops.derived(x, np.linalg.pinv(getval(x), rtol=getval(rtol)), pushforward)
