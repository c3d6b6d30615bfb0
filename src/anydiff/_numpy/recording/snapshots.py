"""Telling, quickly, that an object is still as it was."""

from __future__ import annotations

import collections
import contextlib
import contextvars
import functools
import io
import operator
import pickle
import random
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from anydiff._numpy.escapes import ABSENT, contents_of
from anydiff._numpy.values import is_native
from anydiff._values.arrays import framework_of, to_numpy
from anydiff._values.frames import origin

Check: TypeAlias = Callable[[bool], bool]
"""Whether nothing has changed. Given `True`, even a number that was replaced by its equal has."""

_VALUES = (int, float, complex, str, bytes, np.generic)
_METHODS = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)
_SMALL = 1 << 16


def is_users(module: Any) -> bool:
    """Whether the names in a module, or in its dict, are the user's to change."""
    return _origin(module) in ("user", "installed")


def _origin(module: Any) -> str:
    names = module if isinstance(module, dict) else vars(module)
    file = names.get("__file__") or ("<frozen>" if names.get("__spec__") else "")
    return origin(names.get("__name__") or "", file)


def _is_alike(a: Any, b: Any, strictly: bool) -> bool:
    is_value = isinstance(a, _METHODS) or (isinstance(a, _VALUES) and not strictly)
    return a is b or (type(a) is type(b) and is_value and bool(a == b))


def entry(read: Callable[[], Any]) -> Check:
    """For the one value that `read` gives."""
    expected = read()
    return lambda strictly: (found := read()) is expected or _is_alike(found, expected, strictly)


def _sequence(read: Callable[[], list[Any]]) -> Check:
    expected = read()

    def check(strictly: bool) -> bool:
        if len(found := read()) != len(expected):
            return False
        is_same = all(map(operator.is_, found, expected))
        return is_same or all(_is_alike(a, b, strictly) for a, b in zip(found, expected, strict=True))

    return check


def entries(a: Any, where: Any = None, expected: Any = None) -> Check:
    """For an array, or those of its entries `where` a mask says."""
    expected = a.copy() if expected is None else expected
    if where is not None:
        chosen = expected[where].tobytes()
        return lambda _: a.shape == where.shape and a[where].tobytes() == chosen
    shape = expected.shape
    if a.nbytes > _SMALL and a.itemsize == 8 and not a.dtype.hasobject:
        bits = expected.view(np.int64)  # This spares a copy, and a NaN equals itself.
        return lambda _: np.array_equal(a.view(np.int64), bits)
    data = expected.tobytes()
    # Holding `expected` keeps the objects alive that the bytes may point to.
    return lambda _: a.tobytes() == data and a.shape == shape and expected is not None


def _state(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    is_legacy = hasattr(generator, "get_state")
    return pickle.dumps(generator.get_state(legacy=False) if is_legacy else generator.bit_generator.state)


def is_generator(value: Any) -> bool:
    return isinstance(value, random.Random) or (
        type(value).__name__ in ("Generator", "RandomState")
        and (type(value).__module__.startswith("numpy.random"))
    )


def of(value: Any) -> Check:
    """For an object itself, but not for its `parts`."""
    if isinstance(value, np.ndarray) and not hasattr(value, "__dict__"):
        return entries(value)
    if is_native(value):
        expected = to_numpy(value) if framework_of(value).mutable else None
        copy = None if expected is None else expected.copy()
        return lambda _: copy is None or np.array_equal(to_numpy(value), copy, equal_nan=True)  # type: ignore[arg-type]
    if hasattr(type(value), "iloc"):
        table = value.copy()
        return lambda _: bool(value.equals(table))
    if isinstance(value, random.SystemRandom) or (
        isinstance(value, Iterator) and not isinstance(value, io.IOBase)
    ):
        return lambda _: False
    if is_generator(value):
        state = _state(value)
        return lambda _: bool(_state(value) == state)
    if type(value) is contextvars.ContextVar:
        return entry(functools.partial(value.get, ABSENT))
    if type(value) is types.CellType and (held := contents_of(value)):
        return _cell(value, held["cell_contents"])
    check = _sequence(functools.partial(_held, value))
    if type(value) is types.FunctionType:
        return _function(value, check)
    with contextlib.suppress(TypeError, ValueError):  # Unless it has a buffer.
        data = entries(np.asarray(value)) if isinstance(value, np.ndarray) else _bytes(value)
        return lambda strictly: check(strictly) and data(strictly)
    return check


# Every call checks a function and its cells, so these two look for the commonest case first: the very same objects.


def _cell(cell: types.CellType, expected: Any) -> Check:
    def check(strictly: bool) -> bool:
        try:
            return cell.cell_contents is expected or _is_alike(cell.cell_contents, expected, strictly)
        except ValueError:  # It has been emptied.
            return False

    return check


def _function(f: types.FunctionType, otherwise: Check) -> Check:
    code, defaults, keywords, get = f.__code__, f.__defaults__, f.__kwdefaults__, f.__globals__.get
    named = [(name, get(name, ABSENT)) for name in _global_names(f)]

    def check(strictly: bool) -> bool:
        for name, expected in named:
            if get(name, ABSENT) is not expected:
                return otherwise(strictly)
        return f.__code__ is code and f.__defaults__ is defaults and f.__kwdefaults__ is keywords

    return check


def _bytes(value: Any) -> Check:
    expected = memoryview(value).tobytes()
    return lambda _: memoryview(value).tobytes() == expected


def _held(value: Any) -> list[Any]:
    if isinstance(value, (list, tuple, set, frozenset, collections.deque)):
        return list(value)
    if isinstance(value, (dict, types.MappingProxyType)):
        return [*value, *value.values()]
    if isinstance(value, types.FunctionType):
        named = [value.__globals__.get(name, ABSENT) for name in _global_names(value)]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, *(value.__closure__ or ()), *named]
    if isinstance(value, _METHODS):
        return [value.__self__, getattr(value, "__func__", None)]
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, (type, types.ModuleType)):
        module: Any = (sys.modules.get(value.__module__) or {}) if isinstance(value, type) else value
        members = vars(value).items() if _origin(module) == "user" else ()
        return [
            item
            for name, item in members
            if not name.startswith("__") or isinstance(item, types.FunctionType)
        ]
    if (
        origin(type(value).__module__) == "anydiff"
    ):  # Of a wrapper, only the user's functions and not its caches.
        functions = [item for item in contents_of(value).values() if callable(item)]
        return [item for item in functions if origin(getattr(item, "__module__", None) or "", "") == "user"]
    return [type(value), *contents_of(value).values()]


def _global_names(f: types.FunctionType) -> tuple[str, ...]:
    return _names(f.__code__) if _origin(f.__globals__) == "user" else ()


@functools.lru_cache(maxsize=1024)
def _names(code: types.CodeType) -> tuple[str, ...]:
    inner = [name for item in code.co_consts if isinstance(item, types.CodeType) for name in _names(item)]
    return (*code.co_names, *inner)


def parts(value: Any) -> list[Any]:
    """The objects that code which is given `value` may go on to read."""
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        return list(value.flat)
    is_opaque = (
        type(value) is np.ndarray or hasattr(type(value), "iloc") or is_native(value) or is_generator(value)
    )
    return [] if is_opaque else _held(value)
