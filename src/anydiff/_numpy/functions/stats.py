"""The distributions of `scipy.stats`. SciPy's own code selects by masks, which cannot be compiled."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._numpy.functions.callbacks import Special, sp
from anydiff._numpy.proxy import Proxy
from anydiff._numpy.table import add, rule
from anydiff._numpy.values import array, inexact

MODULE = "scipy.stats"

# The values below and above the support.
_OUTSIDE = {"pdf": (0, 0), "pmf": (0, 0), "cdf": (0, 1), "sf": (1, 0)}
# Their densities are compiled code, but the logarithms are not.
_COMPILED = ("beta", "binom", "nbinom")
_COMPLEMENTS = {"logcdf": "_sf", "logsf": "_cdf"}


def _skew_density(x: Any, a: Any) -> Any:
    return math.sqrt(2 / math.pi) * np.exp(-x * x / 2) * sp.ndtr(a * x)


def _skew_slope(x: Any, a: Any) -> Any:
    """That of the skew normal's distribution function in its shape."""
    return -np.exp(-x * x * (1 + a * a) / 2) / (math.pi * (1 + a * a))


def _skew_normal(name: str, sign: int) -> Special:
    slopes: tuple[Callable[..., Any], ...]
    if name in ("cdf", "sf"):
        slopes = lambda p, x, a: sign * _skew_density(x, a), lambda p, x, a: sign * _skew_slope(x, a)
    else:
        slopes = (
            lambda x, p, a: sign / _skew_density(x, a),
            lambda x, p, a: -_skew_slope(x, a) / _skew_density(x, a),
        )
    return Special(f"skewnorm.{name}", *slopes, is_analytic=False, module=MODULE)


# SciPy's own methods use compiled code, and a quadrature in the tail.
_SKEW_NORMAL = {
    f"_{name}": _skew_normal(name, sign) for name, sign in {"cdf": 1, "sf": -1, "ppf": 1, "isf": -1}.items()
}


class _Distribution:
    """One of SciPy's distributions, with the parameters of a call."""

    def __init__(self, family: Any, args: Any, kwargs: Any) -> None:
        shapes, loc, scale = family._parse_args(*args, **kwargs)
        self.family, self.shapes = family, [array(shape) for shape in shapes]
        self.loc, self.scale = array(loc), array(scale)
        self.low, self.high = self.own("_get_support")(*self.shapes)

    def own(self, name: str) -> Callable[..., Any]:
        """One of the methods that the family defines."""
        method = getattr(self.family, name)
        if name in _SKEW_NORMAL and method.__qualname__.startswith("skewnorm_gen."):
            return _SKEW_NORMAL[name]
        return Proxy.handle("python", method)

    def standard(self, name: str, z: Any) -> Any:
        """The method `name` for no shift or scale, on vectors as SciPy gives them: a lone parameter is not spread."""
        z, *spread = np.broadcast_arrays(z, *self.shapes)
        shapes = [
            (shape if shape.size == 1 else wide).reshape(-1)
            for shape, wide in zip(self.shapes, spread, strict=True)
        ]
        value = self._formula(name, z.reshape(-1), *shapes)
        return np.broadcast_to(value, z.size).reshape(z.shape)

    def _formula(self, name: str, *flat: Any) -> Any:
        if name in _COMPLEMENTS and getattr(self.family, f"_{name}").__qualname__.startswith(
            "rv_continuous."
        ):
            tail, rest = self.own(f"_{name.removeprefix('log')}")(*flat), self.own(_COMPLEMENTS[name])(*flat)
            is_small = tail < 0.5
            return np.log(np.where(is_small, tail, 1)) + np.log1p(-np.where(is_small, 0, rest))
        if name in ("pdf", "pmf") and self.family.name in _COMPILED:
            return np.exp(self.own(f"_log{name}")(*flat))
        return self.own(f"_{name}")(*flat)

    def if_valid(self, value: Any, is_valid: Any) -> Any:
        return np.where(self.own("_argcheck")(*self.shapes) & (self.scale > 0) & is_valid, value, np.nan)[()]


