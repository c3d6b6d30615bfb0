"""Matrix products and contractions. All come down to `matmul`."""

from __future__ import annotations

import math
import string
from typing import Any

import numpy as np

from anydiff._numpy.table import rule
from anydiff._numpy.values import array, call, load


@rule("matmul")
def matmul(a: Any, b: Any, /, out: Any = None, dtype: Any = None) -> Any:
    value = call("matmul", array(a), array(b), dtype=dtype)
    if out is None:
        return value
    np.copyto(out := out[0] if isinstance(out, tuple) else out, value)
    return load(out)


@rule("dot")
def dot(a: Any, b: Any, out: Any = None) -> Any:
    a, b = array(a), array(b)
    if not a.ndim or not b.ndim:
        return a * b
    return matmul(a, b) if b.ndim <= 2 else np.tensordot(a, b, (-1, -2))


@rule("inner")
def inner(a: Any, b: Any, /) -> Any:
    a, b = array(a), array(b)
    return dot(a, np.swapaxes(b, -1, -2) if a.ndim and b.ndim > 1 else b)


@rule("vdot")
def vdot(a: Any, b: Any, /) -> Any:
    return matmul(np.conj(np.ravel(a)), np.ravel(b))


@rule("vecdot")
def vecdot(a: Any, b: Any, /, *, axis: int = -1) -> Any:
    a, b = np.moveaxis(array(a), axis, -1), np.moveaxis(array(b), axis, -1)
    return matmul(np.conj(a)[..., None, :], b[..., None])[..., 0, 0][()]


@rule("matvec")
def matvec(a: Any, b: Any, /) -> Any:
    return matmul(a, array(b)[..., None])[..., 0]


@rule("vecmat")
def vecmat(a: Any, b: Any, /) -> Any:
    return matmul(np.conj(a)[..., None, :], b)[..., 0, :]


@rule("trace")
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None) -> Any:
    return np.sum(np.diagonal(a, offset, axis1, axis2), -1, dtype)


@rule("einsum")
def einsum(
    *args: Any, dtype: Any = None, optimize: Any = False, order: Any = None, casting: Any = None
) -> Any:
    terms, output, arrays = _parse(args)
    arrays = [a if dtype is None else a.astype(dtype) for a in arrays]
    pending = [_merge_repeats(term, a) for term, a in zip(terms, arrays, strict=True)]
    # An axis of length 1 broadcasts, which is the same as not having the label.
    sizes = {label: n for term, a in pending for label, n in zip(term, a.shape, strict=True) if n != 1}
    pending = [
        ([c for c, n in zip(term, a.shape, strict=True) if n != 1], np.squeeze(a)) for term, a in pending
    ]
    if any(sizes[c] != n for term, a in pending for c, n in zip(term, a.shape, strict=True)):
        raise ValueError("operands could not be broadcast together")
    while len(pending) > 1:
        pairs = [(i, j) for j in range(len(pending)) for i in range(j)]
        needs = {
            pair: {*output, *(c for k, p in enumerate(pending) if k not in pair for c in p[0])}
            for pair in pairs
        }
        i, j = min(
            pairs,
            key=lambda p: math.prod(sizes[c] for c in {*pending[p[0]][0], *pending[p[1]][0]} & needs[p]),
        )
        pending.append(_contract(pending.pop(j), pending.pop(i), needs[i, j], sizes))
    term, a = _sum_others(pending[0], set(output))
    return a.transpose([term.index(c) for c in output if c in term]).reshape(
        [sizes.get(c, 1) for c in output]
    )[()]


def _parse(args: Any) -> tuple[list[list[Any]], list[Any], list[Any]]:
    """The labels of each operand and of the output, with numbers from the right for an ellipsis."""
    if isinstance(args[0], str):
        inputs, arrow, output = args[0].replace(" ", "").replace("...", ".").partition("->")
        texts, operands = inputs.split(","), args[1:]
    else:
        letters = string.ascii_uppercase + string.ascii_lowercase
        lists = [*args[1::2], *args[-1:][: len(args) % 2]]
        texts = ["".join("." if i is ... else letters[i] for i in labels) for labels in lists]
        arrow, output = ("->", texts.pop()) if len(args) % 2 else ("", "")
        operands = args[: 2 * len(texts) : 2]
    arrays = [array(a) for a in operands]
    widths = [a.ndim - len(text) + 1 if "." in text else 0 for text, a in zip(texts, arrays, strict=True)]

    def expand(text: str, width: int) -> list[Any]:
        return [label for c in text for label in (range(-width, 0) if c == "." else c)]

    if not arrow:
        labels = "".join(texts).replace(".", "")
        output = "." + "".join(sorted(c for c in labels if labels.count(c) == 1))
    if not set(output) <= {".", *"".join(texts)}:
        raise ValueError("an output label is in no operand")
    return list(map(expand, texts, widths)), expand(output, max(widths)), arrays


def _merge_repeats(term: list[Any], a: Any) -> tuple[list[Any], Any]:
    for label in set(term):
        while term.count(label) > 1:
            i, j = [k for k, c in enumerate(term) if c == label][:2]
            term, a = [*term[:i], *term[i + 1 : j], *term[j + 1 :], label], np.diagonal(a, 0, i, j)
    return term, a


def _sum_others(labelled: tuple[list[Any], Any], needed: set[Any]) -> tuple[list[Any], Any]:
    term, a = labelled
    axes = tuple(i for i, c in enumerate(term) if c not in needed)
    return [c for c in term if c in needed], array(np.sum(a, axes, a.dtype) if axes else a)


def _contract(first: Any, second: Any, needed: set[Any], sizes: dict[Any, int]) -> tuple[list[Any], Any]:
    (s, a), (t, b) = _sum_others(first, {*needed, *second[0]}), _sum_others(second, {*needed, *first[0]})
    batch, summed = ([c for c in s if c in t and (c in needed) == kept] for kept in (True, False))
    rows, columns = [c for c in s if c not in t], [c for c in t if c not in s]

    def arrange(term: list[Any], a: Any, *groups: list[Any]) -> Any:
        ordered = a.transpose([term.index(c) for group in groups for c in group])
        return ordered.reshape([math.prod(sizes[c] for c in group) for group in groups])

    product = arrange(s, a, batch, rows, summed) @ arrange(t, b, batch, summed, columns)
    return [*batch, *rows, *columns], product.reshape([sizes[c] for c in (*batch, *rows, *columns)])


@rule("cross")
def cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None) -> Any:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    u, v = list(np.moveaxis(array(a), axisa, 0)), list(np.moveaxis(array(b), axisb, 0))
    if len(u) == len(v) == 2:
        return u[0] * v[1] - u[1] * v[0]
    (u0, u1, u2), (v0, v1, v2) = ([*w, 0] if len(w) == 2 else w for w in (u, v))
    return np.stack([u1 * v2 - u2 * v1, u2 * v0 - u0 * v2, u0 * v1 - u1 * v0], axisc)
