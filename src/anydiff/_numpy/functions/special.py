"""`scipy.special`: by the framework's own function, by a formula, or by SciPy's value with a known slope."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._numpy.functions import special_gamma, special_incomplete
from anydiff._numpy.functions.callbacks import MODULE, Special, horner, own_while, sp
from anydiff._numpy.functions.shared import branch, held, holds
from anydiff._numpy.functions.ufuncs import define
from anydiff._numpy.table import add, rule
from anydiff._numpy.values import array, inexact

Formula = Callable[..., Any]

_ROOT_PI, _ROOT_2 = math.sqrt(math.pi), math.sqrt(2)

# Error functions

_FAR = 8
"""From here on, the slopes of the scaled error functions come from their asymptotic series."""
_DOUBLE_FACTORIALS = [float(math.prod(range(1, 2 * k, 2))) for k in range(1, 21)]


def _scaled_slope(factor: complex) -> Formula:
    """The slope `factor - 2 * x * y`, whose terms cancel as `y` comes to follow its asymptotic series."""

    def near(y: Any, x: Any) -> Any:
        return factor - 2 * x * y

    def far(y: Any, x: Any) -> Any:
        t = (1 / x) ** 2 / 2
        return -factor * t * horner(_DOUBLE_FACTORIALS, t)

    def slope(y: Any, x: Any) -> Any:
        # In part of the complex plane `y` has a term in `exp(-x**2)` as well, and then the two forms differ.
        is_far = abs(x) > _FAR
        difference = near(held(y), held(x)) - far(None, np.where(is_far, held(x), _FAR))
        is_far = is_far & (abs(difference) < 1000 * np.finfo(y.dtype).eps)
        return branch(is_far, [y, x], (far, None, _FAR), (near, 0, 0))

    return slope


erf = Special("erf", lambda y, x: 2 / _ROOT_PI * np.exp(-x * x))
erfc = Special("erfc", lambda y, x: -2 / _ROOT_PI * np.exp(-x * x))
_ndtri = Special("ndtri", lambda y, x: _ROOT_2 * _ROOT_PI * np.exp(y * y / 2))
_dawsn = Special("dawsn", _scaled_slope(1))
_wofz = Special("wofz", _scaled_slope(2j / _ROOT_PI))


def _erfcx(x: Any) -> Any:
    def far(x: Any) -> Any:
        t = -((1 / x) ** 2) / 2
        return horner([1, *_DOUBLE_FACTORIALS], t) / (_ROOT_PI * x)

    if x.dtype.kind == "c":
        return _wofz(1j * x)
    return branch(x > _FAR, [x], (far, _FAR), (lambda x: np.exp(x * x) * erfc(x), 0))


def _ndtr(x: Any) -> Any:
    return erfc(-x / _ROOT_2) / 2


def _log_ndtr(x: Any) -> Any:
    def left(x: Any) -> Any:
        return np.log(_erfcx(-x / _ROOT_2) / 2) - x * x / 2

    def others(x: Any) -> Any:
        tail = _ndtr(np.where(x < 0, x, -x))
        return np.where(x < 0, np.log(np.where(x < 0, tail, 1)), np.log1p(-tail))

    if x.dtype.kind == "c":
        raise TypeError("complex numbers")
    return branch(x < -_FAR * _ROOT_2, [x], (left, -2 * _FAR), (others, 0))


# Bessel functions

_jv: Special = Special("jv", None, lambda y, v, x: (_jv(v - 1, x) - _jv(v + 1, x)) / 2)
_yv: Special = Special("yv", None, lambda y, v, x: (_yv(v - 1, x) - _yv(v + 1, x)) / 2)
_iv: Special = Special("iv", None, lambda y, v, x: (_iv(v - 1, x) + _iv(v + 1, x)) / 2)
_kv: Special = Special("kv", None, lambda y, v, x: -(_kv(v - 1, x) + _kv(v + 1, x)) / 2)
_near_ive: Special = Special(
    "ive",
    None,
    lambda y, v, x: (_near_ive(v - 1, x) + _near_ive(v + 1, x)) / 2 - np.sign(x) * y,
    is_analytic=False,
)
_near_kve: Special = Special("kve", None, lambda y, v, x: y - (_near_kve(v - 1, x) + _near_kve(v + 1, x)) / 2)
_near_i0e = Special("i0e", lambda y, x: _near_i1e(x) - np.sign(x) * y)
_near_i1e: Special = Special("i1e", lambda y, x: (_near_i0e(x) + _near_ive(2, x)) / 2 - np.sign(x) * y)


def _hankel(v: Any, x: Any, sign: int) -> Any:
    """The asymptotic series of `kve`, or with the sign -1 of `ive`, over the square root of `x`."""
    total: Any = 1
    for k in range(14, 0, -1):
        total = 1 + sign * (4 * v * v - (2 * k - 1) ** 2) / (8 * k) * (total / x)
    return total / np.sqrt(x)


def _scaled_bessel(near: Formula, sign: int, factor: float) -> Formula:
    """Far out the terms of the slope cancel, so there it is the series."""

    def function(v: Any, x: Any) -> Any:
        if x.dtype.kind == "c":
            return near(v, x)
        far = (lambda v, x: factor * _hankel(v, x, sign), None, 1000)
        return branch((x > 100) & (x > v * v), [v, x], far, (near, None, 1))

    return function


def _scaled_i(order: int, near: Formula) -> Formula:
    def far(x: Any) -> Any:
        return np.sign(x) ** order * _hankel(order, abs(x), -1) / (_ROOT_2 * _ROOT_PI)

    return lambda x: branch(abs(x) > 100, [x], (far, 1000), (near, 1))


# Elliptic integrals and hypergeometric functions

_hyp1f1: Special = Special("hyp1f1", None, None, lambda y, a, b, x: a / b * _hyp1f1(a + 1, b + 1, x))
_hyp2f1: Special = Special(
    "hyp2f1", None, None, None, lambda y, a, b, c, x: a * b / c * _hyp2f1(a + 1, b + 1, c + 1, x)
)


def _elliptic_slope(a: float, away: Formula) -> Formula:
    """The integral is a hypergeometric series with the parameter `a`. Near 0 its slope is too, and `away` is 0 / 0."""
    near = (lambda y, m: math.pi / 4 * a * _hyp2f1(a + 1, 1.5, 2.0, m), None, 0)
    return lambda y, m: branch(abs(m) < 0.5, [y, m], near, (away, None, 0.75))


_ellipk: Special = Special("ellipk", _elliptic_slope(0.5, lambda y, m: (_ellipe(m) / (1 - m) - y) / (2 * m)))
_ellipe: Special = Special("ellipe", _elliptic_slope(-0.5, lambda y, m: (y - _ellipk(m)) / (2 * m)))


def _lambertw_slope(w: Any, z: Any, branch_number: Any, tolerance: Any) -> Any:
    # The first form is 0 / 0 at the origin, and the second loses digits far from it.
    away = (lambda w, z: w / (1 + w) / z, 1, 1)
    return branch(abs(w) < 0.5, [w, z], (lambda w, z: np.exp(-w) / (1 + w), 0, None), away)


_lambertw = Special("lambertw", _lambertw_slope, None, None)

# Elementary functions

_SATURATED = 12
"""Beyond this, a framework's slopes of the logistic function have lost five digits."""
_EXPREL_SERIES = [1 / math.factorial(k) for k in range(1, 17)]


