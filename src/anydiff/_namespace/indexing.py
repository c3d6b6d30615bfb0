"""Reading and adding at positions that are arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from anydiff._namespace.arguments import XP, along, as_dtype, constant, unless
from anydiff._protocol.arrays import Array


def _is_basic(part: Any) -> bool:
    return part is None or part is ... or isinstance(part, slice)


def _spelt_out(key: tuple[Any, ...], ndim: int) -> list[Any]:
    """The same index with one part for each axis, besides any `None`."""
    parts: list[Any] = []
    for part in key:
        is_mask = type(part) is np.ndarray and part.dtype == bool
        parts.extend(np.nonzero(part) if is_mask else [part])
    unnamed = [slice(None)] * (ndim - sum(part is not None and part is not ... for part in parts))
    at = next((i for i, part in enumerate(parts) if part is ...), len(parts))
    return [*parts[:at], *unnamed, *parts[at + 1 :]]


def _sliced(xp: XP, x: Array, axis: int, part: slice | None) -> Array:
    if part is None:
        return xp.expand_dims(x, axis=axis)
    if part.step is not None and part.step < 0:
        return xp.take(x, xp.asarray(np.arange(*part.indices(x.shape[axis]))), axis=axis)
    return x if part == slice(None) else along(x, axis, part)


def _flat_positions(xp: XP, indices: list[Any], lengths: tuple[int, ...]) -> Array:
    """An index that is out of range gives a position that is too, and never one in the next row."""
    positions = xp.asarray(0)
    is_outside = xp.asarray(False)
    for given, length in zip(indices, lengths, strict=True):
        index = as_dtype(xp, xp.asarray(given), positions.dtype)
        is_outside = is_outside | (index < -length) | (index >= length)
        positions = positions * length + xp.where(index < 0, index + length, index)
    return unless(xp, is_outside, math.prod(lengths), positions)


def getitem(xp: XP, x: Array, key: tuple[Any, ...], /) -> Array:
    """`x[key]` as NumPy means it, for a key with at least one array of integers."""
    indices = {}
    for axis, part in enumerate(_spelt_out(key, x.ndim)):
        if _is_basic(part):
            x = _sliced(xp, x, axis, part)
        else:
            indices[axis] = part
    count = len(indices)
    x = xp.moveaxis(x, tuple(indices), tuple(range(count)))
    lengths, rest = tuple(x.shape[:count]), tuple(x.shape[count:])
    positions = _flat_positions(xp, list(indices.values()), lengths)
    rows = xp.take(xp.reshape(x, (math.prod(lengths), *rest)), xp.ravel(positions), axis=0)
    found = xp.reshape(rows, (*positions.shape, *rest))
    # NumPy leaves the new axes in the place of indices that stand side by side, and puts them first otherwise.
    places = [i for i, part in enumerate(key) if not _is_basic(part)]
    start = min(indices) if places[-1] - places[0] < len(places) else 0
    return xp.moveaxis(found, tuple(range(positions.ndim)), tuple(range(start, start + positions.ndim)))


def update(xp: XP, x: Array, box: tuple[slice, ...], value: Array, /, axis: int = 0) -> Array:
    """A copy of `x` with `value` in `box`, which has a forward slice for each axis."""
    if axis == x.ndim:
        return value
    part, length = box[axis], x.shape[axis]
    inside = update(xp, along(x, axis, part), box, value, axis + 1)
    if part.step == 1:
        parts = along(x, axis, slice(part.start)), inside, along(x, axis, slice(part.stop, None))
        return xp.concat([each for each in parts if each.shape[axis]], axis=axis)
    positions = np.arange(length)
    positions[part] = length + np.arange(inside.shape[axis])
    return xp.take(xp.concat([x, inside], axis=axis), xp.asarray(positions), axis=axis)


def take_along_axis(xp: XP, x: Any, indices: Any, /, axis: int = -1) -> Array:
    x = xp.asarray(x)
    key = list(np.indices(tuple(x.shape), sparse=True))
    key[normalize_axis_index(axis, x.ndim)] = indices
    return xp.getitem(x, tuple(key))


def scatter_add(xp: XP, size: int, positions: Any, values: Array, /) -> Array:
    """`size` entries, or rows, with each of `values` added at its position."""
    if type(positions) is np.ndarray:
        return _added_in_pairs(xp, size, positions, values)
    # Positions that are not known yet must each be compared with every place.
    is_elsewhere = constant(xp, np.arange(size)[:, None], positions) != positions
    is_elsewhere = xp.reshape(is_elsewhere, (*is_elsewhere.shape, *[1] * (values.ndim - 1)))
    return xp.sum(unless(xp, is_elsewhere, 0, values), axis=1)


def _added_in_pairs(xp: XP, size: int, positions: Any, values: Array) -> Array:
    """Each round halves the number of values that are left for any one position."""
    zero = xp.zeros((1, *values.shape[1:]), dtype=values.dtype)
    rows = np.argsort(positions, stable=True)
    positions = positions[rows]
    while np.any(has_next := np.append(positions[:-1] == positions[1:], False)):
        rank = np.arange(len(positions)) - np.searchsorted(positions, positions)
        firsts = np.flatnonzero(rank % 2 == 0)
        partners = np.where(has_next, np.roll(rows, -1), values.shape[0])
        padded = xp.concat([values, zero], axis=0)
        pair = [xp.take(padded, xp.asarray(chosen[firsts]), axis=0) for chosen in (rows, partners)]
        values, positions, rows = pair[0] + pair[1], positions[firsts], np.arange(len(firsts))
    sources = np.full(size, values.shape[0])
    sources[positions] = rows
    return xp.take(xp.concat([values, zero], axis=0), xp.asarray(sources), axis=0)
