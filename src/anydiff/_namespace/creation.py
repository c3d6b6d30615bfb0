"""Making arrays. NumPy computes whatever does not depend on an array."""

from __future__ import annotations

from typing import Any

import numpy as np

from anydiff._namespace.arguments import NUMBERS, XP, constant, inexact_pair, ints, promoted, resized, unless
from anydiff._protocol.arrays import Array


def _made(xp: XP, values: Any, dtype: Any, device: Any) -> Array:
    return (
        xp.asarray(values, dtype=dtype) if device is None else xp.asarray(values, dtype=dtype, device=device)
    )


def _from_numpy(xp: XP, values: Any, dtype: Any, device: Any) -> Array:
    """With no `dtype`, it has the one that the backend gives to Python's numbers of that kind."""
    if dtype is None:
        dtype = xp.asarray(np.zeros((), values.dtype).item()).dtype
    return _made(xp, values, dtype, device)


def copy(xp: XP, x: Any, /) -> Array:
    x = xp.asarray(x)
    return xp.astype(x, x.dtype)


def array(xp: XP, obj: Any, /, dtype: Any = None, *, copy: Any = True, ndmin: int = 0) -> Array:
    x = xp.asarray(obj, dtype=dtype)
    if copy is False and x is not obj:
        raise ValueError("`array` cannot avoid a copy.")
    x = xp.copy(x) if copy else x
    return x if x.ndim >= ndmin else xp.reshape(x, (1,) * (ndmin - x.ndim) + tuple(x.shape))


def from_dlpack(xp: XP, x: Any, /, *, device: Any = None, copy: Any = None) -> Array:
    return _made(xp, np.from_dlpack(x, copy=copy), None, device)


def zeros(xp: XP, shape: Any, dtype: Any = None, *, device: Any = None) -> Array:
    return _from_numpy(xp, np.zeros(shape), dtype, device)


def ones(xp: XP, shape: Any, dtype: Any = None, *, device: Any = None) -> Array:
    return _from_numpy(xp, np.ones(shape), dtype, device)


def empty(xp: XP, shape: Any, dtype: Any = None, *, device: Any = None) -> Array:
    return xp.zeros(shape, dtype=dtype, device=device)


def full(xp: XP, shape: Any, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Array:
    return xp.copy(xp.broadcast_to(_made(xp, fill_value, dtype, device), ints(shape)))


def full_like(xp: XP, x: Any, /, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Array:
    x = xp.asarray(x)
    return xp.full(tuple(x.shape), fill_value, dtype=x.dtype if dtype is None else dtype, device=device)


def zeros_like(xp: XP, x: Any, /, dtype: Any = None, *, device: Any = None) -> Array:
    return xp.full_like(x, 0, dtype=dtype, device=device)


def ones_like(xp: XP, x: Any, /, dtype: Any = None, *, device: Any = None) -> Array:
    return xp.full_like(x, 1, dtype=dtype, device=device)


def empty_like(xp: XP, x: Any, /, dtype: Any = None, *, device: Any = None) -> Array:
    return xp.zeros_like(x, dtype=dtype, device=device)


def eye(
    xp: XP, n_rows: int, n_cols: int | None = None, /, k: int = 0, dtype: Any = None, *, device: Any = None
) -> Array:
    return _from_numpy(xp, np.eye(n_rows, n_cols, k), dtype, device)


def identity(xp: XP, n: int, dtype: Any = None) -> Array:
    return xp.eye(n, dtype=dtype)


def arange(
    xp: XP, start: Any, /, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None
) -> Array:
    return _from_numpy(xp, np.arange(start, stop, step), dtype, device)


def linspace(
    xp: XP,
    start: Any,
    stop: Any,
    /,
    num: int = 50,
    endpoint: bool = True,
    *,
    dtype: Any = None,
    device: Any = None,
) -> Array:
    if all(type(end) in NUMBERS or issubclass(type(end), np.generic) for end in (start, stop)):
        return _from_numpy(xp, np.linspace(start, stop, num, endpoint), dtype, device)
    start, stop = inexact_pair(xp, start, stop)
    span = stop - start
    fractions = np.linspace(0, 1, num, endpoint).reshape(num, *[1] * span.ndim)
    points = start + span * constant(xp, fractions, span)
    # The last is `stop` itself, and not within a rounding error of it.
    return _made(xp, xp.where(xp.asarray(fractions == 1), stop, points), dtype, device)


def meshgrid(xp: XP, *arrays: Any, indexing: str = "xy") -> list[Array]:
    if indexing not in ("xy", "ij"):
        raise ValueError("Valid values for `indexing` are 'xy' and 'ij'.")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    lines = [
        xp.reshape(a, resized([1] * len(arrays), axis, -1))
        for a, axis in zip(promoted(xp, *arrays), axes, strict=True)
    ]
    return list(xp.broadcast_arrays(*lines))


def _on_or_below(x: Array, k: int) -> Any:
    """A vector stands for the square matrix that has it as each row."""
    return np.tri(x.shape[-2:][0], x.shape[-1], k, bool)


def tril(xp: XP, x: Any, /, k: int = 0) -> Array:
    x = xp.asarray(x)
    return unless(xp, xp.asarray(~_on_or_below(x, k)), 0, x)


def triu(xp: XP, x: Any, /, k: int = 0) -> Array:
    x = xp.asarray(x)
    return unless(xp, xp.asarray(_on_or_below(x, k - 1)), 0, x)
