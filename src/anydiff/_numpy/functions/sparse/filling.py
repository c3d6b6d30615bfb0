"""Filling a `lil` or a `dok` matrix. Their lists and dicts hold the traced numbers themselves.

Each step takes time in proportion to the entries that it names, and not to the size of the matrix.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._numpy.escapes import touch
from anydiff._numpy.functions.matrix import bare
from anydiff._numpy.functions.sparse import moves
from anydiff._numpy.functions.sparse.storage import with_values
from anydiff._numpy.native import reaches_proxy
from anydiff._numpy.proxy import Proxy
from anydiff._numpy.trace import running
from anydiff._numpy.values import concrete, is_sparse

_SMALL_BLOCK = 1024
"""A sparse block with at most this many places is written one place at a time, with its zeros."""


def _single(a: Any, key: Any) -> tuple[int, ...] | None:
    """The place that `key` names, if that is one entry."""
    parts = key if type(key) is tuple else (key,)
    if len(parts) != a.ndim or not all(isinstance(i, (int, np.integer)) for i in parts):
        return None
    if not all(-length <= i < length for i, length in zip(parts, a.shape, strict=True)):
        raise IndexError(f"index {key} is out of range for the shape {a.shape}")
    return tuple(int(i) % length for i, length in zip(parts, a.shape, strict=True))


def _read(a: Any, place: tuple[int, ...]) -> Any:
    if a.format == "dok":
        return a._dict.get(place if a.ndim > 1 else place[0], 0)
    row = a.rows[place[0]]
    at = bisect.bisect_left(row, place[1])
    return a.data[place[0]][at] if row[at : at + 1] == [place[1]] else 0


def _write(a: Any, place: tuple[int, ...], value: Any) -> None:
    if type(value) is not Proxy:
        a[place] = value
    elif a.format == "dok":
        a._dict[place if a.ndim > 1 else place[0]] = value
    else:
        row, values = a.rows[place[0]], a.data[place[0]]
        at = bisect.bisect_left(row, place[1])
        span = slice(at, at + (row[at : at + 1] == [place[1]]))
        row[span], values[span] = [place[1]], [value]


def _places(a: Any, key: Any) -> list[Any]:
    """For each axis, the coordinates of `a[key]`."""
    return [np.broadcast_to(index, a.shape)[key] for index in np.indices(a.shape, sparse=True)]


def getitem(a: Any, key: Any) -> Any:
    key = concrete(key)
    if (place := _single(a, key)) is not None:
        value = _read(a, place)
        return value.astype(a.dtype) if type(value) is Proxy else a.dtype.type(value)
    if a.format == "lil" or not reaches_proxy(a):
        return a[key]  # For `lil`, SciPy copies the items without looking at them.
    return moves.METHODS["__getitem__"](a, key)


def setitem(a: Any, key: Any, value: Any) -> None:
    key = concrete(key)
    if is_sparse(value) and (
        value.shape == a.shape or (reaches_proxy(value) and math.prod(value.shape) > _SMALL_BLOCK)
    ):
        moves.setitem(a, key, value)
    elif reaches_proxy(value):
        _keep_for_undoing(a)
        _write_all(a, key, moves.dense(value) if is_sparse(value) else value)
    else:
        a[key] = value


def _write_all(a: Any, key: Any, value: Any) -> None:
    values = bare(value).astype(a.dtype, copy=False)
    if (place := _single(a, key)) is not None:
        _write(a, place, (values.reshape(()) if values.ndim else values)[()])
        return
    coords = _places(a, key)
    shape = coords[0].shape
    values = values.reshape(shape) if values.size == coords[0].size else np.broadcast_to(values, shape)
    places = zip(*[index.ravel().tolist() for index in coords], strict=True)
    for place, entry in zip(places, values.reshape(-1), strict=True):
        _write(a, place, entry)


def _keep_for_undoing(a: Any) -> None:
    """The first write goes to a copy of its lists, so that those of before can be put back after compiling."""
    if running.trace is not None and id(a) not in running.trace.touched:
        touch(a)
        if a.format == "dok":
            a._dict = dict(a._dict)
        else:
            items = np.fromiter((item for row in a.data for item in row), object)
            fresh = with_values(a, items)
            a.rows, a.data = fresh.rows, fresh.data


METHODS: dict[tuple[str, str], Callable[..., Any]] = {
    (format, name): rule
    for format in ("lil", "dok")
    for name, rule in (("__getitem__", getitem), ("__setitem__", setitem))
}
