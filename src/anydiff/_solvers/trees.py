"""The solvers of `anydiff.scipy` take a tree of unknowns, which their rules see as one vector."""

from __future__ import annotations

import functools
from typing import Any

from anydiff._numpy.calls import callee
from anydiff._numpy.trace import refuse
from anydiff._numpy.values import array, concrete
from anydiff._protocol.retries import outcome
from anydiff._solvers.call import Call
from anydiff._values.public import ravel

_TAKE_TREES = ("jac", "hess", "hessp", "callback")


def is_tree(x0: Any) -> bool:
    a = outcome(array, x0)
    return hasattr(x0, "_fields") or isinstance(a, Exception) or a.dtype.hasobject


def flattened(adapter: Any, solver: Any, given: dict[str, Any]) -> Any:
    call = Call(solver, given, None)
    if not call.is_traced:
        return NotImplemented
    if any(callable(given.get(name)) or given.get(name) is True for name in _TAKE_TREES):
        refuse(
            call.name,
            "has no derivative if it gives trees to further functions",
            "Flatten `x0` with `ravel`.",
        )
    start, unravel = ravel(concrete(given["x0"]))
    result = adapter(
        solver, {**given, "fun": functools.partial(_on_vector, given["fun"], unravel), "x0": start}
    )
    result["x"] = callee(unravel)(result["x"])
    return result


def _on_vector(f: Any, unravel: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
    return callee(f)(callee(unravel)(x), *args, **kwargs)
