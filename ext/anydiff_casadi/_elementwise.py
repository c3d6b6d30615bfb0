"""Functions of single entries. Each is NumPy's on the values, and one call into CasADi on whole columns."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import casadi as ca
import numpy as np

from anydiff_casadi._array import SXArray, constant, derived, operand, unchanged
from anydiff_casadi._shapes import broadcast_to, moved
from anydiff_casadi._trace import HASTE, join

Formula = Callable[..., Any]


def _unary(op: int) -> Formula:
    return functools.partial(ca.SX.unary, op)  # It takes a tenth of the time of `ca.sin` and the like.


def _binary(op: int) -> Formula:
    return functools.partial(ca.SX.binary, op)


_add, _subtract, _multiply, _divide = map(_binary, (ca.OP_ADD, ca.OP_SUB, ca.OP_MUL, ca.OP_DIV))
_less, _less_equal, _equal = map(_binary, (ca.OP_LT, ca.OP_LE, ca.OP_EQ))
_and, _or, _if, _pow = map(_binary, (ca.OP_AND, ca.OP_OR, ca.OP_IF_ELSE_ZERO, ca.OP_POW))
_not, _floor, _ceil = map(_unary, (ca.OP_NOT, ca.OP_FLOOR, ca.OP_CEIL))
_ZERO, _HALF, _ONE, _TWO, _INFINITY = map(ca.SX, (0.0, 0.5, 1.0, 2.0, math.inf))
_BITS = 53
"""Those of an integer that a double holds."""
_OVERFLOWING = (np.add, np.subtract, np.multiply, np.negative, np.pow, np.left_shift, np.invert)
_PYTHON = {"b": bool, "i": int, "u": int, "f": float, "c": complex}


def _select(condition: Any, a: Any, b: Any) -> Any:
    """Neither the value nor any derivative of the operand that is not taken gets through, even as NaN."""
    return _add(_if(condition, a), _if(_not(condition), b))


def _is_number(a: Any) -> Any:
    """Not `a == a`, which CasADi takes for true."""
    return _less_equal(a, _INFINITY)


def _is_equal(a: Any, b: Any) -> Any:
    is_same = _equal(a, b)
    return is_same if a.is_constant() or b.is_constant() else _and(is_same, _is_number(a))


def _extreme(a: Any, b: Any, if_less: Any, if_greater: Any) -> Any:
    """The mean shares the derivative at a tie, and passes on NaN, which CasADi's `fmax` drops."""
    is_less, is_greater = _less(a, b), _less(b, a)
    mean = _if(_not(_or(is_less, is_greater)), _add(_multiply(_HALF, a), _multiply(_HALF, b)))
    return _add(_add(_if(is_less, if_less), _if(is_greater, if_greater)), mean)


def _remainder(a: Any, b: Any) -> Any:
    rest = ca.SX.binary(ca.OP_FMOD, a, b)
    return _add(rest, _if(_less(_multiply(rest, ca.SX.unary(ca.OP_SIGN, b)), _ZERO), b))


def _quotient(a: Any, b: Any) -> Any:
    """CasADi takes anything over a constant zero for plus infinity."""
    if not b.has_zeros():
        return _divide(a, b)
    is_zero = _equal(b, _ZERO)
    return _select(is_zero, _multiply(a, _INFINITY), _divide(a, b))


_ARITHMETIC = (_add, _subtract, _multiply, _quotient)


def _power(a: Any, b: Any) -> Any:
    if b.is_constant():
        return _pow(a, b)
    if haste := HASTE.get():
        haste.is_used = True
        return _pow(a, b)
    # At a base of zero, the slopes `b * a ** (b - 1)` and `log(a) * a ** b` would be zero times infinity.
    # There, all exponents between two integers give the same results, and the middle one has no derivative.
    is_zero, middle = _equal(a, _ZERO), _multiply(_HALF, _add(_floor(b), _ceil(b)))
    return _select(is_zero, _pow(_if(_and(is_zero, b), a), middle), _pow(_add(a, is_zero), b))


def _truncated(a: Any) -> Any:
    return _select(_less(a, _ZERO), _ceil(a), _floor(a))


def _wrapped(a: Any, dtype: Any, function: Any) -> Any:
    """A whole number as `dtype` holds it. A product that a double cannot hold exactly becomes NaN."""
    if dtype.kind == "b":
        return _or(a, _ZERO)
    if function in (np.multiply, np.pow, np.left_shift):
        a = _add(a, _if(_less(ca.SX(2.0**_BITS), ca.SX.unary(ca.OP_FABS, a)), ca.SX(math.nan)))
    if dtype.itemsize == 8:
        return a
    least = ca.SX(float(np.iinfo(dtype).min))
    return _add(_remainder(_subtract(a, least), ca.SX(256.0**dtype.itemsize)), least)


def _common_bits(a: Any, b: Any) -> Any:
    """`a & b` for integers, in two's complement. The zeros of a constant cost nothing."""
    total = _if(_and(_less(a, _ZERO), _less(b, _ZERO)), ca.SX(-(2.0**_BITS)))
    for weight in map(ca.SX, 2.0 ** np.arange(_BITS)):
        first, second = (ca.SX.binary(ca.OP_FMOD, _floor(_divide(c, weight)), _TWO) for c in (a, b))
        total = _add(total, _if(first, _if(second, weight)))
    return total


