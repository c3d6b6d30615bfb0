"""What rewritten code does in place of operators, subscripts and attribute look-ups."""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._numpy import text, ties
from anydiff._numpy.escapes import CONTAINERS, touch
from anydiff._numpy.functions import sparse
from anydiff._numpy.functions.indexing import getitem, setitem
from anydiff._numpy.functions.methods import set_flat
from anydiff._numpy.memory import owner_of
from anydiff._numpy.native import reaches_proxy
from anydiff._numpy.proxy import PYTHON, Proxy
from anydiff._numpy.rewrite import Hooks
from anydiff._numpy.trace import Trace, running
from anydiff._numpy.values import (
    INERT,
    array,
    entries,
    find,
    is_native,
    is_sparse,
    lift,
    load,
    operand,
    samples,
    substitute,
    wrap,
)
from anydiff._values.arrays import cast, owner, spec_of

_OPERATORS = {
    **{"+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod", "**": "pow"},
    **{"@": "matmul", "&": "and", "|": "or", "^": "xor", "<<": "lshift", ">>": "rshift"},
}
_PARTIAL = ("truediv", "floordiv", "mod", "pow")
"""Where NumPy gives infinity or NaN for these, Python's own numbers raise, or become complex."""
_EXITS = ("item", "tolist", "numpy")
"""The methods by which a framework's array becomes a plain value, which here keeps its derivative."""
_PLAIN = (INERT - {str, bytes}) | {Proxy, np.ndarray, tuple}


def _mixed(trace: Trace, a: Any, b: Any) -> tuple[Any, Any]:
    """Operands that can meet, of which one is traced. Beside the framework's array, both are the framework's."""
    framework = trace.framework
    if not framework.traces_numpy and (owner(a) is framework or owner(b) is framework):
        trace.contact.called_framework = True
        return _as_native(trace, a, b), _as_native(trace, b, a)
    if is_native(a) and is_native(b):
        return a, b
    a, b = (_as_numbers(trace, v) if is_native(v) or hasattr(v, "iloc") else v for v in (a, b))
    return a, b


def _as_native(trace: Trace, value: Any, other: Any) -> Any:
    """`value`, for an operation with the framework's array `other`."""
    is_constant = type(value) is np.ndarray or (trace.framework.leaks and issubclass(type(value), np.number))
    if type(value) is not Proxy and not (is_constant and value.dtype.kind in "biufc"):
        return value
    native = lift(trace, array(value))
    # Such a framework gives constants and Python's numbers the dtype of its own array, and may mix no others.
    if trace.framework.leaks and (is_constant or value.kind == PYTHON) and value.dtype.kind != "c":
        spec = spec_of(other)
        return cast(native, spec.dtype) if spec.is_inexact else native
    return native


def _as_numbers(trace: Trace, value: Any) -> Any:
    return wrap(value) if is_native(value) else operand(value)


def _as_python(apply: Callable[[Any, Any], Any], a: Any, b: Any, value: Proxy) -> Any:
    """`apply(a, b)` for Python's numbers, given the `value` that NumPy's would have."""
    if not value.tracing.has_failed(value.native):
        return value
    ties.doubt(value, "branch")  # The function may catch the error, and go on with a limit.
    is_complex = type(apply(samples(a), samples(b))) is complex
    return apply(a + 0j, b) if is_complex else value


class _Setter:
    """Takes the place of an object in one assignment to an attribute, so that a setter is rewritten too."""

    __slots__ = ("callee", "target")
    callee: Callable[[Any], Any]
    target: Any

    def __init__(self, target: Any, callee: Callable[[Any], Any]) -> None:
        object.__setattr__(self, "target", target)
        object.__setattr__(self, "callee", callee)

    def __setattr__(self, name: str, value: Any) -> None:
        cls: Any = type(self.target)
        descriptor = getattr(cls, name, None)
        if type(descriptor) is property and descriptor.fset and cls.__setattr__ is object.__setattr__:
            self.callee(descriptor.fset)(self.target, value)
        else:
            setattr(self.target, name, value)


