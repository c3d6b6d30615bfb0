"""The slopes of a smooth integral, with one compiled call for each interval where `quad` would make 21."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import legendre

from anydiff._solvers.problem import flat
from anydiff._solvers.template import Captured

_MOST_INTERVALS = 40


def _rules() -> tuple[list[float], Any]:
    """Gauss's and Lobatto's rules of degree 19 on [-1, 1]: a blend in which their errors cancel, and their gap."""
    gauss, gauss_weights = legendre.leggauss(10)
    polynomial = legendre.Legendre.basis(10)
    lobatto = np.concatenate([[-1], polynomial.deriv().roots().real, [1]])
    lobatto_weights = 2 / (110 * polynomial(lobatto) ** 2)
    lobatto[[0, -1]] *= 1 - 1e-13  # The ends show any jump that Gauss's nodes miss, but need not be defined.
    blend = np.concatenate([gauss_weights * 11 / 21, lobatto_weights * 10 / 21])
    return [*gauss.tolist(), *lobatto.tolist()], np.array([blend, [*gauss_weights, *-lobatto_weights]])


_NODES, _WEIGHTS = _rules()


def sums(callback: Captured, p: Any, interval: Any) -> Any:
    """The integral over one interval, and its error. `interval` is `(middle, half, origin, scale, pole)`.

    The variable is `origin + scale * u / (1 - pole * u)`, which for a `pole` of 1 reaches infinity at `u = 1`.
    """
    f = callback.at(p)
    middle, half, origin, scale, pole = (interval[i] for i in range(5))
    u = middle + half * np.array(_NODES)
    stretch = 1 / (1 - pole * u)
    t = origin + scale * u * stretch
    return (_WEIGHTS * (half * stretch**2)) @ np.stack([flat(f(t[i].item())) for i in range(len(_NODES))])


def slopes(linearized: Callable[..., Any], p: Any, a: float, b: float, y: Any, options: Any) -> Any:
    """The Jacobian of `y`, the integral from `a` to `b`, by bisection. It is `None` if that does not settle."""
    points = sorted({a, b, *[t for t in options.get("points", ()) if min(a, b) < t < max(a, b)]})
    if points == [-math.inf, math.inf]:
        points.insert(1, 0.0)
    pending = list(itertools.starmap(_interval, itertools.pairwise(points)))
    tolerance = min(max(options.get("epsrel", 1), 1e-12), 1.49e-8)
    sizes = abs(y)
    floor = sizes[:, None] / (abs(p) + 1)  # A slope that cancels to zero is measured by the value.
    value, total, count = 0.0, 0.0, 0
    with np.errstate(all="ignore"):
        while pending and (count := count + 1) <= _MOST_INTERVALS:
            middle, half, *rest = interval = pending.pop()
            values, matrices = linearized(p, np.array(interval))
            lengths = abs(matrices)
            if not np.count_nonzero(~(lengths[1] <= tolerance * (lengths[0] + floor))):
                value, total = value + values[0], total + matrices[0]
            elif np.isfinite(lengths).all():
                pending += [(middle + half / 2, half / 2, *rest), (middle - half / 2, half / 2, *rest)]
            else:
                return None
    sign = 1 if a < b else -1
    # Where SciPy found another value, these nodes have missed a peak.
    is_same = count and not pending and max(abs(sign * value - y)) <= 1e-6 * max(sizes)
    return sign * total if is_same else None


def _interval(a: float, b: float) -> tuple[float, ...]:
    if math.isinf(b) or math.isinf(a):
        return (0.5, 0.5, a, 1.0, 1.0) if math.isinf(b) else (0.5, 0.5, b, -1.0, 1.0)
    return (a + b) / 2, (b - a) / 2, 0.0, 1.0, 0.0


def inside(a: float, b: float) -> float:
    """A point between two limits, away from the places where integrands tend to be singular."""
    a, b = sorted((a, b))
    if math.isinf(b - a):
        return 0.37 if math.isinf(a) and math.isinf(b) else a + 0.37 if math.isinf(b) else b - 0.37
    return a + 0.37 * (b - a)
