"""What the splines share: their stored arrays, their domain, and the systems that give their coefficients."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._numpy.escapes import touch
from anydiff._numpy.functions.indexing import getitem, scatter_add
from anydiff._numpy.functions.shared import peek
from anydiff._numpy.functions.sparse import solvers, storage
from anydiff._numpy.functions.systems import FEW_UNKNOWNS
from anydiff._numpy.proxy import Proxy
from anydiff._numpy.table import add
from anydiff._numpy.values import array, lift, load, result

MODULE = "scipy.interpolate"


def scipy(name: str) -> Any:
    return getattr(sys.modules[MODULE], name)


def rule(name: str) -> Callable[[Any], Any]:
    def register(function: Any) -> Any:
        add(MODULE, name, function, on_holders=True)
        return function

    return register


def _place(spline: Any, name: str) -> tuple[Any, str]:
    """Where the attribute is kept, which differs between SciPy's versions."""
    holder = getattr(spline, "_delegate_to", spline)
    return holder, f"_{name}" if hasattr(holder, f"_{name}") else name


def read(spline: Any, name: str) -> Any:
    return load(getattr(*_place(spline, name)))


def write(spline: Any, **arrays: Any) -> Any:
    for name, value in arrays.items():
        holder, attribute = _place(spline, name)
        setattr(touch(holder), attribute, value)
    return spline


def double(a: Any) -> Any:
    """A copy at the precision that SciPy's splines compute in."""
    a = array(a)
    return a.astype(complex if a.dtype.kind == "c" else float)


def plain(a: Any) -> Any:
    """Its values, or zeros if they are not known."""
    known = peek(a)
    return np.zeros(a.shape, a.dtype) if known is None else known


def plain_knots(x: Any) -> Any:
    """Their values, or evenly spaced ones if they are not known."""
    known = peek(x)
    return np.arange(x.size, dtype=float).reshape(x.shape) if known is None else known


def if_ascending(x: Any) -> Any:
    """`x`, or NaN where SciPy could not check it."""
    if type(x) is not Proxy or not x.is_abstract:
        return x
    return x * np.where(np.all(x[1:] > x[:-1]), 1.0, np.nan)


def column(a: Any, ndim: int) -> Any:
    """`a` with axes of length one added at the end, up to `ndim`."""
    return np.reshape(a, np.shape(a) + (1,) * (ndim - np.ndim(a)))


def picked(a: Any, indices: Any) -> Any:
    """`a[indices]`, without the operations that a compiled program spends on checking the bounds."""
    if type(indices) is not Proxy:
        return getitem(a, indices)
    trace = indices.tracing
    rows = trace.xp.take(lift(trace, a), indices.reshape(-1).native, axis=0)
    return result(trace, rows).reshape(indices.shape + a.shape[1:])


def evaluated(spline: Any, x: Any, extrapolate: Any, ends: tuple[Any, Any], formula: Any) -> Any:
    """`formula` of the vector of query points, with the domain and the axes that SciPy gives a call."""
    x, (start, end) = double(x), ends
    points = x.reshape(-1)
    extrapolate = spline.extrapolate if extrapolate is None else extrapolate
    y = formula(start + (points - start) % (end - start) if extrapolate == "periodic" else points)
    if not extrapolate:
        is_outside = (points < np.minimum(start, end)) | (points > np.maximum(start, end))
        y = np.where(column(is_outside, y.ndim), np.nan, y)
    y = y.reshape(x.shape + y.shape[1:])
    return np.moveaxis(y, range(x.ndim), range(spline.axis, spline.axis + x.ndim)) if spline.axis else y


def periodic_integral(primitive: Callable[[Any], Any], ends: tuple[Any, Any], a: Any, b: Any) -> Any:
    """From `a` to `b`, given an antiderivative on one period."""
    start, end = ends
    (turns_a, rest_a), (turns_b, rest_b) = (divmod(double(x) - start, end - start) for x in (a, b))
    whole = primitive(end) - primitive(start)
    return (turns_b - turns_a) * whole + primitive(start + rest_b) - primitive(start + rest_a)


def solved(rows: Any, columns: Any, values: Any, b: Any) -> Any:
    """The solution of the square system with these entries, whose duplicates are added, along `b`'s first axis."""
    size, flat = len(b), b.reshape(len(b), -1)
    if size <= FEW_UNKNOWNS:
        matrix = scatter_add(size * size, rows * size + columns, values).reshape(size, size)
        return np.linalg.solve(matrix, flat).reshape(b.shape)
    matrix = storage.assembled(storage.scipy("csc_array"), (size, size), (rows, columns), values)
    return solvers.spsolve(matrix, flat).reshape(b.shape)
