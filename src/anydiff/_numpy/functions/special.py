"""`scipy.special`: by the framework's own function, by a formula, or by SciPy's value with a known slope."""

from __future__ import annotations

import copy
import functools
import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

import anydiff
from anydiff._numpy.functions.ufuncs import define
from anydiff._numpy.proxy import Proxy
from anydiff._numpy.table import add, rule
from anydiff._numpy.trace import refuse
from anydiff._numpy.values import array, elementwise, inexact, operand, trace_of

MODULE = "scipy.special"
_ROOT_PI, _ROOT_2 = math.sqrt(math.pi), math.sqrt(2)


class _SciPy:
    """Imports SciPy on first use."""

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module(MODULE), name)


sp: Any = _SciPy()

# The derivative in the last argument `x`, given the value `y`. The arguments before it must be constants.
_SLOPES: dict[str, Callable[..., Any]] = {
    "betainc": lambda y, a, b, x: x ** (a - 1) * (1 - x) ** (b - 1) / sp.beta(a, b),
    "dawsn": lambda y, x: 1 - 2 * x * y,
    "digamma": lambda y, x: by_slope("polygamma", 1, x),
    "ellipe": lambda y, x: (y - sp.ellipk(x)) / (2 * x),
    "ellipk": lambda y, x: (sp.ellipe(x) - (1 - x) * y) / (2 * x * (1 - x)),
    "erf": lambda y, x: 2 / _ROOT_PI * np.exp(-x * x),
    "erfc": lambda y, x: -2 / _ROOT_PI * np.exp(-x * x),
    "erfcx": lambda y, x: 2 * x * y - 2 / _ROOT_PI,
    "erfi": lambda y, x: 2 / _ROOT_PI * np.exp(x * x),
    "erfinv": lambda y, x: _ROOT_PI / 2 * np.exp(y * y),
    "exp1": lambda y, x: -np.exp(-x) / x,
    "expi": lambda y, x: np.exp(x) / x,
    "expit": lambda y, x: y * sp.expit(-x),
    "gammainc": lambda y, a, x: x ** (a - 1) * np.exp(-x - sp.gammaln(a)),
    "gammaincc": lambda y, a, x: -(x ** (a - 1)) * np.exp(-x - sp.gammaln(a)),
    "gammaln": lambda y, x: sp.digamma(x),
    "hyp1f1": lambda y, a, b, x: a / b * sp.hyp1f1(a + 1, b + 1, x),
    "hyp2f1": lambda y, a, b, c, x: a * b / c * sp.hyp2f1(a + 1, b + 1, c + 1, x),
    "i0e": lambda y, x: sp.i1e(x) - np.sign(x) * y,
    "i1e": lambda y, x: (sp.i0e(x) + sp.ive(2, x)) / 2 - np.sign(x) * y,
    "iv": lambda y, v, x: (sp.iv(v - 1, x) + sp.iv(v + 1, x)) / 2,
    "ive": lambda y, v, x: (sp.ive(v - 1, x) + sp.ive(v + 1, x)) / 2 - np.sign(x) * y,
    "jv": lambda y, v, x: (sp.jv(v - 1, x) - sp.jv(v + 1, x)) / 2,
    "kv": lambda y, v, x: -(sp.kv(v - 1, x) + sp.kv(v + 1, x)) / 2,
    "kve": lambda y, v, x: y - (sp.kve(v - 1, x) + sp.kve(v + 1, x)) / 2,
    "log_ndtr": lambda y, x: _ROOT_2 / _ROOT_PI / sp.erfcx(-x / _ROOT_2),
    "ndtri": lambda y, x: _ROOT_2 * _ROOT_PI * np.exp(y * y / 2),
    "pdtr": lambda y, k, x: -(x ** np.floor(k)) * np.exp(-x - sp.gammaln(np.floor(k) + 1)),
    "polygamma": lambda y, n, x: by_slope("polygamma", n + 1, x),
    "stdtr": lambda y, v, x: (1 + x * x / v) ** (-(v + 1) / 2) / (np.sqrt(v) * sp.beta(0.5, v / 2)),
    "yv": lambda y, v, x: (sp.yv(v - 1, x) - sp.yv(v + 1, x)) / 2,
}


def _ruled(name: str, parameters: list[Any]) -> Callable[..., Any]:
    """It closes over the parameters: as arguments they would be traced at second order."""

    def value(x: Any) -> Any:
        return np.asarray(getattr(sp, name)(*parameters, x), x.dtype)

    def scale(x: Any, y: Any, seed: Any) -> Any:
        return seed * _SLOPES[name](y, *parameters, x)

    value.__name__ = value.__qualname__ = f"{MODULE}.{name}"
    function = anydiff.custom_rule(value, output_like=lambda x: x)
    function.def_pullback(plain := anydiff.from_numpy(scale))
    function.def_pushforward(plain)
    return function


def by_slope(name: str, *args: Any) -> Any:
    parameters, x = [operand(a) for a in args[:-1]], operand(args[-1])
    trace = trace_of((x, *parameters))
    if trace is None:
        return getattr(sp, name)(*parameters, x)
    x = inexact(x)
    if x.dtype.kind == "c":
        refuse(f"{MODULE}.{name} of a complex number")
    if (native := getattr(trace.framework.special(), name, None)) is not None:
        return elementwise(trace, native, [x], [x.dtype], True)
    x = array(np.broadcast_to(x, np.broadcast_shapes(x.shape, *map(np.shape, parameters))))
    constants = [
        p.leave(f"a parameter of {MODULE}.{name}") if type(p) is Proxy else copy.copy(p) for p in parameters
    ]
    if type(x) is not Proxy:
        return getattr(sp, name)(*constants, x)
    return Proxy.handle("native", _ruled(name, constants))(x)


