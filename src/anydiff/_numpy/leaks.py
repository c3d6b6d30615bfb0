"""The calls that need more care where a framework `leaks`, since none of them would raise by itself."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._numpy.proxy import Proxy
from anydiff._numpy.trace import Trace, refuse
from anydiff._numpy.values import find, lift, substitute
from anydiff._protocol.arrays import dtype_name
from anydiff._protocol.registry import loaded_frameworks


def _sum(items: Any, /, start: Any = 0) -> Any:
    if isinstance(items, np.ndarray) and len(items):
        return start + np.sum(items, 0)
    for item in items:
        start = start + item
    return start


def _prod(items: Any, /, *, start: Any = 1) -> Any:
    for item in items:
        start = start * item
    return start


IN_PYTHON: dict[int, Any] = {
    id(sum): _sum,
    id(math.prod): _prod,
    id(operator.add): lambda a, b: a + b,
    id(operator.sub): lambda a, b: a - b,
    id(operator.mul): lambda a, b: a * b,
    id(operator.truediv): lambda a, b: a / b,
    id(operator.matmul): lambda a, b: a @ b,
    id(operator.pow): lambda a, b: a**b,
}
"""Built-ins as code that can be rewritten. With NumPy's value on the left, they would give NumPy's result."""

_THREADED = {
    *("Thread", "ThreadPoolExecutor.submit", "Executor.map"),
    *("Pool.map", "Pool.imap", "Pool.starmap", "Pool.apply", "Pool.apply_async", "Pool.map_async"),
}


def starts_thread(function: Any) -> bool:
    module = getattr(function, "__module__", None)
    is_standard = type(module) is str and module.startswith(("threading", "concurrent.", "multiprocessing."))
    return is_standard and getattr(function, "__qualname__", "") in _THREADED


def without_traced(trace: Trace, function: Any, reaches: Callable[[Any], bool]) -> Callable[..., Any]:
    """`function`, which `starts_thread`. These frameworks record only what their own thread does."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if reaches((args, kwargs)):
            refuse("another thread", f"cannot follow {trace.framework.name}'s trace")
        return function(*args, **kwargs)

    return call


def check_foreign(trace: Trace, package: str, name: str, arguments: Any) -> None:
    """Refuse traced `arguments` for a function of another framework, if it could read them as constants."""
    other = next((each for each in loaded_frameworks() if each.host().requires == package), None)

    def check(proxy: Proxy) -> None:
        if other and proxy.is_traced and proxy.dtype.kind in "fc":
            hint = f"Use {other.host()}, or `DifferentiateWith` with that backend."
            refuse(f"{other.name}'s {name}", f"cannot follow {trace.framework.name}'s trace", hint)

    if other and (other.leaks or trace.framework.leaks):
        substitute(arguments, check)


def at_full_precision(trace: Trace, args: Any) -> Any:
    """The arguments for one of the framework's functions, which might take NumPy's float64 as float32."""
    if dtype_name(trace.like.dtype) != "float64":
        return args
    is_plain = [type(a) in (np.ndarray, np.float64) and a.dtype == float and find(a) is None for a in args]
    return [lift(trace, a) if plain else a for a, plain in zip(args, is_plain, strict=True)]
