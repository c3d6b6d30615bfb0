"""Reshaping, rearranging, splitting and joining."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import autograd.numpy as anp
import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from anydiff.extend import Array
from anydiff_autograd import _operations as ops
from anydiff_autograd._functions.axes import Axes, along
from anydiff_autograd._functions.creation import asarray, operands_of
from anydiff_autograd._internals import getval


def _reshaping(function: Callable[..., Array]) -> Callable[..., Array]:
    def reshaping(x: Any, /, *args: Any, **kwargs: Any) -> Array:
        x = asarray(x)
        return anp.reshape(x, function(getval(x), *args, **kwargs).shape)

    return reshaping


def _rearranging(function: Callable[..., Array]) -> Callable[..., Array]:
    def rearranging(x: Any, /, *args: Any, **kwargs: Any) -> Array:
        return ops.rearrange(asarray(x), lambda a: function(a, *args, **kwargs))

    return rearranging


atleast_1d = _reshaping(np.atleast_1d)
atleast_2d = _reshaping(np.atleast_2d)
expand_dims = _reshaping(lambda x, axis=0: np.expand_dims(x, axis))
squeeze = _reshaping(np.squeeze)
diag = _rearranging(np.diag)
diagonal = _rearranging(np.diagonal)
repeat = _rearranging(np.repeat)
take = _rearranging(np.take)
take_along_axis = _rearranging(lambda x, indices, axis=-1: np.take_along_axis(x, indices, axis))
tile = _rearranging(np.tile)
tril = _rearranging(np.tril)
triu = _rearranging(np.triu)


def reshape(x: Any, /, shape: Any, *, copy: Any = None) -> Array:
    return anp.reshape(asarray(x), shape)


def ravel(x: Any, /) -> Array:
    return reshape(x, -1)


def transpose(x: Any, /, axes: Any = None) -> Array:
    x = asarray(x)
    return anp.transpose(x, None if axes is None else normalize_axis_tuple(axes, x.ndim))


def matrix_transpose(x: Any, /) -> Array:
    return anp.swapaxes(asarray(x), -1, -2)


def broadcast_to(x: Any, /, shape: Any) -> Array:
    return ops.broadcast_to(asarray(x), shape)


def broadcast_arrays(*arrays: Any) -> list[Array]:
    shape = np.broadcast_shapes(*map(ops.shape, arrays))
    return [broadcast_to(a, shape) for a in arrays]


def flip(x: Any, /, axis: Axes = None) -> Array:
    return ops.linear(asarray(x), lambda a: np.flip(a, axis), lambda g: np.flip(g, axis))


def roll(x: Any, /, shift: Any, axis: Axes = None) -> Array:
    return ops.linear(
        asarray(x), lambda a: np.roll(a, shift, axis), lambda g: np.roll(g, np.negative(shift), axis)
    )


def pad(x: Any, /, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Array:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise NotImplementedError(f"`pad` has no mode {mode!r} on autograd.")
    x = asarray(x)
    padded = ops.rearrange(x, lambda a: np.pad(a, pad_width, mode))
    inside = np.pad(np.ones(x.shape, bool), pad_width, mode)
    return ops.select(inside, padded, reshape(asarray(constant_values, x.dtype), ()))


def unstack(x: Any, /, *, axis: int = 0) -> tuple[Array, ...]:
    x = asarray(x)
    return tuple(along(x, axis, i) for i in range(x.shape[axis]))


def split(x: Any, sections: Any, /, axis: int = 0) -> list[Array]:
    x = asarray(x)
    return [along(x, axis, index) for index in np.split(np.arange(x.shape[axis]), sections)]


def concat(arrays: Any, /, axis: int | None = 0) -> Array:
    parts = operands_of(arrays)
    return ops.join(0, False, *map(ravel, parts)) if axis is None else ops.join(axis, False, *parts)


def hstack(arrays: Any, /) -> Array:
    parts = [atleast_1d(a) for a in operands_of(arrays)]
    return concat(parts, 0 if parts[0].ndim == 1 else 1)


def vstack(arrays: Any, /) -> Array:
    return concat([atleast_2d(a) for a in operands_of(arrays)])


def column_stack(arrays: Any, /) -> Array:
    return concat([a if a.ndim > 1 else reshape(a, (-1, 1)) for a in operands_of(arrays)], 1)


def append(x: Any, values: Any, /, axis: int | None = None) -> Array:
    return concat([x, values], axis)
