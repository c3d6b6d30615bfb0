"""The Array API on MLX's arrays. MLX has no derivative of `solve`, `cholesky` or `qr`, so those are derived."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import mlx.core as mx
import numpy as np

from anydiff.extend import Array, complete_namespace, errors

_NAMES = "int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64 complex64"
DTYPES = {"bool": mx.bool_, **{name: getattr(mx, name) for name in _NAMES.split()}}
_OF_FLOATS = "atan2 cos exp expm1 log log1p sin sqrt"


def dtype_named(name: str) -> mx.Dtype:
    if name not in DTYPES:
        raise errors.UnsupportedInputError(
            f"`<f>` needs the dtype {name}, which MLX lacks.",
            "Compute in float32 and complex64, or use another backend.",
        )
    return DTYPES[name]


@functools.cache
def namespace(real: mx.Dtype) -> Any:
    """The one in which Python's floats have the dtype `real`."""

    def asarray(obj: Any, /, *, dtype: Any = None, device: Any = None, copy: Any = None) -> Array:
        if isinstance(obj, mx.array):
            return obj if dtype is None and not copy else obj.astype(dtype or obj.dtype)
        if isinstance(obj, (list, tuple)) and not all(type(item) in (bool, int, float) for item in obj):
            return mx.stack([asarray(item, dtype=dtype) for item in obj])
        value = np.asarray(obj)
        if dtype is None and not hasattr(obj, "dtype") and value.dtype.kind in "fc":
            dtype = real if value.dtype.kind == "f" else mx.complex64
        return mx.array(value, dtype=dtype or dtype_named(value.dtype.name))

    def on_arrays(function: Callable[..., Array]) -> Callable[..., Array]:
        """MLX would take a NumPy array's float64 as float32."""
        return lambda *arrays: function(*map(asarray, arrays))

    def total(x: Any, /, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Array:
        x = asarray(x, dtype=dtype)
        return mx.sum(x.astype(mx.int64) if x.dtype == mx.bool_ else x, axis, keepdims)

    def take(x: Any, indices: Any, /, axis: int | None = None) -> Array:
        return mx.take(asarray(x), mx.stop_gradient(asarray(indices)), axis)

    def where(condition: Any, a: Any, b: Any, /) -> Array:
        a, b = (v if type(v) in (bool, int, float) else asarray(v) for v in (a, b))
        return mx.where(mx.stop_gradient(asarray(condition)), a, b)

    def argsort(x: Any, /, axis: int = -1, *, descending: bool = False, stable: bool = True) -> Array:
        x = mx.stop_gradient(asarray(x))
        return mx.argsort(-x if descending else x, axis).astype(mx.int64)

    return complete_namespace(
        SimpleNamespace(
            __name__="anydiff_mlx.namespace",
            **DTYPES,
            **{name: on_arrays(getattr(mx, name)) for name in _OF_FLOATS.split()},
            **{
                name: on_arrays(getattr(mx, name))
                for name in ("floor", "remainder", "matmul", "real", "imag")
            },
            **{"asarray": asarray, "sum": total, "take": take, "where": where, "argsort": argsort},
            astype=lambda x, dtype, /, **_: asarray(x, dtype=dtype, copy=True),
            broadcast_to=lambda x, /, shape: mx.broadcast_to(asarray(x), shape),
            reshape=lambda x, /, shape, **_: mx.reshape(asarray(x), shape),
            permute_dims=lambda x, /, axes: mx.transpose(asarray(x), axes),
            concat=lambda arrays, /, axis=0: mx.concatenate([*map(asarray, arrays)], axis),
            stack=lambda arrays, /, axis=0: mx.stack([*map(asarray, arrays)], axis),
        )
    )


def scatter_add(size: int, positions: Any, values: Array) -> Array:
    zeros = mx.zeros((size, *values.shape[1:]), values.dtype)
    return zeros.at[mx.stop_gradient(mx.array(positions))].add(values)
