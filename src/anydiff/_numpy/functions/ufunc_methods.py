"""The methods of a ufunc: `reduce`, `accumulate`, `reduceat`, `outer` and `at`."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._numpy import table
from anydiff._numpy.functions.axes import axes_of, merged
from anydiff._numpy.functions.indexing import getitem, scatter_add, setitem
from anydiff._numpy.signatures import NO_VALUE
from anydiff._numpy.trace import refuse
from anydiff._numpy.values import array, concrete, load

_REDUCTIONS: dict[Any, Any] = {
    **{np.add: np.sum, np.multiply: np.prod, np.maximum: np.max, np.minimum: np.min},
    **{np.logical_and: np.all, np.logical_or: np.any},
}
_ASSOCIATIVE = (*_REDUCTIONS, np.fmax, np.fmin, np.logaddexp, np.logaddexp2, np.hypot, np.logical_xor)


def _operand(a: Any, dtype: Any) -> Any:
    return array(a) if dtype is None else array(a).astype(dtype)


def reduce(
    ufunc: Any,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    a = _operand(array, dtype)
    initial = None if initial is NO_VALUE else initial
    if ufunc in _REDUCTIONS:
        options = {} if initial is None else {"initial": initial}
        return _REDUCTIONS[ufunc](a, axis=axis if a.ndim else None, keepdims=keepdims, where=where, **options)
    if where is not True:
        if ufunc not in _ASSOCIATIVE or (ufunc.identity is None and initial is None):
            raise TypeError("no value stands for an entry that is left out")
        a = np.where(where, a, initial if ufunc.identity is None else ufunc.identity)
    axes = axes_of(a, axis)
    if len(axes) > 1 and ufunc not in _ASSOCIATIVE:
        raise ValueError("the operation is not reorderable")
    a = merged(a, axes)
    while ufunc in _ASSOCIATIVE and len(a) > 2:
        half = len(a) // 2
        a = np.concatenate([ufunc(a[:half], a[half : 2 * half]), a[2 * half :]])
    start = ufunc.identity if initial is None and len(a) < 2 else initial
    value = functools.reduce(ufunc, a, *([] if start is None else [start]))
    return np.expand_dims(value, axes) if keepdims else value


def accumulate(ufunc: Any, array: Any, axis: int = 0, dtype: Any = None, out: Any = None) -> Any:
    if ufunc is np.add:
        return np.cumsum(array, operator.index(axis), dtype)
    a = np.moveaxis(_operand(array, dtype), axis, 0).copy()
    if ufunc in _ASSOCIATIVE:
        for step in (2**k for k in range(max(len(a) - 1, 0).bit_length())):
            a = np.concatenate([a[:step], ufunc(a[:-step], a[step:])])
    else:
        for i in range(1, len(a)):
            a[i] = ufunc(a[i - 1], a[i])
    return np.moveaxis(a, 0, axis)


def reduceat(ufunc: Any, array: Any, indices: Any, axis: int = 0, dtype: Any = None, out: Any = None) -> Any:
    a, starts = np.moveaxis(_operand(array, None), axis, 0), list(concrete(indices))
    if not all(0 <= start < len(a) for start in starts):
        raise IndexError("an index is out of bounds")
    ends = [max(end, start + 1) for start, end in zip(starts, [*starts[1:], len(a)], strict=True)]
    return np.stack([ufunc.reduce(a[i:j], 0, dtype) for i, j in zip(starts, ends, strict=True)], axis)


def outer(ufunc: Any, a: Any, b: Any, /, **options: Any) -> Any:
    a, b = array(a), array(b)
    return ufunc(a.reshape(a.shape + (1,) * b.ndim), b, **options)


def at(ufunc: Any, a: Any, key: Any, b: Any = None, /) -> None:
    operands = [] if b is None else [b]
    if len(operands) != ufunc.nin - 1:
        raise ValueError("the number of operands does not fit")
    positions = array(getitem(np.arange(a.size).reshape(a.shape), key))
    rest = [np.broadcast_to(array(b), positions.shape).reshape(-1) for b in operands]
    positions = positions.reshape(-1)
    if ufunc in (np.add, np.subtract):
        setitem(a, ..., ufunc(a, scatter_add(a.size, positions, rest[0]).reshape(a.shape)))
        return
    # Each round takes the first of the operands that are left for each position.
    positions, left = concrete(positions), np.arange(positions.size)
    while left.size:
        unique, first = np.unique(positions[left], return_index=True)
        key = np.unravel_index(unique, a.shape)
        setitem(a, key, ufunc(load(a)[key], *[b[left[first]] for b in rest]))
        left = np.delete(left, first)


_METHODS: dict[str, Any] = {f.__name__: f for f in (reduce, accumulate, reduceat, outer, at)}


@functools.cache
def method(ufunc: Any, name: str) -> Callable[..., Any]:
    if name == "__call__" and (extended := table.lookup(ufunc)):
        return extended
    if table.lookup(ufunc) is None or name not in _METHODS:
        return lambda *args, **kwargs: refuse(f"{ufunc.__name__}.{name}")
    rule = functools.partial(_METHODS[name], ufunc)
    return table.extend(getattr(ufunc, name), rule, f"numpy.{ufunc.__name__}.{name}")
