"""Calls from plain-NumPy code back to a framework or to anydiff, which are given the framework's arrays."""

from __future__ import annotations

import contextlib
import functools
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._numpy.proxy import Proxy
from anydiff._numpy.trace import Trace, running
from anydiff._numpy.values import INERT, array, find, is_native, load, wrap
from anydiff._protocol.framework import dtype_name
from anydiff._running.blame import is_our_module
from anydiff._values import tree

# These would copy the numbers out of a list of traced scalars and leave the derivatives behind.
_CONSTRUCTORS = ("tensor", "as_tensor", "from_numpy", "asarray", "array", "Tensor")
_MAX_DEPTH = 6


def call_native(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    outer = running.trace
    name, module = getattr(function, "__name__", ""), getattr(function, "__module__", None) or ""
    if name == "namespace" and is_our_module(module) and reaches_proxy(args):
        return np
    if name in _CONSTRUCTORS and args and not is_our_module(module) and find(args[0]) is not None:
        dtype = kwargs.get("dtype", args[1] if len(args) > 1 else None)
        a = array(args[0])
        return a.astype(a.dtype if dtype is None else getattr(dtype, "__name__", None) or dtype_name(dtype))
    leaves, structure = tree.flatten((args, kwargs))
    leaves = [load(leaf) for leaf in leaves]
    trace = next((leaf.tracing for leaf in leaves if type(leaf) is Proxy), None)
    unwrapped = [_unwrap(leaf, outer) for leaf in leaves]
    if any(a is not b for a, b in zip(leaves, unwrapped, strict=True)):
        args, kwargs = tree.unflatten(structure, unwrapped)
    running.trace = None
    try:
        value = function(*args, **kwargs)
    finally:
        running.trace = outer
    if trace is None and outer is None:
        return value
    if isinstance(value, tuple) and tree.split(value) is None:
        return type(value)([_rewrap(item, trace, outer) for item in value])
    leaves, structure = tree.flatten(value)
    wrapped = [_rewrap(leaf, trace, outer) for leaf in leaves]
    return (
        value
        if all(a is b for a, b in zip(leaves, wrapped, strict=True))
        else tree.unflatten(structure, wrapped)
    )


def _unwrap(leaf: Any, outer: Trace | None) -> Any:
    if type(leaf) is Proxy:
        return leaf.concrete() if leaf.tracing.closed else leaf.native
    is_callback = isinstance(leaf, (types.FunctionType, types.MethodType, functools.partial))
    if not (is_callback and outer and reaches_proxy(leaf)):
        return leaf
    from anydiff._numpy.front import run  # It imports this module.

    return functools.wraps(leaf)(lambda *args, **kwargs: run(leaf, outer, args, kwargs))


def _rewrap(leaf: Any, trace: Trace | None, outer: Trace | None) -> Any:
    """Results that are constants, of calls that were given no proxy, stay what they are."""
    if is_native(leaf) and (
        trace or (outer and outer.framework.owns(type(leaf)) and outer.framework.is_traced(leaf))
    ):
        return wrap(leaf, outer or trace)
    return leaf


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
