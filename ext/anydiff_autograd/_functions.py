"""The namespace's functions on boxes. Each means what the Array API, or else NumPy, says of its name."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.numpy.numpy_boxes import ArrayBox
from autograd.tracer import getval, isbox
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from anydiff.extend import Array
from anydiff_autograd import _operations as ops

Axes = int | tuple[int, ...] | None


def _axes(x: Array, axis: Axes) -> tuple[int, ...]:
    return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)


def _along(x: Array, axis: int, index: Any) -> Array:
    return x[(slice(None),) * normalize_axis_index(axis, x.ndim) + (index,)]


def _reshaping(function: Callable[..., Array]) -> Callable[..., Array]:
    def reshaping(x: Any, /, *args: Any, **kwargs: Any) -> Array:
        x = asarray(x)
        return anp.reshape(x, function(getval(x), *args, **kwargs).shape)

    return reshaping


def _rearranging(function: Callable[..., Array]) -> Callable[..., Array]:
    def rearranging(x: Any, /, *args: Any, **kwargs: Any) -> Array:
        return ops.rearrange(asarray(x), lambda a: function(a, *args, **kwargs))

    return rearranging


# Creation


def asarray(obj: Any, /, dtype: Any = None, *, device: Any = None, copy: Any = None) -> Array:
    if not isbox(obj):
        if not ops.holds_box(obj):
            return np.asarray(obj, dtype, device=device, copy=copy)
        obj = stack(obj)
    elif not hasattr(obj, "dtype"):  # One of autograd's traced lists or tuples.
        obj = stack(list(obj))
    return obj if dtype is None or dtype == obj.dtype else ops.cast(obj, dtype)


def array(obj: Any, /, dtype: Any = None, *, copy: Any = True, ndmin: int = 0) -> Array:
    x = asarray(obj, dtype, copy=copy)
    return anp.reshape(x, (1,) * (ndmin - x.ndim) + x.shape) if x.ndim < ndmin else x


def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Array:
    return asarray(x, dtype, device=device, copy=copy or None)


def copy(x: Any, /) -> Array:
    return asarray(x, copy=True)


def full(shape: Any, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Array:
    return ops.broadcast_to(asarray(fill_value, dtype), shape)


def full_like(x: Any, /, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Array:
    x = asarray(x)
    return copy(full(x.shape, fill_value, x.dtype if dtype is None else dtype))


def linspace(
    start: Any, stop: Any, /, num: int = 50, endpoint: bool = True, *, dtype: Any = None, device: Any = None
) -> Array:
    span = getval(stop) - getval(start)
    t = np.linspace(0, 1, num, endpoint, dtype=np.result_type(span, 1.0)).reshape(
        (num,) + (1,) * np.ndim(span)
    )
    return asarray(start * (1 - t) + stop * t, dtype)


def arange(start: Any, /, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None) -> Array:
    start, stop = (0, start) if stop is None else (start, stop)
    values = np.arange(getval(start), getval(stop), getval(step))
    return asarray(start + step * np.arange(len(values), dtype=values.dtype), dtype)


def meshgrid(*arrays: Any, indexing: str = "xy") -> list[Array]:
    grids = np.meshgrid(*(np.arange(len(a)) for a in arrays), indexing=indexing)  # type: ignore[call-overload]
    return [asarray(a)[grid] for a, grid in zip(arrays, grids, strict=True)]


# Elements


def _nonzero(x: Array) -> Array:
    return ops.select(getval(x) == 0, 1, x)


acosh = ops.elementwise(np.arccosh, lambda y, x: 1 / (anp.sqrt(x - 1) * anp.sqrt(x + 1)))
cbrt = ops.elementwise(np.cbrt, lambda y, x: 1 / (3 * y * y))
tanh = ops.elementwise(np.tanh, lambda y, x: (1 - y) * (1 + y))
hypot = ops.elementwise(np.hypot, lambda y, a, b: a / _nonzero(y), lambda y, a, b: b / _nonzero(y))
fmod = ops.elementwise(np.fmod, lambda y, a, b: np.ones_like(getval(y)), lambda y, a, b: -anp.trunc(a / b))
nextafter = ops.elementwise(
    np.nextafter, lambda y, *_: np.ones_like(getval(y)), lambda y, *_: ops.zeros_like(y)
)
positive = asarray


def sinc(x: Any, /) -> Array:
    x = np.pi * asarray(x)
    small = np.abs(getval(x)) < 0.03  # Here the quotient's derivatives cancel badly, and the series is exact.
    near, far = ops.select(small, x, 0) ** 2, ops.select(small, 1, x)
    series = 1 - near / 6 * (1 - near / 20 * (1 - near / 42 * (1 - near / 72)))
    return ops.select(small, series, anp.sin(far) / far)


def sign(x: Any, /) -> Array:
    x = asarray(x)
    return x / _nonzero(anp.abs(x)) if ops.is_complex(x) else np.sign(getval(x))


def copysign(a: Any, b: Any, /) -> Array:
    flipped = np.signbit(getval(a)) != np.signbit(getval(b))
    return ops.select(flipped, -a, a)


def where(condition: Any, /, *branches: Any) -> Array:
    if not branches:
        return np.nonzero(getval(condition))
    return ops.select(
        getval(condition), *(asarray(b) if isinstance(b, (list, tuple)) else b for b in branches)
    )


def clip(x: Any, /, min: Any = None, max: Any = None) -> Array:
    x = asarray(x)
    x = x if min is None else anp.maximum(x, min)
    return x if max is None else anp.minimum(x, max)


def nan_to_num(x: Any, /, **replacements: Any) -> Array:
    return ops.select(np.isfinite(getval(x)), x, np.nan_to_num(getval(x), **replacements))


# Shapes

atleast_1d = _reshaping(np.atleast_1d)
atleast_2d = _reshaping(np.atleast_2d)
expand_dims = _reshaping(lambda x, axis=0: np.expand_dims(x, axis))
squeeze = _reshaping(np.squeeze)
diag = _rearranging(np.diag)
diagonal = _rearranging(np.diagonal)
repeat = _rearranging(np.repeat)
take = _rearranging(np.take)
take_along_axis = _rearranging(lambda x, indices, axis=-1: np.take_along_axis(x, indices, axis))
tile = _rearranging(np.tile)
tril = _rearranging(np.tril)
triu = _rearranging(np.triu)


def reshape(x: Any, /, shape: Any, *, copy: Any = None) -> Array:
    return anp.reshape(asarray(x), shape)


def ravel(x: Any, /) -> Array:
    return reshape(x, -1)


def transpose(x: Any, /, axes: Any = None) -> Array:
    x = asarray(x)
    return anp.transpose(x, None if axes is None else normalize_axis_tuple(axes, x.ndim))


def matrix_transpose(x: Any, /) -> Array:
    return anp.swapaxes(asarray(x), -1, -2)


def broadcast_to(x: Any, /, shape: Any) -> Array:
    return ops.broadcast_to(asarray(x), shape)


def broadcast_arrays(*arrays: Any) -> list[Array]:
    shape = np.broadcast_shapes(*map(ops.shape, arrays))
    return [broadcast_to(a, shape) for a in arrays]


def flip(x: Any, /, axis: Axes = None) -> Array:
    return ops.linear(asarray(x), lambda a: np.flip(a, axis), lambda g: np.flip(g, axis))


def roll(x: Any, /, shift: Any, axis: Axes = None) -> Array:
    return ops.linear(
        asarray(x), lambda a: np.roll(a, shift, axis), lambda g: np.roll(g, np.negative(shift), axis)
    )


def pad(x: Any, /, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Array:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise NotImplementedError(f"`pad` has no mode {mode!r} on autograd.")
    x = asarray(x)
    padded = ops.rearrange(x, lambda a: np.pad(a, pad_width, mode))
    inside = np.pad(np.ones(x.shape, bool), pad_width, mode)
    return ops.select(inside, padded, reshape(asarray(constant_values, x.dtype), ()))


def unstack(x: Any, /, *, axis: int = 0) -> tuple[Array, ...]:
    x = asarray(x)
    return tuple(_along(x, axis, i) for i in range(x.shape[axis]))


def split(x: Any, sections: Any, /, axis: int = 0) -> list[Array]:
    x = asarray(x)
    return [_along(x, axis, index) for index in np.split(np.arange(x.shape[axis]), sections)]


_NUMBERS = frozenset({int, float, complex})
_READY = _NUMBERS | {np.ndarray, ArrayBox}


def _parts(arrays: Any) -> list[Array]:
    """Arrays for joining. Python scalars take the precision of the arrays beside them."""
    parts = [a if type(a) in _READY else asarray(a) for a in arrays]
    if _NUMBERS.isdisjoint(map(type, parts)):
        return parts
    dtype = np.result_type(*map(getval, parts))
    return [part if hasattr(part, "dtype") else np.asarray(part, dtype) for part in parts]


def concat(arrays: Any, /, axis: int | None = 0) -> Array:
    parts = _parts(arrays)
    return ops.join(0, False, *map(ravel, parts)) if axis is None else ops.join(axis, False, *parts)


def stack(arrays: Any, /, axis: int = 0) -> Array:
    return ops.join(axis, True, *_parts(arrays))


def hstack(arrays: Any, /) -> Array:
    parts = [atleast_1d(a) for a in _parts(arrays)]
    return concat(parts, 0 if parts[0].ndim == 1 else 1)


def vstack(arrays: Any, /) -> Array:
    return concat([atleast_2d(a) for a in _parts(arrays)])


def column_stack(arrays: Any, /) -> Array:
    return concat([a if a.ndim > 1 else reshape(a, (-1, 1)) for a in _parts(arrays)], 1)


def append(x: Any, values: Any, /, axis: int | None = None) -> Array:
    return concat([x, values], axis)


# Order


def argsort(x: Any, /, axis: int = -1, *, descending: bool = False, stable: bool = True) -> Array:
    x = getval(asarray(x))
    if not descending:
        return np.argsort(x, axis, stable=stable)
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=stable), axis)


def sort(x: Any, /, axis: int = -1, *, descending: bool = False, stable: bool = True) -> Array:
    return take_along_axis(x, argsort(x, axis, descending=descending), axis)


def unique_all(x: Any, /) -> Any:
    found = np.unique_all(getval(asarray(x)))
    return found._replace(values=ravel(x)[found.indices])


def unique_values(x: Any, /) -> Array:
    return unique_all(x).values


def unique_counts(x: Any, /) -> Any:
    return np.unique_counts(getval(asarray(x)))._replace(values=unique_values(x))


def unique_inverse(x: Any, /) -> Any:
    return np.unique_inverse(getval(asarray(x)))._replace(values=unique_values(x))


# Reductions


def sum(x: Any, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    x = asarray(x, dtype)
    return anp.sum(x) if axis is None and not keepdims else anp.sum(x, axis=axis, keepdims=keepdims)


def _count(x: Array, axis: Axes) -> int:
    return math.prod(x.shape[i] for i in _axes(x, axis))


def mean(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    x = asarray(x)
    return sum(x, axis, keepdims=keepdims) / _count(x, axis)


def var(
    x: Any, /, axis: Axes = None, *, correction: float = 0, ddof: float = 0, keepdims: bool = False
) -> Array:
    x = asarray(x)
    deviation = x - mean(x, axis, keepdims=True)
    squares = anp.real(deviation * anp.conj(deviation)) if ops.is_complex(x) else deviation * deviation
    return sum(squares, axis, keepdims=keepdims) / (_count(x, axis) - (correction or ddof))


def std(x: Any, /, axis: Axes = None, **options: Any) -> Array:
    return anp.sqrt(var(x, axis, **options))


def max(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    x = asarray(x)
    return anp.max(x, axis=_axes(x, axis), keepdims=keepdims)


def min(x: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    x = asarray(x)
    return anp.min(x, axis=_axes(x, axis), keepdims=keepdims)


def prod(x: Any, /, axis: Axes = None, dtype: Any = None, *, keepdims: bool = False) -> Array:
    # By halves, with no division, so that derivatives of every order are right where a factor is zero.
    x = asarray(x, dtype)
    axes = _axes(x, axis)
    if x.size == 0:
        return np.prod(getval(x), axes, keepdims=keepdims)
    for i in axes:
        while (n := x.shape[i]) > 1:
            half = n // 2
            pairs = _along(x, i, slice(half)) * _along(x, i, slice(half, 2 * half))
            x = concat([pairs, _along(x, i, slice(-1, None))], i) if n % 2 else pairs
    return x if keepdims else squeeze(x, axes)


def cumsum(x: Any, /, axis: int | None = None) -> Array:
    x, i = (ravel(x), 0) if axis is None else (asarray(x), axis)
    return ops.linear(x, lambda a: np.cumsum(a, i), lambda g: np.flip(np.cumsum(np.flip(g, i), i), i))


def cumprod(x: Any, /, axis: int | None = None) -> Array:
    x, i = (ravel(x), 0) if axis is None else (asarray(x), axis)
    reach = 1
    while reach < x.shape[i]:
        later = _along(x, i, slice(reach, None)) * _along(x, i, slice(-reach))
        x, reach = concat([_along(x, i, slice(reach)), later], i), 2 * reach
    return x


def _edge(x: Array, axis: int, value: Any) -> Array:
    """`value`, spread over one slice of `x` if it is a scalar."""
    shape = list(x.shape)
    shape[axis] = 1
    value = _parts([x, value])[1]
    return value if value.ndim else broadcast_to(value, shape)


def _cumulative(scan: Callable[..., Array], initial: int) -> Callable[..., Array]:
    def cumulative(x: Any, /, *, axis: Any = None, dtype: Any = None, include_initial: bool = False) -> Array:
        x = asarray(x, dtype)
        if axis is None and x.ndim > 1:
            raise ValueError("For arrays which have more than one dimension `axis` is required.")
        y = scan(x, axis)
        return concat([_edge(y, axis or 0, initial), y], axis or 0) if include_initial else y

    return cumulative


cumulative_sum = _cumulative(cumsum, 0)
cumulative_prod = _cumulative(cumprod, 1)


def diff(x: Any, /, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    x = asarray(x)
    x = x if prepend is None else concat([_edge(x, axis, prepend), x], axis)
    x = x if append is None else concat([x, _edge(x, axis, append)], axis)
    for _ in range(n):
        x = _along(x, axis, slice(1, None)) - _along(x, axis, slice(-1))
    return x


def trace(x: Any, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return sum(diagonal(x, offset, axis1, axis2), -1)


# Products


def tensordot(a: Any, b: Any, /, axes: Any = 2) -> Array:
    a, b = asarray(a), asarray(b)
    if isinstance(axes, int):
        axes = range(a.ndim - axes, a.ndim), range(axes)
    left, right = normalize_axis_tuple(axes[0], a.ndim), normalize_axis_tuple(axes[1], b.ndim)
    if [a.shape[i] for i in left] != [b.shape[i] for i in right]:
        raise ValueError("shape-mismatch for sum")
    rows = [i for i in range(a.ndim) if i not in left]
    columns = [i for i in range(b.ndim) if i not in right]
    first = reshape(transpose(a, [*rows, *left]), (_count(a, tuple(rows)), _count(a, left)))
    second = reshape(transpose(b, [*right, *columns]), (_count(b, right), _count(b, tuple(columns))))
    return reshape(first @ second, [a.shape[i] for i in rows] + [b.shape[i] for i in columns])


def dot(a: Any, b: Any, /) -> Array:
    a, b = _parts([a, b])
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    return anp.matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


def inner(a: Any, b: Any, /) -> Array:
    a, b = _parts([a, b])
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


def outer(a: Any, b: Any, /) -> Array:
    return reshape(a, (-1, 1)) * ravel(b)


def vecdot(a: Any, b: Any, /, *, axis: int = -1) -> Array:
    a, b = anp.moveaxis(asarray(a), axis, -1), anp.moveaxis(asarray(b), axis, -1)
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"`vecdot` needs vectors of one length, not {a.shape[-1]} and {b.shape[-1]}.")
    return sum(anp.conj(a) * b, -1)


def vdot(a: Any, b: Any, /) -> Array:
    return vecdot(ravel(a), ravel(b))


def cross(a: Any, b: Any, /, *, axis: int = -1) -> Array:
    (a0, a1, a2), (b0, b1, b2) = unstack(a, axis=axis), unstack(b, axis=axis)
    return stack([a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0], axis)


def kron(a: Any, b: Any, /) -> Array:
    a, b = asarray(a), asarray(b)
    a, b = array(a, ndmin=b.ndim), array(b, ndmin=a.ndim)
    product = expand_dims(a, tuple(range(1, 2 * a.ndim, 2))) * expand_dims(b, tuple(range(0, 2 * b.ndim, 2)))
    return reshape(product, [m * n for m, n in zip(a.shape, b.shape, strict=True)])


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
            operands[i] = _rearranging(lambda a, spec: np.einsum(spec, a))(operands[i], f"{term}->{terms[i]}")
        if operands[i].shape != (shape := tuple(sizes[letter] for letter in terms[i])):
            operands[i] = broadcast_to(operands[i], shape)
    return anp.einsum(f"{','.join(terms)}->{output}", *operands, optimize=optimize)
