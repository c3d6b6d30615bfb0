"""What the derived functions share: reading their arrays, dtypes and axes."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from anydiff._protocol.arrays import Array, dtype_name

XP: TypeAlias = Any
"""A complete namespace."""
Axes: TypeAlias = int | tuple[int, ...] | None

BOOL, INTEGER, REAL, COMPLEX = range(4)
"""The kinds of dtype, in the order of promotion."""
NUMBERS = {bool: BOOL, int: INTEGER, float: REAL, complex: COMPLEX}
_PREFIXES = {"bo": BOOL, "in": INTEGER, "ui": INTEGER, "fl": REAL, "bf": REAL, "co": COMPLEX}


@functools.cache
def kind(dtype: Hashable) -> int:
    return _PREFIXES[dtype_name(dtype)[:2]]


def is_complex(x: Array) -> bool:
    return kind(x.dtype) == COMPLEX


def as_dtype(xp: XP, x: Array, dtype: Any) -> Array:
    """`x` itself if it has that dtype, or if that is `None`."""
    return x if dtype is None or x.dtype == dtype else xp.astype(x, dtype)


def inexact(xp: XP, x: Any) -> Array:
    """A real or complex array."""
    x = xp.asarray(x)
    return x if kind(x.dtype) >= REAL else xp.astype(x, xp.asarray(0.0).dtype)


def complex_dtype(xp: XP, dtype: Any) -> Any:
    """The complex dtype with the precision of an inexact one."""
    return xp.complex128 if dtype_name(dtype) in ("float64", "complex128") else xp.complex64


def promoted(xp: XP, *values: Any) -> list[Array]:
    """Arrays of one dtype. Python's numbers take the precision of the arrays beside them."""
    items = [value if type(value) in NUMBERS else xp.asarray(value) for value in values]
    dtypes = {item.dtype for item in items if type(item) not in NUMBERS}
    dtype = xp.result_type(*dtypes) if len(dtypes) > 1 else next(iter(dtypes), xp.bool)
    for item in items:
        if NUMBERS.get(type(item), BOOL) > kind(dtype):
            dtype = complex_dtype(xp, dtype) if kind(dtype) == REAL else xp.asarray(item).dtype
    return [
        xp.asarray(item, dtype=dtype) if type(item) in NUMBERS else as_dtype(xp, item, dtype)
        for item in items
    ]


def inexact_pair(xp: XP, a: Any, b: Any) -> tuple[Array, Array]:
    a, b = promoted(xp, a, b)
    return inexact(xp, a), inexact(xp, b)


def constant(xp: XP, values: Any, like: Array) -> Array:
    """A number or a NumPy array, in the dtype of `like`."""
    return xp.asarray(values, dtype=like.dtype)


def unless(xp: XP, condition: Array, number: complex, x: Array) -> Array:
    """`x`, but `number` where `condition`. Applied before a singular step, it keeps NaN out of derivatives."""
    return xp.where(condition, constant(xp, number, x), x)


def signs(xp: XP, is_negative: Array, like: Array) -> Array:
    return xp.where(is_negative, constant(xp, -1, like), constant(xp, 1, like))


def squared_modulus(xp: XP, x: Array) -> Array:
    """Not through `abs`, whose second derivative is lost at a zero."""
    return xp.real(x) ** 2 + xp.imag(x) ** 2 if is_complex(x) else x * x


def conjugate(xp: XP, x: Array) -> Array:
    return xp.conj(x) if is_complex(x) else x


def ints(value: Any) -> tuple[int, ...]:
    """A shape or axes, which may be given as one integer."""
    return (int(value),) if isinstance(value, (int, np.integer)) else tuple(value)


def axes_of(x: Array, axis: Axes) -> tuple[int, ...]:
    """The axes that a reduction runs over. `None` means all."""
    return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)


def along(x: Array, axis: int, index: int | slice) -> Array:
    return x[(*[slice(None)] * normalize_axis_index(axis, x.ndim), index)]


def one_axis(xp: XP, x: Array, axis: int | None) -> tuple[Array, int]:
    """The array and the axis to work along. `None` means the flattened array."""
    return (xp.reshape(x, (-1,)), 0) if axis is None else (x, normalize_axis_index(axis, x.ndim))


def resized(shape: Any, axis: int, length: int) -> tuple[int, ...]:
    lengths = list(shape)
    lengths[axis] = length
    return tuple(lengths)


def blank(x: Array) -> Any:
    """A NumPy array in the shape of `x` that takes no memory, for NumPy to work out a shape on."""
    return np.broadcast_to(0, tuple(x.shape))
