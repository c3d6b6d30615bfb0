"""Reshaping, joining, splitting and rearranging."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from anydiff._namespace.arguments import XP, Axes, along, axes_of, blank, constant, ints, one_axis, promoted
from anydiff._protocol.arrays import Array


def shape(xp: XP, x: Any, /) -> tuple[int, ...]:
    return tuple(xp.asarray(x).shape)


def ndim(xp: XP, x: Any, /) -> int:
    return len(xp.shape(x))


def size(xp: XP, x: Any, /) -> int:
    return math.prod(shape(xp, x))


def ravel(xp: XP, x: Any, /) -> Array:
    return xp.reshape(xp.asarray(x), (-1,))


def expand_dims(xp: XP, x: Any, /, axis: Any = 0) -> Array:
    x = xp.asarray(x)
    lengths = list(x.shape)
    for new in sorted(normalize_axis_tuple(axis, x.ndim + len(ints(axis)))):
        lengths.insert(new, 1)
    return xp.reshape(x, tuple(lengths))


def squeeze(xp: XP, x: Any, /, axis: Axes = None) -> Array:
    x = xp.asarray(x)
    return xp.reshape(x, blank(x).squeeze(axis).shape)


def _at_least(xp: XP, ndmin: int, arrays: tuple[Any, ...]) -> Any:
    results = tuple(xp.array(a, copy=None, ndmin=ndmin) for a in arrays)
    return results[0] if len(results) == 1 else results


def atleast_1d(xp: XP, *arrays: Any) -> Any:
    return _at_least(xp, 1, arrays)


def atleast_2d(xp: XP, *arrays: Any) -> Any:
    return _at_least(xp, 2, arrays)


def transpose(xp: XP, x: Any, /, axes: Any = None) -> Array:
    x = xp.asarray(x)
    order = tuple(range(x.ndim))[::-1] if axes is None else normalize_axis_tuple(axes, x.ndim)
    return xp.permute_dims(x, order)


def swapaxes(xp: XP, x: Any, axis1: int, axis2: int, /) -> Array:
    x = xp.asarray(x)
    order = list(range(x.ndim))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return xp.permute_dims(x, tuple(order))


def matrix_transpose(xp: XP, x: Any, /) -> Array:
    return xp.swapaxes(x, -1, -2)


def moveaxis(xp: XP, x: Any, source: Any, destination: Any, /) -> Array:
    x = xp.asarray(x)
    moved = dict(zip(axes_of(x, destination), axes_of(x, source), strict=True))
    others = (axis for axis in range(x.ndim) if axis not in moved.values())
    return xp.permute_dims(x, tuple(moved[i] if i in moved else next(others) for i in range(x.ndim)))


def broadcast_shapes(xp: XP, *shapes: Any) -> tuple[int, ...]:
    return np.broadcast_shapes(*shapes)


def broadcast_arrays(xp: XP, *arrays: Any) -> list[Array]:
    given = [xp.asarray(a) for a in arrays]
    common = np.broadcast_shapes(*[tuple(a.shape) for a in given])
    return [xp.broadcast_to(a, common) for a in given]


def stack(xp: XP, arrays: Any, /, axis: int = 0) -> Array:
    return xp.concat([xp.expand_dims(a, axis=axis) for a in promoted(xp, *arrays)], axis=axis)


def hstack(xp: XP, arrays: Any, /) -> Array:
    parts = [a if a.ndim else xp.reshape(a, (1,)) for a in promoted(xp, *arrays)]
    return xp.concat(parts, axis=0 if parts[0].ndim == 1 else 1)


def vstack(xp: XP, arrays: Any, /) -> Array:
    return xp.concat([a if a.ndim > 1 else xp.reshape(a, (1, -1)) for a in promoted(xp, *arrays)], axis=0)


def column_stack(xp: XP, arrays: Any, /) -> Array:
    return xp.concat([a if a.ndim > 1 else xp.reshape(a, (-1, 1)) for a in promoted(xp, *arrays)], axis=1)


def append(xp: XP, x: Any, values: Any, /, axis: int | None = None) -> Array:
    parts = promoted(xp, x, values)
    return xp.concat([xp.ravel(a) for a in parts] if axis is None else parts, axis=axis or 0)


def unstack(xp: XP, x: Any, /, *, axis: int = 0) -> tuple[Array, ...]:
    x = xp.asarray(x)
    return tuple(along(x, axis, i) for i in range(x.shape[axis]))


def split(xp: XP, x: Any, sections: Any, /, axis: int = 0) -> list[Array]:
    x = xp.asarray(x)
    runs = np.split(np.arange(x.shape[axis]), sections)
    return [along(x, axis, slice(int(run[0]), int(run[-1]) + 1) if run.size else slice(0)) for run in runs]


def _gathered(xp: XP, x: Array, axis: int, positions: Any) -> Array:
    return xp.take(x, xp.asarray(positions), axis=axis)


def flip(xp: XP, x: Any, /, axis: Axes = None) -> Array:
    x = xp.asarray(x)
    for i in axes_of(x, axis):
        x = _gathered(xp, x, i, np.arange(x.shape[i] - 1, -1, -1))
    return x


def roll(xp: XP, x: Any, /, shift: Any, axis: Axes = None) -> Array:
    x = xp.asarray(x)
    if axis is None:
        return xp.reshape(xp.roll(xp.ravel(x), shift, axis=0), tuple(x.shape))
    for by, given in np.broadcast(shift, axis):
        i = normalize_axis_index(given, x.ndim)
        cut = -int(by) % max(x.shape[i], 1)
        x = xp.concat([along(x, i, slice(cut, None)), along(x, i, slice(cut))], axis=i)
    return x


def repeat(xp: XP, x: Any, /, repeats: Any, axis: int | None = None) -> Array:
    x, axis = one_axis(xp, xp.asarray(x), axis)
    return _gathered(xp, x, axis, np.repeat(np.arange(x.shape[axis]), repeats))


def tile(xp: XP, x: Any, repetitions: Any, /) -> Array:
    counts = ints(repetitions)
    x = xp.array(x, ndmin=len(counts))
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        x = _gathered(xp, x, axis, np.tile(np.arange(x.shape[axis]), count))
    return x


def _rearranged(xp: XP, x: Array, move: Callable[[Any], Any], fill: Any = 0) -> Array:
    """`move(x)`, for a NumPy function that only copies entries or fills in zeros. It moves their numbers."""
    numbers = move(np.arange(1, math.prod(x.shape) + 1).reshape(tuple(x.shape)))
    entries = xp.concat([xp.reshape(constant(xp, fill, x), (1,)), xp.ravel(x)], axis=0)
    return xp.reshape(_gathered(xp, entries, 0, numbers.flatten()), numbers.shape)


def diag(xp: XP, x: Any, /, k: int = 0) -> Array:
    return _rearranged(xp, xp.asarray(x), lambda numbers: np.diag(numbers, k))


def diagonal(xp: XP, x: Any, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return _rearranged(xp, xp.asarray(x), lambda numbers: np.diagonal(numbers, offset, axis1, axis2))


def pad(xp: XP, x: Any, /, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Array:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise NotImplementedError(f"The namespace's `pad` has no mode {mode!r}.")
    return _rearranged(xp, xp.asarray(x), lambda numbers: np.pad(numbers, pad_width, mode), constant_values)
