"""Catching NumPy code that takes another path when it is traced, by `isinstance` or by catching an exception."""

from __future__ import annotations

import dis
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from anydiff._backend import Backend
from anydiff._diagnosis import is_users_code
from anydiff._framework import Arrays
from anydiff._kernels.linear import push
from anydiff._kernels.subject import Subject
from anydiff._values.arrays import to_numpy
from anydiff._values.describe import innermost

_ASKS_TYPE = frozenset(("isinstance", "isscalar", "ndarray"))
_CATCHES = bytes([dis.opmap["CHECK_EXC_MATCH"]])
_MOST_FUNCTIONS = 50


def may_branch_on_types(f: Any) -> bool:
    """Whether `f`, or a function of the user's that it names, asks for a type or has an `except`."""
    pending = [innermost(f)]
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
        for code in _codes(function.__code__):
            if not _ASKS_TYPE.isdisjoint(code.co_names) or _CATCHES in code.co_code[::2]:
                return True
            named = [function.__globals__.get(name) for name in code.co_names]
            modules = [vars(value) for value in named if isinstance(value, types.ModuleType)]
            for scope in (*modules, *map(vars, type(instance).__mro__[:-1] if instance is not None else ())):
                named += [scope.get(name) for name in code.co_names]
            pending += [value for value in named if isinstance(value, types.FunctionType)]
        pending += [value for value in _enclosed(function) if isinstance(value, types.FunctionType)]
    return False


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _codes(constant)


def _enclosed(function: types.FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:
            continue


def paths_differ(backend: Backend, traced: Subject, xs: Arrays, plain: Subject, values: Arrays) -> bool:
    """Whether `f` gives one result under `backend` and another, twice over, on plain NumPy arrays."""
    try:
        expected = plain(values)[0]
        return not _agree(push(backend, traced, xs, xs)[0], expected) and _agree(plain(values)[0], expected)
    except Exception:
        return False  # It is no NumPy code, or the call itself will meet the exception.


def _agree(ys: Arrays, expected: Arrays) -> bool:
    return len(ys) == len(expected) and all(
        y.shape == e.shape and np.allclose(to_numpy(y), e, np.finfo(e.dtype).eps ** 0.6, 0, equal_nan=True)  # type: ignore[arg-type]
        for y, e in zip(ys, expected, strict=True)
    )