def _exprel(x: Any) -> Any:
    near = (lambda x: horner(_EXPREL_SERIES, x), 0)
    return branch(abs(x) < 0.5, [x], near, (lambda x: (np.exp(x) - 1) / x, 1))


def _boxcox(logarithm: Any, power: Any) -> Any:
    near = (lambda logarithm, power: logarithm * horner(_EXPREL_SERIES, power * logarithm), 0, 0)
    far = (lambda logarithm, power: (np.exp(power * logarithm) - 1) / power, 1, 1)
    value = branch((abs(power * logarithm) < 0.5) | (power == 0), [logarithm, power], near, far)
    return np.where((power == 0) & np.isinf(logarithm), logarithm, value)


def _log_of_inverse_boxcox(y: Any, power: Any) -> Any:
    near = (lambda y, power: y * horner([(-1) ** k / (k + 1) for k in range(16)], power * y), 0, 0)
    return branch(
        abs(power * y) < 0.1, [y, power], near, (lambda y, power: np.log1p(power * y) / power, 1, 1)
    )


def _powm1(x: Any, y: Any) -> Any:
    def near(x: Any, y: Any) -> Any:
        exponent = y * np.log(x)
        return exponent * horner(_EXPREL_SERIES, exponent)

    return branch(abs(held(y) * np.log(held(x))) < 0.5, [x, y], (near, 1, 0), (lambda x, y: x**y - 1, 1, 1))


