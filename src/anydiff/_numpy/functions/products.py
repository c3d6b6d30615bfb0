"""Matrix products and contractions. All come down to `matmul`."""

from __future__ import annotations

from typing import Any

import numpy as np

from anydiff._numpy.functions.shared import derived
from anydiff._numpy.table import rule
from anydiff._numpy.values import array, call, load


@rule("matmul")
def matmul(a: Any, b: Any, /, out: Any = None, dtype: Any = None) -> Any:
    value = call("matmul", array(a), array(b), dtype=dtype)
    if out is None:
        return value
    np.copyto(out := out[0] if isinstance(out, tuple) else out, value)
    return load(out)


@rule("dot")
def dot(a: Any, b: Any, out: Any = None) -> Any:
    a, b = array(a), array(b)
    return matmul(a, b) if a.ndim and 0 < b.ndim <= 2 else derived.dot(a, b)


@rule("inner")
def inner(a: Any, b: Any, /) -> Any:
    return derived.inner(array(a), array(b))


@rule("vdot")
def vdot(a: Any, b: Any, /) -> Any:
    return derived.vdot(array(a), array(b))


@rule("vecdot")
def vecdot(a: Any, b: Any, /, *, axis: int = -1) -> Any:
    return derived.vecdot(a, b, axis=axis)


@rule("matvec")
def matvec(a: Any, b: Any, /) -> Any:
    return matmul(a, array(b)[..., None])[..., 0]


@rule("vecmat")
def vecmat(a: Any, b: Any, /) -> Any:
    return matmul(np.conj(a)[..., None, :], b)[..., 0, :]


@rule("trace")
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None) -> Any:
    return derived.trace(a if dtype is None else array(a).astype(dtype), offset, axis1, axis2)


@rule("einsum")
def einsum(
    *args: Any, dtype: Any = None, optimize: Any = False, order: Any = None, casting: Any = None
) -> Any:
    if dtype is not None:
        # The arrays follow the subscripts, or else each comes before its own.
        places = range(1, len(args)) if isinstance(args[0], str) else range(0, len(args) - 1, 2)
        args = tuple(array(a).astype(dtype) if i in places else a for i, a in enumerate(args))
    return derived.einsum(*args)[()]


def _moved(a: Any, source: int, destination: int) -> Any:
    return a if source == destination and a.ndim else derived.moveaxis(a, source, destination)


@rule("cross")
def cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None) -> Any:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    a, b = _moved(array(a), axisa, -1), _moved(array(b), axisb, -1)
    if a.shape[-1] == b.shape[-1] == 3:
        return _moved(derived.cross(a, b), -1, axisc)
    np.cross(np.ones(a.shape[-1]), np.ones(b.shape[-1]))  # Only older versions take vectors in the plane.
    product = derived.cross(*[np.concatenate([v, np.zeros_like(v)], -1)[..., :3] for v in (a, b)])
    return product[..., 2] if a.shape[-1] == b.shape[-1] else _moved(product, -1, axisc)
