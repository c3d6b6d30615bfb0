"""The gamma function and its ratios, in forms that neither overflow nor cancel.

A quantity that may overflow on its own, or change sign, is kept as parts: `(factor, log)` for `factor * exp(log)`.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from anydiff._numpy.functions.callbacks import Special, horner, sp
from anydiff._numpy.functions.shared import branch, holds

Parts = tuple[Any, Any]

# The Bernoulli numbers B2, B4, ..., whose series are exact to double precision from `LARGE` up.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
LARGE = 10


def stirling_error(x: Any) -> Any:
    """What Stirling's formula lacks of `gammaln(x)`, for a large `x`."""
    inverse = 1 / x
    return inverse * horner(
        [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)], inverse * inverse
    )


def _steps_up(*arrays: Any) -> Any:
    """The numbers up to `LARGE`, along a new first axis."""
    ndim, dtype = max(map(np.ndim, arrays)), np.finfo(arrays[0].dtype).dtype
    return np.arange(LARGE, dtype=dtype).reshape(-1, *[1] * ndim)


def _log_rising(z: Any, m: Any) -> Any:
    """`gammaln(z + m) - gammaln(z)` for an `m` that is small beside a positive `z`."""
    start = z + LARGE
    leading = (start - 0.5) * np.log1p(m / start) + m * (np.log(start + m) - 1)
    recurrence = np.sum(np.log1p(m / (z + _steps_up(z, m))), 0)
    return leading + (stirling_error(start + m) - stirling_error(start)) - recurrence


def digamma_step(z: Any, m: Any) -> Any:
    """`digamma(z + m) - digamma(z)` for positive arguments."""

    def series(x: Any) -> Any:
        square = (1 / x) ** 2
        return square * horner([b / (2 * k) for k, b in enumerate(_BERNOULLI, 1)], square)

    start, lower = z + LARGE, z + _steps_up(z, m)
    leading = np.log1p(m / start) + m / (start + m) / (2 * start)
    return leading - (series(start + m) - series(start)) + np.sum(m / (lower + m) / lower, 0)


def _sin_pi(x: Any) -> Any:
    """Exactly zero at the integers."""
    whole = np.rint(x.real)
    return np.sin(math.pi * (x - whole)) * (1 - 2 * (whole % 2))


def _complex_trigamma(z: Any) -> Any:
    """SciPy's is for real numbers only."""

    def shifted(z: Any) -> Any:
        inverse = 1 / (z + LARGE)
        series = inverse * (inverse / 2 + horner([1, *_BERNOULLI], inverse * inverse))
        return series + np.sum((z + _steps_up(z)) ** -2, 0)

    def reflected(z: Any) -> Any:
        return (math.pi / _sin_pi(z)) ** 2 - shifted(1 - z)

    return branch((z.real < 0.5) & (abs(z.imag) < 2 * LARGE), [z], (reflected, 0.25), (shifted, 1))


polygamma: Special = Special("polygamma", None, lambda y, n, x: polygamma(n + 1, x), is_analytic=False)
digamma = Special("digamma", lambda y, x: _complex_trigamma(x) if x.dtype.kind == "c" else polygamma(1, x))
gammaln = Special("gammaln", lambda y, x: digamma(x))
_complex_loggamma = Special("loggamma", lambda y, z: digamma(z))


def loggamma(x: Any) -> Any:
    return _complex_loggamma(x) if x.dtype.kind == "c" else np.where(x < 0, np.nan, gammaln(x))


def _sign(x: Any) -> Any:
    return np.where((x < 0) & (np.floor(x) % 2 == 1), -1, 1).astype(x.dtype)


def _is_negative_integer(x: Any) -> Any:
    return (x < 0) & (np.floor(x) == x)


def gammasgn(x: Any) -> Any:
    sign = np.where(x == 0, np.where(np.signbit(x), -1, 1), _sign(x))
    return np.where(_is_negative_integer(x) | np.isnan(x), np.nan, sign).astype(x.dtype)


def gamma(x: Any) -> Any:
    if x.dtype.kind == "c":
        return np.exp(loggamma(x))
    return np.exp(gammaln(x)) if holds(x > 0) else gammasgn(x) * np.exp(gammaln(x))


