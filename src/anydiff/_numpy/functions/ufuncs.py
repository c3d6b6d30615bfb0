"""Elementwise functions, with NumPy's promotion and the keywords of a ufunc."""

from __future__ import annotations

import functools
import math
import re
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._namespace.complete import complete_namespace
from anydiff._numpy import table, ties
from anydiff._numpy.functions.creation import laid_out, order_of
from anydiff._numpy.proxy import PYTHON, SCALAR, Proxy
from anydiff._numpy.trace import running
from anydiff._numpy.values import call, concrete, elementwise, is_real, lift, load, operand, trace_of, unary
from anydiff._values.arrays import PYTHON_NUMBERS, namespace_of

# NumPy has the Array API's names for these too.
_STANDARD = """abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_or bitwise_xor
bitwise_invert bitwise_left_shift bitwise_right_shift ceil conj cos cosh divide equal exp expm1 floor
floor_divide greater greater_equal hypot isfinite isinf isnan less less_equal log log10 log1p log2 logaddexp
logical_and logical_not logical_or logical_xor multiply negative not_equal positive remainder signbit sin sinh
sqrt square subtract tan tanh trunc"""

# Those whose slope can be infinite or undefined.
_SINGULAR = re.compile("abs|a(cos|sin)h?|atan[2h]|(cos|sin)h|divide|exp(m1)?|hypot|log(10|1p|2)?|pow|sqrt")

# Those that take a real number to one of the same precision, and have no ties to watch.
_SMOOTH = re.compile("a?(cos|sin|tan)h?|exp(m1)?|log(10|1p|2)?|negative|positive|sqrt|square")
_LARGEST_PRODUCT = 64
"""Whole powers up to this one are left to the framework's repeated multiplication."""


def squared_modulus(a: Any) -> Any:
    return a.real**2 + a.imag**2 if a.dtype.kind == "c" else a * a


def magnitude(a: Any) -> Any:
    """The absolute value of a framework's array, with the slope 0 at 0 whatever the framework's own is."""
    xp = _namespace_for(a)
    return xp.where(a == 0, 0, xp.abs(a))


def absolute(a: Proxy) -> Proxy:
    if a.tracing.observed is not None:
        ties.watch(a.tracing, "abs", (a,))
    return unary(a, magnitude, True, "abs")


def _namespace_for(a: Any) -> Any:
    trace = running.trace
    return trace.xp if trace and trace.framework.owns(type(a)) else complete_namespace(namespace_of(a))


def root(square: Any) -> Any:
    """The square root of a framework's array, with the slope 0 at 0, as befits a norm."""
    xp = _namespace_for(square)
    if running.trace and running.trace.is_hasty:
        return xp.sqrt(square)
    is_zero = square == 0
    return xp.where(is_zero, xp.zeros_like(square), xp.sqrt(xp.where(is_zero, xp.ones_like(square), square)))


def _power(a: Any, b: Any) -> Any:
    dtypes = (a.dtype, b.dtype)
    if type(b) is Proxy:
        return _at_zero_too(a, b) if a.dtype.kind == "f" and type(a) is Proxy else _POW([a, b], dtypes)
    if b.ndim == 0 and b.dtype.kind == "f":
        return constant_power(a, b.item()) if b else np.ones(a.shape, a.dtype)[()]
    return _at_zero_too(a, b) if np.any((b == 0) | (b == 1)) else _POW([a, b], dtypes)


