"""Reading and writing entries, and the functions that only move entries about."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._numpy.escapes import touch
from anydiff._numpy.functions.axes import along
from anydiff._numpy.memory import Memory, Shadow, owner_of
from anydiff._numpy.proxy import ARRAY, SCALAR, Proxy
from anydiff._numpy.steps import Regrouping
from anydiff._numpy.table import rule
from anydiff._numpy.trace import Trace, running
from anydiff._numpy.values import (
    array,
    blank,
    concrete,
    dummy,
    elementwise,
    find,
    lift,
    load,
    operand,
    result,
    result_type,
    stand_in,
    substitute,
    trace_of,
    where_kept,
)

_BOUNDS = (int, type(None))
_GUARDED_SLICES = 4


def getitem(a: Any, key: Any) -> Any:
    """`a[key]` for a proxy or a NumPy array."""
    if type(a) is Proxy and a.kind == ARRAY and (a.memory is None or a.seen == a.memory.version):
        shape = a._shape
        if type(key) is slice:
            is_plain = key.step is None and type(key.start) in _BOUNDS and type(key.stop) in _BOUNDS
            if is_plain and shape and a.step is None:
                length = len(range(shape[0])[key])
                return a.window(a._native[key], lambda ids: ids[key], (length, *shape[1:]))
        elif type(key) is int and len(shape) == 1 and -shape[0] <= key < shape[0]:
            return Proxy(a.tracing, (a if a.step is None else _sliced(a, key))._native[key], a.dtype, SCALAR)
    elif type(a) is Proxy and a.memory is not None and type(key) is int and a.ndim == 1:
        return Proxy(a.tracing, a.memory.read(a.locate()[key]), a.dtype, SCALAR)
    if find(key) is not None:
        key = substitute(key, _as_index)
        if (found := find(key)) is not None:
            return _get_abstract(found.tracing, a, key if isinstance(key, tuple) else (key,))
    if type(a) is not Proxy:
        return load(a[key])
    parts = key if isinstance(key, tuple) else (key,)
    is_basic = all(k is None or k is ... or isinstance(k, (slice, int, np.integer)) for k in parts)
    is_basic = is_basic and not any(isinstance(k, bool) for k in parts)
    a.tracing.contact.did_more |= not is_basic
    if not is_basic and a.step is not None:
        a = _indexed(a, key)
    if is_basic and not a.is_stale:
        is_scalar = not isinstance(blank(a)[key], np.ndarray)
        source = _sliced(a, key)
        value = _slice(a.tracing, parts, source.native)
        if source.step is not None and not is_scalar and a.kind == ARRAY:
            function = functools.partial(_slice, a.tracing, parts)
            return moved(a.window(value, lambda ids: ids[key]), function, source, lambda ids: ids[key])
    else:
        memory = a.shared()
        ids = a.locate()[key]
        is_scalar, value = not isinstance(ids, np.ndarray), memory.read(np.asarray(ids))
    if is_scalar or not is_basic or a.kind != ARRAY:
        return Proxy(a.tracing, value, a.dtype, SCALAR if is_scalar else ARRAY)
    return a.window(value, lambda ids: ids[key])


def _indexed(a: Proxy, key: Any) -> Any:
    """`a`, of which only `a[key]` will be used."""
    is_kept = np.zeros(a.shape, bool)
    is_kept[key] = True
    return where_kept(a, is_kept)


def _sliced(a: Proxy, key: Any) -> Any:
    """`_indexed`, where that may be needed. A loop that takes many slices could not afford it for all."""
    trace = a.tracing
    if a.step is None or a.step.is_sliced_freely:
        return a
    known = trace.peek(a.native)
    if known is not None and not np.isfinite(known).all():
        return _indexed(a, key)
    # A zero may be that of a root.
    if (known is None or not known.all()) and trace.guarded_slices < _GUARDED_SLICES:
        trace.guarded_slices += 1
        return _indexed(a, key)
    a.step.is_sliced_freely = True
    return a


def moved(value: Proxy, function: Callable[[Any], Any], a: Proxy, of_ids: Callable[[Any], Any]) -> Proxy:
    """`value`, which remembers the steps to `a`. `function` and `of_ids` take each entry of `a` at most once."""
    if a.step is not None:
        shape = a.shape

        def spread(places: Any) -> list[Any]:
            found = np.full(shape, -1)
            found.flat[of_ids(np.arange(found.size).reshape(shape))] = places
            return [found]

        value.step = Regrouping(function, [a.native], [a.step], value.shape, spread)
    return value


def _as_index(proxy: Proxy) -> Any:
    """Its value, unless it holds integers that are not known yet."""
    is_index = proxy.dtype.kind in "iu" and proxy.is_abstract
    return proxy if is_index else proxy.concrete()


def _slice(trace: Trace, parts: tuple[Any, ...], value: Any) -> Any:
    """Basic indexing by what every framework has: no negative steps."""
    sizes, key = tuple(value.shape), []
    axis, named = 0, sum(k is not None and k is not ... for k in parts)
    for k in parts:
        if isinstance(k, slice):
            start, stop, step = k.indices(sizes[axis])
            if step < 0:
                value = trace.xp.flip(value, axis=axis)
                start, stop, step = sizes[axis] - 1 - start, sizes[axis] - 1 - stop, -step
            k = slice(start, max(start, stop), step)
        key.append(int(k) if isinstance(k, np.integer) else k)
        axis += len(sizes) - named if k is ... else k is not None
    return value[tuple(key)] if key else value


def _get_abstract(trace: Trace, a: Any, key: tuple[Any, ...]) -> Any:
    """Indexing by integers that are not known yet. Out of bounds, where NumPy raises, this gives NaN."""
    key = tuple(concrete(k) if isinstance(k, slice) else array(k) if isinstance(k, list) else k for k in key)
    blank(a)[substitute(key, lambda k: dummy(k) * 0)]
    widths = [
        0 if k is None or k is ... else k.ndim if getattr(k, "dtype", 0) == np.bool_ else 1 for k in key
    ]
    axis = 0
    is_inside: Any = True
    for k, width in zip(key, widths, strict=True):
        if type(k) is Proxy:
            is_inside = is_inside & np.all((k >= -a.shape[axis]) & (k < a.shape[axis]))
        axis += a.ndim - sum(widths) if k is ... else width
    value = result(trace, trace.xp.getitem(lift(trace, a), substitute(key, lambda k: k.native)))
    return value * np.where(is_inside, 1, np.nan).astype(a.dtype) if a.dtype.kind in "fc" else value


def setitem(a: Any, key: Any, value: Any) -> None:
    """`a[key] = value` for a proxy or a NumPy array."""
    value, a = operand(value), load(a)
    if type(key) is Proxy and key.dtype.kind == "b" and np.size(value) == 1 and key.is_abstract:
        mask = key.reshape(key.shape + (1,) * (a.ndim - key.ndim))
        key, value = ..., np.where(mask, np.reshape(value, ()), a)
    if (trace := running.trace) and trace.recording:
        if type(value) is Proxy and type(a) is Proxy and _is_view_at(value, a, key):
            return  # As after `a[key] += b`.
        if trace.condition is not None:
            value = _if_taken(trace, a, key, value)
    if type(key) is int and type(a) is Proxy and a.ndim == 1 and type(value) is Proxy and value.kind != ARRAY:
        a.shared().write(a.locate(), key, lift(a.tracing, value, a.dtype))  # One entry, as in most loops.
        return
    if type(a) is Proxy and a.kind != ARRAY:
        raise TypeError(f"'{a.__class__.__name__}' object does not support item assignment")
    key = concrete(key)
    if type(a) is not Proxy:
        if type(value) is not Proxy or a.dtype.kind not in "fc" or not a.flags.writeable:
            is_text = a.dtype.kind in "US"
            a[key] = (
                concrete(value)
                if a.dtype.kind in "biufc"
                else substitute(value, Proxy.shown if is_text else Proxy.__array__)
            )
            return
        trace, owner = trace or value.tracing, owner_of(a)
        if id(owner) not in trace.shadows:
            trace.shadows[id(owner)] = Shadow(trace, owner)
            matrix = trace.matrices.get(id(owner))
            if matrix is not None and type(matrix.data) is np.ndarray and owner_of(matrix.data) is owner:
                # SciPy's own code, as in a comparison, would read the NaN that are left in the real array.
                touch(matrix).data = stand_in(matrix.data, trace.shadows[id(owner)])
        a = stand_in(a, trace.shadows[id(owner)])
    memory = a.shared()
    if key is ... and a.locate == memory.ids and np.shape(value) == a.shape and type(value) is Proxy:
        memory.assign(whole := lift(a.tracing, value, a.dtype))
        a._native, a.seen = whole, memory.version
        a.step = memory.step = value.step if type(memory) is Memory and value.dtype == a.dtype else None
        return
    ids = a.locate()
    shape = np.shape(ids[key])
    if np.ndim(value) > len(shape) and np.size(value) and (shape or np.size(value) == 1):
        value = value.reshape(value.shape[-len(shape) :] if shape else ())
    # Spread over the target, so that its ids stay consecutive and it is read back by slices.
    if type(value) is Proxy:
        memory.write(
            ids,
            key,
            lift(a.tracing, value if value.shape == shape else np.broadcast_to(value, shape), a.dtype),
        )
    else:
        memory.write(ids, key, np.array(np.broadcast_to(value, shape), a.dtype))


def _is_view_at(view: Proxy, a: Proxy, key: Any) -> bool:
    if view.memory is None or view.memory is not a.memory or find(key) is not None:
        return False
    return bool(view.locate().__array_interface__ == np.asarray(a.locate()[key]).__array_interface__)


def _if_taken(trace: Trace, a: Any, key: Any, value: Any) -> Proxy:
    """What an arm of a branch writes: `value` if it is taken, and else what is there."""
    if type(a) is not Proxy and a.dtype.kind not in "fc":
        trace.recording.leave_to_guard()
    old = array(getitem(a, key))
    new = np.broadcast_to(array(value), old.shape) if np.shape(value) != old.shape else value
    return Proxy(trace, trace.xp.where(trace.condition, lift(trace, new, a.dtype), lift(trace, old)), a.dtype)


def move(function: Callable[..., Any], *operands: Any) -> Any:
    """`function(*operands)` where that only copies entries or fills in zeros: NumPy does it to their ids."""
    arrays = [array(a) for a in operands]
    trace = trace_of(arrays)
    if trace is None:
        return function(*arrays)
    dtype = np.result_type(*[a.dtype for a in arrays])
    memory = Memory(trace, np.zeros((), dtype), dtype)
    ids = function(
        *[memory.add(lift(trace, a, dtype) if type(a) is Proxy else a.astype(dtype)) for a in arrays]
    )
    return result(
        trace, memory.read(np.asarray(ids).astype(np.intp)), ARRAY if isinstance(ids, np.ndarray) else SCALAR
    )


def scatter_add(size: int, positions: Any, values: Any) -> Any:
    """A vector, or a stack of rows, with each of `values` added at its position."""
    trace = trace_of((values, positions))
    if trace is None:
        total = np.zeros((size, *values.shape[1:]), values.dtype)
        np.add.at(total, positions, values)
        return total
    if (own := getattr(trace.framework.special(), "scatter_add", None)) is not None:
        return result(trace, own(size, lift(trace, positions), lift(trace, values)))
    positions = positions.native if type(positions) is Proxy else positions
    return result(trace, trace.xp.scatter_add(size, positions, lift(trace, values)))


@rule("take")
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    a, axis = along(array(a), axis)
    indices = array(indices)
    if mode != "raise":
        indices = {"wrap": indices % a.shape[axis], "clip": np.clip(indices, 0, a.shape[axis] - 1)}[mode]
    return getitem(a, (*[slice(None)] * axis, indices if indices.dtype.kind in "iu" else indices.astype(int)))


@rule("take_along_axis")
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    a, axis = along(array(arr), axis)
    key = list(np.indices(a.shape, sparse=True))
    if np.ndim(indices) != a.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    key[axis] = indices
    return getitem(a, tuple(key))


@rule("put")
def put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    positions = np.take(np.arange(a.size), concrete(ind), mode=mode).reshape(-1)
    setitem(a, np.unravel_index(positions, a.shape), np.resize(array(v), positions.shape))


@rule("putmask")
def putmask(a: Any, mask: Any, values: Any) -> None:
    setitem(a, ..., np.where(np.reshape(mask, a.shape), np.resize(array(values), a.shape), a))


@rule("place", compiles=False)
def place(arr: Any, mask: Any, vals: Any) -> None:
    mask = np.asarray(concrete(mask), bool).reshape(arr.shape)
    setitem(arr, mask, np.resize(array(vals), np.count_nonzero(mask)))


@rule("copyto")
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    src = operand(src)
    if type(src) is Proxy and not np.can_cast(src.dtype, dst.dtype, casting):
        np.copyto(np.empty((), dst.dtype), np.ones((), src.dtype), casting)
    setitem(dst, ..., src if where is True else np.where(where, src, dst))


@rule("fill_diagonal")
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    marks = np.zeros(a.shape, bool)
    np.fill_diagonal(marks, True, wrap)
    place(a, marks, val)


@rule("where")
def where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return np.nonzero(concrete(condition))
    condition, x, y = array(condition), *map(operand, choices)
    trace: Any = trace_of((x, y, condition))
    if trace is None:
        return np.where(condition, x, y)
    dtype, condition = result_type(x, y), condition.astype(bool, copy=False)
    x, y = where_kept(x, condition), where_kept(y, ~condition) if getattr(y, "step", None) else y
    value = elementwise(
        trace, functools.partial(trace.xp.where, lift(trace, condition)), (x, y), (dtype, dtype), False
    )
    if type(value) is Proxy:
        value.kind = ARRAY
        if type(x) is not Proxy or type(y) is not Proxy:
            value.is_constant = lift(trace, ~condition if type(x) is Proxy else condition)
    return value if type(value) is Proxy else np.asarray(value)


@rule("choose")
def choose(a: Any, choices: Any, out: Any = None, mode: Any = "raise") -> Any:
    a, *choices = np.broadcast_arrays(array(a), *map(array, choices))
    stacked = np.stack(choices)
    return np.take(
        stacked.reshape(-1),
        np.take(np.arange(len(choices)), a, mode=mode) * a.size + np.arange(a.size).reshape(a.shape),
    )


@rule("select")
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = np.where(condition, choice, default)
    return default


@rule("compress", compiles=False)
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    return take(a, np.flatnonzero(concrete(condition)), axis)


@rule("bincount", compiles=False)
def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Any:
    counts = np.bincount(x := np.asarray(concrete(x)), minlength=concrete(minlength))
    return counts if weights is None else scatter_add(len(counts), x, array(weights).astype(float))
