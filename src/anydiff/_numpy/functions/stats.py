"""The densities of `scipy.stats`. SciPy's own code selects by masks, which cannot be compiled."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._numpy.proxy import Proxy
from anydiff._numpy.table import add, rule
from anydiff._numpy.values import array, inexact

MODULE = "scipy.stats"

# The values below and above the support.
_OUTSIDE = {"pdf": (0, 0), "pmf": (0, 0), "cdf": (0, 1), "sf": (1, 0)}
# Their densities are compiled code, but the logarithms are not.
_COMPILED = ("beta", "binom", "nbinom")
_COMPLEMENTS = {"logcdf": "_sf", "logsf": "_cdf"}


def _method(name: str) -> Callable[..., Any]:
    plain = name.removeprefix("log")
    below, above = (v if name == plain else 0 if v else -math.inf for v in _OUTSIDE[plain])

    def method(self: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
        def own(attribute: str) -> Callable[..., Any]:
            """One of the methods that a distribution defines."""
            return Proxy.handle("python", getattr(self, attribute))

        shapes, loc, scale = self._parse_args(*args, **kwargs)
        shapes, scale = [array(shape) for shape in shapes], array(scale)
        z = (inexact(x) - array(loc)) / (scale if plain != "pmf" else 1)
        low, high = own("_get_support")(*shapes)
        if plain == "pmf":
            is_inside, inside = (z >= low) & (z <= high) & (np.floor(z) == z), low
        else:
            is_inside = own("_support_mask")(z, *shapes) if plain == "pdf" else (z > low) & (z < high)
            start = np.where(np.isfinite(low), low, np.where(np.isfinite(high), high - 2, 0))
            inside = (start + np.where(np.isfinite(high), high, start + 2)) / 2
        arrays = np.broadcast_arrays(np.where(is_inside, z, inside), *shapes)
        flat = [a.reshape(-1) for a in arrays]
        if name in _COMPLEMENTS and getattr(self, f"_{name}").__qualname__.startswith("rv_continuous."):
            tail, rest = own(f"_{plain}")(*flat), own(_COMPLEMENTS[name])(*flat)
            is_small = tail < 0.5
            value = np.log(np.where(is_small, tail, 1)) + np.log1p(-np.where(is_small, 0, rest))
        elif name in ("pdf", "pmf") and self.name in _COMPILED:
            value = np.exp(own(f"_log{name}")(*flat))
        else:
            value = own(f"_{name}")(*flat)
        value = value.reshape(arrays[0].shape)
        if plain == "pdf":
            value = value / scale if name == plain else value - np.log(scale)
        value = np.where(is_inside, value, np.where(z <= low, below, above))
        return np.where(own("_argcheck")(*shapes) & (scale > 0) & ~np.isnan(z), value, np.nan)[()]

    return method


for _name in ("pdf", "logpdf", "cdf", "logcdf", "sf", "logsf"):
    add(MODULE, f"rv_continuous.{_name}", _method(_name))
for _name in ("pmf", "logpmf"):
    add(MODULE, f"rv_discrete.{_name}", _method(_name))


@rule("apply_where", "scipy._lib.array_api_extra")
@rule("apply_where", "scipy._external.array_api_extra")
def apply_where(cond: Any, args: Any, f1: Any, f2: Any = None, /, *, fill_value: Any = None) -> Any:
    """How SciPy's densities select a formula."""
    cond, *arrays = np.broadcast_arrays(cond, *(args if isinstance(args, tuple) else [args]))
    first, second = Proxy.handle("python", f1), Proxy.handle("python", f2 or (lambda *_: fill_value))
    if type(cond) is not Proxy and (cond.all() or (f2 and not cond.any())):
        return np.broadcast_to((first if cond.all() else second)(*arrays), cond.shape).copy()
    with np.errstate(all="ignore"):
        return np.where(cond, first(*[np.where(cond, a, 1) for a in arrays]), second(*arrays))
