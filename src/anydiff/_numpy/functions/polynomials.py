"""Polynomials."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from anydiff._numpy.escapes import touch
from anydiff._numpy.functions.numerics import convolve
from anydiff._numpy.proxy import Proxy
from anydiff._numpy.table import add, rule
from anydiff._numpy.trace import refuse
from anydiff._numpy.values import array, concrete, inexact


@rule("polyval")
def polyval(p: Any, x: Any) -> Any:
    p, x = array(p), array(x)
    y = np.zeros(x.shape, x.dtype)
    for coefficient in p:
        y = y * x + coefficient
    return y


@rule("polymul")
def polymul(a1: Any, a2: Any) -> Any:
    """NumPy drops leading zeros. Traced ones stay here, as their derivatives need not be zero."""
    return convolve(*[a if type(a) is Proxy else np.poly1d(a).coeffs for a in map(array, (a1, a2))])


@rule("poly1d.__init__")
def poly1d(self: Any, c_or_r: Any, r: bool = False, variable: Any = None) -> None:
    """Leading zeros stay, as in `polymul`."""
    np.poly1d.__init__(self, [1.0], variable=variable)
    factors = (
        [np.array([1.0]), *[array([1.0, -root]) for root in c_or_r]] if r else [np.atleast_1d(array(c_or_r))]
    )
    touch(self)._coeffs = functools.reduce(np.convolve, factors)


add("numpy.polynomial.polyutils", "trimseq", lambda seq: seq)


@rule("roots", compiles=False)
def roots(p: Any) -> Any:
    p = inexact(p)
    if p[0] == 0:
        refuse("numpy.roots", "has no derivative where the leading coefficient is zero")
    values = np.linalg.eigvals(np.vstack([-p[1:] / p[0], np.eye(len(p) - 2, len(p) - 1, dtype=p.dtype)]))
    return values.astype(np.roots(concrete(p)).dtype)
