"""`PPoly`, whose methods the cubic splines inherit. Its coefficients start from the highest power."""

from __future__ import annotations

from typing import Any

import numpy as np

from anydiff._numpy.functions.shared import held
from anydiff._numpy.functions.splines.shared import (
    column,
    double,
    evaluated,
    periodic_integral,
    picked,
    plain,
    plain_knots,
    read,
    rule,
    scipy,
    write,
)
from anydiff._numpy.trace import refuse


def _parts(spline: Any) -> tuple[Any, Any]:
    if not isinstance(spline, scipy("PPoly")):
        refuse(f"scipy.interpolate.{type(spline).__name__}", hint="Convert it to a PPoly first.")
    return read(spline, "c"), read(spline, "x")


def _like(spline: Any, c: Any, extrapolate: Any) -> Any:
    x = read(spline, "x")
    return write(spline.construct_fast(plain(c), plain_knots(x), extrapolate, spline.axis), c=c, x=x)


def _horner(c: Any, offsets: Any) -> Any:
    total, offsets = c[0], column(offsets, c.ndim - 1)
    for coefficient in c[1:]:
        total = total * offsets + coefficient
    return total


def _at(c: Any, knots: Any, x: Any) -> Any:
    sign = np.sign(held(knots[-1] - knots[0]))  # They may descend.
    piece = (
        np.searchsorted(sign * knots[1:-1], sign * x, "right") if len(knots) > 2 else np.zeros(len(x), int)
    )
    return _horner(np.swapaxes(picked(np.swapaxes(c, 0, 1), piece), 0, 1), x - picked(knots, piece))


def _derived(c: Any, knots: Any, nu: int) -> Any:
    """The coefficients of a derivative, or of an antiderivative if `nu` is negative."""
    for _ in range(nu):
        c = (
            c[:-1] * column(np.arange(len(c) - 1.0, 0, -1), c.ndim)
            if len(c) > 1
            else np.zeros(c.shape, c.dtype)
        )
    for _ in range(-nu):
        c = c / column(np.arange(len(c), 0.0, -1), c.ndim)
        widths = np.diff(knots)
        areas = _horner(c, widths) * column(widths, c.ndim - 1)
        before = np.concatenate([np.zeros((1, *areas.shape[1:])), np.cumsum(areas[:-1], 0)])
        c = np.concatenate([c, before[None]])
    return c


@rule("PPoly.__init__")
def initialize(self: Any, c: Any, x: Any, extrapolate: Any = None, axis: int = 0) -> None:
    c, x = double(c), double(x)
    scipy("PPoly").__init__(self, plain(c), plain_knots(x), extrapolate, axis)
    write(self, c=np.moveaxis(c, (axis, axis + 1), (0, 1)), x=x)


@rule("PPoly.__call__")
def call(self: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    if nu < 0:
        raise ValueError("Order of derivative cannot be negative")
    c, knots = _parts(self)
    c = _derived(c, knots, nu)
    return evaluated(self, x, extrapolate, (knots[0], knots[-1]), lambda points: _at(c, knots, points))


@rule("PPoly.derivative")
def derivative(self: Any, nu: int = 1) -> Any:
    stops_repeating = nu < 0 and self.extrapolate == "periodic"
    return _like(self, _derived(*_parts(self), nu), False if stops_repeating else self.extrapolate)


@rule("PPoly.antiderivative")
def antiderivative(self: Any, nu: int = 1) -> Any:
    return derivative(self, -nu)


@rule("PPoly.integrate")
def integrate(self: Any, a: Any, b: Any, extrapolate: Any = None) -> Any:
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    primitive, knots = antiderivative(self), read(self, "x")
    if extrapolate == "periodic":
        return periodic_integral(lambda x: call(primitive, x, 0, True), (knots[0], knots[-1]), a, b)
    return call(primitive, b, 0, extrapolate) - call(primitive, a, 0, extrapolate)
