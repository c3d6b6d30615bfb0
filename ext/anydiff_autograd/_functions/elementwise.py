"""Functions of single elements."""

from __future__ import annotations

from typing import Any

import autograd.numpy as anp
import numpy as np

from anydiff.extend import Array
from anydiff_autograd import _operations as ops
from anydiff_autograd._functions.creation import asarray
from anydiff_autograd._internals import getval


def _nonzero(x: Array) -> Array:
    return ops.select(getval(x) == 0, 1, x)


acosh = ops.elementwise(np.arccosh, lambda y, x: 1 / (anp.sqrt(x - 1) * anp.sqrt(x + 1)))
cbrt = ops.elementwise(np.cbrt, lambda y, x: 1 / (3 * y * y))
tanh = ops.elementwise(np.tanh, lambda y, x: (1 - y) * (1 + y))
hypot = ops.elementwise(np.hypot, lambda y, a, b: a / _nonzero(y), lambda y, a, b: b / _nonzero(y))
fmod = ops.elementwise(np.fmod, lambda y, a, b: np.ones_like(getval(y)), lambda y, a, b: -anp.trunc(a / b))
nextafter = ops.elementwise(
    np.nextafter, lambda y, *_: np.ones_like(getval(y)), lambda y, *_: ops.zeros_like(y)
)
positive = asarray


def sinc(x: Any, /) -> Array:
    x = np.pi * asarray(x)
    small = np.abs(getval(x)) < 0.03  # Here the quotient's derivatives cancel badly, and the series is exact.
    near, far = ops.select(small, x, 0) ** 2, ops.select(small, 1, x)
    series = 1 - near / 6 * (1 - near / 20 * (1 - near / 42 * (1 - near / 72)))
    return ops.select(small, series, anp.sin(far) / far)


def sign(x: Any, /) -> Array:
    x = asarray(x)
    return x / _nonzero(anp.abs(x)) if ops.is_complex(x) else np.sign(getval(x))


def copysign(a: Any, b: Any, /) -> Array:
    flipped = np.signbit(getval(a)) != np.signbit(getval(b))
    return ops.select(flipped, -a, a)


def where(condition: Any, /, *branches: Any) -> Array:
    if not branches:
        return np.nonzero(getval(condition))
    return ops.select(
        getval(condition), *(asarray(b) if isinstance(b, (list, tuple)) else b for b in branches)
    )


def clip(x: Any, /, min: Any = None, max: Any = None) -> Array:
    x = asarray(x)
    x = x if min is None else anp.maximum(x, min)
    return x if max is None else anp.minimum(x, max)


def nan_to_num(x: Any, /, **replacements: Any) -> Array:
    return ops.select(np.isfinite(getval(x)), x, np.nan_to_num(getval(x), **replacements))
