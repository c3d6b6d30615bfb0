"""`from_numpy`: one run of a plain-NumPy function on a framework's arrays."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._numpy import calls, escapes
from anydiff._numpy.proxy import Proxy
from anydiff._numpy.trace import Trace, running
from anydiff._numpy.values import array, find, is_native, lift, wrap
from anydiff._protocol.framework import Array
from anydiff._values import tree
from anydiff._values.arrays import leading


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
        return run(self.__wrapped__, None, args, kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        # As a decorator it has taken the function's name, under which pickle would look for the function.
        name = getattr(self, "__qualname__", "")
        found: object = functools.reduce(
            lambda a, part: getattr(a, part, None), name.split("."), sys.modules.get(self.__module__)
        )
        return name if found is self else (FromNumPy, (self.__wrapped__,))

    def __repr__(self) -> str:
        return f"from_numpy({self.__wrapped__!r})"


def run(f: Callable[..., Any], outer: Trace | None, args: Any, kwargs: Any) -> Any:
    """`f(*args, **kwargs)` on a framework's arrays. `outer` has the proxies that `f` closes over."""
    if len(args) == 1 and not kwargs and is_native(args[0]):
        leaves, structure, arrays = list(args), None, args
    else:
        leaves, structure = tree.flatten((args, kwargs))
        if outer is None and any(type(leaf) is Proxy for leaf in leaves):
            return calls.callee(f)(*args, **kwargs)
        arrays = [leaf for leaf in leaves if is_native(leaf)]
    if not arrays and outer is None:
        return calls.callee(f)(*args, **kwargs)
    like = leading(arrays) if arrays else outer.constant(0.0, np.dtype(float))  # type: ignore[union-attr]
    for lends in (True, False):
        trace = Trace(like, outer)
        previous, running.trace = running.trace, trace
        try:
            if structure is None:
                return _result(trace, _guarded(trace, f, [_argument(trace, args[0], lends)], {}))
            inputs = [_argument(trace, leaf, lends) for leaf in leaves]
            return _result(trace, _guarded(trace, f, *_rebuild((args, kwargs), iter(inputs))))
        except ValueError as error:
            # Constants may be large, so they are lent read-only until the function objects.
            if not (trace.lent and "read-only" in str(error)):
                raise
        finally:
            running.trace = previous
            _close(trace)
    raise AssertionError("unreachable")


def _rebuild(value: Any, leaves: Any) -> Any:
    """`value` with new leaves. A container none of whose leaves changes stays the same object."""
    node = tree.split(value)
    if node is None:
        return next(leaves)
    join, recipe, keys, children = node
    new = [_rebuild(child, leaves) for child in children]
    return value if all(a is b for a, b in zip(children, new, strict=True)) else join(recipe, keys, new)


def _argument(trace: Trace, leaf: Any, lends: bool) -> Any:
    if not is_native(leaf):
        return leaf
    proxy = wrap(leaf, trace)
    if proxy.is_traced or not isinstance(
        real := trace.framework.export(proxy.native), (np.ndarray, np.generic)
    ):
        return proxy
    if not real.ndim or not lends:
        return proxy.concrete()
    real = real.view()
    real.flags.writeable = False
    trace.lent[id(real)] = real, proxy.native
    return real


def _guarded(trace: Trace, f: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    try:
        value = calls.callee(f)(*args, **kwargs)
    except Exception as error:
        if trace.failure is None or error is trace.failure:
            raise
    if trace.failure is not None:
        raise trace.failure
    if trace.suspicion is not None and find(tree.flatten(value)[0]) is None:
        raise trace.suspicion
    return value


def _result(trace: Trace, value: Any) -> Any:
    if type(value) is Proxy:
        return _output(trace, value)
    return _rebuild(value, (_output(trace, leaf) for leaf in tree.flatten(value)[0]))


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
    trace.closed = True
    trace.shadows, trace.touched, trace.lent, trace.failure, trace.suspicion = {}, {}, {}, None, None