def _reciprocal(x: Any) -> Parts:
    """1 / Γ(x). By reflection on the left, where it passes smoothly through the poles."""
    log = _complex_loggamma if x.dtype.kind == "c" else gammaln
    return branch(  # type: ignore[no-any-return]
        x.real < 0.5, [x], (lambda x: (_sin_pi(x) / math.pi, log(1 - x)), 0), (lambda x: (1, -log(x)), 1)
    )


def _whole(parts: Parts) -> Any:
    half = np.exp(parts[1] / 2)  # The whole exponential may overflow where the factor is zero or tiny.
    return parts[0] * half * half


def rgamma(x: Any) -> Any:
    return _whole(_reciprocal(x))


def _log_ratio(top: Any, bottom: Any, gap: Any) -> Any:
    """For positive arguments. `gap` is their difference, which the caller knows to more digits."""
    near = (lambda top, bottom, gap: _log_rising(bottom, gap), 1, 1, 0)
    far = (lambda top, bottom, gap: gammaln(top) - gammaln(bottom), 1, 1, 0)
    return branch(100 * abs(gap) < bottom, [top, bottom, gap], near, far)


def _ratio(top: Any, bottom: Any, gap: Any) -> Parts:
    """Γ(top) / Γ(bottom), for any real arguments."""

    def reflected(top: Any, bottom: Any) -> Any:
        # Two poles cancel, and leave a sign.
        are_poles = (np.floor(top) == top) & (np.floor(bottom) == bottom)
        sines = _sin_pi(np.where(are_poles, np.rint(bottom) + 0.5, bottom))
        return sines / _sin_pi(np.where(are_poles, np.rint(top) + 0.5, top)), 1 - bottom, 1 - top

    def on_one_side(top: Any, bottom: Any, gap: Any) -> Parts:
        # Both sides share one `_log_ratio`, which is long to compile.
        as_given = (lambda top, bottom: (1, top, bottom), None, None)
        factor, top, bottom = branch(
            (top > 0) & (bottom > 0), [top, bottom], as_given, (reflected, -0.5, -0.5)
        )
        return factor, _log_ratio(top, bottom, gap)

    def on_two_sides(top: Any, bottom: Any, gap: Any) -> Parts:
        factor, log = _reciprocal(bottom)
        return _sign(top) * factor, gammaln(top) + log

    is_one_side = ((top > 0) & (bottom > 0)) | ((top < 0.5) & (bottom < 0.5))
    parts: Parts = branch(is_one_side, [top, bottom, gap], (on_one_side, 1, 1, 0), (on_two_sides, 1, 1, 0))
    return parts


def poch(z: Any, m: Any) -> Any:
    return _whole(_ratio(z + m, z, m))


def _beta(a: Any, b: Any) -> Parts:
    a_is_smaller = (abs(a) < abs(b)) | ((a == -b) & (a > b))
    small, large = np.where(a_is_smaller, a, b), np.where(a_is_smaller, b, a)
    factor, log = _ratio(large, large + small, -small)
    return _sign(small) * factor, gammaln(small) + log


def beta(a: Any, b: Any) -> Any:
    return _whole(_beta(a, b))


def betaln(a: Any, b: Any) -> Any:
    factor, log = _beta(a, b)
    return log + np.log(abs(factor))


def positive_betaln(a: Any, b: Any) -> Any:
    """`betaln` for arguments that are known to be positive, which is much less to compile."""
    small, large = np.where(a < b, a, b), np.where(a < b, b, a)
    return gammaln(small) + _log_ratio(large, large + small, -small)


def binom(n: Any, k: Any) -> Any:
    """Γ(n + 1) / (Γ(p) Γ(q)), as a beta function either way."""

    def inside(n: Any, p: Any, q: Any) -> Any:
        return np.exp(-positive_betaln(p, q)) / (n + 1)

    def outside(n: Any, p: Any, q: Any) -> Any:
        smaller = np.where(p < q, p, q)
        return beta(n + 1, 1 - smaller) * _sin_pi(smaller) / math.pi

    p, q = k + 1, n - (k - 1)
    value = branch((p > 0.5) & (q > 0.5), [n, p, q], (inside, 1, 1, 1), (outside, 1, 0, 0))
    return np.where(_is_negative_integer(n), np.nan, value)


def multigammaln(a: Any, d: int) -> Any:
    if holds(np.any(a <= (d - 1) / 2)):
        raise ValueError("`a` is too small")
    return d * (d - 1) / 4 * math.log(math.pi) + sum(sp.gammaln(a - j / 2) for j in range(d))
