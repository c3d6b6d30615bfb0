"""Comparing whole arrays, which is also how a function looks into its cache."""

from __future__ import annotations

from typing import Any

import numpy as np

from anydiff._numpy import refusals
from anydiff._numpy.functions.ufuncs import is_repeat
from anydiff._numpy.proxy import Proxy
from anydiff._numpy.table import rule
from anydiff._numpy.values import array, operand, trace_of


@rule("array_equal")
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    a, b = array(a1), array(a2)
    return a.shape == b.shape and np.all((a == b) | (np.isnan(a) & np.isnan(b)) if equal_nan else a == b)


def _is_equal(a: Any, b: Any) -> Any:
    """Not by `==`, which would be taken for a look into a cache."""
    if np.iscomplexobj(a) or np.iscomplexobj(b):
        return _is_equal(np.real(a), np.real(b)) & _is_equal(np.imag(a), np.imag(b))
    return (a <= b) & (a >= b)


@rule("isclose")
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    a, b = operand(a), operand(b)
    with np.errstate(invalid="ignore"):
        is_close = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)
        is_close = is_close | _is_equal(a, b)
    return is_close | (np.isnan(a) & np.isnan(b)) if equal_nan else is_close


@rule("allclose")
def allclose(a: Any, b: Any, *tolerances: Any, **options: Any) -> Any:
    a, b = operand(a), operand(b)
    is_close: Any = np.all(isclose(a, b, *tolerances, **options))
    if type(is_close) is not Proxy and is_close and is_repeat(a, b):
        # Arguments are checked this way too, so it is a cache only if the result has no derivative.
        trace: Any = trace_of((a, b))
        trace.suspicion = trace.suspicion or refusals.unsupported(*refusals.CACHE_HIT)
    return is_close