def _decay(x: Any) -> Any:
    """`exp(-abs(x))`, on the smooth piece for x >= 0 at 0."""
    return np.exp(np.where(x < 0, x, -x))


def _expit(x: Any) -> Any:
    """A framework's own has the slope `y * (1 - y)`, which is 0 once `y` rounds to 1."""
    decay = _decay(x)
    return np.where(x < 0, decay, 1) / (1 + decay)


def _log_expit(x: Any) -> Any:
    if holds(abs(held(x)) < _SATURATED):
        return -np.logaddexp(0, -x)
    return np.where(x < 0, x, 0) - np.log1p(_decay(x))


def _logit(p: Any) -> Any:
    middle = (lambda p: np.log1p((2 * p - 1) / (1 - p)), 0.5)
    return branch((p > 0.499) & (p < 0.501), [p], middle, (lambda p: np.log(p / (1 - p)), 0.5))


def _times(x: Any, log: Any, y: Any, neutral: float) -> Any:
    """`x * log(y)`, which is 0 at x = 0 even where the logarithm is not finite."""
    is_singular = y == neutral - 1 if y.dtype.kind == "c" else y <= neutral - 1
    return x * log(np.where((x == 0) & is_singular, neutral, y))


def _rel_entr(x: Any, y: Any) -> Any:
    is_inside = (x > 0) & (y > 0)
    near = (lambda x, y: np.log1p((x - y) / y), 1, 1)
    far = (lambda x, y: np.log(x) - np.log(y), 1, 1)
    top, bottom = np.where(is_inside, x, 1), np.where(is_inside, y, 1)
    value = x * branch(abs(top - bottom) < bottom / 2, [top, bottom], near, far)
    return np.where(is_inside | ((x == 0) & (y >= 0)), value, np.where(np.isnan(x + y), x + y, np.inf))


def _pseudo_huber(delta: Any, r: Any) -> Any:
    return np.where(delta < 0, np.inf, r * (r / (np.hypot(1, r / delta) + 1)))


_FORMULAS: dict[str, Formula] = {
    **special_incomplete.FORMULAS,
    **{
        name: getattr(special_gamma, name)
        for name in (
            "beta",
            "betaln",
            "binom",
            "digamma",
            "gamma",
            "gammaln",
            "gammasgn",
            "loggamma",
            "poch",
            "rgamma",
        )
    },
    "boxcox": lambda x, power: _boxcox(np.log(x), power),
    "boxcox1p": lambda x, power: _boxcox(np.log1p(x), power),
    "cbrt": np.cbrt,
    "cosm1": lambda x: -2 * np.sin(x / 2) ** 2,
    "dawsn": _dawsn,
    "ellipe": _ellipe,
    "ellipk": _ellipk,
    "entr": lambda x: -_rel_entr(x, np.ones((), x.dtype)),
    "erf": erf,
    "erfc": erfc,
    "erfcinv": lambda x: -_ndtri(x / 2) / _ROOT_2,
    "erfcx": own_while("erfcx", lambda x: x < _FAR, _erfcx),
    "erfi": Special("erfi", lambda y, x: 2 / _ROOT_PI * np.exp(x * x)),
    "erfinv": Special("erfinv", lambda y, x: _ROOT_PI / 2 * np.exp(y * y)),
    "exp1": Special("exp1", lambda y, x: -np.exp(-x) / x),
    "exp10": lambda x: 10.0**x,
    "exp2": np.exp2,
    "expi": Special("expi", lambda y, x: np.exp(x) / x),
    "expit": own_while("expit", lambda x: x < _SATURATED, _expit),
    "expm1": np.expm1,
    "exprel": _exprel,
    "huber": lambda d, r: np.where(d < 0, np.inf, np.where(abs(r) <= d, r * r / 2, d * (abs(r) - d / 2))),
    "hyp1f1": _hyp1f1,
    "hyp2f1": _hyp2f1,
    "i0": lambda x: _iv(0, x),
    "i0e": _scaled_i(0, _near_i0e),
    "i1": lambda x: _iv(1, x),
    "i1e": _scaled_i(1, _near_i1e),
    "inv_boxcox": lambda y, power: np.exp(_log_of_inverse_boxcox(y, power)),
    "inv_boxcox1p": lambda y, power: np.expm1(_log_of_inverse_boxcox(y, power)),
    "iv": _iv,
    "ive": _scaled_bessel(_near_ive, -1, 1 / (_ROOT_2 * _ROOT_PI)),
    "j0": lambda x: _jv(0, x),
    "j1": lambda x: _jv(1, x),
    "jv": _jv,
    "k0": lambda x: _kv(0, x),
    "k0e": lambda x: sp.kve(0, x),
    "k1e": lambda x: sp.kve(1, x),
    "k1": lambda x: _kv(1, x),
    "kl_div": lambda x, y: _rel_entr(x, y) - x + y,
    "kv": _kv,
    "kve": _scaled_bessel(_near_kve, 1, _ROOT_PI / _ROOT_2),
    "log1p": np.log1p,
    "log_expit": _log_expit,
    "log_ndtr": own_while("log_ndtr", lambda x: x > -2 * _FAR, _log_ndtr),
    "logit": _logit,
    "ndtr": _ndtr,
    "ndtri": _ndtri,
    "ndtri_exp": Special("ndtri_exp", lambda y, x: _ROOT_PI / _ROOT_2 * _erfcx(-y / _ROOT_2)),
    "powm1": _powm1,
    "pseudo_huber": _pseudo_huber,
    "rel_entr": _rel_entr,
    "wofz": _wofz,
    "xlog1py": lambda x, y: _times(x, np.log1p, y, 0),
    "xlogy": lambda x, y: _times(x, np.log, y, 1),
    "y0": lambda x: _yv(0, x),
    "y1": lambda x: _yv(1, x),
    "yv": _yv,
}

