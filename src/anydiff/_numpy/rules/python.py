"""Python's own functions: `float`, `sum`, `math` and the like."""

from __future__ import annotations

import builtins
import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._numpy import table
from anydiff._numpy.proxy import Proxy
from anydiff._numpy.rules import special
from anydiff._numpy.rules.creation import array_
from anydiff._numpy.rules.methods import item
from anydiff._numpy.trace import refuse, running
from anydiff._numpy.values import array, concrete, dummy, entries, find, load, operand
from anydiff._values.arrays import to_numpy

_TEXT_READERS = {
    "builtins": ("eval", "exec"),
    "ast": ("literal_eval",),
    "json": ("load", "loads"),
    "numpy": ("loadtxt", "genfromtxt", "fromstring", "fromfile"),
    "pandas": ("read_csv", "read_table"),
    "subprocess": ("run", "call", "check_call", "check_output", "__init__", "communicate", "getoutput"),
    "os": ("popen",),
    "posix": ("system",),
    "nt": ("system",),
}


def reads_text(module: str, name: str) -> bool:
    return name in _TEXT_READERS.get(module.partition(".")[0], ())


def _check_text(name: str) -> None:
    """Printing a traced value is harmless, unless numbers come back by way of text."""
    if running.trace and running.trace.formatted:
        refuse(
            f"{name}, as the text that was made of it at {running.trace.formatted}",
            "would drop its derivative",
        )


