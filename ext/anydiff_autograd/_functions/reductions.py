"""Reductions, scans and differences along axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import autograd.numpy as anp
import numpy as np

from anydiff.extend import Array
from anydiff_autograd import _operations as ops
from anydiff_autograd._functions.axes import Axes, along, axes_of, count_along
from anydiff_autograd._functions.creation import asarray, operands_of
from anydiff_autograd._functions.shapes import broadcast_to, concat, diagonal, ravel, squeeze
from anydiff_autograd._internals import getval


def sum(x: Any, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    x = asarray(x, dtype)
    return anp.sum(x) if axis is None and not keepdims else anp.sum(x, axis=axis, keepdims=keepdims)


def mean(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    x = asarray(x)
    return sum(x, axis, keepdims=keepdims) / count_along(x, axis)


def var(
    x: Any, /, axis: Axes = None, *, correction: float = 0, ddof: float = 0, keepdims: bool = False
) -> Array:
    x = asarray(x)
    deviation = x - mean(x, axis, keepdims=True)
    return sum(ops.abs_squared(deviation), axis, keepdims=keepdims) / (
        count_along(x, axis) - (correction or ddof)
    )


def std(x: Any, /, axis: Axes = None, **options: Any) -> Array:
    return anp.sqrt(var(x, axis, **options))


def max(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    x = asarray(x)
    return anp.max(x, axis=axes_of(x, axis), keepdims=keepdims)


def min(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    x = asarray(x)
    return anp.min(x, axis=axes_of(x, axis), keepdims=keepdims)


def prod(x: Any, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    # By halves, with no division, so that derivatives of every order are right where a factor is zero.
    x = asarray(x, dtype)
    axes = axes_of(x, axis)
    if x.size == 0:
        return np.prod(getval(x), axes, keepdims=keepdims)
    for i in axes:
        while (n := x.shape[i]) > 1:
            half = n // 2
            pairs = along(x, i, slice(half)) * along(x, i, slice(half, 2 * half))
            x = concat([pairs, along(x, i, slice(-1, None))], i) if n % 2 else pairs
    return x if keepdims else squeeze(x, axes)


def cumsum(x: Any, /, axis: int | None = None) -> Array:
    x, i = (ravel(x), 0) if axis is None else (asarray(x), axis)
    return ops.linear(x, lambda a: np.cumsum(a, i), lambda g: np.flip(np.cumsum(np.flip(g, i), i), i))


def cumprod(x: Any, /, axis: int | None = None) -> Array:
    x, i = (ravel(x), 0) if axis is None else (asarray(x), axis)
    reach = 1
    while reach < x.shape[i]:
        later = along(x, i, slice(reach, None)) * along(x, i, slice(-reach))
        x, reach = concat([along(x, i, slice(reach)), later], i), 2 * reach
    return x


def _edge(x: Array, axis: int, value: Any) -> Array:
    """`value`, spread over one slice of `x` if it is a scalar."""
    shape = list(x.shape)
    shape[axis] = 1
    value = operands_of([x, value])[1]
    return value if value.ndim else broadcast_to(value, shape)


def _cumulative(scan: Callable[..., Array], initial: int) -> Callable[..., Array]:
    def cumulative(x: Any, /, *, axis: Any = None, dtype: Any = None, include_initial: bool = False) -> Array:
        x = asarray(x, dtype)
        if axis is None and x.ndim > 1:
            raise ValueError("For arrays which have more than one dimension `axis` is required.")
        y = scan(x, axis)
        return concat([_edge(y, axis or 0, initial), y], axis or 0) if include_initial else y

    return cumulative


cumulative_sum = _cumulative(cumsum, 0)
cumulative_prod = _cumulative(cumprod, 1)


def diff(x: Any, /, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    x = asarray(x)
    x = x if prepend is None else concat([_edge(x, axis, prepend), x], axis)
    x = x if append is None else concat([x, _edge(x, axis, append)], axis)
    for _ in range(n):
        x = along(x, axis, slice(1, None)) - along(x, axis, slice(-1))
    return x


def trace(x: Any, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return sum(diagonal(x, offset, axis1, axis2), -1)
