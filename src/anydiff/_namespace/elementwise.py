"""Functions of single entries.

Where a formula has two arms, each gets harmless arguments wherever the other is taken. Otherwise a zero
cotangent would meet an infinite slope there, and give NaN.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from anydiff._namespace.arguments import (
    REAL,
    XP,
    as_dtype,
    constant,
    inexact,
    inexact_pair,
    is_complex,
    kind,
    promoted,
    signs,
    unless,
)
from anydiff._protocol.arrays import Array

_SINC_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in range(6, -1, -1)]

# Operators


def _binary(apply: Callable[[Array, Array], Array]) -> Callable[..., Array]:
    return lambda xp, a, b, /: apply(*promoted(xp, a, b))


def _logical(apply: Callable[..., Array]) -> Callable[..., Array]:
    return lambda xp, *arrays: apply(*[as_dtype(xp, xp.asarray(a), xp.bool) for a in arrays])


add, subtract, multiply = _binary(operator.add), _binary(operator.sub), _binary(operator.mul)
equal, not_equal = _binary(operator.eq), _binary(operator.ne)
less, less_equal = _binary(operator.lt), _binary(operator.le)
greater, greater_equal = _binary(operator.gt), _binary(operator.ge)
bitwise_and, bitwise_or, bitwise_xor = _binary(operator.and_), _binary(operator.or_), _binary(operator.xor)
bitwise_left_shift, bitwise_right_shift = _binary(operator.lshift), _binary(operator.rshift)
logical_and, logical_or = _logical(operator.and_), _logical(operator.or_)
logical_xor, logical_not = _logical(operator.ne), _logical(operator.invert)


def bitwise_invert(xp: XP, x: Any, /) -> Array:
    return ~xp.asarray(x)


def positive(xp: XP, x: Any, /) -> Array:
    return xp.copy(x)


def negative(xp: XP, x: Any, /) -> Array:
    return -xp.asarray(x)


def divide(xp: XP, a: Any, b: Any, /) -> Array:
    a, b = inexact_pair(xp, a, b)
    return a / b


def reciprocal(xp: XP, x: Any, /) -> Array:
    return 1 / inexact(xp, x)


def square(xp: XP, x: Any, /) -> Array:
    x = xp.asarray(x)
    return x * x


def pow(xp: XP, a: Any, b: Any, /) -> Array:
    base, exponent = promoted(xp, a, b)
    return base ** (b if type(b) in (int, float) else exponent)  # A number has a faster kernel.


def floor_divide(xp: XP, a: Any, b: Any, /) -> Array:
    """Not `floor(a / b)`, since the quotient may round up to a whole number."""
    a, b = promoted(xp, a, b)
    whole = xp.round(xp.divide(a - xp.remainder(a, b), b))
    return as_dtype(xp, xp.where(b == 0, xp.floor(xp.divide(a, b)), whole), a.dtype)


def fmod(xp: XP, a: Any, b: Any, /) -> Array:
    a, b = promoted(xp, a, b)
    side = signs(xp, a < 0, a)
    return side * xp.remainder(side * a, xp.abs(b))


# Complex numbers


def real(xp: XP, x: Any, /) -> Array:
    x = xp.asarray(x)
    if is_complex(x):
        raise NotImplementedError("A namespace with complex dtypes must supply `real` and `imag`.")
    return x


def imag(xp: XP, x: Any, /) -> Array:
    return xp.zeros_like(real(xp, x))


def _from_parts(xp: XP, real_part: Array, imaginary_part: Array, like: Array) -> Array:
    return xp.astype(real_part, like.dtype) + 1j * xp.astype(imaginary_part, like.dtype)


def conj(xp: XP, x: Any, /) -> Array:
    x = xp.asarray(x)
    return _from_parts(xp, xp.real(x), -xp.imag(x), x) if is_complex(x) else x


def angle(xp: XP, x: Any, /) -> Array:
    x = inexact(xp, x)
    return xp.atan2(xp.imag(x), xp.real(x))


# Signs, and values that are not finite


def isnan(xp: XP, x: Any, /) -> Array:
    x = xp.asarray(x)
    return x != x


def isinf(xp: XP, x: Any, /) -> Array:
    x = inexact(xp, x)
    if is_complex(x):
        return xp.isinf(xp.real(x)) | xp.isinf(xp.imag(x))
    return (x == math.inf) | (x == -math.inf)


def isfinite(xp: XP, x: Any, /) -> Array:
    return ~(xp.isnan(x) | xp.isinf(x))


def nan_to_num(xp: XP, x: Any, /, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Array:
    x = xp.asarray(x)
    if is_complex(x):
        parts = [
            nan_to_num(xp, part(x), nan=nan, posinf=posinf, neginf=neginf) for part in (xp.real, xp.imag)
        ]
        return _from_parts(xp, parts[0], parts[1], x)
    if kind(x.dtype) < REAL:
        return xp.copy(x)
    largest = float(xp.finfo(x.dtype).max)
    value = unless(xp, xp.isnan(x), nan, x)
    value = unless(xp, x == math.inf, largest if posinf is None else posinf, value)
    return unless(xp, x == -math.inf, -largest if neginf is None else neginf, value)


def signbit(xp: XP, x: Any, /) -> Array:
    x = inexact(xp, x)
    return xp.atan2(x, constant(xp, -1, x)) < 0  # The angle tells -0.0 from 0.0.


def copysign(xp: XP, a: Any, b: Any, /) -> Array:
    a, b = inexact_pair(xp, a, b)
    return xp.where(xp.signbit(a) == xp.signbit(b), a, -a)


def abs(xp: XP, x: Any, /) -> Array:
    x = xp.asarray(x)
    if is_complex(x):
        return xp.hypot(xp.real(x), xp.imag(x))
    return unless(xp, x == 0, 0, xp.where(x < 0, -x, x))


def sign(xp: XP, x: Any, /) -> Array:
    x = xp.asarray(x)
    if is_complex(x):
        return x / xp.astype(unless(xp, x == 0, 1, xp.abs(x)), x.dtype)
    side = xp.astype(x > 0, x.dtype) - xp.astype(x < 0, x.dtype)
    return xp.where(xp.isnan(x), x, side)


# Rounding


def ceil(xp: XP, x: Any, /) -> Array:
    return -xp.floor(-xp.asarray(x))


def trunc(xp: XP, x: Any, /) -> Array:
    x = xp.asarray(x)
    return xp.where(x < 0, xp.ceil(x), xp.floor(x))


def round(xp: XP, x: Any, /, decimals: int = 0) -> Array:
    """Halves go to the even neighbour."""
    x = xp.asarray(x)
    if is_complex(x):
        return _from_parts(xp, xp.round(xp.real(x), decimals), xp.round(xp.imag(x), decimals), x)
    if decimals:
        return as_dtype(xp, xp.round(inexact(xp, x) * 10.0**decimals) / 10.0**decimals, x.dtype)
    if kind(x.dtype) < REAL:
        return xp.copy(x)
    below = xp.floor(x)
    fraction = x - unless(xp, xp.isinf(x), 0, below)
    is_odd = xp.floor(below / 2) * 2 != below
    return xp.where((fraction > 0.5) | ((fraction == 0.5) & is_odd), below + 1, below)


# Comparing


def _extreme(xp: XP, beats: Callable[[Array, Array], Array], a: Any, b: Any) -> Array:
    a, b = promoted(xp, a, b)
    best = xp.where(beats(a, b) | xp.isnan(a), a, b)
    if kind(a.dtype) < REAL:
        return best
    # Half the gap between tied arguments is zero, but it gives each half the derivative.
    is_decided = (a != b) | xp.isinf(a)
    return best + (unless(xp, is_decided, 0, a) - unless(xp, is_decided, 0, b)) / 2


def maximum(xp: XP, a: Any, b: Any, /) -> Array:
    return _extreme(xp, operator.gt, a, b)


def minimum(xp: XP, a: Any, b: Any, /) -> Array:
    return _extreme(xp, operator.lt, a, b)


def _without_nan(xp: XP, a: Any, b: Any) -> tuple[Array, Array]:
    a, b = promoted(xp, a, b)
    return xp.where(xp.isnan(a), b, a), xp.where(xp.isnan(b), a, b)


def fmax(xp: XP, a: Any, b: Any, /) -> Array:
    return xp.maximum(*_without_nan(xp, a, b))


def fmin(xp: XP, a: Any, b: Any, /) -> Array:
    return xp.minimum(*_without_nan(xp, a, b))


def clip(xp: XP, x: Any, /, min: Any = None, max: Any = None) -> Array:
    x = xp.asarray(x)
    x = x if min is None else xp.maximum(x, min)
    return x if max is None else xp.minimum(x, max)


def isclose(xp: XP, a: Any, b: Any, /, rtol: Any = 1e-5, atol: Any = 1e-8) -> Array:
    a, b = inexact_pair(xp, a, b)
    finite_b = unless(xp, ~xp.isfinite(b), 0, b)
    return ((xp.abs(a - finite_b) <= atol + rtol * xp.abs(finite_b)) & xp.isfinite(b)) | (a == b)


def allclose(xp: XP, a: Any, b: Any, /, rtol: Any = 1e-5, atol: Any = 1e-8) -> Array:
    return xp.all(xp.isclose(a, b, rtol, atol))


# Powers and logarithms


def cbrt(xp: XP, x: Any, /) -> Array:
    x = inexact(xp, x)
    side = signs(xp, x < 0, x)
    return side * (side * x) ** (1 / 3)


def hypot(xp: XP, a: Any, b: Any, /) -> Array:
    """Scaled by the longer side, so that no square overflows. Its slope at the origin is 0."""
    a, b = inexact_pair(xp, a, b)
    is_longer = (xp.abs(a) > xp.abs(b)) | xp.isinf(a)
    longer, shorter = xp.abs(xp.where(is_longer, a, b)), xp.where(is_longer, b, a)
    ratio = unless(xp, xp.isinf(longer), 0, shorter) / unless(xp, longer == 0, 1, longer)
    return longer * xp.sqrt(1 + ratio * ratio)


def exp2(xp: XP, x: Any, /) -> Array:
    return xp.pow(2.0, inexact(xp, x))


def log2(xp: XP, x: Any, /) -> Array:
    return xp.log(inexact(xp, x)) / math.log(2)


def log10(xp: XP, x: Any, /) -> Array:
    return xp.log(inexact(xp, x)) / math.log(10)


def logaddexp(xp: XP, a: Any, b: Any, /) -> Array:
    a, b = inexact_pair(xp, a, b)
    larger, smaller = xp.where(a > b, a, b), xp.where(a > b, b, a)
    return larger + xp.log1p(xp.exp(smaller - unless(xp, xp.isinf(a) & (a == b), 0, larger)))


def logaddexp2(xp: XP, a: Any, b: Any, /) -> Array:
    a, b = inexact_pair(xp, a, b)
    return xp.logaddexp(a * math.log(2), b * math.log(2)) / math.log(2)


# Trigonometric and hyperbolic functions


def deg2rad(xp: XP, x: Any, /) -> Array:
    return inexact(xp, x) * (math.pi / 180)


def rad2deg(xp: XP, x: Any, /) -> Array:
    return inexact(xp, x) * (180 / math.pi)


def sinc(xp: XP, x: Any, /) -> Array:
    """By its series near zero, where the derivatives of the quotient cancel."""
    y = math.pi * inexact(xp, x)
    is_small = xp.abs(y) < 0.25
    near, far = unless(xp, ~is_small, 0, y), unless(xp, is_small, 1, y)
    square = near * near
    series: Array = _SINC_SERIES[0]
    for coefficient in _SINC_SERIES[1:]:
        series = series * square + coefficient
    return xp.where(is_small, series, xp.sin(far) / far)


def tan(xp: XP, x: Any, /) -> Array:
    x = inexact(xp, x)
    return -1j * xp.tanh(1j * x) if is_complex(x) else xp.sin(x) / xp.cos(x)


def asin(xp: XP, x: Any, /) -> Array:
    x = inexact(xp, x)
    return -1j * xp.asinh(1j * x) if is_complex(x) else xp.atan2(x, xp.sqrt((1 - x) * (1 + x)))


def acos(xp: XP, x: Any, /) -> Array:
    x = inexact(xp, x)
    return math.pi / 2 - xp.asin(x) if is_complex(x) else xp.atan2(xp.sqrt((1 - x) * (1 + x)), x)


def atan(xp: XP, x: Any, /) -> Array:
    x = inexact(xp, x)
    return -1j * xp.atanh(1j * x) if is_complex(x) else xp.atan2(x, constant(xp, 1, x))


def sinh(xp: XP, x: Any, /) -> Array:
    x = inexact(xp, x)
    return (xp.expm1(x) - xp.expm1(-x)) / 2


def cosh(xp: XP, x: Any, /) -> Array:
    x = inexact(xp, x)
    return (xp.exp(x) + xp.exp(-x)) / 2


def _to_the_right(xp: XP, x: Any) -> tuple[Array, Array]:
    """A sign, and `x` times that, whose real part is not negative: all that an odd function needs."""
    x = inexact(xp, x)
    side = signs(xp, xp.real(x) < 0, x)
    return side, side * x


def tanh(xp: XP, x: Any, /) -> Array:
    side, x = _to_the_right(xp, x)
    # `expm1` keeps the value's digits near zero, and `exp` the slope's far from it.
    decay = xp.exp(-2 * x)
    return side * xp.where(xp.real(x) < 1, -xp.expm1(-2 * x), 1 - decay) / (1 + decay)


def asinh(xp: XP, x: Any, /) -> Array:
    side, x = _to_the_right(xp, x)
    is_small = xp.abs(x) < 2
    near, far = unless(xp, ~is_small, 0, x), unless(xp, is_small, 2, x)
    small = xp.log1p(near + near * near / (1 + xp.sqrt(1 + near * near)))
    large = xp.log(far) + xp.log1p(xp.sqrt(1 + (1 / far) ** 2))
    return side * xp.where(is_small, small, large)


def acosh(xp: XP, x: Any, /) -> Array:
    x = inexact(xp, x)
    return xp.log1p(x - 1 + xp.sqrt(x - 1) * xp.sqrt(x + 1))


def atanh(xp: XP, x: Any, /) -> Array:
    x = inexact(xp, x)
    return (xp.log1p(x) - xp.log1p(-x)) / 2
