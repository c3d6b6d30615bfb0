"""Products of arrays."""

from __future__ import annotations

import functools
from typing import Any

import autograd.numpy as anp
import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from anydiff.extend import Array
from anydiff_autograd import _operations as ops
from anydiff_autograd._functions.axes import count_along
from anydiff_autograd._functions.creation import array, asarray, operands_of, stack
from anydiff_autograd._functions.reductions import sum
from anydiff_autograd._functions.shapes import broadcast_to, expand_dims, ravel, reshape, transpose, unstack


def tensordot(a: Any, b: Any, /, axes: Any = 2) -> Array:
    a, b = asarray(a), asarray(b)
    if isinstance(axes, int):
        axes = range(a.ndim - axes, a.ndim), range(axes)
    left, right = normalize_axis_tuple(axes[0], a.ndim), normalize_axis_tuple(axes[1], b.ndim)
    if [a.shape[i] for i in left] != [b.shape[i] for i in right]:
        raise ValueError("shape-mismatch for sum")
    rows = [i for i in range(a.ndim) if i not in left]
    columns = [i for i in range(b.ndim) if i not in right]
    first = reshape(transpose(a, [*rows, *left]), (count_along(a, tuple(rows)), count_along(a, left)))
    second = reshape(
        transpose(b, [*right, *columns]), (count_along(b, right), count_along(b, tuple(columns)))
    )
    return reshape(first @ second, [a.shape[i] for i in rows] + [b.shape[i] for i in columns])


def dot(a: Any, b: Any, /) -> Array:
    a, b = operands_of([a, b])
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    return anp.matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


def inner(a: Any, b: Any, /) -> Array:
    a, b = operands_of([a, b])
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
            operands[i] = ops.rearrange(operands[i], functools.partial(np.einsum, f"{term}->{terms[i]}"))
        if operands[i].shape != (shape := tuple(sizes[letter] for letter in terms[i])):
            operands[i] = broadcast_to(operands[i], shape)
    return anp.einsum(f"{','.join(terms)}->{output}", *operands, optimize=optimize)