def hooks(callee: Callable[[Any], Any]) -> Hooks:
    """The hooks, given the one for calls, by which they reach the methods that Python calls itself."""

    def method(value: Any, name: str) -> Any:
        function = getattr(type(value), name, None)
        return callee(types.MethodType(function, value)) if type(function) is types.FunctionType else None

    def binary(name: str, prefix: str) -> Callable[[Any], Any]:
        apply = getattr(operator, f"__{prefix}{name}__")

        reflect = getattr(Proxy, f"__r{name}__")

        def hook(operands: Any) -> Any:
            a, b = operands
            if type(b) is Proxy and (type(a) is np.float64 or (type(a) is np.ndarray and not prefix)):
                return reflect(b, a)  # NumPy would get there too, by a longer way.
            if (type(a) in _PLAIN and type(b) in _PLAIN) or (trace := running.trace) is None:
                return apply(a, b)
            if isinstance(a, (str, bytes)):
                return apply(a, substitute(b, Proxy.shown))
            if prefix and isinstance(a, CONTAINERS):
                touch(a)
            if sparse.takes(a, b):
                return sparse.binary(name, a, b, bool(prefix)) if reaches_proxy(operands) else apply(a, b)
            if find(operands) is not None:
                a, b = _mixed(trace, a, b)
            if is_native(a) or is_native(b) or (type(a) is not type(b) and issubclass(type(b), type(a))):
                return apply(a, b)
            own = type(a) is not Proxy and (method(a, f"__{prefix}{name}__") or method(a, f"__{name}__"))
            if own and (value := own(b)) is not NotImplemented:
                return value
            reflected = type(b) is not Proxy and (own or type(a) in _PLAIN) and method(b, f"__r{name}__")
            if reflected and type(a) is not np.ndarray and (value := reflected(a)) is not NotImplemented:
                return value
            return apply(a, b)

        def checked(operands: Any) -> Any:
            value = hook(operands)
            is_number = type(value) is Proxy and value.kind == PYTHON
            return _as_python(apply, operands[0], operands[1], value) if is_number else value

        return checked if name in _PARTIAL else hook

    def negative(a: Any) -> Any:
        return own() if type(a) not in _PLAIN and (own := method(a, "__neg__")) else -a

    def subscript(operands: Any) -> Any:
        a, key = operands
        if type(a) is Proxy:
            return getitem(a, key)
        if type(a) is np.ndarray:
            return load(a[key]) if find(key) is None else getitem(a, key)
        if type(key) is str or type(key) is tuple:
            text.note_key(key)
        return load(own(key) if (own := method(a, "__getitem__")) else a[key])

    def store(operands: Any) -> None:
        value, a, key = operands
        if type(a) is np.ndarray and not a.dtype.hasobject and find((value, key)) is not None:
            setitem(a, key, value)
        elif type(a) is np.flatiter and find(value) is not None:
            set_flat(a.base, key, value)
        elif type(a) is not Proxy and is_native(a) and find(value) is not None:
            Proxy.handle("native", operator.setitem)(a, key, value)
        elif type(a) is not Proxy and (own := method(a, "__setitem__")):
            own(key, value)
        else:
            holds_objects = isinstance(a, CONTAINERS) or (type(a) is np.ndarray and a.dtype.hasobject)
            (touch(a) if holds_objects and type(value) not in INERT else a)[key] = value

    def assigned(target: Any) -> Any:
        return target if type(target) is Proxy else _Setter(touch(target), callee)

    def iterable(value: Any) -> Any:
        if type(value) is np.ndarray or type(value) is Proxy or type(value) in INERT:
            return entries(value)
        return own() if (own := method(value, "__iter__")) else value

    def attribute(operands: Any) -> Any:
        a, name = operands
        if type(a) is types.ModuleType or type(a) is Proxy:
            return load(getattr(a, name))
        if (
            name in _EXITS
            and running.trace
            and is_native(a)
            and (proxy := wrap(a)).is_traced
            and hasattr(a, name)
        ):
            return (lambda **_: proxy) if name == "numpy" else getattr(proxy, name)
        if name == "data" and running.trace and is_sparse(a) and type(a.data) is np.ndarray:
            running.trace.matrices[id(owner_of(a.data))] = a
        a = load(a)
        cls: Any = type(a)
        descriptor = getattr(cls, name, None)
        if (
            type(descriptor) is property
            and type(descriptor.fget) is types.FunctionType
            and type(a) is not Proxy
        ):
            if cls.__getattribute__ is object.__getattribute__:
                try:
                    return load(callee(descriptor.fget)(a))
                except AttributeError:
                    if not hasattr(cls, "__getattr__"):
                        raise
                return load(cls.__getattr__(a, name))
        elif type(descriptor) is functools.cached_property and name not in getattr(a, "__dict__", (name,)):
            vars(touch(a))[name] = callee(descriptor.func)(a)
        return load(getattr(a, name))

    operators = {
        symbol + suffix: binary(name, prefix)
        for symbol, name in _OPERATORS.items()
        for suffix, prefix in (("", ""), ("=", "i"))
    }
    return Hooks(
        load, callee, attribute, assigned, store, iterable, {**operators, "[]": subscript, "neg": negative}
    )
