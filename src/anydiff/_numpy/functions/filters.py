"""The linear filters of `scipy.ndimage` and `scipy.signal`, in the signal and in the coefficients."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from anydiff._numpy.functions.indexing import setitem
from anydiff._numpy.functions.systems import Solver, solve_in_bands
from anydiff._numpy.proxy import Proxy
from anydiff._numpy.table import add, rule
from anydiff._numpy.values import array, concrete, inexact

IMAGE, SIGNAL = "scipy.ndimage", "scipy.signal"

_MOST_SHIFTS = 128
"""A kernel with more entries is applied by the FFT."""
_IMAGE_MODES = {
    **{"reflect": "symmetric", "grid-mirror": "symmetric", "mirror": "reflect", "nearest": "edge"},
    **{"wrap": "wrap", "grid-wrap": "wrap", "constant": "constant", "grid-constant": "constant"},
}
_BOUNDARIES = {"fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap"}
_BOUNDARIES |= {"symm": "symmetric", "symmetric": "symmetric"}


def _padded(a: Any, widths: Sequence[tuple[int, int]], mode: Any = "constant", fill: Any = 0) -> Any:
    for axis, (before, after) in enumerate(widths):
        if not (before or after):
            continue
        if mode == "constant":
            shapes = [(*a.shape[:axis], width, *a.shape[axis + 1 :]) for width in (before, after)]
            margins = [np.broadcast_to(array(fill).astype(a.dtype), shape) for shape in shapes]
        else:
            sources = np.pad(np.arange(a.shape[axis]), (before, after), mode)
            margins = [np.take(a, part, axis) for part in (sources[:before], sources[len(sources) - after :])]
        a = np.concatenate([margins[0], a, margins[1]], axis)
    return a


def _slid(a: Any, kernel: Any) -> Any:
    """The sum of the products with `kernel`, at each place where it lies wholly within `a`."""
    shape = tuple(n - k + 1 for n, k in zip(a.shape, kernel.shape, strict=True))
    offsets = np.argwhere(np.ones(kernel.shape) if type(kernel) is Proxy else kernel).tolist()
    if len(offsets) > _MOST_SHIFTS:
        return _slid_by_fft(a, kernel)
    total = np.zeros(shape, np.result_type(a.dtype, kernel.dtype))
    for count, offset in enumerate(offsets):
        term = kernel[tuple(offset)] * a[tuple(slice(i, i + n) for i, n in zip(offset, shape, strict=True))]
        total = total + term if count else term
    return total


def _slid_by_fft(a: Any, kernel: Any) -> Any:
    axes = [axis for axis, length in enumerate(kernel.shape) if length > 1]
    sizes: dict[str, Any] = {"s": [a.shape[axis] for axis in axes], "axes": axes}
    is_real = "c" not in (a.dtype.kind, kernel.dtype.kind)
    forth, back = (np.fft.rfftn, np.fft.irfftn) if is_real else (np.fft.fftn, np.fft.ifftn)
    circular = back(forth(a, **sizes) * forth(np.flip(kernel), **sizes), **sizes)
    return circular[tuple(slice(k - 1, None) for k in kernel.shape)]


def _along(kernel: Any, axes: Sequence[int], ndim: int) -> Any:
    """`kernel` with its axes at `axes`, among `ndim`."""
    if kernel.ndim != len(axes):
        raise ValueError("the kernel has the wrong number of axes")
    return np.expand_dims(kernel, [axis for axis in range(ndim) if axis not in axes])


def _image_filter(
    is_convolution: bool,
    input: Any,
    weights: Any,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Any:
    a, weights = array(input), inexact(weights)
    axes = normalize_axis_tuple(range(a.ndim) if axes is None else axes, a.ndim)
    kernel = _along(np.flip(weights) if is_convolution else np.conj(weights), axes, a.ndim)
    widths = [(0, 0)] * a.ndim
    for axis, shift in zip(axes, np.broadcast_to(concrete(origin), len(axes)).tolist(), strict=True):
        before = kernel.shape[axis] // 2 + shift
        after = kernel.shape[axis] - 1 - before
        if min(before, after) < 0:
            raise ValueError("the origin lies outside the kernel")
        widths[axis] = (after, before) if is_convolution else (before, after)
    value = _slid(_padded(a.astype(np.result_type(a.dtype, float)), widths, _IMAGE_MODES[mode], cval), kernel)
    if isinstance(output, np.ndarray):
        if output.shape != value.shape:
            raise ValueError("the output has the wrong shape")
        setitem(output, ..., value)
        return array(output)
    own = np.result_type(a.dtype, np.complex64) if value.dtype.kind == "c" else a.dtype
    return value.astype(own if output is None else output)


add(IMAGE, "correlate", functools.partial(_image_filter, False))
add(IMAGE, "convolve", functools.partial(_image_filter, True))


@rule("correlate1d", IMAGE)
def correlate1d(
    input: Any,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Any:
    return _image_filter(False, input, weights, output, mode, cval, origin, axes=axis)


@rule("uniform_filter1d", IMAGE)
def uniform_filter1d(
    input: Any,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Any:
    size = concrete(size)
    return correlate1d(input, np.full(size, 1 / size), axis, output, mode, cval, origin)


add(
    IMAGE,
    """convolve1d gaussian_filter gaussian_filter1d gaussian_gradient_magnitude gaussian_laplace laplace prewitt
    sobel uniform_filter""",
    None,
    "source",
)


def _convolved(
    a: Any, kernel: Any, mode: str, edge: str = "constant", fill: Any = 0, leans_back: bool = True
) -> Any:
    """In the mode `"same"`, a kernel of even length reaches further back if it `leans_back`."""
    if a.ndim != kernel.ndim:
        raise ValueError("the operands differ in their number of axes")
    if mode == "valid" and np.less(a.shape, kernel.shape).any():
        a, kernel = kernel, a
        if np.less(a.shape, kernel.shape).any():
            raise ValueError("neither operand is the larger on every axis")
    widths = [
        {"full": (k - 1, k - 1), "same": ((k - 1 + leans_back) // 2, (k - leans_back) // 2), "valid": (0, 0)}[
            mode
        ]
        for k in kernel.shape
    ]
    return _slid(
        _padded(a.astype(np.result_type(a.dtype, kernel.dtype)), widths, edge, fill), np.flip(kernel)
    )


@rule("convolve", SIGNAL)
def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    if method not in ("auto", "direct", "fft"):
        raise ValueError("there is no such method")
    return _convolved(array(in1), array(in2), mode)


@rule("correlate", SIGNAL)
def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Any:
    return convolve(in1, np.flip(np.conj(array(in2))), mode, method)


def _plane(a: Any) -> Any:
    if (a := array(a)).ndim != 2:
        raise ValueError("the operands must have two axes")
    return a


@rule("convolve2d", SIGNAL)
def convolve2d(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Any:
    return _convolved(_plane(in1), _plane(in2), mode, _BOUNDARIES[boundary], fillvalue)


@rule("correlate2d", SIGNAL)
def correlate2d(in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0) -> Any:
    kernel = np.flip(np.conj(_plane(in2)))
    return _convolved(_plane(in1), kernel, mode, _BOUNDARIES[boundary], fillvalue, leans_back=False)


def _recursion(below: int, above: int, bands: Any) -> Solver:
    """For a lower triangular matrix whose columns are alike. Its adjoint runs backwards in time."""
    a, run = bands[:, 0], sys.modules[SIGNAL].lfilter
    one = np.ones(1, a.dtype)
    return lambda b, adjoint: run(one, a.conj(), b[::-1], 0)[::-1] if adjoint else run(one, a, b, 0)


@rule("lfilter", SIGNAL)
def lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    """The output y solves `convolve(a, y) = convolve(b, x) + zi`. What is left over at the end is the state."""
    b, a, x = np.atleast_1d(array(b)), np.atleast_1d(array(a)), array(x)
    dtype = np.result_type(b.dtype, a.dtype, x.dtype, *([] if zi is None else [array(zi).dtype]))
    dtype = dtype if dtype.kind in "fc" else np.dtype(float)
    x = np.moveaxis(x.astype(dtype), axis, 0)
    n, order = len(x), max(len(a), len(b)) - 1

    def convolved(taps: Any, signal: Any) -> Any:
        widths = [(len(taps) - 1, order)] + [(0, 0)] * (x.ndim - 1)
        return _slid(_padded(signal, widths), _along(taps[::-1], [0], x.ndim))

    b, a = (b / a[0]).astype(dtype), (a / a[0]).astype(dtype)
    forcing = convolved(b, x)
    if zi is not None:
        if np.ndim(zi) != x.ndim or np.shape(zi)[axis] != order:
            raise ValueError("the initial state has the wrong shape")
        forcing = forcing + _padded(np.moveaxis(array(zi), axis, 0), [(0, n)])
    y = forcing[:n]
    if len(a) > 1 and n:
        y = solve_in_bands(len(a) - 1, 0, np.broadcast_to(a[:, None], (len(a), n)), y, _recursion)
    if zi is None:
        return np.moveaxis(y, 0, axis)
    state = forcing[n:] - convolved(a, y[max(n - order, 0) :])[min(n, order) :]
    return np.moveaxis(y, 0, axis), np.moveaxis(state, 0, axis)


@rule("sosfilt", SIGNAL)
def sosfilt(sos: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    sections, y, states = np.atleast_2d(array(sos)), array(x), []
    axis = normalize_axis_index(axis, y.ndim)
    if sections.shape[1:] != (6,) or not np.all(sections[:, 3] == 1):
        raise ValueError("each section must be six numbers, of which the fourth is one")
    for i, section in enumerate(sections):
        # SciPy takes the one as given, and does not divide by it.
        y = lfilter(
            section[:3],
            np.concatenate([np.ones(1, section.dtype), section[4:]]),
            y,
            axis,
            None if zi is None else zi[i],
        )
        if zi is not None:
            y, state = y
            states.append(state)
    return y if zi is None else (y, np.stack(states))


add(SIGNAL, "filtfilt savgol_filter sosfiltfilt", None, "source", compiles=False)
