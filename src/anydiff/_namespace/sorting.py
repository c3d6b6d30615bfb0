"""Sorting and searching. With no branches, each entry is compared with every other."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from anydiff._namespace.arguments import XP, blank, constant, one_axis, promoted, resized, unless
from anydiff._protocol.arrays import Array


class _UniqueCounts(NamedTuple):
    values: Array
    counts: Array


class _UniqueInverse(NamedTuple):
    values: Array
    inverse_indices: Array


def _precedes(xp: XP, a: Array, b: Array) -> Array:
    """NaN comes last."""
    return (a < b) | (xp.isnan(b) & ~xp.isnan(a))


def argsort(xp: XP, x: Any, /, axis: int = -1, *, descending: bool = False, stable: bool = True) -> Array:
    x = xp.moveaxis(xp.asarray(x), axis, -1)
    n = x.shape[-1]
    own, other = x[..., :, None], x[..., None, :]
    if descending:
        own, other = other, own
    is_earlier = xp.asarray(np.tri(n, n, -1, bool))
    is_before = _precedes(xp, other, own) | (is_earlier & ~_precedes(xp, own, other))
    ranks = xp.count_nonzero(is_before, axis=-1)
    places = constant(xp, np.arange(n), ranks)
    order = xp.sum(unless(xp, ranks[..., None, :] != places[:, None], 0, places), axis=-1)
    return xp.moveaxis(order, -1, axis)


def sort(xp: XP, x: Any, /, axis: int = -1, *, descending: bool = False, stable: bool = True) -> Array:
    return xp.take_along_axis(x, xp.argsort(x, axis=axis, descending=descending, stable=stable), axis=axis)


def searchsorted(xp: XP, a: Any, v: Any, /, side: str = "left", sorter: Any = None) -> Array:
    """Counting needs no order, and so no `sorter`."""
    if side not in ("left", "right"):
        raise ValueError(f"`side` must be 'left' or 'right', not {side!r}.")
    a, v = promoted(xp, a, v)
    is_before = _precedes(xp, a, v[..., None]) if side == "left" else ~_precedes(xp, v[..., None], a)
    return xp.count_nonzero(is_before, axis=-1)


def _position(xp: XP, extreme: Any, x: Any, axis: int | None, keepdims: bool) -> Array:
    x = xp.asarray(x)
    shape = blank(x).any(axis, keepdims=keepdims).shape
    x, i = one_axis(xp, x, axis)
    is_extreme = (x == extreme(x, axis=i, keepdims=True)) | xp.isnan(x)
    places = xp.asarray(np.arange(x.shape[i]).reshape(resized([1] * x.ndim, i, -1)))
    return xp.reshape(xp.min(unless(xp, ~is_extreme, x.shape[i], places), axis=i), shape)


def argmax(xp: XP, x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    return _position(xp, xp.max, x, axis, keepdims)


def argmin(xp: XP, x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    return _position(xp, xp.min, x, axis, keepdims)


def isin(xp: XP, a: Any, b: Any, /, *, invert: bool = False) -> Array:
    a, b = promoted(xp, a, b)
    is_found = xp.any(a[..., None] == xp.ravel(b), axis=-1)
    return ~is_found if invert else is_found


def unique_values(xp: XP, x: Any, /) -> Array:
    return xp.unique_all(x).values


def unique_counts(xp: XP, x: Any, /) -> _UniqueCounts:
    found = xp.unique_all(x)
    return _UniqueCounts(found.values, found.counts)


def unique_inverse(xp: XP, x: Any, /) -> _UniqueInverse:
    found = xp.unique_all(x)
    return _UniqueInverse(found.values, found.inverse_indices)
