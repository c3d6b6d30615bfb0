"""Reductions, scans and differences along axes."""

from __future__ import annotations

import builtins
import math
import operator
from collections.abc import Callable
from typing import Any

from anydiff._namespace.arguments import (
    REAL,
    XP,
    Axes,
    along,
    as_dtype,
    axes_of,
    inexact,
    kind,
    one_axis,
    promoted,
    resized,
    squared_modulus,
    unless,
)
from anydiff._protocol.arrays import Array

Pairwise = Callable[[Array, Array], Array]


def _accumulating(xp: XP, x: Any, dtype: Any) -> Array:
    """`x` in the dtype that a sum or product of it has."""
    x = xp.asarray(x)
    if dtype is None and kind(x.dtype) < REAL:
        dtype = xp.asarray(0).dtype
    return as_dtype(xp, x, dtype)


def _by_halves(xp: XP, pairwise: Pairwise, x: Array, axes: tuple[int, ...]) -> Array:
    """A reduction that keeps its axes, in a number of steps that is the logarithm of their length."""
    for axis in axes:
        while (n := x.shape[axis]) > 1:
            pairs = pairwise(along(x, axis, slice(n // 2)), along(x, axis, slice(n // 2, n // 2 * 2)))
            x = xp.concat([pairs, along(x, axis, slice(n - 1, n))], axis=axis) if n % 2 else pairs
    return x


def prod(xp: XP, x: Any, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    """With no division, so that derivatives of every order are right where a factor is zero."""
    x = _accumulating(xp, x, dtype)
    axes = axes_of(x, axis)
    if 0 in tuple(x.shape):
        return xp.sum(x, axis=axes, keepdims=keepdims) + 1
    product = _by_halves(xp, operator.mul, x, axes)
    return product if keepdims else xp.squeeze(product, axis=axes)


def _extreme(xp: XP, beats: Pairwise, x: Any, axis: Axes, keepdims: bool) -> Array:
    x = xp.asarray(x)
    axes = axes_of(x, axis)
    if 0 in [x.shape[i] for i in axes]:
        raise ValueError("An empty array has no extreme.")
    best = _by_halves(xp, lambda a, b: xp.where(beats(a, b) | xp.isnan(a), a, b), x, axes)
    if kind(x.dtype) == REAL:
        # The mean gap to the tied entries is zero, but its derivative replaces the winner's by their mean.
        is_other = (x != best) | xp.isinf(best)
        gaps = unless(xp, is_other, 0, x) - unless(xp, is_other, 0, best)
        ties = xp.sum(xp.astype(~is_other, x.dtype), axis=axes, keepdims=True)
        best = best + xp.sum(gaps, axis=axes, keepdims=True) / unless(xp, ties == 0, 1, ties)
    return best if keepdims else xp.squeeze(best, axis=axes)


def max(xp: XP, x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return _extreme(xp, operator.gt, x, axis, keepdims)


def min(xp: XP, x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return _extreme(xp, operator.lt, x, axis, keepdims)


def count_nonzero(xp: XP, x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    is_nonzero = as_dtype(xp, xp.asarray(x), xp.bool)
    return xp.sum(_accumulating(xp, is_nonzero, None), axis=axis, keepdims=keepdims)


def any(xp: XP, x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return xp.count_nonzero(x, axis=axis, keepdims=keepdims) > 0


def all(xp: XP, x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    return ~xp.any(xp.logical_not(x), axis=axis, keepdims=keepdims)


def _selected(xp: XP, x: Array, where: Any) -> Array:
    return x if where is True else unless(xp, xp.logical_not(where), 0, x)


def _count(xp: XP, x: Array, axis: Axes, keepdims: bool, where: Any) -> Any:
    if where is True:
        return math.prod(x.shape[i] for i in axes_of(x, axis))
    counts = xp.count_nonzero(
        xp.broadcast_to(xp.asarray(where), tuple(x.shape)), axis=axis, keepdims=keepdims
    )
    return xp.astype(xp.asarray(counts), x.dtype)


def mean(xp: XP, x: Any, /, axis: Axes = None, *, keepdims: bool = False, where: Any = True) -> Array:
    x = inexact(xp, x)
    return xp.sum(_selected(xp, x, where), axis=axis, keepdims=keepdims) / _count(
        xp, x, axis, keepdims, where
    )


def var(
    xp: XP,
    x: Any,
    /,
    axis: Axes = None,
    *,
    correction: float = 0,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Any = None,
) -> Array:
    x = inexact(xp, x)
    if mean is None:
        mean = xp.derived.mean(x, axis=axis, keepdims=True, where=where)
    squares = squared_modulus(xp, _selected(xp, x - mean, where))
    freedom = _count(xp, squares, axis, keepdims, where) - float(correction or ddof)
    freedom = builtins.max(freedom, 0.0) if where is True else xp.maximum(freedom, 0)
    return xp.sum(squares, axis=axis, keepdims=keepdims) / freedom


def std(xp: XP, x: Any, /, axis: Axes = None, **options: Any) -> Array:
    return xp.sqrt(xp.var(x, axis=axis, **options))


def trace(xp: XP, x: Any, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return xp.sum(xp.diagonal(x, offset, axis1, axis2), axis=-1)


def _scan(xp: XP, pairwise: Pairwise, x: Array, axis: int | None, initial: int | None) -> Array:
    """After each step an entry covers twice as many of those before it."""
    if axis is None and x.ndim > 1:
        raise ValueError("For arrays which have more than one dimension `axis` is required.")
    x, axis = one_axis(xp, x, axis)
    reach, n = 1, x.shape[axis]
    while reach < n:
        later = pairwise(along(x, axis, slice(n - reach)), along(x, axis, slice(reach, n)))
        x = xp.concat([along(x, axis, slice(reach)), later], axis=axis)
        reach *= 2
    if initial is None:
        return x
    return xp.concat([xp.full(resized(x.shape, axis, 1), initial, dtype=x.dtype), x], axis=axis)


def cumulative_sum(
    xp: XP, x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    return _scan(xp, operator.add, _accumulating(xp, x, dtype), axis, 0 if include_initial else None)


def cumulative_prod(
    xp: XP, x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Array:
    return _scan(xp, operator.mul, _accumulating(xp, x, dtype), axis, 1 if include_initial else None)


def cumsum(xp: XP, x: Any, /, axis: int | None = None) -> Array:
    x, axis = one_axis(xp, xp.asarray(x), axis)
    return xp.cumulative_sum(x, axis=axis)


def cumprod(xp: XP, x: Any, /, axis: int | None = None) -> Array:
    x, axis = one_axis(xp, xp.asarray(x), axis)
    return xp.cumulative_prod(x, axis=axis)


def diff(xp: XP, x: Any, /, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    x = xp.asarray(x)
    if prepend is not None or append is not None:
        parts = promoted(xp, *[part for part in (prepend, x, append) if part is not None])
        edge = resized(x.shape, axis, 1)
        x = xp.concat([part if part.ndim else xp.broadcast_to(part, edge) for part in parts], axis=axis)
    for _ in range(n):
        later, earlier = along(x, axis, slice(1, None)), along(x, axis, slice(-1))
        x = later != earlier if x.dtype == xp.bool else later - earlier
    return x