def _outside(name: str) -> tuple[float, float]:
    below, above = _OUTSIDE[name.removeprefix("log")]
    if name.startswith("log"):
        return 0 if below else -math.inf, 0 if above else -math.inf
    return below, above


def _continuous(name: str) -> Callable[..., Any]:
    below, above = _outside(name)

    def method(self: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
        d = _Distribution(self, args, kwargs)
        z = (inexact(x) - d.loc) / d.scale
        is_inside = d.own("_support_mask")(z, *d.shapes) if "pdf" in name else (z > d.low) & (z < d.high)
        start = np.where(np.isfinite(d.low), d.low, np.where(np.isfinite(d.high), d.high - 2, 0))
        inside = (start + np.where(np.isfinite(d.high), d.high, start + 2)) / 2
        value = d.standard(name, np.where(is_inside, z, inside))
        if "pdf" in name:
            value = value / d.scale if name == "pdf" else value - np.log(d.scale)
        return d.if_valid(np.where(is_inside, value, np.where(z <= d.low, below, above)), ~np.isnan(z))

    return method


def _discrete(name: str) -> Callable[..., Any]:
    below, above = _outside(name)

    def method(self: Any, k: Any, *args: Any, **kwargs: Any) -> Any:
        d = _Distribution(self, args, kwargs)
        z = inexact(k) - d.loc
        is_inside = (z >= d.low) & ((z <= d.high) & (np.floor(z) == z) if "pmf" in name else z < d.high)
        inside = np.where(np.isfinite(d.low), d.low, 0)
        value = d.standard(name, np.where(is_inside & np.isfinite(z), z, inside))
        value = np.where(is_inside & np.isfinite(z), value, np.where(z <= d.low, below, above))
        return d.if_valid(value, ~np.isnan(z))

    return method


def _quantile(name: str) -> Callable[..., Any]:
    def method(self: Any, q: Any, *args: Any, **kwargs: Any) -> Any:
        d, q = _Distribution(self, args, kwargs), inexact(q)
        is_inside = (q > 0) & (q < 1)
        end = np.where((q == 0) == (name == "ppf"), d.low, d.high)
        z = np.where(is_inside, d.standard(name, np.where(is_inside, q, 0.5)), end)
        # An infinite end does not move with the scale.
        value = np.where(np.isinf(z), z, np.where(np.isinf(z), 0, z) * d.scale + d.loc)
        return d.if_valid(value, (q >= 0) & (q <= 1))

    return method


for _name in ("pdf", "logpdf", "cdf", "logcdf", "sf", "logsf"):
    add(MODULE, f"rv_continuous.{_name}", _continuous(_name))
for _name in ("ppf", "isf"):
    add(MODULE, f"rv_continuous.{_name}", _quantile(_name))
for _name in ("pmf", "logpmf", "cdf", "logcdf", "sf", "logsf"):
    add(MODULE, f"rv_discrete.{_name}", _discrete(_name))


@rule("apply_where", "scipy._lib.array_api_extra")
@rule("apply_where", "scipy._external.array_api_extra")
def apply_where(
    cond: Any, args: Any, f1: Any, f2: Any = None, /, *, fill_value: Any = None, kwargs: Any = None
) -> Any:
    """How SciPy's densities select a formula."""
    given, named = args if isinstance(args, tuple) else (args,), kwargs or {}
    cond, *arrays = np.broadcast_arrays(cond, *given, *named.values())

    def apply(f: Any, arrays: list[Any]) -> Any:
        return Proxy.handle("python", f)(
            *arrays[: len(given)], **dict(zip(named, arrays[len(given) :], strict=True))
        )

    if type(cond) is not Proxy and (cond.all() or (f2 and not cond.any())):
        return np.broadcast_to(apply(f1 if cond.all() else f2, arrays), cond.shape).copy()
    with np.errstate(all="ignore"):
        return np.where(
            cond, apply(f1, [np.where(cond, a, 1) for a in arrays]), apply(f2, arrays) if f2 else fill_value
        )
