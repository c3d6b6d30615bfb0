"""Catching NumPy code that takes another path when it is traced, by `isinstance` or by catching an exception."""

from __future__ import annotations

import dis
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from anydiff._backend import Backend
from anydiff._diagnosis import is_users_code
from anydiff._framework import NUMPY, Arrays
from anydiff._function import Evaluated, Traced
from anydiff._kernels.linear import push
from anydiff._kernels.subject import Subject
from anydiff._registry import framework_for
from anydiff._usage import USAGE
from anydiff._values.arrays import convert, owner, to_numpy
from anydiff._values.call import Frozen, Template
from anydiff._values.describe import innermost
from anydiff._values.home import Home, at_home

_ASKS_TYPE = frozenset(("isinstance", "isscalar", "ndarray"))
_CATCHES = bytes([dis.opmap["CHECK_EXC_MATCH"]])
_MOST_FUNCTIONS = 50


def takes_another_path(
    f: Any, backend: Backend, has_aux: bool, template: Template, arrays: Arrays, home: Home
) -> bool:
    """Whether `f`, given NumPy arrays, has one result under `backend` and another, twice over, without it."""
    if (
        any(owner(a) not in (None, NUMPY) for a in arrays)
        or isinstance(f, Frozen)
        or not _may_branch_on_types(f)
    ):
        return False
    framework, active = framework_for(backend), template.x.active
    plain = Subject(
        Evaluated(f, [NUMPY], home.wide), NUMPY, template, template.constants(arrays), home.real, has_aux
    )
    hidden = USAGE.set(None)
    try:
        expected = plain(arrays[:active])[0]
        with framework.scope(home.wide, True):
            own = [
                convert(a, framework) if owner(a) else a
                for a in at_home(template, arrays, home, framework)[1]
            ]
            traced = Subject(
                Traced(f, backend), framework, template, template.constants(own), home.real, has_aux
            )
            ys = push(backend, traced, own[:active], own[:active])[0]
        return not _agree(ys, expected) and _agree(plain(arrays[:active])[0], expected)
    except Exception:
        return False  # It is no NumPy code, or the call itself will meet the exception.
    finally:
        USAGE.reset(hidden)


def _may_branch_on_types(f: Any) -> bool:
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


def _agree(ys: Arrays, expected: Arrays) -> bool:
    return len(ys) == len(expected) and all(
        y.shape == e.shape and np.allclose(to_numpy(y), e, np.finfo(e.dtype).eps ** 0.6, 0, equal_nan=True)  # type: ignore[arg-type]
        for y, e in zip(ys, expected, strict=True)
    )
