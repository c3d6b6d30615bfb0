"""`from_numpy`: one run of a plain-NumPy function on a framework's arrays."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._numpy import calls, escapes
from anydiff._numpy.proxy import Proxy
from anydiff._numpy.trace import Contact, Trace, running
from anydiff._numpy.values import array, as_numpy, find, is_native, lift
from anydiff._protocol.arrays import Array
from anydiff._protocol.names import is_known_by_name, public
from anydiff._values import tree
from anydiff._values.arrays import leading
from anydiff._values.frames import entrance


@public
def from_numpy(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, written with plain NumPy and SciPy, as a function of any framework's arrays, or trees of them.

    The operators do this by themselves. Use it to hand such a function to a framework directly.

    >>> import anydiff as ad, numpy as np, torch
    >>> x = torch.tensor([0.0, 1.0], requires_grad=True)
    >>> ad.from_numpy(lambda x: np.sum(np.array([x[0], x[1] ** 2])))(x).backward()
    >>> x.grad
    tensor([1., 2.])
    """
    return f if isinstance(f, FromNumPy) else FromNumPy(f)


class FromNumPy:
    def __init__(self, f: Callable[..., Any]) -> None:
        functools.update_wrapper(self, f, updated=())
        self.__wrapped__ = f

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return run(self.__wrapped__, None, *args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        return vars(self)["__qualname__"] if is_known_by_name(self) else (from_numpy, (self.__wrapped__,))

    def __repr__(self) -> str:
        return f"from_numpy({self.__wrapped__!r})"


@entrance
def run(f: Callable[..., Any], contact: Contact | None, /, *args: Any, **kwargs: Any) -> Any:
    """`f(*args, **kwargs)`, with the framework's arrays among them taken as NumPy's."""
    if args and type(args[0]) is Proxy:  # It is within a run already.
        return calls.callee(f)(*args, **kwargs)
    is_lone = len(args) == 1 and not kwargs and is_native(args[0])
    leaves = args if is_lone else tree.flatten((args, kwargs))[0]
    arrays = leaves if is_lone else [leaf for leaf in leaves if is_native(leaf)]
    if not arrays or Proxy in map(type, leaves):
        return calls.callee(f)(*args, **kwargs)
    trace = Trace(leading(arrays), contact)
    f = f.__wrapped__ if type(f) is FromNumPy else f
    inputs = [_argument(trace, leaf) for leaf in leaves]
    if len(arrays) > 1:  # While compiling, nothing is known of the data.
        trace.has_gaps = any(type(a) is Proxy and a.ndim and a.is_abstract for a in inputs)
    args, kwargs = ((*inputs,), kwargs) if is_lone else tree.with_leaves((args, kwargs), iter(inputs))
    with running_on(trace):
        return result_of(trace, guarded(trace, f, args, kwargs))


@entrance
def watch(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`f(*args, **kwargs)` on the framework's own arrays. What it does with them in NumPy keeps its derivative."""
    arrays = [leaf for leaf in tree.flatten((args, kwargs))[0] if is_native(leaf)]
    if not arrays:
        return f(*args, **kwargs)
    trace = Trace(leading(arrays))
    with running_on(trace):
        return result_of(trace, guarded(trace, f, args, kwargs))


class running_on:
    """The time in which `trace` is the current one. Afterwards, what the function stored holds plain values."""

    def __init__(self, trace: Trace) -> None:
        self._trace, self._previous = trace, running.trace

    def __enter__(self) -> None:
        running.trace = self._trace

    def __exit__(self, *exception: object) -> None:
        running.trace = self._previous
        _close(self._trace)


def _argument(trace: Trace, leaf: Any) -> Any:
    if type(leaf) is np.ndarray and not leaf.flags.writeable:
        trace.lent[id(leaf)] = leaf
    return as_numpy(leaf, trace) if is_native(leaf) else leaf


def guarded(trace: Trace, f: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """The result of `f`. A refusal is raised even if `f` caught it, or failed in another way because of it."""
    try:
        value = calls.callee(f)(*args, **kwargs)
    finally:
        if trace.failure is not None:
            raise trace.failure
    if trace.suspicion is not None and find(tree.flatten(value)[0]) is None:
        raise trace.suspicion
    return value


def result_of(trace: Trace, value: Any) -> Any:
    if type(value) is Proxy:
        return _output(trace, value)
    return tree.with_leaves(value, (_output(trace, leaf) for leaf in tree.flatten(value)[0]))


def _output(trace: Trace, leaf: Any) -> Array:
    if type(leaf) is Proxy and not leaf.tracing.closed:
        return leaf.native
    if isinstance(leaf, (np.ndarray, np.inexact, float, complex)) and type(leaf) is not np.ma.MaskedArray:
        a = array(leaf) if find(leaf) is not None else np.asarray(leaf)
        return lift(trace, a) if a.dtype.kind in "biufc" else leaf
    return leaf


def _close(trace: Trace) -> None:
    if trace.touched:
        escapes.restore(trace)
    for shadow in trace.shadows.values():
        if shadow.tracing is trace:
            shadow.close()
    trace.closed, trace.guarded_error = True, None
    trace.shadows, trace.touched, trace.lent, trace.failure, trace.suspicion = {}, {}, {}, None, None
