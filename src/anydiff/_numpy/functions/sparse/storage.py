"""Reading the values of a sparse matrix, and making one with other values."""

from __future__ import annotations

import copy
import itertools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._numpy.escapes import touch
from anydiff._numpy.functions.indexing import getitem, scatter_add
from anydiff._numpy.functions.matrix import as_matrix, bare
from anydiff._numpy.proxy import Proxy
from anydiff._numpy.values import array, is_sparse, load

MODULE = "scipy.sparse"


def scipy(name: str) -> Any:
    return getattr(sys.modules[MODULE], name)


def is_matrix(a: Any) -> bool:
    """Whether it has the older interface, in which `*` is the matrix product and dense results are matrices."""
    return isinstance(a, scipy("spmatrix"))


def values_of(a: Any) -> Any:
    """Its stored values, in SciPy's order."""
    if a.format not in ("lil", "dok"):
        return load(a.data)
    items = list(a.values() if a.format == "dok" else itertools.chain.from_iterable(a.data))
    is_traced = np.array([type(item) is Proxy for item in items], bool)
    constants = np.array(list(itertools.compress(items, ~is_traced)), a.dtype)
    if not is_traced.any():
        return constants
    joined = np.concatenate([constants, array(list(itertools.compress(items, is_traced)))], dtype=a.dtype)
    return getitem(joined, np.argsort(np.argsort(is_traced, stable=True)))


def with_values(a: Any, values: Any) -> Any:
    """A matrix with the structure of `a`. It shares no indices with it, since SciPy sorts them in place."""
    b = copy.copy(a)
    if a.format == "dok":
        b._dict, b.dtype = dict(zip(a.keys(), values, strict=True)), values.dtype
    elif a.format == "lil":
        b.rows, b.data, b.dtype, items = a.rows.copy(), a.data.copy(), values.dtype, iter(values)
        for i, row in enumerate(a.rows):
            b.rows[i], b.data[i] = row.copy(), list(itertools.islice(items, len(row)))
    else:
        del b.data
        b = copy.deepcopy(b)
        b.data = values
    return b


def mapped(function: Callable[[Any], Any], a: Any) -> Any:
    return with_values(a, function(values_of(a)))


def overwrite(a: Any, b: Any) -> Any:
    """Make `a` the matrix `b`, in place."""
    vars(touch(a)).update(vars(b))
    return a


def rearranged(function: Callable[..., Any], *operands: Any) -> Any:
    """`function(*operands)`, where that only moves entries about: SciPy does it to their numbers, from 1 on.

    It must not add entries, as it would duplicates. A traced entry is never dropped for being zero.
    """
    parts = [values_of(a) if is_sparse(a) else bare(a) for a in operands]
    starts = np.cumsum([1] + [part.size for part in parts])
    numbers = list(map(_numbered, parts, starts))
    stand_ins = [with_values(a, n) if is_sparse(a) else n for a, n in zip(operands, numbers, strict=True)]
    moved = function(*stand_ins)
    found = values_of(moved) if is_sparse(moved) else np.asarray(moved)
    for part, given, start in zip(parts, numbers, starts, strict=False):
        if np.may_share_memory(found, given) and np.array_equal(found, _numbered(part, start)):
            values = part  # SciPy's result shares it too.
            break
    else:
        flat = [np.zeros(1, parts[0].dtype), *[part.reshape(-1) for part in parts]]
        values = getitem(np.concatenate(flat), found.astype(np.intp))
    if is_sparse(moved):
        return with_values(moved, values)
    return as_matrix(values) if isinstance(moved, np.matrix) else values


def _numbered(values: Any, start: int) -> Any:
    numbers = np.arange(start, start + values.size, dtype=float).reshape(values.shape)
    return numbers if type(values) is Proxy else np.where(values == 0, 0.0, numbers)


def entries(a: Any) -> tuple[tuple[Any, ...], Any]:
    """The coordinates and the values of its entries, among which may be duplicates."""
    if a.format != "coo":
        a = rearranged(lambda b: b.tocoo(copy=False), a) if type(values_of(a)) is Proxy else a.tocoo()
    return tuple(index.astype(np.intp) for index in a.coords), load(a.data)


def assembled(cls: Any, shape: tuple[int, ...], coords: Any, values: Any) -> Any:
    """A matrix of the class `cls` from entries, whose duplicates are added."""
    places, slots = np.unique(np.ravel_multi_index(coords, shape), return_inverse=True)
    sums = scatter_add(len(places), slots, values)

    def build(numbers: Any) -> Any:
        coo = scipy("coo_array")((numbers, np.unravel_index(places, shape)), shape)
        coo.has_canonical_format = True
        b = cls(coo)
        if b.format == "coo":
            b.has_canonical_format = True
        return b

    return rearranged(build, sums)


def summed(a: Any) -> Any:
    """`a` without duplicates. Anything but a sparse matrix is left as it is."""
    if not is_sparse(a) or getattr(a, "has_canonical_format", True):
        return a
    return assembled(type(a), a.shape, *entries(a))
