"""Factorising stacks of small matrices, in a few array operations for each column.

A pivot is picked by `where`, so the steps are the same for any values. A singular matrix gives NaN or infinity.
"""

from __future__ import annotations

import numpy as np

from anydiff._namespace.arguments import XP, as_dtype, conjugate, constant, signs, squared_modulus, unless
from anydiff._protocol.arrays import Array


def adjoint(xp: XP, a: Array) -> Array:
    return xp.matrix_transpose(conjugate(xp, a))


def _pivot(xp: XP, a: Array, merits: Array) -> tuple[Array, Array, Array]:
    """Swap the first row with the one of most merit: that row, the others, and the determinant's factor."""
    best = xp.argmax(merits, axis=-2, keepdims=True)
    is_best = best == constant(xp, np.arange(a.shape[-2])[:, None], best)
    row = xp.sum(unless(xp, ~is_best, 0, a), axis=-2, keepdims=True)
    others = xp.where(is_best[..., 1:, :], a[..., :1, :], a[..., 1:, :])
    return row, others, signs(xp, best[..., 0, 0] != 0, a)


def _eliminated(xp: XP, row: Array, others: Array) -> Array:
    """The Schur complement. A pivot is zero only above zeros, which need no elimination."""
    pivot = row[..., :1]
    return others[..., 1:] - others[..., :1] / unless(xp, pivot == 0, 1, pivot) * row[..., 1:]


def triangular_rows(xp: XP, a: Array) -> list[tuple[Array, Array]]:
    """The rows of U from the diagonal on, by partial pivoting, each with its swap's factor in the determinant."""
    rows = []
    for _ in range(a.shape[-2]):
        row, others, sign = _pivot(xp, a, xp.abs(a[..., :1]))
        rows.append((row, sign))
        a = _eliminated(xp, row, others)
    return rows


def solve(xp: XP, a: Array, b: Array) -> Array:
    """For stacks of one shape."""
    x = b[..., :0, :]
    for row, _ in reversed(triangular_rows(xp, xp.concat([a, b], axis=-1))):
        end = x.shape[-2] + 1
        rest = row[..., end:] - xp.matmul(row[..., 1:end], x) if end > 1 else row[..., 1:]
        x = xp.concat([rest / row[..., :1], x], axis=-2)
    return x


def determinant(xp: XP, a: Array) -> Array:
    """Its first three derivatives are right at a singular matrix too.

    Complete pivoting leaves the singular part for last, and the last three rows are expanded with no division.
    If an earlier pivot is zero, so is a block of four rows or more, whose determinant vanishes to that order.
    """
    factors = []
    while a.shape[-1] > 3:
        row, others, row_sign = _pivot(xp, a, xp.max(xp.abs(a), axis=-1, keepdims=True))
        transposed = xp.matrix_transpose(xp.concat([row, others], axis=-2))
        column, others, column_sign = _pivot(xp, transposed, xp.abs(transposed[..., :1]))
        factors.append(row_sign * column_sign * column[..., 0, 0])
        a = _eliminated(xp, column, others)
    value = _expanded(xp, a)
    for factor in factors:
        value = value * factor
    return value


def _expanded(xp: XP, a: Array) -> Array:
    if a.shape[-1] < 2:
        return xp.prod(a, axis=(-2, -1))
    if a.shape[-1] == 2:
        return a[..., 0, 0] * a[..., 1, 1] - a[..., 0, 1] * a[..., 1, 0]
    return xp.sum(a[..., 0, :] * xp.cross(a[..., 1, :], a[..., 2, :]), axis=-1)


def cholesky(xp: XP, a: Array) -> Array:
    """It reads the lower triangle."""
    n, columns = a.shape[-1], [a[..., :0]]
    for done in range(n):
        pivot = as_dtype(xp, xp.sqrt(xp.real(a[..., :1, :1])), a.dtype)
        below = a[..., 1:, :1] / pivot
        above = xp.zeros((*a.shape[:-2], done, 1), dtype=a.dtype)
        columns.append(xp.concat([above, pivot, below], axis=-2))
        a = a[..., 1:, 1:] - below * adjoint(xp, below)
    return xp.concat(columns, axis=-1)


def householder(xp: XP, a: Array) -> tuple[Array, Array]:
    """The complete Q and R, with LAPACK's signs."""
    m, n = a.shape[-2:]
    eye = xp.broadcast_to(xp.eye(m, dtype=a.dtype), (*a.shape[:-2], m, m))
    # The reflections that turn `a` into R turn the identity into the adjoint of Q.
    both = xp.concat([a, eye], axis=-1)
    for k in range(min(m, n)):
        both = xp.concat([both[..., :k, :], _reflected(xp, both[..., k:, :], k)], axis=-2)
    return adjoint(xp, both[..., n:]), xp.triu(both[..., :n])


def _reflected(xp: XP, rows: Array, k: int) -> Array:
    """`rows` after the reflection that takes column `k` to a real multiple of the first unit vector."""
    head, tail = rows[..., :1, k : k + 1], rows[..., 1:, k : k + 1]
    tail_square = xp.sum(squared_modulus(xp, tail), axis=-2, keepdims=True)
    square = squared_modulus(xp, head) + tail_square
    length = as_dtype(xp, xp.sqrt(unless(xp, square == 0, 1, square)), rows.dtype)
    target = -signs(xp, xp.real(head) < 0, rows) * length
    normal = xp.concat([head - target, tail], axis=-2)
    rows = rows + normal * xp.matmul(adjoint(xp, normal), rows) / (target * (head - target))
    # LAPACK leaves a column alone that is such a multiple already.
    sign = signs(xp, (tail_square == 0) & (xp.imag(head) == 0) & (square != 0), rows)
    return xp.concat([sign * rows[..., :1, :], rows[..., 1:, :]], axis=-2)
