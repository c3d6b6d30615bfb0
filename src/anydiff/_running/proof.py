"""Proving that the NumPy front end would add nothing to a function, so that later calls may skip it.

That is so for a straight line of arithmetic and of the calls of a framework that computes with NumPy itself.
"""

from __future__ import annotations

import dis
import functools
import operator
import types
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from anydiff._protocol.framework import Framework
from anydiff._protocol.retries import outcome
from anydiff._values.arrays import owner

Guard: TypeAlias = tuple[Callable[[], Any], Any]
"""What reads a name, and the object or the type of data that it must find."""

_DATA = frozenset((bool, int, float, complex, type(None), np.ndarray, np.float32, np.float64))
_LITERALS = ("LOAD_CONST", "LOAD_SMALL_INT")
_HARMLESS = (
    *_LITERALS,
    *("RESUME", "NOP", "COPY_FREE_VARS", "EXTENDED_ARG", "RETURN_VALUE", "LOAD_FAST", "STORE_FAST"),
    *("PUSH_NULL", "PRECALL", "KW_NAMES", "CALL_KW", "UNARY_NEGATIVE"),
    *("BUILD_SLICE", "BUILD_TUPLE", "BINARY_SUBSCR", "BINARY_SLICE"),
)
"""Instructions, by how their names begin. None jumps, compares or stores anything outside the call."""
_OPERATORS = ("+", "-", "*", "/", "@", "[]")


class Proof:
    """It holds for as long as each name that `f` reads leads to the same function, or to the same type of data."""

    def __init__(self, f: types.FunctionType, framework: Framework, guards: list[Guard]) -> None:
        self._f, self._code, self._framework, self._guards = f, f.__code__, framework, guards

    def call(self, *args: Any) -> Any:
        """`f(*args)`. If the proof does not hold for this call, it raises `TypeError` and runs nothing."""
        if not self._holds(args):
            raise TypeError("The function is not as it was.")
        return self._f(*args)

    def _holds(self, args: tuple[Any, ...]) -> bool:
        for a in args:
            if type(a) not in _DATA and owner(a) is not self._framework:
                return False
        for read, expected in self._guards:
            if (found := read()) is not expected and type(found) is not expected:
                return False
        return self._f.__code__ is self._code and len(args) == self._code.co_argcount


def proof_for(f: Any, framework: Framework) -> Proof | None:
    if not framework.traces_numpy or type(f) is not types.FunctionType or f.__code__.co_kwonlyargcount:
        return None
    guards = outcome(_guards, f, framework.host().requires)  # A name may be unbound by now.
    return Proof(f, framework, guards) if isinstance(guards, list) else None


def _guards(f: types.FunctionType, package: str | None) -> list[Guard] | None:
    cells = dict(zip(f.__code__.co_freevars, f.__closure__ or (), strict=True))
    guards: list[Guard] = []
    module, previous = None, ""
    for instruction in dis.get_instructions(f):
        name, arg = instruction.opname, instruction.argval
        read: Callable[[], Any] | None = None
        if name == "LOAD_GLOBAL" and arg in f.__globals__:
            read = functools.partial(f.__globals__.get, arg)
        elif name == "LOAD_DEREF":
            read = functools.partial(operator.attrgetter("cell_contents"), cells[arg])
        elif name in ("LOAD_ATTR", "LOAD_METHOD") and module is not None:
            read = functools.partial(getattr, module, arg, None)
        elif name == "BINARY_OP":
            symbol = instruction.argrepr
            if symbol not in _OPERATORS and not (symbol == "**" and previous in _LITERALS):
                return None
        elif name != "CALL" and not name.startswith(_HARMLESS):
            return None
        value, previous = read and read(), name
        module = value if type(value) is types.ModuleType else None
        if read:
            if not (module or type(value) in _DATA or _is_of(package, value)):
                return None
            guards.append((read, type(value) if type(value) in _DATA else value))
    return guards


def _is_of(package: str | None, function: Any) -> bool:
    is_python = type(function) is types.FunctionType
    return is_python and str(function.__globals__.get("__name__")).partition(".")[0] == package
