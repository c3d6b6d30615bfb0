"""Reshaping, joining and rearranging."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from anydiff._numpy.functions.creation import asarray, check_cast, order_of
from anydiff._numpy.functions.indexing import move, moved
from anydiff._numpy.functions.shared import derived
from anydiff._numpy.memory import Memory
from anydiff._numpy.proxy import ARRAY, Proxy
from anydiff._numpy.steps import Regrouping
from anydiff._numpy.table import add, rule
from anydiff._numpy.trace import refuse
from anydiff._numpy.values import array, blank, concrete, fixed, lift, load, result, trace_of, where_kept

_FEW = 8
"""A stack of so few arrays remembers their steps."""


@rule("reshape")
def reshape(a: Any, /, shape: Any = None, order: Any = "C", *, newshape: Any = None, copy: Any = None) -> Any:
    a, shape = asarray(a), concrete(newshape if shape is None else shape)
    if type(a) is not Proxy:
        return a.reshape(shape, order=order)
    order = order_of(order, "C")
    if order in ("A", "K") and a.ndim > 1:
        refuse(
            f"a reshape with order={order!r}",
            "depends on the layout in memory",
            "Give the order as 'C' or 'F'.",
        )
    shape = blank(a).reshape(shape).shape
    if order == "F":
        return transpose(reshape(transpose(a), shape[::-1], copy=copy))
    function, of_ids = (
        functools.partial(_reshaped, a.tracing.xp, shape),
        operator.methodcaller("reshape", shape),
    )
    value = function(a.native)
    if not copy and (a.memory is None or a.locate == a.memory.ids or _reshapes_in_place(a.locate(), shape)):
        memory = a.shared()
        if type(memory) is Memory and a.locate == memory.ids and _long_axes(a.shape) != _long_axes(shape):
            memory.guessed_order |= len(_long_axes(a.shape)) > 1
        return moved(a.window(value, of_ids), function, a, of_ids)
    if copy is False:
        raise ValueError("a copy cannot be avoided")
    return moved(Proxy(a.tracing, value, a.dtype, ARRAY), function, a, of_ids)


def _long_axes(shape: tuple[int, ...]) -> list[int]:
    return [n for n in shape if n > 1]


def _reshaped(xp: Any, shape: tuple[int, ...], value: Any) -> Any:
    return xp.reshape(value, shape)


def _reshapes_in_place(ids: Any, shape: tuple[int, ...]) -> bool:
    return not ids.size or bool(np.may_share_memory(ids.reshape(shape), ids))


@rule("ravel")
def ravel(a: Any, order: Any = "C") -> Any:
    a, order = asarray(a), order_of(order, "C")
    is_view = (
        type(a) is not Proxy or (a.memory is None and order != "F") or a.flags["F" if order == "F" else "C"]
    )
    return reshape(a, -1, order, copy=None if is_view else True)


@rule("transpose")
def transpose(a: Any, axes: Any = None) -> Any:
    a = asarray(a)
    np.transpose(blank(a), axes)
    order = tuple(reversed(range(a.ndim))) if axes is None else normalize_axis_tuple(axes, a.ndim)
    if type(a) is not Proxy:
        return a.transpose(order)
    xp, of_ids = a.tracing.xp, operator.methodcaller("transpose", order)

    def function(value: Any) -> Any:
        return xp.permute_dims(value, order) if len(order) > 1 else value

    return moved(a.window(function(a.native), of_ids), function, a, of_ids)


@rule("swapaxes")
def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    order = list(range(np.ndim(a)))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return transpose(a, order)


@rule("squeeze")
def squeeze(a: Any, axis: Any = None) -> Any:
    return reshape(a := array(a), np.squeeze(blank(a), axis).shape)


@rule("expand_dims")
def expand_dims(a: Any, axis: Any) -> Any:
    return reshape(a := array(a), np.expand_dims(blank(a), axis).shape)


@rule("broadcast_to")
def broadcast_to(array: Any, shape: Any) -> Any:
    a = asarray(array)
    shape = np.broadcast_to(blank(a), concrete(shape)).shape
    if type(a) is not Proxy:
        return np.broadcast_to(a, shape)
    return a.window(a.tracing.xp.broadcast_to(a.native, shape), lambda ids: np.broadcast_to(ids, shape))


@rule("broadcast_arrays")
def broadcast_arrays(*args: Any) -> Any:
    arrays = [asarray(a) for a in args]
    shape = np.broadcast_shapes(*[a.shape for a in arrays])
    return tuple(a if a.shape == shape else np.broadcast_to(a, shape) for a in arrays)


def _joined_dtype(arrays: list[Any], dtype: Any, casting: Any) -> Any:
    common = np.result_type(*{a.dtype for a in arrays}) if dtype is None else np.dtype(dtype)
    if dtype is not None or casting != "same_kind":
        check_cast(arrays, common, casting)
    return common


@rule("append")
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return np.concatenate([array(arr), array(values)], axis)


@rule("concatenate")
def concatenate(
    arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    arrays = [array(a).reshape(-1) if axis is None else array(a) for a in arrays]
    dtype = _joined_dtype(arrays, dtype, casting)
    axis = normalize_axis_index(axis or 0, arrays[0].ndim)
    if len({(a.ndim, a.shape[:axis], a.shape[axis + 1 :]) for a in arrays}) > 1:
        raise ValueError("the arrays do not fit together")
    if (trace := trace_of(arrays)) is None:
        return np.concatenate(arrays, axis, dtype=dtype, casting=casting)
    parts = [lift(trace, a, dtype) for a in arrays]
    value = result(trace, trace.xp.concat(parts, axis=axis))
    if any(earlier := [a.step if type(a) is Proxy and a.dtype == dtype else None for a in arrays]):
        cuts = np.cumsum([a.shape[axis] for a in arrays[:-1]], dtype=int)
        value.step = Regrouping(
            lambda *parts: trace.xp.concat(parts, axis=axis),
            parts,
            earlier,
            value.shape,
            lambda places: np.split(places, cuts, axis),
        )
    return value


@rule("stack")
def stack(arrays: Any, axis: int = 0, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    arrays = [array(a) for a in arrays]
    if len(arrays) <= _FEW and any(type(a) is Proxy and a.ndim and a.step for a in arrays):
        return concatenate([expand_dims(a, axis) for a in arrays], axis, dtype=dtype, casting=casting)
    stacked = asarray(arrays, _joined_dtype(arrays, dtype, casting))
    return np.moveaxis(stacked, 0, axis) if operator.index(axis) else stacked


@rule("roll")
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a, shift = asarray(a), concrete(shift)
    if type(a) is not Proxy:
        return np.roll(a, shift, axis)
    if axis is None:
        return roll(a.reshape(-1), shift, 0).reshape(a.shape)
    value = a.native
    for by, along in np.broadcast(shift, axis):
        value = a.tracing.xp.roll(value, int(by), axis=normalize_axis_index(along, a.ndim))
    return Proxy(a.tracing, value, a.dtype)


@rule("insert")
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    arr = array(arr)
    return move(lambda a, b: np.insert(a, concrete(obj), b, axis), arr, array(values).astype(arr.dtype))


@rule("block")
def block(arrays: Any) -> Any:
    def visit(node: Any, leaf: Callable[[Any], Any]) -> Any:
        return [visit(child, leaf) for child in node] if type(node) is list else leaf(node)

    def arrange(*ids: Any) -> Any:
        left = iter(ids)
        return np.block(visit(arrays, lambda _: next(left)))

    leaves: list[Any] = []
    visit(arrays, leaves.append)
    return move(arrange, *leaves)


def _selected(a: Any, select: Callable[[Any], Any]) -> Any:
    """`a`, of which only what `select` takes will be used."""
    if type(a) is not Proxy or a.step is None:
        return a
    ids = np.arange(1, a.size + 1).reshape(a.shape)
    return where_kept(a, np.isin(ids, select(ids)))


def _moving(name: str) -> Callable[..., Any]:
    """The rule of a function that copies, or views, entries of its first argument."""

    def moving(a: Any, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = fixed((args, kwargs), name)
        function = operator.attrgetter(name)(np)

        def select(ids: Any) -> Any:
            return function(ids, *args, **kwargs)

        a = asarray(a)
        value = move(select, _selected(a, select))
        if type(a) is Proxy and type(value) is Proxy and name in _VIEWS and (name != "diag" or a.ndim == 2):
            return a.window(value.native, select)
        return value

    return moving


_VIEWS = ("diag", "diagonal", "lib.stride_tricks.sliding_window_view")
for _name in (*_VIEWS, "delete", "diagflat", "repeat", "resize", "tile"):
    add("numpy", _name, _moving(_name))


@rule("lib.stride_tricks.as_strided")
def as_strided(x: Any, shape: Any = None, strides: Any = None, writeable: bool = True) -> Any:
    a, (shape, strides) = asarray(x), fixed((shape, strides), "as_strided")
    if type(a) is not Proxy:
        return np.lib.stride_tricks.as_strided(a, shape, strides, writeable=writeable)
    if strides is not None and any(step % a.itemsize for step in strides):
        raise TypeError("strides that cut through entries")

    def select(ids: Any) -> Any:
        steps = None if strides is None else [step // a.itemsize * ids.itemsize for step in strides]
        return np.lib.stride_tricks.as_strided(ids, shape, steps, writeable=writeable)

    memory, view = a.shared(), select(a.locate())
    (start, end), (low, high) = map(np.lib.array_utils.byte_bounds, (view, memory.ids()))
    if view.size and not low <= start <= end <= high:
        refuse("as_strided", "reaches outside the array")
    return a.window(memory.read(view), select)


def _shares(function: Any, a: Any, b: Any, /, *args: Any, **kwargs: Any) -> bool:
    """Views of one memory overlap where their ids do."""
    a, b = load(a), load(b)
    if type(a) is not Proxy or type(b) is not Proxy or a.shared() is not b.shared():
        return False
    return bool(function(a.locate(), b.locate(), *args, **kwargs))


for _name in ("may_share_memory", "shares_memory"):
    add("numpy", _name, functools.partial(_shares, getattr(np, _name)))


@rule("tril")
def tril(m: Any, k: int = 0) -> Any:
    return derived.tril(m, k)


@rule("triu")
def triu(m: Any, k: int = 0) -> Any:
    return derived.triu(m, k)
