"""Making arrays, and asking about them. An array that holds only constants is a real NumPy array."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._numpy.functions.shared import derived
from anydiff._numpy.proxy import ARRAY, PYTHON, SCALAR, Proxy
from anydiff._numpy.table import add, rule
from anydiff._numpy.values import array, concrete, dummy, fixed, lift, operand, result, substitute


def astype(
    a: Proxy, dtype: Any, order: Any = "K", casting: Any = "unsafe", subok: Any = True, copy: Any = True
) -> Any:
    dtype = np.dtype(dtype)
    if dtype == a.dtype and not copy and a.kind != PYTHON:
        return a
    if dtype.kind in "US":
        return np.asarray(a.shown()).astype(dtype)
    if dtype.kind != "O" and casting != "unsafe":
        np.empty(0, a.dtype).astype(dtype, casting=casting)  # Raises if the cast is not allowed.
    return result(a.tracing, lift(a.tracing, a, a.dtype if dtype.kind == "O" else dtype), min(a.kind, SCALAR))


@rule("array")
def array_(object: Any, dtype: Any = None, *, copy: Any = True, ndmin: int = 0, **layout: Any) -> Any:
    a = array(object)
    if type(a) is not Proxy:
        return np.array(a, dtype, ndmin=ndmin)
    if a.kind != ARRAY or getattr(copy, "value", copy) == 1:  # SciPy passes an enum.
        a = Proxy(a.tracing, a.native, a.dtype, ARRAY)
    a = a if dtype is None else astype(a, dtype, copy=False)
    return a if a.ndim >= ndmin else a.reshape((1,) * (ndmin - a.ndim) + a.shape)


@rule("asarray asanyarray asarray_chkfinite")
def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None, **layout: Any) -> Any:
    return (
        a
        if type(a) is Proxy and a.kind == ARRAY and dtype is None and copy is None
        else array_(a, dtype, copy=copy)
    )


@rule("ascontiguousarray asfortranarray")
def ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    a = array_(a, dtype, copy=None, ndmin=1)
    return a if type(a) is Proxy and (a.memory is None or a.flags.c_contiguous) else a.copy()


@rule("from_dlpack")
def from_dlpack(x: Any, /, *, copy: Any = None) -> Any:
    return asarray(x, copy=copy)


@rule("copy")
def copy(a: Any, order: Any = "K", subok: bool = False) -> Any:
    return array_(a)


@rule("astype")
def astype_(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Any:
    return array(x).astype(dtype, copy=copy)


@rule("full")
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C", **layout: Any) -> Any:
    return np.broadcast_to(array_(fill_value, dtype), concrete(shape)).copy()


@rule("full_like")
def full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: Any = "K", subok: Any = True, shape: Any = None,
    **layout: Any,
) -> Any:  # fmt: skip
    like = np.asarray(substitute(a, dummy))
    return full(like.shape if shape is None else shape, fill_value, like.dtype if dtype is None else dtype)


@rule("arange", compiles=False)
def arange(*bounds: Any, dtype: Any = None, **named: Any) -> Any:
    plain = np.arange(*concrete(bounds), dtype=dtype, **concrete(named))
    start = named.get("start", bounds[0] if len(bounds) + ("stop" in named) > 1 else 0)
    step = named.get("step", bounds[2] if len(bounds) > 2 else 1)
    return (
        plain if plain.dtype.kind != "f" else array(start + step * np.arange(len(plain))).astype(plain.dtype)
    )


@rule("linspace")
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    start, stop, num = operand(start), operand(stop), concrete(num)
    points = np.moveaxis(derived.linspace(start, stop, num, endpoint), 0, axis)
    parts = num - 1 if endpoint else num
    if dtype is not None:
        points = (np.floor(points) if np.dtype(dtype).kind in "iu" else points).astype(dtype)
    return (points, (stop - start) / parts if parts > 0 else np.nan) if retstep else points


class Converter(tuple[Any, ...]):
    """Stands in for `_array_converter`, with which NumPy's own Python code takes its arguments."""

    def __new__(cls, *args: Any) -> Converter:
        return super().__new__(cls, map(asarray, args))

    def as_arrays(self, **options: Any) -> Converter:
        return self

    def wrap(self, a: Any, to_scalar: Any = None) -> Any:
        return a

    def result_type(self, extra_dtype: Any = None, ensure_inexact: bool = False) -> Any:
        return np.result_type(*self, *[1.0] * ensure_inexact, *([] if extra_dtype is None else [extra_dtype]))


def _by_type(name: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: getattr(np, name)(*substitute(args, dummy), **fixed(kwargs, name))


_BY_TYPE = """zeros_like ones_like empty_like shape ndim size result_type can_cast common_type isscalar
iterable iscomplexobj isrealobj broadcast triu_indices_from tril_indices_from diag_indices_from"""
for _name in _BY_TYPE.split():
    add("numpy", _name, _by_type(_name))