erf, erfc, gammaln = (functools.partial(by_slope, name) for name in ("erf", "erfc", "gammaln"))


def _gamma_sign(x: Any) -> Any:
    return np.where((x < 0) & (np.floor(x) % 2 == 1), -1, 1).astype(x.dtype)


def gamma(x: Any) -> Any:
    return _gamma_sign(x) * np.exp(gammaln(x))


def _rgamma(x: Any) -> Any:
    """By reflection on the left, where it passes smoothly through the poles of gamma."""
    is_left = x < 0.5
    right = np.exp(gammaln(np.where(is_left, 1 - x, x)))
    return np.where(is_left, np.sin(math.pi * x) / math.pi * right, 1 / right)


def _times(x: Any, log: Any, y: Any, neutral: float) -> Any:
    """`x * log(y)`, which is 0 at x = 0 even where the logarithm is not finite."""
    return x * log(np.where((x == 0) & (y <= neutral - 1), neutral, y))


def _exprel(x: Any) -> Any:
    is_small = abs(x) < 0.05
    safe = np.where(is_small, 1, x)
    return np.where(
        is_small, np.polyval([1 / math.factorial(k) for k in range(10, 0, -1)], x), np.expm1(safe) / safe
    )


def _rel_entr(x: Any, y: Any) -> Any:
    is_inside = (x > 0) & (y > 0)
    value = x * np.log(np.where(is_inside, x, 1) / np.where(is_inside, y, 1))
    return np.where(is_inside | ((x == 0) & (y >= 0)) | np.isnan(x + y), value, np.inf)


def _boxcox(logarithm: Any, power: Any) -> Any:
    return logarithm * _exprel(power * logarithm)


def _betaln(a: Any, b: Any) -> Any:
    return gammaln(a) + gammaln(b) - gammaln(a + b)


_FORMULAS: dict[str, Callable[..., Any]] = {
    "beta": lambda a, b: _gamma_sign(a) * _gamma_sign(b) * _gamma_sign(a + b) * np.exp(_betaln(a, b)),
    "betaln": _betaln,
    "binom": lambda n, k: gamma(n + 1) * _rgamma(k + 1) * _rgamma(n - k + 1),
    "boxcox": lambda x, power: _boxcox(np.log(x), power),
    "boxcox1p": lambda x, power: _boxcox(np.log1p(x), power),
    "cbrt": np.cbrt,
    "entr": lambda x: -_rel_entr(x, np.ones((), x.dtype)),
    "erfcinv": lambda x: -sp.ndtri(x / 2) / _ROOT_2,
    "exp10": lambda x: 10.0**x,
    "exp2": np.exp2,
    "expm1": np.expm1,
    "exprel": _exprel,
    "gamma": gamma,
    "gammasgn": _gamma_sign,
    "huber": lambda d, r: np.where(d < 0, np.inf, np.where(abs(r) <= d, r * r / 2, d * (abs(r) - d / 2))),
    "i0": lambda x: sp.iv(0, x),
    "i1": lambda x: sp.iv(1, x),
    "j0": lambda x: sp.jv(0, x),
    "j1": lambda x: sp.jv(1, x),
    "k0": lambda x: sp.kv(0, x),
    "k1": lambda x: sp.kv(1, x),
    "kl_div": lambda x, y: _rel_entr(x, y) - x + y,
    "log1p": np.log1p,
    "log_expit": lambda x: -np.logaddexp(0, -x),
    "loggamma": lambda x: np.where(x < 0, np.nan, gammaln(x)),
    "logit": lambda x: np.log(x / (1 - x)),
    "ndtr": lambda x: erfc(-x / _ROOT_2) / 2,
    "poch": lambda z, m: _gamma_sign(z + m) * _gamma_sign(z) * np.exp(gammaln(z + m) - gammaln(z)),
    "pseudo_huber": lambda d, r: r * r / (np.sqrt(1 + (r / d) ** 2) + 1),
    "rel_entr": _rel_entr,
    "rgamma": _rgamma,
    "xlog1py": lambda x, y: _times(x, np.log1p, y, 0),
    "xlogy": lambda x, y: _times(x, np.log, y, 1),
    "y0": lambda x: sp.yv(0, x),
    "y1": lambda x: sp.yv(1, x),
}

for _name in sorted(_SLOPES.keys() - {"polygamma"}):
    define(MODULE, _name, functools.partial(by_slope, _name))
for _name, _formula in _FORMULAS.items():
    define(MODULE, _name, _formula)
add("numpy", "i0", lambda x: by_slope("iv", 0, x))
add(MODULE, "polygamma", lambda n, x: by_slope("polygamma", n, x))
add(MODULE, "softplus", lambda x: np.logaddexp(0, x))
add(MODULE, "factorial", lambda n: np.where(array(n) < 0, 0, gamma(np.maximum(inexact(n), 0) + 1))[()])
add(
    MODULE,
    "multigammaln",
    lambda a, d: d * (d - 1) / 4 * math.log(math.pi) + sum(gammaln(a - j / 2) for j in range(d)),
)


def _peak(a: Any, axis: Any) -> Any:
    """What to subtract before exponentiating. It cancels, so it is held constant."""
    peak = np.max(a.real, axis, keepdims=True)
    if type(peak) is Proxy:
        peak = Proxy(peak.tracing, peak.tracing.framework.stop_gradient(peak.native))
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
