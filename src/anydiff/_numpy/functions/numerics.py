"""Interpolation, convolution, rounding, complex parts and other numerical helpers that NumPy has in C."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from anydiff._numpy.functions.axes import axes_of
from anydiff._numpy.functions.indexing import getitem
from anydiff._numpy.functions.shared import derived, held
from anydiff._numpy.functions.ufuncs import define
from anydiff._numpy.proxy import ARRAY, SCALAR, Proxy
from anydiff._numpy.table import rule
from anydiff._numpy.values import array, call, inexact, load, operand, result_type

# A kernel up to this long is applied as a sum of shifted slices; a longer one as a product with the windows.
_SHORT_KERNEL = 16


@rule("clip")
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    if (a_min is not None or a_max is not None) and (min is not None or max is not None):
        raise ValueError("both kinds of bounds")
    a, low, high = array(a), min if a_min is None else a_min, max if a_max is None else a_max
    # `where`, not `maximum`, which would halve the derivative at a point that lies on a bound.
    value = a
    if low is not None:
        value = np.where((a < (low := operand(low))) | np.isnan(low), low, a)
    if high is not None:
        floor = getattr(value, "is_constant", None) if value is not a else None
        value = np.where((value > (high := operand(high))) | np.isnan(high), high, value)
        if floor is not None and type(high) is not Proxy:
            value.is_constant = value.is_constant | floor
    if value is a or type(value) is not Proxy:
        return value.copy()[()]
    value.kind = ARRAY if value.ndim else SCALAR
    return value


@rule("round around")
def round_(a: Any, decimals: int = 0) -> Any:
    a = array(a)
    return (np.rint(a * 10.0**decimals) / 10.0**decimals).astype(a.dtype)


def _nextafter(a: Any, b: Any) -> Any:
    value = call("nextafter", held(a), held(b))
    return np.where(np.isfinite(a), value + (a - held(a)), value)


define("numpy", "nextafter", _nextafter)


@rule("nan_to_num")
def nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    a = array(x)
    value = derived.nan_to_num(a, nan=nan, posinf=posinf, neginf=neginf)
    if not copy:
        np.copyto(a, value)
    return value[()] if copy or not a.ndim else load(a)


@rule("sinc")
def sinc(x: Any) -> Any:
    return derived.sinc(x)[()]


@rule("gradient")
def gradient(f: Any, *spacings: Any, axis: Any = None, edge_order: int = 1) -> Any:
    """NumPy's own code changes formula for evenly spaced coordinates, which loses their derivatives."""
    f = inexact(f)
    axes = axes_of(f, axis)
    spacings = spacings * len(axes) if len(spacings) == 1 and not np.ndim(spacings[0]) else spacings
    results = []
    for along, spacing in zip(axes, spacings or (1.0,) * len(axes), strict=True):
        y = np.moveaxis(f, along, -1)
        if edge_order not in (1, 2) or y.shape[-1] <= edge_order:
            raise ValueError("too few points")
        h = (
            np.diff(inexact(spacing))
            if np.ndim(spacing)
            else np.broadcast_to(inexact(spacing), y.shape[-1] - 1)
        )
        slopes = (y[..., 1:] - y[..., :-1]) / h
        bends = (slopes[..., 1:] - slopes[..., :-1]) / (h[1:] + h[:-1])
        first, last = slopes[..., :1], slopes[..., -1:]
        if edge_order == 2:
            first, last = first - h[0] * bends[..., :1], last + h[-1] * bends[..., -1:]
        value = np.concatenate([first, slopes[..., :-1] + h[:-1] * bends, last], -1)
        results.append(np.moveaxis(value, -1, along).astype(f.dtype))
    return results[0] if len(results) == 1 else tuple(results)


@rule("unwrap")
def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Any:
    p = np.moveaxis(array(p), operator.index(axis), -1)
    steps, half = np.diff(p), period / 2
    wrapped = (steps + half) % period - half
    # A step of half a period keeps its sign.
    wrapped = np.where((wrapped == -half) & (steps > 0), half, wrapped)
    shifts = np.where(abs(steps) < (half if discont is None else discont), 0, wrapped - steps)
    unwrapped = np.concatenate([p[..., :1], p[..., 1:] + np.cumsum(shifts, -1)], -1)
    return np.moveaxis(unwrapped.astype(result_type(p, period)), -1, axis)


@rule("interp")
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    x, knots, values = array(x).astype(float), array(xp).astype(float), array(fp)
    if knots.ndim != 1 or knots.shape != values.shape:
        raise ValueError("fp and xp are not of the same length")
    if period is not None:
        x, order = x % abs(period), np.argsort(knots % abs(period))
        knots, values, left, right = getitem(knots % abs(period), order), getitem(values, order), None, None
        knots = np.concatenate([knots[-1:] - abs(period), knots, knots[:1] + abs(period)])
        values = np.concatenate([values[-1:], values, values[:1]])
    i = np.clip(np.searchsorted(knots, x, "right") - 1, 0, max(len(knots) - 2, 0))
    j = np.minimum(i + 1, len(knots) - 1)
    x0, x1, y0, y1 = getitem(knots, i), getitem(knots, j), getitem(values, i), getitem(values, j)
    has_width = x1 > x0
    inside = np.where(has_width, y0 + (y1 - y0) * (x - x0) / np.where(has_width, x1 - x0, 1), y1)
    inside = np.where(x < knots[0], values[0] if left is None else left, inside)
    return np.where(x > knots[-1], values[-1] if right is None else right, inside)[()]


@rule("convolve")
def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    signal, kernel = sorted((np.atleast_1d(array(a)), np.atleast_1d(array(v))), key=len, reverse=True)
    n = len(kernel)
    if signal.ndim != 1 or kernel.ndim != 1 or not n:
        raise ValueError("the operands must be vectors")
    before, after = {"full": (n - 1, n - 1), "same": (n // 2, (n - 1) // 2), "valid": (0, 0)}[mode]
    padded = np.concatenate([np.zeros(before, signal.dtype), signal, np.zeros(after, signal.dtype)])
    length = len(padded) - n + 1
    if n > _SHORT_KERNEL:
        return getitem(padded, np.arange(length)[:, None] + np.arange(n)[::-1]) @ kernel
    return sum(kernel[n - 1 - k] * padded[k : k + length] for k in range(n))


@rule("correlate")
def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v = array(a), array(v)
    if len(a) < len(v):
        return np.conj(correlate(v, a, mode))[::-1]
    return convolve(a, np.conj(v)[::-1], mode)


@rule("real")
def real(val: Any) -> Any:
    a = array(val)
    return a if a.dtype.kind != "c" else call("real", a)


@rule("imag")
def imag(val: Any) -> Any:
    a = array(val)
    return np.zeros(a.shape, a.dtype)[()] if a.dtype.kind != "c" else call("imag", a)


@rule("angle")
def angle(z: Any, deg: bool = False) -> Any:
    return np.arctan2(np.imag(z), np.real(z)) * (180 / math.pi if deg else 1)
