"""The `fft` extension, all from the complex transform along one axis. It needs complex dtypes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._namespace.arguments import (
    XP,
    along,
    as_dtype,
    axes_of,
    complex_dtype,
    constant,
    inexact,
    resized,
)
from anydiff._protocol.arrays import Array

_OPPOSITE = {None: "forward", "backward": "forward", "forward": "backward", "ortho": "ortho"}


def _complex(xp: XP, x: Any) -> Array:
    x = inexact(xp, x)
    return as_dtype(xp, x, complex_dtype(xp, x.dtype))


def _cut_or_padded(xp: XP, x: Array, n: int | None, axis: int) -> Array:
    if n is None or n <= x.shape[axis]:
        return along(x, axis, slice(n))
    padding = xp.zeros(resized(x.shape, axis, n - x.shape[axis]), dtype=x.dtype)
    return xp.concat([x, padding], axis=axis)


def fft(xp: XP, x: Any, /, n: int | None = None, axis: int = -1, norm: Any = None) -> Array:
    """As a product with the transform's matrix, which suits only short vectors."""
    x = _complex(xp, x)
    matrix = np.fft.fft(np.eye(x.shape[axis]), n, norm=norm)
    return xp.moveaxis(xp.matmul(xp.moveaxis(x, axis, -1), constant(xp, matrix, x)), -1, axis)


def ifft(xp: XP, x: Any, /, n: int | None = None, axis: int = -1, norm: Any = None) -> Array:
    return xp.conj(xp.fft.fft(xp.conj(_complex(xp, x)), n=n, axis=axis, norm=_OPPOSITE[norm]))


def rfft(xp: XP, x: Any, /, n: int | None = None, axis: int = -1, norm: Any = None) -> Array:
    y = xp.fft.fft(_complex(xp, x), n=n, axis=axis, norm=norm or "backward")
    return along(y, axis, slice(y.shape[axis] // 2 + 1))


def irfft(xp: XP, x: Any, /, n: int | None = None, axis: int = -1, norm: Any = None) -> Array:
    x = _complex(xp, x)
    n = 2 * (x.shape[axis] - 1) if n is None else n
    half = _cut_or_padded(xp, x, n // 2 + 1, axis)
    mirrored = xp.conj(xp.flip(along(half, axis, slice(1, (n + 1) // 2)), axis=axis))
    whole = xp.concat([half, mirrored], axis=axis)
    return xp.real(xp.fft.ifft(whole, n=n, axis=axis, norm=norm or "backward"))


def hfft(xp: XP, x: Any, /, n: int | None = None, axis: int = -1, norm: Any = None) -> Array:
    return xp.fft.irfft(xp.conj(_complex(xp, x)), n=n, axis=axis, norm=_OPPOSITE[norm])


def ihfft(xp: XP, x: Any, /, n: int | None = None, axis: int = -1, norm: Any = None) -> Array:
    return xp.conj(xp.fft.rfft(x, n=n, axis=axis, norm=_OPPOSITE[norm]))


def _over_axes(last: str, others: str, default: Any) -> Callable[..., Array]:
    """The transform `last` along the last of several axes, and `others` along the rest."""

    def transform(xp: XP, x: Any, /, s: Any = None, axes: Any = default, norm: Any = None) -> Array:
        x = xp.asarray(x)
        if axes is None:
            axes = range(-(x.ndim if s is None else len(s)), 0)
        names = [*[others] * (len(axes) - 1), last]
        steps = list(zip(names, [None] * len(axes) if s is None else s, axes, strict=True))
        # A real transform comes while the array is real: first going there, and last coming back.
        for name, n, axis in steps if last == "irfft" else reversed(steps):
            length = x.shape[axis] if n == -1 else n
            x = getattr(xp.fft, name)(x, n=length, axis=axis, norm=norm or "backward")
        return x

    return transform


fftn, fft2 = _over_axes("fft", "fft", None), _over_axes("fft", "fft", (-2, -1))
ifftn, ifft2 = _over_axes("ifft", "ifft", None), _over_axes("ifft", "ifft", (-2, -1))
rfftn, rfft2 = _over_axes("rfft", "fft", None), _over_axes("rfft", "fft", (-2, -1))
irfftn, irfft2 = _over_axes("irfft", "ifft", None), _over_axes("irfft", "ifft", (-2, -1))


def _shifted(xp: XP, x: Any, axes: Any, direction: int) -> Array:
    x = xp.asarray(x)
    axes = axes_of(x, axes)
    return xp.roll(x, tuple(direction * (x.shape[axis] // 2) for axis in axes), axis=axes)


def fftshift(xp: XP, x: Any, /, axes: Any = None) -> Array:
    return _shifted(xp, x, axes, 1)


def ifftshift(xp: XP, x: Any, /, axes: Any = None) -> Array:
    return _shifted(xp, x, axes, -1)


def _frequencies(xp: XP, cycles: Any, d: Any, dtype: Any, device: Any) -> Array:
    dtype = xp.asarray(0.0).dtype if dtype is None else dtype
    return xp.full(cycles.shape, cycles, dtype=dtype, device=device) / d


def fftfreq(xp: XP, n: int, /, d: Any = 1.0, *, dtype: Any = None, device: Any = None) -> Array:
    return _frequencies(xp, np.fft.fftfreq(n), d, dtype, device)


def rfftfreq(xp: XP, n: int, /, d: Any = 1.0, *, dtype: Any = None, device: Any = None) -> Array:
    return _frequencies(xp, np.fft.rfftfreq(n), d, dtype, device)
