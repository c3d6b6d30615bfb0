"""The Array API on autograd's boxes, with NumPy's common spellings. On plain arrays it is NumPy."""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

import autograd.numpy as anp
import numpy as np

import anydiff_autograd._boxes  # noqa: F401  (It gives boxes the attributes that the standard asks for.)
from anydiff.extend import Escapes, errors
from anydiff_autograd import _fft, _functions, _linalg
from anydiff_autograd._internals import getval
from anydiff_autograd._operations import holds_box

_ALIASES = {
    "amax": "max",
    "amin": "min",
    "arccosh": "acosh",
    "concatenate": "concat",
    "permute_dims": "transpose",
}
_NATIVE = """abs absolute acos add angle arccos arcsin arcsinh arctan arctan2 arctanh asin asinh atan atan2
    atanh conj conjugate cos cosh deg2rad degrees divide exp exp2 expm1 fabs fmax fmin imag log log10 log1p
    log2 logaddexp logaddexp2 matmul maximum minimum mod moveaxis multiply negative pow power rad2deg
    radians real reciprocal remainder sin sinh sqrt square subtract swapaxes tan true_divide"""
"""autograd's own rules for these are right."""
_CONSTANT = """all allclose any argmax argmin argwhere around array_equal can_cast ceil count_nonzero
    empty_like equal flatnonzero floor floor_divide greater greater_equal isclose iscomplexobj isfinite isin
    isinf isnan isneginf isposinf isrealobj isscalar less less_equal logical_and logical_not logical_or
    logical_xor matrix_rank ndim nonzero not_equal ones_like result_type rint round searchsorted shape
    signbit size trunc zeros_like"""
"""These have no derivative, or one that is zero."""
_BEYOND_NUMPY = "argsort astype clip expand_dims fftfreq rfftfreq sort take_along_axis"
"""Ours serve plain arrays too, since NumPy's lack one of the standard's options."""


class _Namespace(ModuleType):
    """Finds each function on first use."""

    def __init__(self, name: str, own: ModuleType, plain: ModuleType) -> None:
        super().__init__(name, __doc__)
        self._own, self._plain = own, plain

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") and not name.startswith("__array_"):
            raise AttributeError(name)
        found = self._find(name, getattr(self._plain, name))
        setattr(self, name, found)
        return found

    def _find(self, name: str, plain: Any) -> Any:
        if name in ("finfo", "iinfo"):
            return lambda kind: plain(kind if isinstance(kind, type) else getattr(kind, "dtype", kind))
        if not callable(plain) or isinstance(plain, type):
            return plain
        if name in _NATIVE.split():
            return getattr(anp, name)
        if name in _CONSTANT.split():
            return lambda *args, **kwargs: plain(
                *map(_value, args), **{k: _value(v) for k, v in kwargs.items()}
            )
        own = getattr(self._own, _ALIASES.get(name, name), None) or _refusal(name)
        if name in _BEYOND_NUMPY.split():
            return own

        def dispatch(*args: Any, **kwargs: Any) -> Any:
            traced = (args and holds_box(args[0])) or holds_box((*args[1:], *kwargs.values()))
            return (own if traced else plain)(*args, **kwargs)

        return dispatch


def _value(a: Any) -> Any:
    return getval(_functions.asarray(a)) if holds_box(a) else a


def _refusal(name: str) -> Callable[..., Any]:
    def refuse(*args: Any, **kwargs: Any) -> Any:
        raise errors.UntraceableError(
            f"`<f>` calls a function that has no derivative on autograd: {Escapes.locate(f'`{name}`')}",
            "Use the Array API's functions, or wrap it: `ad.DifferentiateWith(g, ad.FiniteDiff())`.",
        )

    return refuse


namespace: Any = _Namespace("anydiff_autograd.namespace", _functions, np)
namespace.linalg = _Namespace("anydiff_autograd.namespace.linalg", _linalg, np.linalg)
namespace.fft = _Namespace("anydiff_autograd.namespace.fft", _fft, np.fft)
