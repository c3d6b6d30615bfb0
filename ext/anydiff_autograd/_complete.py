"""The namespace on boxes, less its extensions: autograd's functions, ours, and what derives from those."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import autograd.numpy as anp
import numpy as np

from anydiff.extend import complete_namespace
from anydiff_autograd import _functions
from anydiff_autograd._internals import getval
from anydiff_autograd._operations import holds_box

_PLAIN = """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64
    complex128 empty eye ones zeros"""
"""These never meet a box."""
_NATIVE = """abs absolute acos add angle arccos arcsin arcsinh arctan arctan2 arctanh asin asinh atan atan2
    atanh conj conjugate cos cosh deg2rad degrees divide exp exp2 expm1 fabs fmax fmin imag log log10 log1p
    log2 logaddexp logaddexp2 matmul maximum minimum mod moveaxis multiply negative pow power rad2deg
    radians real reciprocal remainder sin sinh sqrt square subtract swapaxes tan true_divide"""
"""autograd's own rules for these are right."""
_CONSTANT = """all allclose any argmax argmin argwhere around array_equal can_cast ceil count_nonzero
    empty_like equal flatnonzero floor floor_divide greater greater_equal isclose iscomplexobj isfinite isin
    isinf isnan isneginf isposinf isrealobj isscalar less less_equal logical_and logical_not logical_or
    logical_xor ndim nonzero not_equal ones_like result_type rint round searchsorted shape signbit size trunc
    zeros_like"""
"""These have no derivative, or one that is zero."""


def _value(a: Any) -> Any:
    return getval(_functions.asarray(a)) if holds_box(a) else a


def on_values(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **kwargs: function(*map(_value, args), **{k: _value(v) for k, v in kwargs.items()})


LIKE_NUMPY = {
    **{name: getattr(np, name) for name in _PLAIN.split()},
    **{name: getattr(anp, name) for name in _NATIVE.split()},
    **{name: on_values(getattr(np, name)) for name in _CONSTANT.split()},
}
"""The functions that are NumPy's own when given plain arrays."""

OWN = {**vars(_functions), **LIKE_NUMPY}
xp = complete_namespace(SimpleNamespace(**OWN))
