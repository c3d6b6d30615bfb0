"""Matrix products and contractions. All come down to `matmul`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._numpy.functions.creation import check_cast, order_of
from anydiff._numpy.functions.shared import derived
from anydiff._numpy.table import add, rule
from anydiff._numpy.values import array, call


def _cast(arrays: list[Any], dtype: Any, casting: Any) -> list[Any]:
    if dtype is None and casting in ("safe", "same_kind"):
        return arrays
    dtype = np.result_type(*[a.dtype for a in arrays]) if dtype is None else dtype
    check_cast(arrays, dtype, casting)
    return [a.astype(dtype, copy=False) for a in arrays]


def _product(function: Callable[..., Any]) -> Callable[..., Any]:
    """The rule of a generalised ufunc, with its keywords."""

    def product(
        a: Any,
        b: Any,
        /,
        out: Any = None,
        *,
        casting: Any = "same_kind",
        dtype: Any = None,
        subok: Any = True,
    ) -> Any:
        return function(*_cast([array(a), array(b)], dtype, casting))

    return product


_matmul = functools.partial(call, "matmul")
add("numpy", "matmul", _product(_matmul))
add("numpy", "matvec", _product(lambda a, b: _matmul(a, b[..., None])[..., 0]))
add("numpy", "vecmat", _product(lambda a, b: _matmul(np.conj(a)[..., None, :], b)[..., 0, :]))


@rule("dot")
def dot(a: Any, b: Any, out: Any = None) -> Any:
    a, b = array(a), array(b)
    return _matmul(a, b) if a.ndim and 0 < b.ndim <= 2 else derived.dot(a, b)


@rule("inner")
def inner(a: Any, b: Any, /) -> Any:
    return derived.inner(array(a), array(b))


@rule("vdot")
def vdot(a: Any, b: Any, /) -> Any:
    return derived.vdot(array(a), array(b))


@rule("vecdot")
def vecdot(
    a: Any,
    b: Any,
    /,
    out: Any = None,
    *,
    axis: int = -1,
    keepdims: bool = False,
    casting: Any = "same_kind",
    dtype: Any = None,
    subok: Any = True,
) -> Any:
    value = derived.vecdot(*_cast([array(a), array(b)], dtype, casting), axis=operator.index(axis))
    return np.expand_dims(value, axis) if keepdims else value


@rule("trace")
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return derived.trace(a if dtype is None else array(a).astype(dtype), offset, axis1, axis2)


@rule("einsum")
def einsum(*operands: Any, dtype: Any = None, order: Any = "K", casting: Any = "safe") -> Any:
    # The arrays follow the subscripts, or else each comes before its own.
    places = slice(1, None) if isinstance(operands[0], str) else slice(0, -1, 2)
    given = list(operands)
    given[places] = _cast([array(a) for a in given[places]], dtype, casting)
    value = derived.einsum(*given)[()]
    return value.copy("F") if order_of(order, "K") == "F" else value


def _moved(a: Any, source: int, destination: int) -> Any:
    return a if source == destination and a.ndim else derived.moveaxis(a, [source], [destination])


@rule("cross")
def cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None) -> Any:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    a, b = _moved(array(a), axisa, -1), _moved(array(b), axisb, -1)
    if a.shape[-1] == b.shape[-1] == 3:
        return _moved(derived.cross(a, b), -1, axisc)
    np.cross(np.ones(a.shape[-1]), np.ones(b.shape[-1]))  # Only older versions take vectors in the plane.
    product = derived.cross(*[np.concatenate([v, np.zeros_like(v)], -1)[..., :3] for v in (a, b)])
    return product[..., 2] if a.shape[-1] == b.shape[-1] else _moved(product, -1, axisc)
