"""The Array API on tensors, without `tf.experimental.numpy`, which needs a switch for the whole process."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import tensorflow as tf

from anydiff.extend import Array, complete_namespace

_DTYPES = """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64
    float16 bfloat16 float32 float64 complex64 complex128"""
_NUMBERS = (bool, int, float, complex)


def namespace_for(like: Array) -> Any:
    """The one in which Python's floats have the precision of `like`."""
    return _namespace(tf.float64 if like.dtype in (tf.float64, tf.complex128) else tf.float32)


@functools.cache
def _namespace(real: tf.DType) -> Any:
    def asarray(obj: Any, /, *, dtype: Any = None, device: Any = None, copy: Any = None) -> Array:
        if isinstance(obj, (tf.Tensor, tf.Variable)):
            return astype(tf.convert_to_tensor(obj), dtype or obj.dtype)
        if isinstance(obj, (list, tuple)) and not all(type(item) in _NUMBERS for item in obj):
            return xp.stack([asarray(item, dtype=dtype) for item in obj])
        value = np.asarray(obj)
        if dtype is None and not hasattr(obj, "dtype") and real == tf.float32:
            dtype = {"f": tf.float32, "c": tf.complex64}.get(value.dtype.kind)
        return constant(value if dtype is None else value.astype(tf.as_dtype(dtype).as_numpy_dtype))

    def unary(function: Callable[[Array], Array]) -> Callable[..., Array]:
        return lambda x, /: function(x if isinstance(x, tf.Tensor) else asarray(x))

    def alike(*values: Any) -> list[Array]:
        """Tensors of one dtype, as each of TensorFlow's operations needs."""
        if all(isinstance(a, tf.Tensor) and a.dtype == values[0].dtype for a in values):
            return list(values)
        values = tuple(a if type(a) in _NUMBERS else asarray(a) for a in values)
        dtype = xp.result_type(*values, xp.bool)
        return [asarray(a, dtype=dtype) for a in values]

    def binary(function: Callable[[Array, Array], Array]) -> Callable[..., Array]:
        return lambda a, b, /: function(*alike(a, b))

    def total(x: Any, /, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Array:
        x = asarray(x, dtype=dtype)
        return tf.reduce_sum(tf.cast(x, tf.int64) if x.dtype == tf.bool else x, axis, keepdims)

    def take(x: Any, indices: Any, /, axis: int | None = None) -> Array:
        x, indices = asarray(x), asarray(indices, dtype=tf.int64)
        x, axis = (tf.reshape(x, [-1]), 0) if axis is None else (x, axis)
        return tf.gather(x, tf.where(indices < 0, indices + x.shape[axis], indices), axis=axis % x.ndim)

    def concat(arrays: Any, /, axis: int | None = 0) -> Array:
        arrays = alike(*arrays)
        return tf.concat([tf.reshape(a, [-1]) for a in arrays] if axis is None else arrays, axis or 0)

    def argsort(x: Any, /, axis: int = -1, *, descending: bool = False, stable: bool = True) -> Array:
        order = "DESCENDING" if descending else "ASCENDING"
        return tf.cast(tf.argsort(tf.stop_gradient(asarray(x)), axis, order, stable=True), tf.int64)

    def svd(x: Any, /, full_matrices: bool = True) -> tuple[Array, Array, Array]:
        s, u, v = tf.linalg.svd(asarray(x), full_matrices)
        return u, s, tf.linalg.adjoint(v)

    def eigh(x: Any, /) -> tuple[Array, Array]:
        values, vectors = tf.linalg.eigh(asarray(x))
        return tf.math.real(values), vectors

    functions = "conj cos exp expm1 imag log log1p real sin sqrt"
    xp = complete_namespace(
        SimpleNamespace(
            __name__="anydiff_tensorflow.namespace",
            **{name: tf.as_dtype(name) for name in _DTYPES.split()},
            **{name: unary(getattr(tf.math, name)) for name in functions.split()},
            **{"asarray": asarray, "sum": total, "take": take, "concat": concat, "argsort": argsort},
            astype=lambda x, dtype, /, **_: astype(asarray(x), dtype),
            floor=unary(lambda x: tf.floor(x) if x.dtype.is_floating else x),
            atan2=binary(tf.atan2),
            remainder=binary(tf.math.floormod),
            matmul=binary(_matmul),
            bitwise_left_shift=binary(tf.bitwise.left_shift),
            bitwise_right_shift=binary(tf.bitwise.right_shift),
            where=lambda condition, a, b, /: tf.where(asarray(condition, dtype=tf.bool), *alike(a, b)),
            broadcast_to=lambda x, /, shape: tf.broadcast_to(asarray(x), _integers(shape)),
            reshape=lambda x, /, shape, **_: tf.reshape(asarray(x), _integers(shape)),
            permute_dims=lambda x, /, axes: tf.transpose(asarray(x), _integers(axes) % max(len(axes), 1)),
            stack=lambda arrays, /, axis=0: tf.stack(alike(*arrays), axis),
            linalg=SimpleNamespace(solve=binary(_solve), eigh=eigh, svd=svd),
        )
    )
    return xp


def constant(value: Any) -> Array:
    return tf.constant(np.array(value))  # TensorFlow would share the memory of an aligned array.


def astype(x: Array, dtype: Any) -> Array:
    if x.dtype == dtype:
        return x
    if dtype == tf.bool:
        return x != tf.zeros((), x.dtype)
    if x.dtype.is_complex == tf.as_dtype(dtype).is_complex:
        return tf.cast(x, dtype)
    # TensorFlow logs a warning for a cast from complex numbers, also in the pullback of a cast to them.
    part = tf.cast(tf.math.real(x), tf.as_dtype(dtype).real_dtype)
    return part if x.dtype.is_complex else tf.complex(part, tf.zeros_like(part))


def _integers(values: Any) -> Any:
    return np.array(values if np.isscalar(values) else tuple(values), np.int32, ndmin=1)


def _matmul(a: Array, b: Array) -> Array:
    if b.ndim == 1:
        return _matmul(a, b[:, None])[..., 0]
    return tf.matmul(a[None], b)[..., 0, :] if a.ndim == 1 else tf.matmul(a, b)


def _solve(a: Array, b: Array) -> Array:
    if b.ndim == 1:
        return _solve(a, b[:, None])[..., 0]
    stack = np.broadcast_shapes(tuple(a.shape[:-2]), tuple(b.shape[:-2]))
    return tf.linalg.solve(*[tf.broadcast_to(x, (*stack, *x.shape[-2:])) for x in (a, b)])


def scatter_add(size: int, positions: Any, values: Array) -> Array:
    return tf.math.unsorted_segment_sum(values, positions, size)
