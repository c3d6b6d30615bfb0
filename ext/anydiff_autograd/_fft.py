"""The namespace's `fft` on boxes, all from the 1-D complex transform, which is its own transpose."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import autograd.numpy as anp
import numpy as np

from anydiff.extend import Array
from anydiff_autograd import _functions as xp
from anydiff_autograd import _operations as ops

_OPPOSITE = {None: "forward", "backward": "forward", "forward": "backward", "ortho": "ortho"}


def _resized(x: Array, n: int | None, axis: int) -> Array:
    if n is None or n == x.shape[axis]:
        return x
    if n < x.shape[axis]:
        return xp.take(x, np.arange(n), axis)
    widths = [(0, 0)] * x.ndim
    widths[axis] = (0, n - x.shape[axis])
    return xp.pad(x, widths)


def _transform(function: Any, x: Any, /, n: int | None = None, axis: int = -1, norm: Any = None) -> Array:
    x = xp.asarray(x)
    x = xp.asarray(_resized(x, n, axis), np.result_type(x.dtype, 1j))
    apply = functools.partial(function, axis=axis, norm=norm)
    return ops.linear(x, apply, apply)


fft = functools.partial(_transform, np.fft.fft)
ifft = functools.partial(_transform, np.fft.ifft)


def rfft(x: Any, /, n: int | None = None, axis: int = -1, norm: Any = None) -> Array:
    y = fft(x, n, axis, norm)
    return _resized(y, y.shape[axis] // 2 + 1, axis)


def irfft(x: Any, /, n: int | None = None, axis: int = -1, norm: Any = None) -> Array:
    n = 2 * (x.shape[axis] - 1) if n is None else n
    x = _resized(x, n // 2 + 1, axis)
    mirrored = anp.conj(xp.take(x, np.arange((n - 1) // 2, 0, -1), axis))
    return anp.real(ifft(xp.concat([x, mirrored], axis), None, axis, norm))


def hfft(x: Any, /, n: int | None = None, axis: int = -1, norm: Any = None) -> Array:
    return irfft(anp.conj(x), n, axis, _OPPOSITE[norm])


def ihfft(x: Any, /, n: int | None = None, axis: int = -1, norm: Any = None) -> Array:
    return anp.conj(rfft(x, n, axis, _OPPOSITE[norm]))


def _over_axes(last: Any, others: Any, default: Any = None) -> Callable[..., Array]:
    def transform(x: Any, /, s: Any = None, axes: Any = default, norm: Any = None) -> Array:
        axes = range(-(x.ndim if s is None else len(s)), 0) if axes is None else axes
        sizes = [None] * len(axes) if s is None else s
        steps = [(others, n, axis) for n, axis in zip(sizes, axes, strict=True)]
        steps[-1] = (last, sizes[-1], axes[-1])
        for step, n, axis in steps if last is irfft else reversed(steps):
            x = step(x, x.shape[axis] if n == -1 else n, axis, norm)
        return x

    return transform


fftn, ifftn = _over_axes(fft, fft), _over_axes(ifft, ifft)
rfftn, irfftn = _over_axes(rfft, fft), _over_axes(irfft, ifft)
fft2, ifft2 = _over_axes(fft, fft, (-2, -1)), _over_axes(ifft, ifft, (-2, -1))
rfft2, irfft2 = _over_axes(rfft, fft, (-2, -1)), _over_axes(irfft, ifft, (-2, -1))


def fftshift(x: Any, /, axes: Any = None) -> Array:
    return ops.linear(x, lambda a: np.fft.fftshift(a, axes), lambda g: np.fft.ifftshift(g, axes))


def ifftshift(x: Any, /, axes: Any = None) -> Array:
    return ops.linear(x, lambda a: np.fft.ifftshift(a, axes), lambda g: np.fft.fftshift(g, axes))


def fftfreq(n: int, /, d: Any = 1.0, *, dtype: Any = None, device: Any = None) -> Array:
    return xp.asarray(np.fft.fftfreq(n) / d, dtype)


def rfftfreq(n: int, /, d: Any = 1.0, *, dtype: Any = None, device: Any = None) -> Array:
    return xp.asarray(np.fft.rfftfreq(n) / d, dtype)
