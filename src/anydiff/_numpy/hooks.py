"""What rewritten code does in place of operators, subscripts and attribute look-ups."""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._numpy.escapes import touch
from anydiff._numpy.functions.indexing import getitem, setitem
from anydiff._numpy.functions.methods import set_flat
from anydiff._numpy.functions.sparse import is_sparse, sparse_operator
from anydiff._numpy.proxy import Proxy
from anydiff._numpy.rewrite import Hooks
from anydiff._numpy.trace import running
from anydiff._numpy.values import INERT, entries, find, is_native, load, substitute, wrap

_OPERATORS = {
    **{"+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod", "**": "pow"},
    **{"@": "matmul", "&": "and", "|": "or", "^": "xor", "<<": "lshift", ">>": "rshift"},
}
_PLAIN = (INERT - {str, bytes}) | {Proxy, np.ndarray, tuple}


def hooks(callee: Callable[[Any], Any]) -> Hooks:
    """The hooks, given the one for calls, by which they reach the methods that Python calls itself."""

    def method(value: Any, name: str) -> Any:
        function = getattr(type(value), name, None)
        return callee(types.MethodType(function, value)) if type(function) is types.FunctionType else None

    def binary(name: str, prefix: str) -> Callable[[Any], Any]:
        apply = getattr(operator, f"__{prefix}{name}__")

        def hook(operands: Any) -> Any:
            a, b = operands
            if (type(a) in _PLAIN and type(b) in _PLAIN) or running.trace is None:
                return apply(a, b)
            if isinstance(a, (str, bytes)):
                return apply(a, substitute(b, Proxy.shown))
            if type(a) is list and prefix:
                touch(a)
            if find(operands) is not None or is_sparse(a) or is_sparse(b):
                if is_sparse(a) or is_sparse(b):
                    return apply(a, b) if find(operands) is None else sparse_operator(name, a, b)
                if not (is_native(a) and is_native(b)):
                    a, b = (wrap(v) if is_native(v) else v for v in operands)
                if type(a) is Proxy or type(b) is Proxy:
                    a, b = (np.asarray(v) if hasattr(v, "iloc") else v for v in (a, b))
            if is_native(a) or is_native(b) or (type(a) is not type(b) and issubclass(type(b), type(a))):
                return apply(a, b)
            own = type(a) is not Proxy and (method(a, f"__{prefix}{name}__") or method(a, f"__{name}__"))
            if own and (value := own(b)) is not NotImplemented:
                return value
            reflected = type(b) is not Proxy and (own or type(a) in _PLAIN) and method(b, f"__r{name}__")
            if reflected and type(a) is not np.ndarray and (value := reflected(a)) is not NotImplemented:
                return value
            return apply(a, b)

        return hook

    def subscript(operands: Any) -> Any:
        a, key = operands
        if type(a) is Proxy:
            return getitem(a, key)
        if type(a) is np.ndarray:
            return load(a[key]) if find(key) is None else getitem(a, key)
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
            (touch(a) if isinstance(a, (list, dict)) and type(value) not in INERT else a)[key] = value

    def iterable(value: Any) -> Any:
        if type(value) is np.ndarray or type(value) is Proxy or type(value) in INERT:
            return entries(value)
        return own() if (own := method(value, "__iter__")) else value

    def attribute(operands: Any) -> Any:
        a, name = operands
        if type(a) is types.ModuleType or type(a) is Proxy:
            return load(getattr(a, name))
        a = load(a)
        cls: Any = type(a)
        descriptor = getattr(cls, name, None)
        if (
            type(descriptor) is property
            and type(descriptor.fget) is types.FunctionType
            and type(a) is not Proxy
        ):
            if cls.__getattribute__ is object.__getattribute__ and not hasattr(cls, "__getattr__"):
                return load(callee(descriptor.fget)(a))
        elif type(descriptor) is functools.cached_property and name not in getattr(a, "__dict__", (name,)):
            vars(touch(a))[name] = callee(descriptor.func)(a)
        return load(getattr(a, name))

    operators = {
        symbol + suffix: binary(name, prefix)
        for symbol, name in _OPERATORS.items()
        for suffix, prefix in (("", ""), ("=", "i"))
    }
    return Hooks(load, callee, attribute, touch, store, iterable, {**operators, "[]": subscript})
