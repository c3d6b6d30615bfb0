"""The distribution functions of gamma, beta and Student's t, and their inverses, with slopes in every argument.

The slope in a shape parameter is the integral, over either tail, of the density times the slope of its logarithm.
In the right variable each density is smooth and log-concave on the whole line, so one fixed quadrature serves for
any arguments, and it can be differentiated again. Divided by the density at `x`, the integral is a *drift*: how
fast the quantile falls as the parameter grows.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._numpy.functions.callbacks import Special
from anydiff._numpy.functions.shared import branch, held
from anydiff._numpy.functions.special_gamma import (
    LARGE,
    digamma,
    digamma_step,
    gammaln,
    positive_betaln,
    stirling_error,
)

Formula = Callable[..., Any]

_NODES, _FIRST_NODE = 80, -3.6
_REACH = 50
"""Beyond this many of its own widths, nothing is left of a tail."""
_MOST_ENTRIES = 2**18
"""The nodes are taken in groups that keep the temporary arrays to this size."""


def _integral(integrand: Formula, slope: Any, curvature: Any, final_slope: Any) -> Any:
    """The integral from 0 to infinity, by the trapezoidal rule in `t`, with `s = width * exp(t - exp(-t))`.

    The logarithm of the integrand starts with about this slope and curvature, and ends no flatter than `final_slope`.
    """
    width = 1 / (abs(held(slope)) + np.sqrt(held(curvature)) + 1)
    spacing = (np.log(_REACH * (1 + 1 / (width * held(final_slope)))) - _FIRST_NODE) / (_NODES - 1)
    numbers = np.arange(_NODES, dtype=spacing.dtype).reshape(-1, *[1] * spacing.ndim)
    total = 0
    for group in np.array_split(numbers, min(_NODES, 1 + _NODES * spacing.size // _MOST_ENTRIES)):
        t = _FIRST_NODE + spacing * group
        squeeze = np.exp(-t)
        s = width * np.exp(t - squeeze)
        total = total + np.sum(s * (1 + squeeze) * integrand(s), 0)
    return spacing * total


def _direction(is_left: Any, like: Any) -> Any:
    return np.where(is_left, -1, 1).astype(like.dtype)


def _zero(*args: Any) -> Any:
    """Or NaN, if an argument is."""
    total: Any = sum(args)
    return np.where(np.isnan(total), np.nan, 0).astype(total.dtype)


# Gamma, in the variable log(x)


def _gamma_density(a: Any, x: Any) -> Any:
    def small(a: Any, x: Any) -> Any:
        # A power keeps the derivatives right at 0. Far out, it must not overflow before the other factor vanishes.
        return np.where(x < 1000, x, 1000) ** (a - 1) * np.exp(-x - gammaln(a))

    def large(a: Any, x: Any) -> Any:
        is_near = 2 * x > a
        log_ratio = np.where(is_near, np.log1p(np.where(is_near, x - a, 0) / a), np.log(x / a))
        return np.exp((a - 1) * log_ratio + (a - x) - stirling_error(a)) / np.sqrt(2 * math.pi * a)

    def large_inside(a: Any, x: Any) -> Any:
        return branch((x > 0) & (x < np.inf), [a, x], (large, LARGE, 1), (_zero, 1, 1))

    return branch(a < LARGE, [a, x], (small, 1, 1), (large_inside, LARGE, 1))


def _gamma_drift(a: Any, x: Any) -> Any:
    def inside(a: Any, x: Any) -> Any:
        is_left = x < a + 1
        direction, score = _direction(is_left, x), np.log(x) - digamma(a)

        def integrand(s: Any) -> Any:
            step = direction * s
            return np.exp(a * step - x * np.expm1(np.minimum(step, 40))) * (score + step)

        return -direction * x * _integral(integrand, a - x, x, np.where(is_left, a, x))

    return branch((x > 0) & (x < np.inf), [a, x], (inside, 1, 1), (_zero, 1, 1))


# Beta, in the variable logit(x)


def _beta_density(a: Any, b: Any, x: Any) -> Any:
    """As densities of gamma, whose large terms have been cancelled by hand."""
    n = a + b
    return n * _gamma_density(a, n * x) * _gamma_density(b, n * (1 - x)) / _gamma_density(n, n)


def _log_blend(weight: Any, s: Any) -> Any:
    """`log(1 - weight + weight * exp(s))`, which does not overflow."""
    return np.log1p(weight * np.expm1(np.minimum(s, 80))) + np.maximum(s - 80, 0)


def _beta_drift(in_a: bool) -> Formula:
    def inside(a: Any, b: Any, x: Any) -> Any:
        y, is_left = 1 - x, x * (a + b + 2) < a + 1
        direction = _direction(is_left, x)
        score = np.log(x) + digamma_step(a, b) if in_a else np.log1p(-x) + digamma_step(b, a)

        def integrand(s: Any) -> Any:
            # By how much the logarithms of x and of 1 - x fall on the way.
            of_x, of_y = _log_blend(y, -direction * s), _log_blend(x, direction * s)
            return np.exp(-a * of_x - b * of_y) * (score - (of_x if in_a else of_y))

        return (
            -direction * x * y * _integral(integrand, a * y - b * x, (a + b) * x * y, np.where(is_left, a, b))
        )

    return lambda a, b, x: branch((x > 0) & (x < 1), [a, b, x], (inside, 1, 1, 0.5), (_zero, 1, 1, 1))


# Student's t, in the variable asinh(x / sqrt(v))


def _student_density(v: Any, x: Any) -> Any:
    def inside(v: Any, x: Any) -> Any:
        log_area = positive_betaln(v / 2, np.asarray(0.5, v.dtype))
        return np.exp(-(v + 1) / 2 * np.log1p(x * x / v) - log_area) / np.sqrt(v)

    return branch(np.isfinite(x * x), [v, x], (inside, 1, 0), (_zero, 1, 1))


def _student_drift(v: Any, x: Any) -> Any:
    def inside(v: Any, x: Any) -> Any:
        direction, root = _direction(x < 0, x), np.sqrt(v + x * x)
        tanh = direction * x / root
        score = digamma_step(v / 2, np.asarray(0.5, v.dtype)) - 1 / v - np.log1p(x * x / v)

        def integrand(s: Any) -> Any:
            growth = s + np.log1p((1 - tanh) / 2 * np.expm1(-2 * s))  # That of the logarithm of cosh.
            further = (tanh + np.tanh(s)) / (1 + tanh * np.tanh(s))
            return np.exp(-v * growth) * (score - 2 * growth + (1 + 1 / v) * further * further) / 2

        return -direction * root * _integral(integrand, v * tanh, v * (1 - tanh * tanh), v)

    return branch(np.isfinite(x * x), [v, x], (inside, 1, 0), (_zero, 1, 1))


def _distribution(name: str, sign: int, density: Formula, *drifts: Formula) -> Special:
    """The probability below `x`, or with the sign -1 that above it."""

    def by_shape(drift: Formula) -> Formula:
        def slope(p: Any, *args: Any) -> Any:
            rate = drift(*args)
            # At an end of the support the density may be infinite, but the probability is fixed.
            height = density(*args)
            return sign * rate * np.where(np.isinf(height), 0, height)

        return slope

    return Special(name, *map(by_shape, drifts), lambda p, *args: sign * density(*args))


def _inverse(name: str, sign: int, density: Formula, *drifts: Formula) -> Special:
    def by_shape(drift: Formula) -> Formula:
        return lambda x, *args: -drift(*args[:-1], x)

    return Special(name, *map(by_shape, drifts), lambda x, *args: sign / density(*args[:-1], x))


_GAMMA = (_gamma_density, _gamma_drift)
_BETA = (_beta_density, _beta_drift(in_a=True), _beta_drift(in_a=False))
_STUDENT = (_student_density, _student_drift)

gammainc, gammaincc = _distribution("gammainc", 1, *_GAMMA), _distribution("gammaincc", -1, *_GAMMA)
gammaincinv, gammainccinv = _inverse("gammaincinv", 1, *_GAMMA), _inverse("gammainccinv", -1, *_GAMMA)
betainc, betaincc = _distribution("betainc", 1, *_BETA), _distribution("betaincc", -1, *_BETA)
betaincinv, betainccinv = _inverse("betaincinv", 1, *_BETA), _inverse("betainccinv", -1, *_BETA)
stdtr, stdtrit = _distribution("stdtr", 1, *_STUDENT), _inverse("stdtrit", 1, *_STUDENT)


def _fisher(below: Special, above: Special) -> Formula:
    """By whichever of the two fractions is the smaller, since the larger has lost digits."""

    def of_numerator(m: Any, n: Any, odds: Any) -> Any:
        return below(m / 2, n / 2, odds / (1 + odds))

    def of_denominator(m: Any, n: Any, odds: Any) -> Any:
        return above(n / 2, m / 2, 1 / (1 + odds))

    def function(m: Any, n: Any, x: Any) -> Any:
        odds = m * x / n
        return branch(odds < 1, [m, n, odds], (of_numerator, None, None, 1), (of_denominator, None, None, 1))

    return function


def _fisher_inverse(m: Any, n: Any, p: Any) -> Any:
    return n * betaincinv(m / 2, n / 2, p) / (m * betainccinv(n / 2, m / 2, p))


def _count(k: Any) -> Any:
    return np.floor(held(k)) + 1


FORMULAS: dict[str, Formula] = {
    "betainc": betainc,
    "betaincc": betaincc,
    "betainccinv": betainccinv,
    "betaincinv": betaincinv,
    "chdtr": lambda v, x: gammainc(v / 2, x / 2),
    "chdtrc": lambda v, x: gammaincc(v / 2, x / 2),
    "chdtri": lambda v, p: 2 * gammainccinv(v / 2, p),
    "fdtr": _fisher(betainc, betaincc),
    "fdtrc": _fisher(betaincc, betainc),
    "fdtri": _fisher_inverse,
    "gammainc": gammainc,
    "gammaincc": gammaincc,
    "gammainccinv": gammainccinv,
    "gammaincinv": gammaincinv,
    "gdtr": lambda rate, a, x: gammainc(a, rate * x),
    "gdtrc": lambda rate, a, x: gammaincc(a, rate * x),
    "pdtr": lambda k, mean: np.where(k < 0, np.nan, gammaincc(_count(k), mean)),
    "pdtrc": lambda k, mean: np.where(k < 0, np.nan, gammainc(_count(k), mean)),
    "stdtr": stdtr,
    "stdtrit": stdtrit,
}

PRIVATE_FORMULAS: dict[str, Formula] = {
    "_beta_ppf": lambda p, a, b: betaincinv(a, b, p),
    "_binom_cdf": lambda k, n, p: betaincc(_count(k), n + 1 - _count(k), p),
    "_binom_sf": lambda k, n, p: betainc(_count(k), n + 1 - _count(k), p),
    "_nbinom_cdf": lambda k, n, p: betainc(n, _count(k), p),
    "_nbinom_sf": lambda k, n, p: betaincc(n, _count(k), p),
}
"""For the ufuncs that only `scipy.stats` calls, inside a distribution's support."""
