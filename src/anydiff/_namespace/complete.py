"""A whole Array API namespace from a backend's primitives."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

from anydiff._namespace import (
    creation,
    dtypes,
    einsum,
    elementwise,
    fft,
    indexing,
    linalg,
    products,
    reductions,
    shapes,
    sorting,
)

PRIMITIVES = (
    *("bool", "int64", "float32", "float64"),
    *("asarray", "astype"),
    *("broadcast_to", "concat", "permute_dims", "reshape", "take"),
    *("matmul", "sum", "where"),
    *("atan2", "cos", "exp", "expm1", "floor", "log", "log1p", "remainder", "sin", "sqrt"),
)
"""The dtypes and functions of the Array API that a backend must supply to `complete_namespace`."""

_CONSTANTS = {"e": math.e, "inf": math.inf, "nan": math.nan, "newaxis": None, "pi": math.pi}
_SPELLINGS = {
    "absolute": "abs",
    "amax": "max",
    "amin": "min",
    "arccos": "acos",
    "arccosh": "acosh",
    "arcsin": "asin",
    "arcsinh": "asinh",
    "arctan": "atan",
    "arctan2": "atan2",
    "arctanh": "atanh",
    "around": "round",
    "bool_": "bool",
    "concatenate": "concat",
    "conjugate": "conj",
    "degrees": "rad2deg",
    "fabs": "abs",
    "mod": "remainder",
    "power": "pow",
    "radians": "deg2rad",
    "rint": "round",
    "true_divide": "divide",
}
"""NumPy's other names for the same things."""

Functions = Mapping[str, Callable[..., Any]]


def _defined_in(*modules: ModuleType) -> Functions:
    return {
        name: function
        for module in modules
        for name, function in vars(module).items()
        if inspect.isfunction(function) and function.__module__ == module.__name__ and name[0] != "_"
    }


MAIN = _defined_in(creation, dtypes, einsum, elementwise, indexing, products, reductions, shapes, sorting)
EXTENSIONS = {"linalg": _defined_in(linalg), "fft": _defined_in(fft)}


class Namespace(ModuleType):
    """Finds each name on first use, and keeps it as an attribute, so that later calls cost nothing extra."""

    def __init__(self, name: str, own: object, functions: Functions, xp: Namespace | None = None) -> None:
        super().__init__(name)
        self._own, self._functions, self._xp = own, functions, xp or self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and not name.startswith("__array_"):
            raise AttributeError(name)
        found = self._find(name)
        setattr(self, name, found)
        return found

    def _find(self, name: str) -> Any:
        is_main = self._functions is MAIN
        if is_main and name in EXTENSIONS:
            own = getattr(self._own, name, None)
            return Namespace(f"{self.__name__}.{name}", own, EXTENSIONS[name], self._xp)
        if is_main and name == "derived":
            return Namespace(f"{self.__name__}.derived", None, MAIN, self._xp)
        if hasattr(self._own, name):
            return getattr(self._own, name)
        if name in self._functions:
            return functools.partial(self._functions[name], self._xp)
        if is_main and name in _SPELLINGS:
            return getattr(self, _SPELLINGS[name])
        if is_main and name in _CONSTANTS:
            return _CONSTANTS[name]
        raise AttributeError(
            f"`{self.__name__}` has no `{name}`, and it does not derive from the primitives."
        )


def complete_namespace(primitives: object) -> Any:
    """The Array API, with NumPy's common spellings, from an object that has the `PRIMITIVES` as attributes.

    It takes each function from `primitives`, or from its `linalg` or `fft`, if that has one, and derives it
    otherwise. Its attribute `derived` has the derived forms alone, for a function that falls back on one.

    >>> import types, numpy as np
    >>> from anydiff.extend import PRIMITIVES, complete_namespace
    >>> xp = complete_namespace(types.SimpleNamespace(**{name: getattr(np, name) for name in PRIMITIVES}))
    >>> xp.linalg.solve(xp.eye(2) * 4, xp.sort(xp.asarray([2.0, 1.0])))
    array([0.25, 0.5 ])
    """
    if isinstance(primitives, Namespace):
        return primitives
    return Namespace(getattr(primitives, "__name__", "namespace"), primitives, MAIN)
