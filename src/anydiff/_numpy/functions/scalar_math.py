"""`math` and `cmath`, by NumPy's functions."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._numpy import table
from anydiff._numpy.functions import special, special_gamma
from anydiff._numpy.functions.methods import item
from anydiff._numpy.functions.python import number
from anydiff._numpy.functions.scipy_linalg import length
from anydiff._numpy.functions.ufuncs import of_real
from anydiff._numpy.proxy import ARRAY, PYTHON, Proxy
from anydiff._numpy.values import find, inexact, is_real, on_concrete, raise_if_failed

_TOTAL = ("sin", "cos", "tan", "atan", "tanh", "asinh")
"""These raise for no finite number."""


def _scalar_rule(module: Any, name: str, formula: Callable[..., Any]) -> Callable[..., Any]:
    cls = float if module == "math" else complex
    direct = of_real(name) if module == "math" else None

    def rule(*args: Any) -> Any:
        if direct and len(args) == 1 and is_real(a := args[0]) and a.kind != ARRAY:
            if (known := a.tracing.peek(a.native)) is not None:
                getattr(math, name)(known)  # Raises "math domain error".
            value = direct(a)
            if known is None and name not in _TOTAL:
                raise_if_failed(value, getattr(math, name), a)
            value.kind = PYTHON
            return value
        numbers = [number(a, cls) if find(a) is not None else a for a in args]
        with np.errstate(all="ignore"):
            value = formula(*numbers)
        if type(value) is not Proxy:
            return value.item() if isinstance(value, np.generic) else value
        raise_if_failed(value, getattr(sys.modules[module], name), *numbers)
        return item(value)

    return rule


def _distance(p: Any, q: Any, /) -> Any:
    if len(p) != len(q):
        raise ValueError("both points must have the same number of dimensions")
    return item(length(inexact(p) - inexact(q)))


_SAME = "acos acosh asin asinh atan atanh cos cosh exp isfinite isinf isnan log10 sin sinh sqrt tan tanh"
_REAL = "atan2 cbrt copysign degrees exp2 expm1 fabs fmod log1p log2 pow radians"
_SHARED: dict[str, Any] = {
    **{name: getattr(np, name) for name in _SAME.split()},
    "log": lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
}
_FORMULAS: dict[str, dict[str, Any]] = {
    "math": {
        **_SHARED,
        **{name: getattr(np, name) for name in _REAL.split()},
        **{
            "erf": special.erf,
            "erfc": special.erfc,
            "gamma": special_gamma.gamma,
            "lgamma": special_gamma.gammaln,
        },
        "hypot": lambda *xs: np.hypot(*xs) if len(xs) == 2 else length(inexact(xs)),
    },
    "cmath": {**_SHARED, "phase": np.angle, "rect": lambda r, phi: r * np.exp(1j * phi)},
}
for _module, _formulas in _FORMULAS.items():
    for _name, _formula in _formulas.items():
        table.add(_module, _name, _scalar_rule(_module, _name, _formula))
table.add("math", "dist", _distance)
table.add("math", "ldexp", lambda x, i, /: x * 2.0 ** operator.index(i))


table.add("math", "isclose", on_concrete(math.isclose), compiles=False)
table.add("math", "ceil", lambda x, /: int(np.ceil(x)), compiles=False)
table.add("math", "floor", lambda x, /: int(np.floor(x)), compiles=False)
table.add("math", "trunc", lambda x, /: int(x), compiles=False)