def guard_text(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    _check_text(name)
    return function


def may_parse(function: Any) -> bool:
    if isinstance(function, type):
        return issubclass(function, (float, complex, np.inexact)) or function.__name__ in (
            "Decimal",
            "Fraction",
        )
    return getattr(function, "__name__", None) in ("array", "asarray", "asanyarray", "fromiter", "astype")


def guard_parser(function: Any, instead: Callable[..., Any]) -> Callable[..., Any]:
    """`instead`, refused when it turns text into finite numbers."""

    def is_text(value: Any) -> bool:
        if isinstance(value, (list, tuple)):
            return any(map(is_text, value))
        return isinstance(value, (str, bytes)) or (type(value) is np.ndarray and value.dtype.kind in "US")

    def guarded(*args: Any, **kwargs: Any) -> Any:
        value = instead(*args, **kwargs)
        source = this if type(this := getattr(function, "__self__", None)) is np.ndarray else args[:1]
        if is_text(source) and not is_text(value) and np.isfinite(np.asarray(value, complex)).any():
            _check_text(f"{function.__name__}()")
        return value

    return guarded


def _number(value: Any, cls: type) -> Any:
    """`float(value)` or `complex(value)` for a proxy."""
    a = array(value)
    if type(a) is not Proxy:
        return cls(a)
    if a.ndim or (cls is float and a.dtype.kind == "c"):
        cls(np.ones(a.shape, a.dtype).item() if not a.ndim else np.ones(a.shape, a.dtype))
    is_narrow = a.dtype.kind not in ("c" if cls is complex else "f")
    return item(a.astype(np.result_type(a.dtype, cls(1))) if is_narrow else a)


def _float(value: Any = 0.0, /) -> Any:
    if find(value) is not None and not isinstance(value, (list, tuple)):
        return _number(value, float)
    return float(value)


def _complex(*args: Any, **kwargs: Any) -> Any:
    if find((args, kwargs)) is None:
        return complex(*args, **kwargs)
    parts = {"real": 0, "imag": 0, **dict(zip(("real", "imag"), args, strict=False)), **kwargs}
    return _number(parts["real"] + 1j * parts["imag"], complex)


def _type(*args: Any, **kwargs: Any) -> Any:
    return args[0].__class__ if len(args) == 1 and type(args[0]) is Proxy else type(*args, **kwargs)


def _asking(question: Callable[[Any, Any], bool]) -> Callable[[Any, Any], bool]:
    """Only a real scalar lacks `__len__` and `__iter__`, so the question is put to one."""
    return lambda value, what, /: question(dummy(value) if type(value) is Proxy else value, what)


def _sum(items: Any, /, start: Any = 0) -> Any:
    if type(items) is Proxy and items.ndim and len(items):
        total = np.sum(items, 0)
        return total if type(start) is int and start == 0 else start + total
    return builtins.sum(items if type(items) is np.ndarray else map(load, items), start)


def _extreme(function: Any, better: Any) -> Callable[..., Any]:
    """`max` and `min` without a branch, so that they compile."""

    def extreme(*args: Any, **kwargs: Any) -> Any:
        if kwargs or not args:
            return function(*args, **kwargs)
        if len(args) == 1 and type(args[0]) is Proxy and args[0].ndim == 1 and len(args[0]):
            return args[0][(np.argmax if function is max else np.argmin)(args[0])]
        items = list(args[0] if len(args) == 1 else args)
        if find(items) is None or not all(isinstance(v, (int, float, np.number)) for v in items):
            return function(items)
        best = items[0]
        for other in items[1:]:
            is_better = better(other, best)
            best = (
                np.where(is_better, other, best)[()]
                if type(is_better) is Proxy
                else other
                if is_better
                else best
            )
        return best

    return extreme


def _fromiter(iter: Any, dtype: Any, count: int = -1) -> Any:
    items = list(iter) if count < 0 else [item for _, item in zip(range(count), iter, strict=False)]
    return np.fromiter(items, dtype, count) if find(items) is None else array_(items, dtype)


def _over_items(function: Any, traced: Any) -> Callable[..., Any]:
    def run(items: Any, /, **options: Any) -> Any:
        items = items if type(items) is Proxy else list(items)
        return function(items, **options) if find((items, options)) is None else traced(items, **options)

    return run


SPECIAL: dict[int, Callable[..., Any]] = {
    id(float): _float,
    id(complex): _complex,
    id(type): _type,
    id(isinstance): _asking(isinstance),
    id(hasattr): _asking(hasattr),
    id(enumerate): lambda iterable, start=0: enumerate(entries(iterable), start),
    id(zip): lambda *iterables, strict=False: zip(*map(entries, iterables), strict=strict),
    id(sum): _sum,
    id(max): _extreme(max, lambda a, b: a > b),
    id(min): _extreme(min, lambda a, b: a < b),
    id(np.fromiter): _fromiter,
    id(math.fsum): _over_items(math.fsum, lambda items: item(np.sum(array(items)))),
    id(math.prod): _over_items(math.prod, lambda items, start=1: math.prod(items, start=start)),
}
"""Stand-ins that run whatever the arguments are, by the identity of the function."""

SAMPLERS: dict[str, Callable[..., Any]] = {
    "normal": lambda rng, loc=0.0, scale=1.0, size=None: _affine(rng.standard_normal, loc, scale, size),
    "uniform": lambda rng, low=0.0, high=1.0, size=None: _affine(
        rng.random, low, array(high) - array(low), size
    ),
    "exponential": lambda rng, scale=1.0, size=None: _affine(rng.standard_exponential, 0.0, scale, size),
    "lognormal": lambda rng, mean=0.0, sigma=1.0, size=None: np.exp(
        _affine(rng.standard_normal, mean, sigma, size)
    ),
}
"""Random draws that NumPy itself makes by shifting and scaling a standard one."""


def _affine(draw: Any, shift: Any, scale: Any, size: Any) -> Any:
    shift, scale = operand(shift), operand(scale)
    return shift + scale * draw(
        (np.broadcast_shapes(np.shape(shift), np.shape(scale)) or None) if size is None else size
    )


def vectorized(self: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A call of a `np.vectorize` object."""
    if self.signature is not None:
        refuse("numpy.vectorize with a signature")
    given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    mapped = [key for key in given if key not in self.excluded]
    arrays = np.broadcast_arrays(*[array(given[key]) for key in mapped])
    values = []
    for row in zip(*[a.reshape(-1).tolist() for a in arrays], strict=True):
        now = {**given, **dict(zip(mapped, row, strict=True))}
        values.append(function(*[now[i] for i in range(len(args))], **{key: now[key] for key in kwargs}))
    several = isinstance(values[0], tuple)
    columns = list(zip(*values, strict=True)) if several else [values]
    dtypes = self.otypes or [array(column[0]).dtype for column in columns]
    outputs = [
        array_(list(c), dtype).reshape(arrays[0].shape) for c, dtype in zip(columns, dtypes, strict=True)
    ]
    return tuple(outputs) if several else outputs[0]


def _scalar_rule(module: Any, name: str, formula: Callable[..., Any]) -> Callable[..., Any]:
    cls = float if module == "math" else complex

    def rule(*args: Any) -> Any:
        numbers = [_number(a, cls) if find(a) is not None else a for a in args]
        with np.errstate(all="ignore"):
            value = formula(*numbers)
        if type(value) is not Proxy:
            return value.item() if isinstance(value, np.generic) else value
        if (known := to_numpy(value.native)) is not None and not np.isfinite(known):
            getattr(sys.modules[module], name)(*concrete(numbers))  # Raises "math domain error".
        return item(value)

    return rule


_SAME = "acos acosh asin asinh atan atanh cos cosh exp isfinite isinf isnan log10 sin sinh sqrt tan tanh"
_REAL = "atan2 cbrt copysign degrees exp2 expm1 fabs fmod log1p log2 pow radians"
_SHARED: dict[str, Any] = {
    **{name: getattr(np, name) for name in _SAME.split()},
    "log": lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
}
_FORMULAS: dict[str, dict[str, Any]] = {
    "math": {
        **_SHARED,
        **{name: getattr(np, name) for name in _REAL.split()},
        **{"erf": special.erf, "erfc": special.erfc, "gamma": special.gamma, "lgamma": special.gammaln},
        "hypot": lambda *xs: np.hypot(*xs) if len(xs) == 2 else np.linalg.norm(array(xs)),
    },
    "cmath": {**_SHARED, "phase": np.angle, "rect": lambda r, phi: r * np.exp(1j * phi)},
}
for _module, _formulas in _FORMULAS.items():
    for _name, _formula in _formulas.items():
        table.add(_module, _name, _scalar_rule(_module, _name, _formula))
table.add("math", "dist", lambda p, q: item(np.linalg.norm(array(p) - array(q))))
table.add("math", "ldexp", lambda x, i: x * 2.0**i)


def _constant(function: Any, *args: Any, **kwargs: Any) -> Any:
    return function(*concrete(args), **concrete(kwargs))


for _name in ("ceil", "floor", "trunc", "isclose"):
    table.add("math", _name, functools.partial(_constant, getattr(math, _name)), compiles=False)
