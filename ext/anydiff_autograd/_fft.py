"""The complex transforms on boxes. Each is its own transpose, and the rest of `fft` derives from them."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from anydiff.extend import Array
from anydiff_autograd import _operations as ops
from anydiff_autograd._complete import xp


def _transform(function: Any, x: Any, /, n: int | None = None, axis: int = -1, norm: Any = None) -> Array:
    def transpose(g: Array) -> Array:
        """Cutting and padding with zeros are each other's transposes."""
        widths = [(0, 0)] * g.ndim
        widths[axis] = (0, max(length - g.shape[axis], 0))
        return np.take(np.pad(function(g, None, axis, norm), widths), np.arange(length), axis)

    x = xp.asarray(x)
    x, length = xp.asarray(x, np.result_type(x.dtype, 1j)), x.shape[axis]
    forward = functools.partial(function, n=n, axis=axis, norm=norm)
    return ops.linear(x, forward, forward if n in (None, length) else transpose)


fft = functools.partial(_transform, np.fft.fft)
ifft = functools.partial(_transform, np.fft.ifft)
