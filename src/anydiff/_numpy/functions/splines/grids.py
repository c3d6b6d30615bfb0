"""`RegularGridInterpolator` and `interpn` run from SciPy's source. These are the compiled steps in it."""

from __future__ import annotations

import itertools
import sys
from typing import Any

import numpy as np

from anydiff._numpy.functions.indexing import getitem
from anydiff._numpy.functions.splines.bsplines import basis, interpolating, interval
from anydiff._numpy.functions.splines.shared import MODULE, column, double, plain, read, rule, write
from anydiff._numpy.functions.systems import approximated
from anydiff._numpy.table import add
from anydiff._numpy.values import array, fixed
from anydiff._values.observations import note_own_derivative

add(MODULE, "RegularGridInterpolator.__call__ interpn", None, "source", compiles=False)


@rule("_rgi._ndim_coords_from_arrays")
def points_from(points: Any, ndim: Any = None) -> Any:
    """Coordinates along the last axis, from those or from a tuple with an array for each."""
    if isinstance(points, tuple) and len(points) > 1:
        return double(np.stack(np.broadcast_arrays(*map(array, points)), -1))
    points = array(points[0] if isinstance(points, tuple) else points)
    return points.reshape(-1, ndim or 1) if points.ndim == 1 else points


@rule("_rgi.find_indices")
def find_cells(grid: Any, xi: Any) -> tuple[Any, Any]:
    """For each axis, the cell of each point, and how far across it the point lies."""
    cells, fractions = [], []
    for knots, x in zip(grid, xi, strict=True):
        cell = np.clip(np.searchsorted(knots, x, "right") - 1, None if len(knots) == 1 else 0, len(knots) - 2)
        cell = np.maximum(cell, -1)
        start, end = getitem(knots, cell), getitem(knots, cell + 1)
        cells.append(cell)
        fractions.append((x - start) / (end - start) if len(knots) > 1 else 0 * x)
    return np.stack(cells), np.stack(fractions)


@rule("_rgi.evaluate_linear_2d")
def bilinear(values: Any, indices: Any, norm_distances: Any, grid: Any, out: Any) -> Any:
    (i, j), (u, v) = indices, norm_distances
    corners = itertools.product([(i, 1 - u), (i + 1, u)], [(j, 1 - v), (j + 1, v)])
    return sum(getitem(values, (row, col)) * a * b for (row, a), (col, b) in corners)


@rule("_rgi.make_ndbspl")
def tensor_spline(points: Any, values: Any, k: int = 3, **options: Any) -> Any:
    points = fixed(points, "the grid of a spline in RegularGridInterpolator")
    make = sys.modules[f"{MODULE}._rgi"].make_ndbspl
    c = values = double(values)
    for axis, x in enumerate(points):
        c = np.moveaxis(interpolating(double(x), np.moveaxis(c, axis, 0), k)[1], 0, axis)
    note_own_derivative()  # SciPy iterates for the coefficients, to about five digits.
    c = approximated(c, lambda given: make(points, given, k, **options).c, values)
    return write(make(points, plain(values) * 0, k, **options), c=c)


@rule("NdBSpline.__call__")
def call(self: Any, xi: Any, *, nu: Any = None, extrapolate: Any = None) -> Any:
    xi, c, count = double(xi), read(self, "c"), len(self.k)
    orders = [0] * count if nu is None else nu
    points, key, weights = xi.reshape(-1, xi.shape[-1]), [], []
    is_outside: Any = False
    for axis, (x, t, k, order) in enumerate(zip(points.T, self.t, self.k, orders, strict=True)):
        at = interval(t, k, x)
        shape = (len(x), *[k + 1 if other == axis else 1 for other in range(count)])
        key.append((at[:, None] + np.arange(-k, 1)).reshape(shape))
        weights.append(basis(t, k, x, at, order))
        is_outside = is_outside | (x < t[k]) | (x > t[-k - 1])
    y = getitem(c, tuple(key))
    for weight in weights:
        y = np.sum(column(weight, y.ndim) * y, 1)
    if not (self.extrapolate if extrapolate is None else extrapolate):
        y = np.where(column(is_outside, y.ndim), np.nan, y)
    return y.reshape(xi.shape[:-1] + c.shape[count:])