def _example(a: SXArray) -> Any:
    """What stands for `a` when NumPy works out a dtype."""
    return _PYTHON[a.dtype.kind](1) if a.weak_type else np.ones((), a.dtype)


def elementwise(function: Callable[..., Any], formula: Formula, *, is_step: bool = False) -> Formula:
    """NumPy's `function` as a `formula` of columns. It `is_step` if its derivative is zero."""

    def apply(*given: Any) -> SXArray:
        arrays = [operand(a) for a in given]
        trace = join([a.trace for a in arrays])
        if any(a.value is None for a in arrays):
            with np.errstate(all="ignore"):
                value, dtype = None, np.asarray(function(*map(_example, arrays))).dtype
            shape = np.broadcast_shapes(*{a.shape for a in arrays})
        else:
            value = np.asarray(function(*[a.value.item() if a.weak_type else a.value for a in arrays]))
            shape, dtype = value.shape, value.dtype
        if trace is None or 0 in shape or (value is not None and (is_step or dtype.kind == "b")):
            result = constant(np.zeros(shape, dtype) if value is None else value)
        else:
            trace.spend(math.prod(shape))
            if formula not in _ARITHMETIC and (haste := HASTE.get()):
                haste.hides_nan |= haste.has_differentiated
            spread = [a if a.size == 1 else broadcast_to(a, shape) for a in arrays]
            if dtype.kind in "biu" and function in _OVERFLOWING:
                result = derived(
                    shape, dtype, value, lambda *sx: _wrapped(formula(*sx), dtype, function), *spread
                )
            else:
                result = derived(shape, dtype, value, formula, *spread)
            result.is_differentiated &= not is_step
        result.weak_type = dtype.kind != "b" and all(a.weak_type for a in arrays)
        return result

    return apply


_chosen = elementwise(np.where, _select)


def where(condition: Any, a: Any, b: Any, /) -> Any:
    condition, a, b = operand(condition), operand(a), operand(b)
    if condition.value is None:
        return _chosen(condition, a, b)
    dtype = np.result_type(_example(a), _example(b))
    return moved(functools.partial(np.where, condition.value), astype(a, dtype), astype(b, dtype))


def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Any:
    x, dtype = operand(x), np.dtype(dtype)
    if dtype == x.dtype and not x.weak_type:
        return x
    if x.value is not None:
        return derived(x.shape, dtype, x.value.astype(dtype), unchanged, x)
    if dtype.kind == "b":
        return FUNCTIONS["not_equal"](x, 0)
    if dtype.kind not in "iu":
        return derived(x.shape, dtype, None, unchanged, x)
    whole = _truncated if x.dtype.kind == "f" else unchanged
    return derived(x.shape, dtype, None, lambda sx: _wrapped(whole(sx), dtype, None), x)


def _bitwise(name: str, *formulas: Formula) -> Formula:
    on_booleans, on_integers = (elementwise(getattr(np, name), formula) for formula in formulas)
    return lambda *given: (on_booleans if all(operand(a).dtype.kind == "b" for a in given) else on_integers)(
        *given
    )


_SAME_NAME = "sqrt exp expm1 log log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
_FORMULAS: dict[str, Formula] = {
    **{name: _unary(getattr(ca, f"OP_{name.upper()}")) for name in _SAME_NAME.split()},
    "negative": _unary(ca.OP_NEG),
    "abs": _unary(ca.OP_FABS),
    "add": _add,
    "subtract": _subtract,
    "multiply": _multiply,
    "divide": _quotient,
    "pow": _power,
    "remainder": _remainder,
    "atan2": _binary(ca.OP_ATAN2),
    "maximum": lambda a, b: _extreme(a, b, b, a),
    "minimum": lambda a, b: _extreme(a, b, a, b),
}
_STEPS: dict[str, Formula] = {
    "floor": _floor,
    "ceil": _ceil,
    "sign": _unary(ca.OP_SIGN),
    "bitwise_left_shift": lambda a, b: _multiply(a, _pow(_TWO, b)),
    "bitwise_right_shift": lambda a, b: _floor(_divide(a, _pow(_TWO, b))),
    "isnan": lambda a: _not(_is_number(a)),
    "equal": _is_equal,
    "not_equal": lambda a, b: _not(_is_equal(a, b)),
    "less": _less,
    "less_equal": _less_equal,
    "greater": lambda a, b: _less(b, a),
    "greater_equal": lambda a, b: _less_equal(b, a),
}
_BITWISE: dict[str, tuple[Formula, Formula]] = {
    "bitwise_and": (_and, _common_bits),
    "bitwise_or": (_or, lambda a, b: _subtract(_add(a, b), _common_bits(a, b))),
    "bitwise_xor": (
        _binary(ca.OP_NE),
        lambda a, b: _subtract(_add(a, b), _multiply(_TWO, _common_bits(a, b))),
    ),
    "bitwise_invert": (_not, lambda a: _subtract(-_ONE, a)),
}
FUNCTIONS: dict[str, Formula] = {
    **{name: elementwise(getattr(np, name), formula) for name, formula in _FORMULAS.items()},
    **{name: elementwise(getattr(np, name), formula, is_step=True) for name, formula in _STEPS.items()},
    **{name: _bitwise(name, *formulas) for name, formulas in _BITWISE.items()},
    "where": where,
    "astype": astype,
}
