"""Reading a function's bytecode for NumPy idioms that run on a framework's arrays, but mean something else there.

It only decides whether a comparison with a plain run is worth its cost, so a false alarm is harmless.
"""

from __future__ import annotations

import dis
import functools
import types
from collections.abc import Iterator
from typing import Any

from anydiff._running.blame import is_users_code
from anydiff._values.describe import innermost
from anydiff._values.frozen import Frozen

_ASKS_TYPE = frozenset(("isinstance", "isscalar", "ndarray"))
_WRAPS = frozenset(("DifferentiateWith", "custom_rule", "implicit"))
_MOST_FUNCTIONS = 50


def asks_for_types(f: Any) -> bool:
    """Whether `f`, or a function of the user's that it names, asks for a type or has an `except`."""
    return any(_asks(code) for code in _reachable(f))


def may_differ_from_numpy(f: Any, methods: frozenset[str]) -> bool:
    """`asks_for_types`, or writes in place, or uses one of `methods`."""
    methods |= {"sort"}
    return any(
        _asks(code) or _writes(code) or not methods.isdisjoint(code.co_names) for code in _reachable(f)
    )


def _asks(code: types.CodeType) -> bool:
    return not _ASKS_TYPE.isdisjoint(code.co_names) or dis.opmap["CHECK_EXC_MATCH"] in code.co_code[::2]


@functools.lru_cache(maxsize=1024)
def _writes(code: types.CodeType) -> bool:
    """Whether it has an augmented or an item assignment. Counting, as in `calls[0] += 1`, is none."""
    counting = False
    previous: Any = None
    for step in dis.get_instructions(code):
        if step.opname == "BINARY_OP" and step.argrepr.endswith("="):
            counting = step.argrepr == "+=" and type(previous) is int and previous == 1
            if not counting:
                return True
        elif step.opname.startswith("STORE_"):
            if step.opname in ("STORE_SUBSCR", "STORE_SLICE") and not counting:
                return True
            counting = False
        previous = step.argval if step.opname in ("LOAD_CONST", "LOAD_SMALL_INT") else None
    return False


def _reachable(f: Any) -> Iterator[types.CodeType]:
    """The code of `f`, and of the user's functions and methods of its own object that it names."""
    pending = [] if isinstance(f, Frozen) else [innermost(f)]
    seen: set[Any] = set()
    while pending and len(seen) < _MOST_FUNCTIONS:
        function = pending.pop()
        instance = getattr(function, "__self__", None)
        if not isinstance(function, (types.FunctionType, types.MethodType)):
            instance, function = function, type(function).__call__
        function = getattr(function, "__func__", function)
        if not isinstance(function, types.FunctionType) or function in seen or not is_users_code(function):
            continue
        seen.add(function)
        if not _WRAPS.isdisjoint(function.__code__.co_names):
            yield function.__code__  # What it names is likely to be wrapped, and then not traced.
            continue
        classes = [] if instance is None else [vars(cls) for cls in type(instance).__mro__[:-1]]
        named = list(_enclosed(function))
        for code in _nested(function.__code__):
            yield code
            values = [function.__globals__.get(name) for name in code.co_names]
            scopes = [*(vars(v) for v in values if isinstance(v, types.ModuleType)), *classes]
            named += [*values, *(scope.get(name) for scope in scopes for name in code.co_names)]
        pending += [value for value in named if isinstance(value, types.FunctionType)]


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _nested(constant)


def _enclosed(function: types.FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:
            continue
