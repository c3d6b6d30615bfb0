"""`BSpline`, with knots `t`, coefficients `c` and degree `k`, and the functions that make or evaluate one."""

from __future__ import annotations

from typing import Any

import numpy as np

from anydiff._numpy.functions.splines.shared import (
    MODULE,
    column,
    double,
    evaluated,
    if_ascending,
    periodic_integral,
    picked,
    plain,
    plain_knots,
    read,
    rule,
    scipy,
    solved,
    write,
)
from anydiff._numpy.table import add
from anydiff._numpy.trace import refuse
from anydiff._numpy.values import concrete, known

_NAMED_ENDS = {"clamped": [(1, 0.0)], "natural": [(2, 0.0)]}


def interval(t: Any, k: int, x: Any) -> Any:
    """The last knot at or before each point, within the base interval."""
    return np.clip(np.searchsorted(t, x, "right") - 1, k, len(t) - k - 2)


def basis(t: Any, k: int, x: Any, at: Any, nu: int = 0) -> Any:
    """For each point, a row of the derivatives `nu` of the basis functions from `at - k` to `at` (de Boor)."""
    if nu > k:
        return np.zeros((len(x), k + 1))
    near, x, none = picked(t, at[:, None] + np.arange(1 - k, k + 1)), x[:, None], np.zeros((len(x), 1))
    values = none + 1
    for degree in range(1, k + 1):
        left, right = near[:, k - degree : k], near[:, k : k + degree]
        shares = values / np.where(right > left, right - left, np.inf)
        falling, rising = (right - x, x - left) if degree <= k - nu else (-degree, degree)
        values = np.concatenate([shares * falling, none], 1) + np.concatenate([none, shares * rising], 1)
    return values


def _at(t: Any, c: Any, k: int, x: Any, nu: int = 0) -> Any:
    at = interval(t, k, x)
    near = picked(c, at[:, None] + np.arange(-k, 1))
    return np.sum(column(basis(t, k, x, at, nu), near.ndim) * near, 1)


def _parts(spline: Any) -> tuple[Any, Any, int]:
    return read(spline, "t"), read(spline, "c"), spline.k


@rule("BSpline.__init__")
def initialize(self: Any, t: Any, c: Any, k: int, extrapolate: Any = True, axis: int = 0) -> None:
    t, c = double(t), double(c)
    scipy("BSpline").__init__(self, plain_knots(t), plain(c), concrete(k), extrapolate, axis)
    write(self, t=t, c=np.moveaxis(c, self.axis, 0))


@rule("BSpline.__call__")
def call(self: Any, x: Any, nu: int = 0, extrapolate: Any = None) -> Any:
    if nu < 0:
        raise ValueError("Order of derivative cannot be negative")
    t, c, k = _parts(self)
    return evaluated(self, x, extrapolate, (t[k], t[-k - 1]), lambda points: _at(t, c, k, points, nu))


@rule("BSpline.derivative")
def derivative(self: Any, nu: int = 1) -> Any:
    t, c, k = _parts(self)
    if nu > k:
        raise ValueError(f"Order of derivative (n = {nu}) must be <= order of spline (k = {k})")
    c = c[: len(t) - k - 1]
    for _ in range(nu):
        t, c, k = t[1:-1], k * (c[1:] - c[:-1]) / column(t[k + 1 : -1] - t[1 : -k - 1], c.ndim), k - 1
    for _ in range(-nu):
        areas = np.cumsum(c * column(t[k + 1 :] - t[: -k - 1], c.ndim), 0) / (k + 1)
        t, c, k = (
            np.concatenate([t[:1], t, t[-1:]]),
            np.concatenate([np.zeros((1, *c.shape[1:])), areas]),
            k + 1,
        )
    # FITPACK has as many coefficients as knots.
    c = np.concatenate([c, np.broadcast_to(c[-1] if nu < 0 else 0.0, (k + 1, *c.shape[1:]))])
    extrapolate = False if nu < 0 and self.extrapolate == "periodic" else self.extrapolate
    return write(self.construct_fast(plain_knots(t), plain(c), k, extrapolate, self.axis), t=t, c=c)


@rule("BSpline.antiderivative")
def antiderivative(self: Any, nu: int = 1) -> Any:
    return derivative(self, -nu)


@rule("BSpline.integrate")
def integrate(self: Any, a: Any, b: Any, extrapolate: Any = None) -> Any:
    extrapolate = self.extrapolate if extrapolate is None else extrapolate
    primitive, (t, _, k) = antiderivative(self), _parts(self)
    ends = t[k], t[-k - 1]
    if extrapolate == "periodic":
        return periodic_integral(lambda x: call(primitive, x, 0, True), ends, a, b)
    if not extrapolate:
        a, b = np.clip(a, *ends), np.clip(b, *ends)
    return call(primitive, b, 0, True) - call(primitive, a, 0, True)


