"""The Array API on the backend's arrays."""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

import casadi as ca
import numpy as np

from anydiff.extend import complete_namespace
from anydiff_casadi import _contractions, _elementwise, _linalg, _shapes, _spectra
from anydiff_casadi._array import SXArray, constant, operand

_DTYPES = (
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
)
_SHAPES = "broadcast_to concat index permute_dims reshape stack take"


def _asarray(obj: Any, /, dtype: Any = None, *, device: Any = None, copy: bool | None = None) -> Any:
    a = operand(obj)
    return a if dtype is None and type(obj) is SXArray else _elementwise.astype(a, dtype or a.dtype)


def _on_values(name: str) -> Callable[..., Any]:
    """A function with no derivative: NumPy's if the values are known, and else the derived one."""

    def apply(*given: Any, **options: Any) -> Any:
        if any(type(a) is SXArray and a.value is None for a in given):
            return getattr(xp.derived, name)(*given, **options)
        values = [a.value if type(a) is SXArray else a for a in given]
        return constant(np.asarray(getattr(np, name)(*values, **options)))

    return apply


def _argsort(x: Any, /, axis: int = -1, *, descending: bool = False, stable: bool = True) -> Any:
    x = operand(x)
    if x.value is None or descending:
        return xp.derived.argsort(x, axis, descending=descending)
    return constant(np.argsort(x.value, axis, stable=True))


def _nonzero(x: Any, /) -> tuple[SXArray, ...]:
    return tuple(map(constant, np.nonzero(operand(x).known())))


def _part(name: str) -> Callable[[Any], Any]:
    """Only constants can be complex."""

    def apply(x: Any, /) -> Any:
        x = operand(x)
        return constant(getattr(x.value, name)) if x.dtype.kind == "c" else getattr(xp.derived, name)(x)

    return apply


def _erf(x: Any, /) -> Any:
    import scipy.special  # Only code that has called it comes here.

    return scipy.special.erf(x)


SPECIAL = types.SimpleNamespace(erf=_elementwise.elementwise(_erf, lambda a: ca.SX.unary(ca.OP_ERF, a)))
"""SciPy computes its other special functions, which a compiled call calls back for."""

_OWN = {
    **{name: np.dtype(name) for name in _DTYPES.split()},
    **{name: getattr(_shapes, name) for name in _SHAPES.split()},
    **{name: _on_values(name) for name in ("all", "any", "argmax", "argmin", "searchsorted")},
    **_elementwise.FUNCTIONS,
    "asarray": _asarray,
    "argsort": _argsort,
    "nonzero": _nonzero,
    "real": _part("real"),
    "imag": _part("imag"),
    "sum": _contractions.sum,
    "matmul": _contractions.matmul,
}
_LINALG = types.SimpleNamespace(**_linalg.FUNCTIONS, **_spectra.FUNCTIONS)
xp = complete_namespace(
    types.SimpleNamespace(**_OWN, linalg=_LINALG, primitives=tuple(_OWN), __name__="anydiff_casadi.namespace")
)