def constant_power(a: Proxy, exponent: float) -> Any:
    """`a ** exponent`, for real `a` and an exponent other than 0."""
    if not (abs(exponent) <= _LARGEST_PRODUCT and exponent == int(exponent)):
        return unary(a, lambda base: base ** float(exponent), True, "pow")
    n, last = int(exponent), a.step
    if last is not None and n > 0 and n % 2 == 0 and last.function in (magnitude, root) and not a.is_stale:
        # The power is smooth at 0, where `abs` and `norm` are not.
        inner = Proxy(a.tracing, last.arguments[0])
        inner.step = last.earlier[0]
        return (inner if last.function is root else squared_modulus(inner)) ** (n // 2)
    return unary(a, lambda base: base**n, n < 0)


def _at_zero_too(a: Any, b: Any) -> Any:
    """The general formula gives 0 * inf for the derivatives of the powers 0 and 1 at 0."""
    base = a.tracing.peek(a.native)
    if a.tracing.is_hasty or (base is not None and np.count_nonzero(base) == base.size):
        return _POW([a, b], (a.dtype, b.dtype))
    is_special = (a == 0) & ((b == 0) | (b == 1))
    if type(is_special) is not Proxy and not is_special.any():
        return _POW([a, b], (a.dtype, b.dtype))
    return np.where(is_special & (b == 1), a, _POW([np.where(is_special, 1, a), b], (a.dtype, b.dtype)))


def _extreme(name: str, loses: Any, a: Any, b: Any) -> Any:
    """A constant that wins is selected, so that `sqrt(maximum(x, 0))` does not multiply infinity by zero."""
    a, b = (a, b) if type(a) is Proxy else (b, a)
    value = _standard(name)([a, b], (a.dtype, b.dtype))
    return value if type(b) is Proxy or a.dtype.kind != "f" else np.where(loses(a, b), b, value)


def _sign(a: Any) -> Any:
    return call("sign", a) if a.dtype.kind != "c" else a / np.where(a == 0, 1, abs(a))


def _fmod(a: Any, b: Any) -> Any:
    # `np.sign` and `abs` would give the slope 0 at 0, where it is 1.
    sign = np.where(a < 0, -1, 1).astype(a.dtype)
    return sign * (sign * a % abs(b))


_FORMULAS: dict[str, Callable[..., Any]] = {
    "cbrt": lambda a: np.sign(a) * abs(a) ** (1 / 3),
    "copysign": lambda a, b: np.where(np.signbit(a) == np.signbit(b), a, -a),
    "deg2rad radians": lambda a: a * (math.pi / 180),
    "divmod": lambda a, b: (a // b, a % b),
    "exp2": lambda a: 2.0**a,
    "fabs": np.abs,
    "fmax": lambda a, b: np.maximum(np.where(np.isnan(a), b, a), np.where(np.isnan(b), a, b)),
    "fmin": lambda a, b: np.minimum(np.where(np.isnan(a), b, a), np.where(np.isnan(b), a, b)),
    "fmod": _fmod,
    "frexp": lambda a: (np.ldexp(a, -np.frexp(concrete(a))[1]), np.frexp(concrete(a))[1]),
    "heaviside": lambda a, b: np.where(a == 0, b, (np.sign(a) + 1) / 2),
    "ldexp": lambda a, b: a * 2 ** b.astype(a.dtype),
    "logaddexp2": lambda a, b: np.logaddexp(a * math.log(2), b * math.log(2)) / math.log(2),
    "maximum": functools.partial(_extreme, "maximum", np.less),
    "minimum": functools.partial(_extreme, "minimum", np.greater),
    "modf": lambda a: (a - np.trunc(a), np.trunc(a)),
    "power float_power": _power,
    "rad2deg degrees": lambda a: a * (180 / math.pi),
    "reciprocal": lambda a: (1 / a).astype(a.dtype),
    "rint": lambda a: call("round", a),
    "sign": _sign,
}


@functools.cache
def _loop(ufunc: Any, kinds: tuple[Any, ...], dtype: Any, casting: Any) -> tuple[np.dtype[Any], ...]:
    if all(kind is int for kind in kinds):  # NumPy would compare those as objects.
        kinds = (np.dtype(int),) * len(kinds)
    options = {} if dtype is None else {"signature": (None,) * ufunc.nin + (np.dtype(dtype),) * ufunc.nout}
    return ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout), casting=casting, **options)  # type: ignore[no-any-return]


def _kind(a: Any) -> Any:
    """A dtype, or the type of a Python number, whose precision gives way to an array's."""
    cls = type(a)
    if cls is Proxy and a.kind == PYTHON:
        cls = a.python_type
    return np.dtype(bool) if cls is bool else cls if cls in PYTHON_NUMBERS else a.dtype


def _standard(name: str) -> Callable[..., Any]:
    is_singular = bool(_SINGULAR.fullmatch(name))

    def compute(operands: list[Any], loop: Any) -> Any:
        trace: Any = trace_of(operands)
        if trace.observed is not None:
            ties.watch(trace, name, operands)
        function = magnitude if name == "abs" else getattr(trace.xp, name)
        return elementwise(trace, function, operands, loop, is_singular, name)

    return compute


