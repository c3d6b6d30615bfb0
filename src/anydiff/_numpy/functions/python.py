"""Python's built-ins, such as `float` and `sum`, and the other functions that work item by item."""

from __future__ import annotations

import builtins
import functools
import itertools
import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._numpy.escapes import touch
from anydiff._numpy.functions import sparse
from anydiff._numpy.functions.creation import array_
from anydiff._numpy.functions.methods import item
from anydiff._numpy.native import reaches_proxy
from anydiff._numpy.proxy import ARRAY, PYTHON, Proxy
from anydiff._numpy.trace import refuse, running
from anydiff._numpy.values import (
    array,
    dummy,
    entries,
    find,
    is_real,
    is_sparse,
    known,
    lift,
    load,
    result_type,
    where_kept,
)
from anydiff._values.frames import origin_of

_NUMBERS = (int, float, np.number)


def number(value: Any, cls: type) -> Any:
    """`float(value)` or `complex(value)` for a proxy."""
    if cls is float and is_real(value) and value.kind != ARRAY:
        return item(value)
    a = array(value)
    if type(a) is not Proxy:
        return cls(a)
    if a.ndim or (cls is float and a.dtype.kind == "c"):
        cls(np.ones(a.shape, a.dtype).item() if not a.ndim else np.ones(a.shape, a.dtype))
    is_narrow = a.dtype.kind not in ("c" if cls is complex else "f")
    return item(a.astype(np.result_type(a.dtype, cls(1))) if is_narrow else a)


def _float(value: Any = 0.0, /) -> Any:
    if find(value) is not None and not isinstance(value, (list, tuple)):
        return number(value, float)
    return float(value)


def _complex(*args: Any, **kwargs: Any) -> Any:
    if find((args, kwargs)) is None:
        return complex(*args, **kwargs)
    parts = {"real": 0, "imag": 0, **dict(zip(("real", "imag"), args, strict=False)), **kwargs}
    return number(parts["real"] + 1j * parts["imag"], complex)


def _type(*args: Any, **kwargs: Any) -> Any:
    if len(args) != 1 or type(args[0]) is not Proxy:
        return type(*args, **kwargs)
    # Libraries ask for types all the time. The user's code may be looking for the framework's.
    args[0].tracing.contact.asked_for_native |= origin_of(sys._getframe(1)) == "user"
    return args[0].__class__


def _setattr(target: Any, name: str, value: Any, /) -> None:
    cls: Any = type(touch(target))
    descriptor = getattr(cls, name, None)
    if type(descriptor) is property and descriptor.fset and cls.__setattr__ is object.__setattr__:
        Proxy.handle("python", descriptor.fset)(target, value)
    else:
        setattr(target, name, value)


