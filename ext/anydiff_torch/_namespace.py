"""The Array API on tensors, with NumPy's tolerance for mixed arguments and its common spellings."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from anydiff.extend import complete_namespace
from anydiff_torch._functions import Functions
from anydiff_torch._linalg import Linalg
from anydiff_torch._operands import Operands

_UNARY = "abs ceil floor isfinite isinf isnan logical_not negative positive square trunc"
_UNARY_INEXACT = """acos acosh angle asin asinh atan atanh cos cosh deg2rad exp exp2 expm1 log log10 log1p
    log2 rad2deg reciprocal sin sinh sqrt tan tanh"""
_BINARY = """add fmax fmin fmod greater greater_equal inner kron less less_equal logical_and
    logical_or logical_xor matmul maximum minimum multiply not_equal pow remainder subtract"""
_BINARY_INEXACT = "atan2 copysign divide hypot logaddexp logaddexp2 nextafter"
_GENERAL = """atleast_1d atleast_2d bitwise_and bitwise_invert bitwise_left_shift bitwise_or
    bitwise_right_shift bitwise_xor count_nonzero cumulative_prod cumulative_sum empty_like isin
    matrix_transpose nan_to_num nonzero ones_like real signbit zeros_like cholesky det diagonal eig
    eigh eigvals eigvalsh inv matrix_norm matrix_power matrix_rank pinv qr slogdet svd svdvals trace
    vector_norm fft fft2 fftn fftshift hfft ifft ifft2 ifftn ifftshift ihfft irfft irfft2 irfftn rfft rfft2
    rfftn"""
"""Other names are left out on purpose: torch's `median`, for one, is not NumPy's."""
_CREATION = "empty eye ones zeros fftfreq rfftfreq"
_TAKE_NO_ARRAY = "broadcast_shapes can_cast finfo from_dlpack iinfo isdtype result_type"


class _Own(ModuleType):
    """The functions that need no deriving: ours, torch's, or array-api-compat's."""

    def __init__(self, name: str, operands: Operands, own: object, compat: ModuleType) -> None:
        super().__init__(name, __doc__)
        self._operands, self._own, self._compat = operands, own, compat

    def __getattr__(self, name: str) -> Any:
        if hasattr(self._own, name):
            return getattr(self._own, name)
        operands = self._operands
        for names, wrap, inexact in (
            (_UNARY, _unary, False),
            (_UNARY_INEXACT, _unary, True),
            (_BINARY, _binary, False),
            (_BINARY_INEXACT, _binary, True),
        ):
            if name in names.split():
                return wrap(getattr(torch, name), operands, inexact)
        found = getattr(self._compat, name)
        if not callable(found) or isinstance(found, type) or name in _TAKE_NO_ARRAY.split() or name[0] == "_":
            return found
        if name in _CREATION.split():
            return _creation(found, operands)
        if name in _GENERAL.split():
            return _general(found, operands)
        raise AttributeError(name)


def _unary(op: Callable[..., Tensor], operands: Operands, inexact: bool) -> Callable[..., Tensor]:
    dtype, convert = operands.dtype, operands.inexact if inexact else operands.tensor

    def unary(x: Any, /) -> Tensor:
        return op(x if type(x) is Tensor and x.dtype is dtype else convert(x))

    return unary


def _binary(op: Callable[..., Tensor], operands: Operands, inexact: bool) -> Callable[..., Tensor]:
    dtype = operands.dtype

    def binary(a: Any, b: Any, /) -> Tensor:
        if type(a) is type(b) is Tensor and a.dtype is b.dtype is dtype:
            return op(a, b)
        if op is torch.pow and type(a) is Tensor and a.dtype is dtype and type(b) in (int, float):
            return op(a, b)  # A scalar exponent has a much faster kernel.
        a, b = operands.promoted(a, b)
        return op(operands.inexact(a), operands.inexact(b)) if inexact else op(a, b)

    return binary


def _creation(op: Callable[..., Tensor], operands: Operands) -> Callable[..., Tensor]:
    def create(*args: Any, dtype: Any = None, device: Any = None, **kwargs: Any) -> Tensor:
        dtype = operands.as_dtype(dtype) or operands.dtype
        return op(*args, dtype=dtype, device=device or operands.device, **kwargs)

    return create


def _general(op: Callable[..., Any], operands: Operands) -> Callable[..., Any]:
    def general(x: Any, /, *args: Any, **kwargs: Any) -> Any:
        if type(x) is not Tensor:
            x = operands.tensor(x)
        if args:
            args = tuple(map(operands.unless_plain, args))
        if kwargs:
            kwargs = {
                key: operands.as_dtype(value) if key == "dtype" else operands.unless_plain(value)
                for key, value in kwargs.items()
            }
        return op(x, *args, **kwargs)

    return general


@functools.cache
def _namespace(dtype: torch.dtype, device: torch.device) -> ModuleType:
    from array_api_compat import torch as compat

    if dtype.is_complex or dtype.is_floating_point:
        operands = Operands(dtype.to_real(), device)
    else:
        operands = Operands(torch.float32 if device.type == "mps" else torch.float64, device)
    own: Any = _Own("anydiff_torch.namespace", operands, Functions(operands), compat)
    namespace: ModuleType = complete_namespace(own)
    own.linalg = _Own("linalg", operands, Linalg(namespace, operands), compat.linalg)
    own.fft = _Own("fft", operands, None, compat.fft)
    return namespace


def namespace_for(like: Tensor) -> Any:
    """The namespace whose new arrays have the precision and device of `like`."""
    return _namespace(like.dtype, like.device)
