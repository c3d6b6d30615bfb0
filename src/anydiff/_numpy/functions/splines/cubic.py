"""The cubic splines. Each chooses slopes at the knots, from the widths `h` and the secants `m` of the pieces."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._numpy.functions.shared import held
from anydiff._numpy.functions.splines.shared import (
    column,
    double,
    if_ascending,
    plain,
    plain_knots,
    rule,
    scipy,
    solved,
    write,
)
from anydiff._numpy.values import known

_NAMED_ENDS = {"clamped": (1, 0.0), "natural": (2, 0.0)}


def _build(self: Any, name: str, x: Any, y: Any, slopes: Callable[[Any, Any], Any], **options: Any) -> None:
    x, y = double(x), double(y)
    scipy(name).__init__(self, plain_knots(x), plain(y), **known(options))
    x, y = if_ascending(x), np.moveaxis(y, self.axis, 0)
    h = column(np.diff(x), y.ndim)
    m = (y[1:] - y[:-1]) / h
    s = slopes(h, m)
    left, right = s[:-1] - m, s[1:] - m
    write(self, c=np.stack([(left + right) / h**2, -(2 * left + right) / h, s[:-1], y[:-1]]), x=x)


@rule("CubicHermiteSpline.__init__")
def hermite(self: Any, x: Any, y: Any, dydx: Any, axis: int = 0, extrapolate: Any = None) -> None:
    def slopes(h: Any, m: Any) -> Any:
        return np.moveaxis(double(dydx), axis, 0)

    _build(self, "CubicHermiteSpline", x, y, slopes, dydx=dydx, axis=axis, extrapolate=extrapolate)


@rule("CubicSpline.__init__")
def smooth(
    self: Any, x: Any, y: Any, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
) -> None:
    ends = (bc_type, bc_type) if isinstance(bc_type, str) else bc_type
    slopes = _periodic if ends[0] == "periodic" else functools.partial(_with_ends, ends)
    _build(self, "CubicSpline", x, y, slopes, axis=axis, bc_type=bc_type, extrapolate=extrapolate)


def _joints(h0: Any, h1: Any, m0: Any, m1: Any) -> tuple[Any, Any]:
    """That second derivatives agree where two pieces meet: the factors of three slopes, and the right side."""
    return np.stack([h1, 2 * (h0 + h1), h0], 1).reshape(-1), 3 * (h1 * m0 + h0 * m1)


def _periodic(h: Any, m: Any) -> Any:
    factors, sides = _joints(np.roll(h, 1, 0), h, np.roll(m, 1, 0), m)
    rows = np.repeat(np.arange(len(h)), 3)
    s = solved(rows, (rows + np.tile([-1, 0, 1], len(h))) % len(h), factors, sides)
    return np.concatenate([s, s[:1]])


def _with_ends(ends: Any, h: Any, m: Any) -> Any:
    last = len(h)
    factors, sides = _joints(h[:-1], h[1:], m[:-1], m[1:])
    is_parabola = last == 2 and all(isinstance(end, str) and end == "not-a-knot" for end in ends)
    first, first_side = _end(ends[0], h.reshape(-1)[:2], m[:2], 1, is_parabola)
    final, final_side = _end(ends[1], h.reshape(-1)[:-3:-1], m[:-3:-1], -1, is_parabola)
    inner = np.repeat(np.arange(1, last), 3)
    rows = np.concatenate([[0, 0, last, last], inner])
    columns = np.concatenate([[0, 1, last, last - 1], inner + np.tile([-1, 0, 1], last - 1)])
    end_sides = [np.broadcast_to(side, (1, *m.shape[1:])) for side in (first_side, final_side)]
    values = np.concatenate([double([*first, *final]), factors])
    return solved(rows, columns, values, np.concatenate([end_sides[0], sides, end_sides[1]]))


def _end(condition: Any, h: Any, m: Any, inwards: int, is_parabola: bool) -> tuple[Any, Any]:
    """The factors of the outer slope and of the next, and the right side. The pieces count from that end."""
    if not isinstance(condition, str) or condition in _NAMED_ENDS:
        order, value = _NAMED_ENDS[condition] if isinstance(condition, str) else condition
        return (
            ((1, 0), double(value)) if order == 1 else ((2, 1), 3 * m[0] - inwards * double(value) * h[0] / 2)
        )
    if len(h) == 1:
        return (1, 0), m[0]
    if is_parabola:
        return (1, 1), 2 * m[0]
    span = h[0] + h[1]
    return (h[1], span), ((h[0] + 2 * span) * h[1] * m[0] + h[0] ** 2 * m[1]) / span


@rule("PchipInterpolator.__init__")
def monotone(self: Any, x: Any, y: Any, axis: int = 0, extrapolate: Any = None) -> None:
    _build(self, "PchipInterpolator", x, y, _harmonic, axis=axis, extrapolate=extrapolate)


def _harmonic(h: Any, m: Any) -> Any:
    """A weighted harmonic mean of the secants on both sides, or zero at an extremum."""
    if len(m) == 1:
        return np.concatenate([m, m])
    is_monotone = np.sign(m[:-1]) * np.sign(m[1:]) > 0
    before, after = 2 * h[1:] + h[:-1], h[1:] + 2 * h[:-1]
    inverses = before / np.where(is_monotone, m[:-1], 1) + after / np.where(is_monotone, m[1:], 1)
    inner = np.where(is_monotone, (before + after) / inverses, 0)
    first, final = _limited(h[:1], h[1:2], m[:1], m[1:2]), _limited(h[-1:], h[-2:-1], m[-1:], m[-2:-1])
    return np.concatenate([first, inner, final])


def _limited(h0: Any, h1: Any, m0: Any, m1: Any) -> Any:
    """The slope of the parabola through three points at an end, kept from making an overshoot."""
    slope = m0 + (m0 - m1) * h0 / (h0 + h1)
    is_steep = (np.sign(m0) != np.sign(m1)) & (abs(slope) > 3 * abs(m0))
    return np.where(np.sign(slope) != np.sign(m0), 0, np.where(is_steep, 3 * m0, slope))


@rule("Akima1DInterpolator.__init__")
def akima(
    self: Any, x: Any, y: Any, axis: int = 0, *, method: str = "akima", extrapolate: Any = None
) -> None:
    slopes = functools.partial(_weighted, method == "makima")
    _build(self, "Akima1DInterpolator", x, y, slopes, axis=axis, method=method, extrapolate=extrapolate)


def _weighted(is_modified: bool, h: Any, m: Any) -> Any:
    """A mean of the secants on both sides, each weighted by how much they change on the other side."""
    if len(m) == 1:
        return np.concatenate([m, m])
    for _ in range(2):
        m = np.concatenate([2 * m[:1] - m[1:2], m, 2 * m[-1:] - m[-2:-1]])
    changes = abs(m[1:] - m[:-1]) + (abs(m[1:] + m[:-1]) / 2 if is_modified else 0)
    total = changes[2:] + changes[:-2]
    is_defined = total > 1e-9 * np.max(held(total))
    mean = m[1:-2] + changes[:-2] / np.where(is_defined, total, 1) * (m[2:-1] - m[1:-2])
    return np.where(is_defined, mean, (m[3:] + m[:-3]) / 2)
