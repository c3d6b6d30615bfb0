"""Calls from plain-NumPy code back to a framework or to anydiff, which are given the framework's arrays."""

from __future__ import annotations

import contextlib
import functools
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._numpy import leaks
from anydiff._numpy.proxy import Proxy
from anydiff._numpy.trace import Trace, running
from anydiff._numpy.values import INERT, array, as_numpy, find, fixed, is_native, lift, load, trace_of
from anydiff._protocol.arrays import dtype_name
from anydiff._protocol.framework import Framework
from anydiff._values import tree
from anydiff._values.arguments import standing_in
from anydiff._values.numpy_namespace import NUMPY_NAMESPACE

# These would copy the numbers out of a list of traced scalars and leave the derivatives behind.
_CONSTRUCTORS = ("tensor", "as_tensor", "from_numpy", "asarray", "array", "Tensor")
_ONLY_MOVE = ("namespace", "stop_gradient", "ravel", "unravel")
"""Those of anydiff's functions that run on the recorder's arrays as on any others."""
_MAX_DEPTH = 6
_LEAVES = INERT | {Proxy, np.ndarray}


def call_anydiff(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Like the plain call, it gives NumPy's meaning to its results unless it is given a framework's arrays."""
    if getattr(function, "__name__", "") == "namespace" and _holds_proxies(args):
        return NUMPY_NAMESPACE
    if running.trace and running.trace.recording and getattr(function, "__name__", "") not in _ONLY_MOVE:
        return running.trace.recording.call_anydiff(function, args, kwargs)
    is_numpy = not any(map(is_native, tree.flatten((args, kwargs))[0]))
    return _call(function, args, kwargs, rewraps=is_numpy)


def call_framework(function: Callable[..., Any], module: str, args: Any, kwargs: Any) -> Any:
    """What a framework's function returns is the framework's own array, with the framework's meaning."""
    if (trace := running.trace or trace_of([find((args, kwargs))])) is None:
        return function(*args, **kwargs)
    if trace.recording:
        trace.recording.call_framework()
    framework, contact, name = trace.framework, trace.contact, getattr(function, "__name__", "")
    package = module.partition(".")[0].removesuffix("lib")
    is_own = not module or package == _package(framework)
    if not is_own:
        leaks.check_foreign(trace, package, name, (args, kwargs))
    elif framework.leaks and not contact.lenient:
        args = leaks.at_full_precision(trace, args)
    contact.called_framework = True
    is_constructor = name in _CONSTRUCTORS or (name == "constant" and framework.leaks)
    if is_own and is_constructor and args and find(args[0]) is not None:
        return _constructed(trace, *args, **kwargs)
    if is_own and name in framework.exits:
        fixed((args, kwargs), f"{framework.name}'s {name}")
    if name == "is_tensor" and not is_native(args[0]):
        contact.asked_for_native = True
        return False
    if is_own and not (framework.takes_numpy or contact.lenient) and _holds_proxies((args, kwargs)):
        contact.asked_for_native = True
        raise TypeError(f"{framework.name}'s {name or 'function'} does not take NumPy arrays")
    return _call(function, args, kwargs, rewraps=framework.traces_numpy)


@functools.cache
def _package(framework: Framework) -> str | None:
    return framework.host().requires


def _holds_proxies(value: Any) -> bool:
    return any(type(load(leaf)) is Proxy for leaf in tree.flatten(value)[0])


def _constructed(
    trace: Trace, data: Any, dtype: Any = None, *_: Any, device: Any = None, **options: Any
) -> Any:
    a, trace.contact.did_more = array(data), True
    a = a.astype(a.dtype if dtype is None else getattr(dtype, "__name__", None) or dtype_name(dtype))
    if trace.framework.traces_numpy:
        return a
    value = trace.framework.copy(lift(trace, a))
    return value if device is None else trace.xp.asarray(value, device=device)


def _call(function: Callable[..., Any], args: Any, kwargs: Any, rewraps: bool) -> Any:
    outer = running.trace
    is_flat = not kwargs and _LEAVES.issuperset(map(type, args))  # Walking trees would double the time.
    given = args if is_flat else tree.flatten((args, kwargs))[0]
    loaded = [load(leaf) for leaf in given]
    leaves = [_unwrap(leaf, outer) for leaf in loaded]
    proxies = {id(a): proxy for proxy, a in zip(loaded, leaves, strict=True) if type(proxy) is Proxy}
    args, kwargs = (leaves, kwargs) if is_flat else tree.with_leaves((args, kwargs), iter(leaves))
    running.trace, before, standing_in.ids = None, standing_in.ids, proxies
    try:
        value = function(*args, **kwargs)
    finally:
        running.trace, standing_in.ids = outer, before
    trace = outer or next((proxy.tracing for proxy in proxies.values()), None)

    def rewrap(leaf: Any) -> Any:
        if trace is None or not is_native(leaf):
            return leaf
        if not rewraps:  # A function of trees gives its leaves back as they were.
            return (
                proxies[id(leaf)] if id(leaf) in proxies and "tree" in (function.__module__ or "") else leaf
            )
        is_traced = trace.framework.owns(type(leaf)) and trace.framework.is_traced(leaf)
        return as_numpy(leaf, trace) if proxies or is_traced else leaf

    return rewrap(value) if is_native(value) else _mapped(rewrap, value)


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """`value` with `function` of each leaf. It stays the same object if no leaf changes."""
    if isinstance(value, tuple) and tree.split(value) is None:  # Such as the results of torch's `sort`.
        items = [*map(function, value)]
        return value if all(map(operator.is_, items, value)) else type(value)(items)
    leaves, structure = tree.parts(value)
    changed = [*map(function, leaves)]
    return value if all(map(operator.is_, changed, leaves)) else tree.unflatten(structure, changed)


def _unwrap(leaf: Any, outer: Trace | None) -> Any:
    if type(leaf) is Proxy:
        return leaf.concrete() if leaf.tracing.closed else leaf.native
    is_callback = isinstance(leaf, (types.FunctionType, types.MethodType, functools.partial))
    if is_callback and outer and reaches_proxy(leaf):
        return functools.wraps(leaf)(lambda *args, **kwargs: _call_back(leaf, outer, args, kwargs))
    return leaf


def _call_back(function: Callable[..., Any], outer: Trace, args: Any, kwargs: Any) -> Any:
    """Run a function that closes over the proxies of `outer`, for a caller that knows none."""
    if (inner := running.trace) is not None:  # An operator runs it through the front end anyway.
        inner.shadows = {**outer.shadows, **inner.shadows}
        return Proxy.handle("python", function)(*args, **kwargs)
    running.trace = outer
    try:
        value = Proxy.handle("python", function)(*args, **kwargs)
        return _mapped(lambda leaf: _unwrap(load(leaf), None), value)
    finally:
        running.trace = None


def reaches_proxy(value: Any, depth: int = 0, seen: set[int] | None = None) -> bool:
    """Whether code that is given `value` can get to a proxy through containers, attributes or closures."""
    cls = type(value)
    if cls in INERT or cls is types.ModuleType or isinstance(value, type):
        return False
    if cls is Proxy or cls is np.ndarray or is_native(value):
        return find(value) is not None
    seen = set() if seen is None else seen
    if depth > _MAX_DEPTH or id(value) in seen:
        return False
    seen.add(id(value))
    parts = _parts(value)
    return not INERT.issuperset(map(type, parts)) and any(
        reaches_proxy(part, depth + 1, seen) for part in parts
    )


def _parts(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return value
    if isinstance(value, dict):
        return list(value.values())
    if isinstance(value, types.MethodType):
        return value.__self__, value.__func__
    if isinstance(value, functools.partial):
        return value.func, *value.args, *value.keywords.values()
    if isinstance(value, types.FunctionType):
        parts = list(value.__defaults__ or ())
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):
                parts.append(cell.cell_contents)
        return parts
    slots = [getattr(value, name, None) for name in getattr(type(value), "__slots__", ())]
    return [*getattr(value, "__dict__", {}).values(), *slots]
