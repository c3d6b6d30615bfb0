"""Making arrays, from numbers, lists and other arrays."""

from __future__ import annotations

from typing import Any

import autograd.numpy as anp
import numpy as np

from anydiff.extend import Array
from anydiff_autograd import _operations as ops
from anydiff_autograd._internals import ArrayBox, getval, isbox

_NUMBERS = frozenset({int, float, complex})
_READY = _NUMBERS | {np.ndarray, ArrayBox}


def operands_of(arrays: Any) -> list[Array]:
    """Arrays to compute with together. Python scalars take the precision of the arrays beside them."""
    parts = [a if type(a) in _READY else asarray(a) for a in arrays]
    if _NUMBERS.isdisjoint(map(type, parts)):
        return parts
    dtype = np.result_type(*map(getval, parts))
    return [part if hasattr(part, "dtype") else np.asarray(part, dtype) for part in parts]


def asarray(obj: Any, /, dtype: Any = None, *, device: Any = None, copy: Any = None) -> Array:
    if not isbox(obj):
        if not ops.holds_box(obj):
            return np.asarray(obj, dtype, device=device, copy=copy)
        obj = stack(obj)
    elif not hasattr(obj, "dtype"):  # One of autograd's traced lists or tuples.
        obj = stack(list(obj))
    return obj if dtype is None or dtype == obj.dtype else ops.cast(obj, dtype)


def stack(arrays: Any, /, axis: int = 0) -> Array:
    return ops.join(axis, True, *operands_of(arrays))


def array(obj: Any, /, dtype: Any = None, *, copy: Any = True, ndmin: int = 0) -> Array:
    x = asarray(obj, dtype, copy=copy)
    return anp.reshape(x, (1,) * (ndmin - x.ndim) + x.shape) if x.ndim < ndmin else x


def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Array:
    return asarray(x, dtype, device=device, copy=copy or None)


def copy(x: Any, /) -> Array:
    return asarray(x, copy=True)


def full(shape: Any, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Array:
    return ops.broadcast_to(asarray(fill_value, dtype), shape)


def full_like(x: Any, /, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Array:
    x = asarray(x)
    return copy(full(x.shape, fill_value, x.dtype if dtype is None else dtype))


def linspace(
    start: Any, stop: Any, /, num: int = 50, endpoint: bool = True, *, dtype: Any = None, device: Any = None
) -> Array:
    span = getval(stop) - getval(start)
    t = np.linspace(0, 1, num, endpoint, dtype=np.result_type(span, 1.0)).reshape(
        (num,) + (1,) * np.ndim(span)
    )
    return asarray(start * (1 - t) + stop * t, dtype)


def arange(start: Any, /, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None) -> Array:
    start, stop = (0, start) if stop is None else (start, stop)
    values = np.arange(getval(start), getval(stop), getval(step))
    return asarray(start + step * np.arange(len(values), dtype=values.dtype), dtype)


def meshgrid(*arrays: Any, indexing: str = "xy") -> list[Array]:
    grids = np.meshgrid(*(np.arange(len(a)) for a in arrays), indexing=indexing)  # type: ignore[call-overload]
    return [asarray(a)[grid] for a, grid in zip(arrays, grids, strict=True)]