_POW = _standard("pow")


def _formula(formula: Callable[..., Any]) -> Callable[..., Any]:
    def compute(operands: list[Any], loop: Any) -> Any:
        cast = [
            a.astype(dtype, copy=False) if type(a) is Proxy else np.asarray(a, dtype)
            for a, dtype in zip(operands, loop, strict=False)
        ]
        with np.errstate(all="ignore"):  # A formula's steps may be singular where its result is not.
            value = formula(*cast)
        if type(value) is Proxy and not value.ndim:
            value.kind = SCALAR
        return value

    return compute


def of_real(name: str) -> Callable[[Proxy], Proxy] | None:
    """The Array API function `name` for a proxy that `is_real`, if it needs none of a ufunc's machinery."""
    is_singular = bool(_SINGULAR.fullmatch(name))
    if _SMOOTH.fullmatch(name):
        return lambda a: unary(a, getattr(a.tracing.xp, name), is_singular, name)
    return absolute if name == "abs" else None


def _elementwise(
    compute: Callable[..., Any], find_ufunc: Callable[[], Any], direct: Callable[[Proxy], Proxy] | None
) -> Callable[..., Any]:
    def apply(
        *args: Any,
        out: Any = None,
        where: Any = True,
        casting: Any = "same_kind",
        order: Any = "K",
        dtype: Any = None,
        subok: Any = True,
    ) -> Any:
        is_plain = out is None and where is True and dtype is None and (order, casting) == ("K", "same_kind")
        if direct and is_plain and len(args) == 1 and is_real(args[0]):
            return direct(args[0])
        ufunc = find_ufunc()
        operands = [operand(a) for a in args[: ufunc.nin]]
        outs = args[ufunc.nin :] or (out if isinstance(out, tuple) else (out,))
        if trace_of(operands) is None:
            value = ufunc(*operands, casting=casting, dtype=dtype)
        else:
            loop = _loop(ufunc, tuple(map(_kind, operands)), dtype, casting)
            if where is not True:
                # What is masked out is often singular, and its derivative would turn the others into NaN.
                operands = [np.where(where, a, 1) if type(a) is Proxy else a for a in operands]
            value = compute(operands, loop)
            if ufunc.__name__ in ("equal", "not_equal"):
                value = _note_repeat(ufunc, value, *operands)
        if outs[0] is None or outs[0] is ...:
            return value if order == "K" else laid_out(value, order_of(order, "K"))
        for target, part in zip(outs, value if ufunc.nout > 1 else (value,), strict=True):
            np.copyto(target, part, casting=casting, where=where)
        return load(outs[0]) if ufunc.nout == 1 else tuple(map(load, outs))

    return apply


def _note_repeat(ufunc: Any, value: Any, a: Any, b: Any) -> Any:
    """`(x == last_x).all()` is how a function looks into its cache."""
    if type(value) is np.ndarray and is_repeat(a, b) and np.all(value == (ufunc is np.equal)):
        trace: Any = trace_of((a, b))
        value = Proxy(trace, lift(trace, value))
        value.repeats = True
    return value


def is_repeat(a: Any, b: Any) -> bool:
    """Whether one is a traced array and the other a constant one of the same shape."""
    a, b = (a, b) if type(a) is Proxy else (b, a)
    if type(a) is not Proxy or type(b) is not np.ndarray:
        return False
    return a.shape == b.shape and a.ndim > 0 and a.size > 0 and a.dtype.kind in "fc" and a.is_traced


def define(module: str, names: str, formula: Callable[..., Any] | None, *, compiles: bool = True) -> None:
    """Register ufuncs. `formula` gets arrays of the loop's dtypes; `None` is the Array API's own."""
    for name in names.split():
        ufunc = functools.cache(lambda name=name: getattr(sys.modules[module], name))
        compute = _standard(name) if formula is None else _formula(formula)
        direct = None if formula else of_real(name)
        table.add(module, name, _elementwise(compute, ufunc, direct), compiles=compiles)


define("numpy", _STANDARD, None)
for _names, _function in _FORMULAS.items():
    define("numpy", _names, _function, compiles=_names != "frexp")
