"""Products of arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from anydiff._namespace.arguments import XP, along, axes_of, conjugate, promoted
from anydiff._protocol.arrays import Array


def tensordot(xp: XP, a: Any, b: Any, /, axes: Any = 2) -> Array:
    a, b = promoted(xp, a, b)
    if isinstance(axes, (int, np.integer)):
        axes = range(a.ndim - axes, a.ndim), range(axes)
    left, right = axes_of(a, axes[0]), axes_of(b, axes[1])
    summed = [a.shape[i] for i in left]
    if summed != [b.shape[i] for i in right]:
        raise ValueError("shape-mismatch for sum")
    a = xp.moveaxis(a, left, tuple(range(a.ndim - len(left), a.ndim)))
    b = xp.moveaxis(b, right, tuple(range(len(right))))
    rows, columns = tuple(a.shape[: a.ndim - len(left)]), tuple(b.shape[len(right) :])
    a = xp.reshape(a, (math.prod(rows), math.prod(summed)))
    b = xp.reshape(b, (math.prod(summed), math.prod(columns)))
    return xp.reshape(xp.matmul(a, b), rows + columns)


def dot(xp: XP, a: Any, b: Any, /) -> Array:
    a, b = promoted(xp, a, b)
    if not a.ndim or not b.ndim:
        return a * b
    return xp.matmul(a, b) if b.ndim <= 2 else xp.tensordot(a, b, axes=((-1,), (-2,)))


def inner(xp: XP, a: Any, b: Any, /) -> Array:
    a, b = promoted(xp, a, b)
    return xp.dot(a, xp.swapaxes(b, -1, -2) if a.ndim and b.ndim > 1 else b)


def outer(xp: XP, a: Any, b: Any, /) -> Array:
    a, b = promoted(xp, a, b)
    return xp.reshape(a, (-1, 1)) * xp.reshape(b, (-1,))


def vdot(xp: XP, a: Any, b: Any, /) -> Array:
    a, b = promoted(xp, a, b)
    return xp.matmul(conjugate(xp, xp.ravel(a)), xp.ravel(b))


def _axis_last(xp: XP, x: Array, axis: int) -> Array:
    return x if axis == -1 else xp.moveaxis(x, axis, -1)


def vecdot(xp: XP, a: Any, b: Any, /, *, axis: int = -1) -> Array:
    a, b = (_axis_last(xp, x, axis) for x in promoted(xp, a, b))
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"`vecdot` needs vectors of one length, not {a.shape[-1]} and {b.shape[-1]}.")
    return xp.sum(conjugate(xp, a) * b, axis=-1, dtype=a.dtype)


def cross(xp: XP, a: Any, b: Any, /, *, axis: int = -1) -> Array:
    a, b = promoted(xp, a, b)
    if not a.shape[axis] == b.shape[axis] == 3:
        raise ValueError("`cross` needs vectors of length 3.")
    a0, a1, a2, b0, b1, b2 = (along(x, axis, i) for x in (a, b) for i in range(3))
    return xp.stack([a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0], axis=axis)


def kron(xp: XP, a: Any, b: Any, /) -> Array:
    a, b = promoted(xp, a, b)
    a, b = xp.array(a, copy=None, ndmin=b.ndim), xp.array(b, copy=None, ndmin=a.ndim)
    # The axes of the two alternate.
    blocks = xp.reshape(a, tuple(n for length in a.shape for n in (length, 1)))
    within = xp.reshape(b, tuple(n for length in b.shape for n in (1, length)))
    return xp.reshape(blocks * within, tuple(m * n for m, n in zip(a.shape, b.shape, strict=True)))
