"""Functions that only move entries. NumPy does the same to their positions, and CasADi gathers by those."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anydiff_casadi._array import SXArray, constant, derived, joined, namespace, operand, unchanged
from anydiff_casadi._trace import join

_POSITIONS = np.arange(4096)
"""Sliced for small arrays, so that reading one entry does not count them all."""
_MOVES_PER_SCALAR = 8
"""Moving an entry makes no new scalar, but takes time."""


def _positions(shape: tuple[int, ...], start: int = 0) -> Any:
    stop = start + math.prod(shape)
    return (_POSITIONS[start:stop] if stop <= len(_POSITIONS) else np.arange(start, stop)).reshape(shape)


def gathered(sx: Any, positions: Any) -> Any:
    """CasADi reads a slice several times faster than a list, and a list than an array."""
    flat = positions.ravel()
    first = int(flat[0]) if len(flat) else 0
    if len(flat) < 2 or (flat[1:] - flat[:-1] == 1).all():
        return sx if len(flat) == sx.nnz() else sx.get_nz(False, slice(first, first + len(flat)))
    entries = sx.get_nz(False, flat.tolist())
    return entries if entries.size2() == 1 else entries.T


def moved(move: Callable[..., Any], *given: Any) -> SXArray:
    """`move(*given)`, for a NumPy function that only copies entries."""
    arrays = [operand(a) for a in given]
    value = None if any(a.value is None for a in arrays) else move(*[a.value for a in arrays])
    if (trace := join([a.trace for a in arrays])) is None:
        return constant(value)
    starts = np.cumsum([0, *[a.size for a in arrays]]).tolist() if len(arrays) > 1 else [0]
    positions = move(*[_positions(a.shape, start) for a, start in zip(arrays, starts, strict=False)])
    trace.spend(positions.size // _MOVES_PER_SCALAR)
    dtype = np.result_type(*{a.dtype for a in arrays})
    return derived(positions.shape, dtype, value, lambda *sx: gathered(joined(*sx), positions), *arrays)


def reshape(x: Any, /, shape: Any, *, copy: bool | None = None) -> SXArray:
    x = operand(x)
    value = None if x.value is None else x.value.reshape(shape)
    if x.trace is None:
        return constant(value)
    shape = (_positions(x.shape).reshape(shape) if value is None else value).shape
    return x if shape == x.shape else derived(shape, x.dtype, value, unchanged, x)


def broadcast_to(x: Any, /, shape: Any) -> SXArray:
    x = operand(x)
    return x if x.shape == shape else moved(lambda a: np.broadcast_to(a, shape), x)


def permute_dims(x: Any, /, axes: Sequence[int]) -> SXArray:
    return moved(lambda a: a.transpose(axes), x)


def concat(arrays: Sequence[Any], /, axis: int | None = 0) -> SXArray:
    return moved(lambda *parts: np.concatenate(parts, axis), *arrays)


def stack(arrays: Sequence[Any], /, axis: int = 0) -> SXArray:
    return moved(lambda *parts: np.stack(parts, axis), *arrays)


def index(x: SXArray, key: Any, /) -> Any:
    """`x[key]`."""
    parts = key if type(key) is tuple else (key,)
    if any(type(part) is SXArray and part.value is None and part.dtype.kind != "b" for part in parts):
        return namespace().getitem(x, parts)
    parts = tuple([part.known() if type(part) is SXArray else part for part in parts])
    return moved(lambda a: a[parts], x)


def take(x: Any, indices: Any, /, axis: int | None = None) -> Any:
    x, indices = operand(x), operand(indices)
    if indices.value is not None:
        return moved(lambda a: np.take(a, indices.value, axis), x)
    xp = namespace()
    x, axis = (reshape(x, -1), 0) if axis is None else (x, range(x.ndim)[axis])
    length, later = x.shape[axis], x.shape[axis + 1 :]
    # An index that is not known is compared with every position. Out of range, it gives NaN.
    indices = reshape(indices, (*indices.shape, *[1] * len(later)))
    indices = xp.where(indices < 0, indices + length, indices)
    places = np.arange(length).reshape(length, *[1] * (axis + indices.ndim))
    rows = reshape(
        xp.moveaxis(x, axis, 0), (length, *x.shape[:axis], *[1] * (indices.ndim - len(later)), *later)
    )
    found = xp.sum(xp.where(indices == places, rows, np.zeros((), x.dtype)), axis=0, dtype=x.dtype)
    return xp.where((indices < 0) | (indices >= length), math.nan, found) if x.dtype.kind == "f" else found