def _asking(question: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    """Only a real scalar lacks `__len__` and `__iter__`, so the question is put to one."""

    def ask(value: Any, what: Any, /) -> bool:
        answer = question(dummy(value) if type(value) is Proxy else value, what)
        if not answer and (trace := running.trace) and isinstance(value, (np.ndarray, np.inexact)):
            trace.contact.asked_for_native |= not str(what).startswith("__") and question(trace.like, what)
        return answer

    return ask


def _sum(items: Any, /, start: Any = 0) -> Any:
    if type(items) is Proxy and items.ndim and len(items):
        total = np.sum(items, 0)
        return total if type(start) is int and start == 0 else start + total
    if type(items) is np.ndarray:
        return builtins.sum(items, start)
    # Only the first is taken ahead: a recorded loop must add each item in the turn that makes it.
    rest = map(load, items)
    first = list(itertools.islice(rest, 1))
    terms: Any = itertools.chain(first, rest)
    if any(map(is_sparse, (start, *first))) and reaches_proxy((start, terms := list(terms))):
        return functools.reduce(functools.partial(sparse.binary, "add"), terms, start)
    return builtins.sum(terms, start)


def _abs(value: Any, /) -> Any:
    return (
        Proxy.handle("python", value.__abs__)()
        if type(value) is not Proxy and is_sparse(value)
        else abs(value)
    )


def _extreme(function: Any, better: Any, worse: Any, shared: Any) -> Callable[..., Any]:
    """`max` and `min` without a branch, so that they compile, and so that tied extremes share the slope."""

    def extreme(*args: Any, **kwargs: Any) -> Any:
        if kwargs or not args:
            return function(*args, **kwargs)
        is_vector = len(args) == 1 and type(args[0]) is Proxy and args[0].ndim == 1 and len(args[0])
        items = args[0] if is_vector else list(args[0] if len(args) == 1 else args)
        if not is_vector and (find(items) is None or not all(isinstance(v, _NUMBERS) for v in items)):
            return function(items)
        if len(items) == 2:
            # The proxy goes on the left, since a NumPy scalar takes a long way round to it.
            a, b = items if type(items[0]) is Proxy else items[::-1]
            if type(wins := better(a, b)) is not Proxy and (wins or worse(a, b)):
                return a if wins else b
            if type(wins) is Proxy and wins.tracing.recording:
                return _either(items[0], items[1], better(items[1], items[0]) if a is items[0] else wins)
        # Python passes over a NaN, unless it comes first.
        values = array(items)
        return shared(np.where(np.isnan(values) | np.isnan(values[0]), values[0], values))

    return extreme


def _either(a: Any, b: Any, wins: Proxy) -> Proxy:
    """`b` if it `wins`, and else `a`, in few operations, for the body of a loop."""
    trace, dtype = wins.tracing, result_type(a, b)
    is_tie = a == b
    if not trace.is_hasty:
        a, b = where_kept(a, ~wins), where_kept(b, wins | is_tie)
    first, second = lift(trace, a, dtype), lift(trace, b, dtype)
    shared = trace.xp.where(is_tie.native, 0.5 * (first + second), first) if dtype.kind == "f" else first
    value = Proxy(trace, trace.xp.where(wins.native, second, shared), dtype)
    if all(v.kind == PYTHON if type(v) is Proxy else type(v) is float for v in (a, b)):
        value.kind = PYTHON
    if not trace.is_hasty and (type(a) is not Proxy or type(b) is not Proxy):
        value.is_constant = wins.native if type(a) is Proxy else ~(wins.native | is_tie.native)
    return value


def _fromiter(iter: Any, dtype: Any, count: int = -1) -> Any:
    items = list(iter) if count < 0 else [item for _, item in zip(range(count), iter, strict=False)]
    return np.fromiter(items, dtype, count) if find(items) is None else array_(items, dtype)


def _fsum(items: Any, /) -> Any:
    items = items if type(items) is Proxy else list(items)
    return math.fsum(items) if find(items) is None else item(np.sum(array(items)))


def _errstate(**settings: Any) -> Any:
    """A framework's arrays raise no `FloatingPointError`, so a handler that waits for one is a hidden branch."""
    if "raise" in settings.values() and (trace := running.trace) and trace.observed is not None:
        trace.observed.doubt("branch")
    return np.errstate(**settings)


SPECIAL: dict[int, Callable[..., Any]] = {
    id(float): _float,
    id(complex): _complex,
    id(type): _type,
    id(isinstance): _asking(isinstance),
    id(hasattr): _asking(hasattr),
    id(enumerate): lambda iterable, start=0: enumerate(entries(iterable), start),
    id(zip): lambda *iterables, strict=False: zip(*map(entries, iterables), strict=strict),
    id(setattr): _setattr,
    id(sum): _sum,
    id(abs): _abs,
    id(max): _extreme(max, operator.gt, operator.lt, np.max),
    id(min): _extreme(min, operator.lt, operator.gt, np.min),
    id(np.errstate): _errstate,
    id(np.fromiter): _fromiter,
    id(math.fsum): _fsum,
    id(math.prod): math.prod,  # Unlike the rest of `math`, it only uses the operators of its items.
}
"""Stand-ins that run whatever the arguments are, by the identity of the function."""


def vectorized(self: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A call of a `np.vectorize` object."""
    if self.signature is not None:
        refuse("numpy.vectorize with a signature")
    given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    mapped = [key for key in given if key not in self.excluded]
    arrays = np.broadcast_arrays(*[array(given[key]) for key in mapped])
    if mapped and not arrays[0].size:  # NumPy calls nothing, or raises for want of `otypes`.
        return self(*known(args), **known(kwargs))
    values = []
    for row in zip(*[a.reshape(-1).tolist() for a in arrays], strict=True):
        now = {**given, **dict(zip(mapped, row, strict=True))}
        values.append(function(*[now[i] for i in range(len(args))], **{key: now[key] for key in kwargs}))
    several = isinstance(values[0], tuple)
    columns = list(zip(*values, strict=True)) if several else [values]
    dtypes = self.otypes or [array(column[0]).dtype for column in columns]
    outputs = [
        array_(list(c), dtype).reshape(arrays[0].shape) for c, dtype in zip(columns, dtypes, strict=True)
    ]
    return tuple(outputs) if several else outputs[0]
