"""Making arrays, and asking about them. An array that holds only constants is a real NumPy array."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._numpy import ties
from anydiff._numpy.functions.shared import derived, finite
from anydiff._numpy.proxy import ARRAY, PYTHON, SCALAR, Proxy
from anydiff._numpy.table import add, rule
from anydiff._numpy.values import array, concrete, dummy, lift, load, operand, result, substitute


def order_of(order: Any, default: str) -> Any:
    letter = default if order is None else order.upper()
    if letter not in ("C", "F", "A", "K"):
        raise ValueError(f"order must be one of 'C', 'F', 'A', or 'K' (got {order!r})")
    return letter


def _layout(a: Any) -> Any:
    """A NumPy array that lies in memory as `a` does, or `None` if that is plainly C order."""
    if type(a) is not Proxy:
        return a
    return None if a.memory is None or a.locate == a.memory.ids else a.locate()


def _has_order(a: Proxy, order: str) -> bool:
    if order in "AK":
        return True
    if (layout := _layout(a)) is not None:
        return bool(layout.flags[order])
    return order == "C" or sum(n > 1 for n in a.shape) < 2


def laid_out(value: Any, order: str, like: Any = None) -> Any:
    """`value`, which shares no memory, in `order`. That decides which later calls view it and which copy it."""
    if type(value) is not Proxy or value.ndim < 2 or order == "C":
        return value
    layout = _layout(like)
    if order == "K" and layout is not None:
        axes = np.argsort([-abs(stride) for stride in layout.strides], stable=True).tolist()
    elif order == "F" or (layout is not None and layout.flags.fnc):
        axes = list(reversed(range(value.ndim)))
    else:
        return value
    if axes == sorted(axes):
        return value
    stored = Proxy(value.tracing, value.tracing.xp.permute_dims(value.native, tuple(axes)), value.dtype)
    return stored.window(value.native, lambda ids: ids.transpose(np.argsort(axes)))


def copied(a: Proxy, order: Any = "C") -> Any:
    value = Proxy(a.tracing, a.native, a.dtype, a.kind)
    value.step = a.step
    return laid_out(value, order_of(order, "C"), a)


def check_cast(arrays: Any, dtype: Any, casting: Any) -> None:
    for given in {a.dtype for a in arrays}:
        np.empty(0, given).astype(dtype, casting=casting)  # Raises if the cast is not allowed.


def astype(
    a: Proxy, dtype: Any, order: Any = "K", casting: Any = "unsafe", subok: Any = True, copy: Any = True
) -> Any:
    dtype, order = np.dtype(dtype), order_of(order, "K")
    if dtype == a.dtype and not copy and a.kind != PYTHON and _has_order(a, order):
        return a
    if dtype.kind in "US":
        return np.asarray(a.shown()).astype(dtype)
    if dtype.kind != "O" and casting != "unsafe":
        check_cast([a], dtype, casting)
    if dtype.kind == "b":
        ties.watch(a.tracing, "bool", [a])
    value = lift(a.tracing, a, a.dtype if dtype.kind == "O" else dtype)
    value = result(a.tracing, value, min(a.kind, SCALAR))
    if dtype == a.dtype and type(value) is Proxy:
        value.step = a.step
    return laid_out(value, order, a)


@rule("array")
def array_(
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    subok: Any = False,
    ndmin: int = 0,
    like: Any = None,
) -> Any:
    a, order = array(object), order_of(order, "K")
    copy = getattr(copy, "value", copy)  # SciPy passes an enum, in which 2 stands for `None`.
    if type(a) is not Proxy:
        return np.array(a, dtype, order=order, ndmin=ndmin)
    if a.kind != ARRAY:
        a = Proxy(a.tracing, a.native, a.dtype, ARRAY)
    if copy == 1 and dtype is None:
        a = copied(a, order)
    else:
        a = astype(a, a.dtype if dtype is None else dtype, order, copy=copy == 1)
    if copy == 0 and a is not load(object):
        raise ValueError("a copy cannot be avoided")
    return a if a.ndim >= ndmin else a[(None,) * (ndmin - a.ndim)]


@rule("asarray asanyarray")
def asarray(
    a: Any, dtype: Any = None, order: Any = None, *, device: Any = None, copy: Any = None, like: Any = None
) -> Any:
    if type(a) is Proxy and a.kind == ARRAY and dtype is None and order is None and copy is None:
        return a
    return array_(a, dtype, copy=copy, order=order)


@rule("asarray_chkfinite")
def asarray_chkfinite(a: Any, dtype: Any = None, order: Any = None) -> Any:
    return finite(asarray(a, dtype, order))


def _in_order(order: str) -> Callable[..., Any]:
    def contiguous(a: Any, dtype: Any = None, *, like: Any = None) -> Any:
        return array_(a, dtype, copy=None, order=order, ndmin=1)

    return contiguous


add("numpy", "ascontiguousarray", _in_order("C"))
add("numpy", "asfortranarray", _in_order("F"))


@rule("from_dlpack")
def from_dlpack(x: Any, /, *, device: Any = None, copy: Any = None) -> Any:
    return asarray(x, copy=copy)


@rule("copy")
def copy(a: Any, order: Any = "K") -> Any:
    return array_(a, order=order)


@rule("astype")
def astype_(x: Any, dtype: Any, /, *, copy: bool = True) -> Any:
    return array(x).astype(dtype, copy=copy)


@rule("full")
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Any:
    np.empty(0, order=order)  # Raises unless it is C or F.
    return np.broadcast_to(array_(fill_value, dtype), concrete(shape)).copy(order_of(order, "C"))


@rule("full_like")
def full_like(a: Any, fill_value: Any, dtype: Any = None, order: Any = "K", shape: Any = None) -> Any:
    like = np.empty_like(substitute(a, _likeness), dtype, order, shape=concrete(shape))
    value = full(like.shape, fill_value, like.dtype)
    if type(value) is not Proxy:
        like[...] = value
        return like
    return laid_out(value, "K", like)


def _likeness(a: Proxy) -> Any:
    """A NumPy value with the type, shape and layout of `a`."""
    if a.ndim < 2:
        return dummy(a)
    layout = _layout(a)
    return np.empty(a.shape, a.dtype) if layout is None else np.empty_like(layout, a.dtype)


@rule("arange", compiles=False)
def arange(
    start: Any = None,
    stop: Any = None,
    step: Any = 1,
    dtype: Any = None,
    *,
    device: Any = None,
    like: Any = None,
) -> Any:
    if stop is None:
        start, stop = 0, start
    start, step = 0 if start is None else start, 1 if step is None else step
    plain = np.arange(*concrete((start, stop, step)), dtype=dtype)
    return (
        plain
        if plain.dtype.kind not in "fc"
        else array(start + step * np.arange(len(plain))).astype(plain.dtype)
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
    stand_in = _likeness if name.endswith("_like") else dummy

    def by_type(*args: Any, **kwargs: Any) -> Any:
        if "shape" in kwargs:
            kwargs["shape"] = concrete(kwargs["shape"])
        return getattr(np, name)(*substitute(args, stand_in), **substitute(kwargs, stand_in))

    return by_type


_BY_TYPE = """zeros_like ones_like empty_like shape ndim size result_type can_cast common_type isscalar
iterable iscomplexobj isrealobj broadcast triu_indices_from tril_indices_from diag_indices_from"""
for _name in _BY_TYPE.split():
    add("numpy", _name, _by_type(_name))
