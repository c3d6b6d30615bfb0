"""The primitives on boxes, and the functions that NumPy computes faster than their derived forms."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import autograd.numpy as anp
import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from anydiff.extend import Array
from anydiff_autograd import _operations as ops
from anydiff_autograd._internals import ArrayBox, getval, isbox

Axes = int | tuple[int, ...] | None

_NUMBERS = frozenset({int, float, complex})
_READY = _NUMBERS | {np.ndarray, ArrayBox}

# Creation


def _operands(arrays: Any) -> list[Array]:
    """Arrays to compute with together. Python scalars take the precision of the arrays beside them."""
    parts = [a if type(a) in _READY else asarray(a) for a in arrays]
    if _NUMBERS.isdisjoint(map(type, parts)):
        return parts
    dtype = np.result_type(*map(getval, parts))
    return [part if hasattr(part, "dtype") else np.asarray(part, dtype) for part in parts]


def asarray(obj: Any, /, dtype: Any = None, *, device: Any = None, copy: Any = None) -> Array:
    if not isbox(obj):
        if not ops.holds_box(obj):
            return np.asarray(obj, dtype, device=device, copy=copy)
        obj = stack(obj)
    elif not hasattr(obj, "dtype"):  # A traced Python number, list or tuple.
        obj = ops.cast(obj, type(getval(obj))) if type(getval(obj)) in _NUMBERS else stack(list(obj))
    return obj if dtype is None or dtype == obj.dtype else ops.cast(obj, dtype)


def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Array:
    return asarray(x, dtype, device=device, copy=copy or None)


def arange(start: Any, /, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None) -> Array:
    """Unlike the derived one, it can read the length off traced bounds."""
    start, stop = (0, start) if stop is None else (start, stop)
    values = np.arange(getval(start), getval(stop), getval(step))
    return asarray(start + step * np.arange(len(values), dtype=values.dtype), dtype)


# Elements


def _nonzero(x: Array) -> Array:
    return ops.select(getval(x) == 0, 1, x)


acosh = ops.elementwise(np.arccosh, lambda y, x: 1 / (anp.sqrt(x - 1) * anp.sqrt(x + 1)))
cbrt = ops.elementwise(np.cbrt, lambda y, x: 1 / (3 * y * y))
tanh = ops.elementwise(np.tanh, lambda y, x: (1 - y) * (1 + y))
hypot = ops.elementwise(np.hypot, lambda y, a, b: a / _nonzero(y), lambda y, a, b: b / _nonzero(y))
nextafter = ops.elementwise(
    np.nextafter, lambda y, *_: np.ones_like(getval(y)), lambda y, *_: ops.zeros_like(y)
)


def sign(x: Any, /) -> Array:
    x = asarray(x)
    return x / _nonzero(anp.abs(x)) if ops.is_complex(x) else np.sign(getval(x))


def where(condition: Any, /, *branches: Any) -> Array:
    if not branches:
        return np.nonzero(getval(condition))
    return ops.select(
        getval(condition), *(asarray(b) if isinstance(b, (list, tuple)) else b for b in branches)
    )


# Reductions


def sum(x: Any, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    x = asarray(x, dtype)
    return anp.sum(x) if axis is None and not keepdims else anp.sum(x, axis=axis, keepdims=keepdims)


def _extreme(function: Callable[..., Array]) -> Callable[..., Array]:
    def extreme(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
        # autograd's forward rule is wrong for negative axes.
        x = asarray(x)
        axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
        return function(x, axis=axes, keepdims=keepdims)

    return extreme


max, min = _extreme(anp.max), _extreme(anp.min)


def cumulative_sum(x: Any, /, *, axis: Any = None, dtype: Any = None, include_initial: bool = False) -> Array:
    def transpose(g: Array) -> Array:
        sums = np.flip(np.cumsum(np.flip(g, axis), axis), axis)
        return np.delete(sums, 0, axis) if include_initial else sums

    x = asarray(x, dtype)
    x = x if x.ndim else reshape(x, 1)
    return ops.linear(
        x, lambda a: np.cumulative_sum(a, axis=axis, include_initial=include_initial), transpose
    )


def argsort(x: Any, /, axis: int = -1, *, descending: bool = False, stable: bool = True) -> Array:
    x = getval(asarray(x))
    if not descending:
        return np.argsort(x, axis, stable=stable)
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=stable), axis)


def unique_all(x: Any, /) -> Any:
    found = np.unique_all(getval(asarray(x)))
    return found._replace(values=reshape(x, -1)[found.indices])


# Shapes


def _rearranging(function: Callable[..., Array]) -> Callable[..., Array]:
    def rearranging(x: Any, /, *args: Any, **kwargs: Any) -> Array:
        return ops.rearrange(asarray(x), lambda a: function(a, *args, **kwargs))

    return rearranging


diag, diagonal = _rearranging(np.diag), _rearranging(np.diagonal)
take, tile = _rearranging(np.take), _rearranging(np.tile)
take_along_axis = _rearranging(lambda x, indices, axis=-1: np.take_along_axis(x, indices, axis))


def reshape(x: Any, /, shape: Any, *, copy: Any = None) -> Array:
    return anp.reshape(asarray(x), shape)


def permute_dims(x: Any, /, axes: Any = None) -> Array:
    x = asarray(x)
    return anp.transpose(x, None if axes is None else normalize_axis_tuple(axes, x.ndim))


transpose = permute_dims


def broadcast_to(x: Any, /, shape: Any) -> Array:
    return ops.broadcast_to(asarray(x), shape)


def flip(x: Any, /, axis: Axes = None) -> Array:
    return ops.linear(asarray(x), lambda a: np.flip(a, axis), lambda g: np.flip(g, axis))


def roll(x: Any, /, shift: Any, axis: Axes = None) -> Array:
    return ops.linear(
        asarray(x), lambda a: np.roll(a, shift, axis), lambda g: np.roll(g, np.negative(shift), axis)
    )


def stack(arrays: Any, /, axis: int = 0) -> Array:
    return ops.join(axis, True, *_operands(arrays))


def concat(arrays: Any, /, axis: int | None = 0) -> Array:
    parts = _operands(arrays)
    if axis is None:
        return ops.join(0, False, *[reshape(part, -1) for part in parts])
    return ops.join(axis, False, *parts)


# Products


def einsum(subscripts: str, /, *arrays: Any, optimize: Any = False) -> Array:
    # autograd's rule is wrong for a repeated letter and for broadcast axes, so both are taken out first.
    operands = [asarray(a) for a in arrays]
    inputs, output, _ = anp.parse_einsum_input(subscripts, *operands)
    terms = inputs.split(",")
    sizes: dict[str, int] = {}
    for term, a in zip(terms, operands, strict=True):
        sizes.update(
            {letter: n for letter, n in zip(term, a.shape, strict=True) if sizes.get(letter, 1) == 1}
        )
    for i, term in enumerate(terms):
        terms[i] = "".join(dict.fromkeys(term))
        if terms[i] != term:
            operands[i] = ops.rearrange(operands[i], functools.partial(np.einsum, f"{term}->{terms[i]}"))
        if operands[i].shape != (shape := tuple(sizes[letter] for letter in terms[i])):
            operands[i] = broadcast_to(operands[i], shape)
    return anp.einsum(f"{','.join(terms)}->{output}", *operands, optimize=optimize)