@rule("splev")
@rule("_fitpack_impl.splev")
def splev(x: Any, tck: Any, der: int = 0, ext: int = 0) -> Any:
    t, c, k = _parts(tck) if isinstance(tck, scipy("BSpline")) else tck
    if isinstance(c, list) and np.ndim(c[0]):  # A curve has coefficients for each coordinate.
        return [splev(x, (t, each, k), der, ext) for each in c]
    x, t, c = double(x), double(t), double(c)
    if not 0 <= der <= k or ext not in range(4):
        raise ValueError(f"there is no der={der} or no ext={ext} for this spline")
    points, ends = x.reshape(-1), (t[k], t[-k - 1])
    is_outside = (points < ends[0]) | (points > ends[1])
    if ext == 2 and is_outside.any():
        raise ValueError("Found x value not in the domain")
    y = _at(t, c, k, np.clip(points, *ends) if ext == 3 and not der else points, der)
    return (np.where(is_outside, 0, y) if ext == 1 else y).reshape(x.shape)


def _default_knots(x: Any, k: int, bc_type: Any, has_conditions: bool) -> Any:
    if k == 0:
        return np.concatenate([x, x[-1:]])
    middles = (x[1:] + x[:-1]) / 2
    if bc_type == "periodic" and k > 1:
        period = x[:-1] if k % 2 else np.concatenate([x[:1], middles[:-1]])
        turns, places = np.divmod(np.arange(-k, len(x) + k), len(period))
        return picked(period, places) + turns * (x[-1] - x[0])
    skipped = 1 if has_conditions else (k + 1) // 2
    inner = (x if k % 2 or has_conditions else middles)[skipped:-skipped]
    return np.concatenate([np.repeat(x[:1], k + 1), inner, np.repeat(x[-1:], k + 1)])


def _conditions(bc_type: Any) -> list[tuple[int, int, Any]]:
    """Each as the index of its point, the order of a derivative, and its value."""
    if bc_type is None or (isinstance(bc_type, str) and bc_type not in _NAMED_ENDS):
        return []
    ends = (bc_type, bc_type) if isinstance(bc_type, str) else bc_type
    given = [_NAMED_ENDS[end] if isinstance(end, str) else end or () for end in ends]
    return [(index, nu, value) for index, end in zip((0, -1), given, strict=True) for nu, value in end]


def interpolating(x: Any, y: Any, k: int, t: Any = None, bc_type: Any = None) -> tuple[Any, Any]:
    """The knots and the coefficients of the spline through `y`, along its first axis."""
    conditions, n = _conditions(bc_type), len(x)
    if t is not None:
        at = concrete(interval(t, k, x))
    else:
        t, even = _default_knots(x, k, bc_type, bool(conditions)), np.arange(n, dtype=float)
        if k < 2 and not conditions:
            return t, y
        # Any points lie among their default knots in the same order.
        at = interval(_default_knots(even, k, bc_type, bool(conditions)), k, even)
    terms: list[tuple[Any, Any, Any]] = [(np.arange(n), at, basis(t, k, x, at))]
    sides = [y]

    def add_term(index: int, nu: int, sign: int) -> None:
        """A derivative at one end, in the equation whose right side was added last."""
        terms.append(([n + len(sides) - 2], at[[index]], sign * basis(t, k, x[[index]], at[[index]], nu)))

    for index, nu, value in conditions:
        sides.append(np.broadcast_to(double(value), (1, *y.shape[1:])))
        add_term(index, nu, 1)
    for nu in range(1, k if bc_type == "periodic" else 0):
        sides.append(np.zeros((1, *y.shape[1:])))
        add_term(0, nu, 1)
        add_term(-1, nu, -1)
    rows, lasts, values = map(np.concatenate, zip(*terms, strict=True))
    columns = lasts[:, None] + np.arange(-k, 1)
    return t, solved(np.repeat(rows, k + 1), columns.ravel(), values.reshape(-1), np.concatenate(sides))


@rule("make_interp_spline")
def make_interp_spline(
    x: Any, y: Any, k: int = 3, t: Any = None, bc_type: Any = None, axis: int = 0, check_finite: bool = True
) -> Any:
    x, y, k, t = double(x), double(y), concrete(k), None if t is None else double(t)
    # Knots that are given must fit the points, so both need their values.
    points, knots = (plain_knots(x), None) if t is None else concrete((x, t))
    spline = scipy("make_interp_spline")(points, plain(y), k, knots, known(bc_type), axis, check_finite)
    t, c = interpolating(if_ascending(x), np.moveaxis(y, axis, 0), k, t, bc_type)
    return write(spline, t=t, c=c)


@rule("splrep")
def splrep(x: Any, y: Any, w: Any = None, xb: Any = None, xe: Any = None, k: int = 3, **options: Any) -> Any:
    if any(value is not None for value in (w, xb, xe, options.pop("t", None))) or any(options.values()):
        refuse(
            "scipy.interpolate.splrep with weights, ends or smoothing",
            hint="Interpolate with s=0, or fit a BSpline's coefficients by `lstsq`.",
        )
    x, y = double(x), double(y)
    scipy("splrep")(plain_knots(x), plain(y), k=k, **options)  # Raises if they do not fit.
    t, c = interpolating(if_ascending(x), y, k)
    return t, np.concatenate([c, np.zeros(k + 1)]), k


add(MODULE, "interp1d.__call__ UnivariateSpline.__call__", None, "source", compiles=False)
