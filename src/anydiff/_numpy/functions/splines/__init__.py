"""`scipy.interpolate`, in the values, the knots and the query points.

A traced spline is SciPy's own object. SciPy builds it from plain values, which checks the arguments, and its
coefficients and knots are then replaced by proxies.
"""

from anydiff._numpy.functions.splines import bsplines, cubic, grids, piecewise  # noqa: F401