for _name, _formula in _FORMULAS.items():
    define(MODULE, _name, _formula)
for _name, _formula in special_incomplete.PRIVATE_FORMULAS.items():
    define(f"{MODULE}._ufuncs", _name, _formula)
add("numpy", "i0", lambda x: _iv(0, x))
add(MODULE, "multigammaln", lambda a, d: special_gamma.multigammaln(array(a).astype(float), d))
add(MODULE, "polygamma", lambda n, x: special_gamma.polygamma(n, x))
add(MODULE, "softplus", lambda x: -sp.log_expit(-inexact(x)))


@rule("factorial", MODULE)
def factorial(n: Any) -> Any:
    n = array(n).astype(float)
    return np.where(n < 0, 0, sp.gamma(np.where(n < 0, 0, n) + 1))[()]


@rule("lambertw", MODULE)
def lambertw(z: Any, k: Any = 0, tol: Any = 1e-8) -> Any:
    return _lambertw(array(z).astype(complex), k, tol)[()]


def _peak(a: Any, axis: Any) -> Any:
    """What to subtract before exponentiating. It cancels, so it is held constant."""
    peak = np.max(held(a.real), axis, keepdims=True)
    return np.where(np.isfinite(peak), peak, 0)


@rule("logsumexp", MODULE)
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    a = inexact(a)
    if b is not None:
        a, b = np.broadcast_arrays(a, array(b))
    peak = _peak(a if b is None else np.where(b == 0, -np.inf, a), axis)
    terms = (
        np.exp(a - peak)
        if b is None
        else b * np.exp(np.where((b == 0) & ((a - peak).real > 80), 0, a - peak))
    )
    total = np.sum(terms, axis, keepdims=keepdims)
    value = np.log(abs(total) if return_sign else total) + peak.reshape(np.shape(total))
    return (value, np.sign(total)) if return_sign else value


@rule("softmax", MODULE)
def softmax(x: Any, axis: Any = None) -> Any:
    weights = np.exp((x := inexact(x)) - _peak(x, axis))
    return weights / np.sum(weights, axis, keepdims=True)


@rule("log_softmax", MODULE)
def log_softmax(x: Any, axis: Any = None) -> Any:
    shifted = (x := inexact(x)) - _peak(x, axis)
    return shifted - np.log(np.sum(np.exp(shifted), axis, keepdims=True))
