"""Sorting, searching and order statistics."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._numpy import ties
from anydiff._numpy.functions.axes import along, axes_of, merged
from anydiff._numpy.functions.indexing import getitem, take_along_axis
from anydiff._numpy.proxy import Proxy
from anydiff._numpy.table import add, rule
from anydiff._numpy.values import array, call, concrete, inexact, result

# These quantiles are entries. Interpolating would multiply an infinite neighbour by zero.
_SELECTING = ("lower", "higher", "nearest", "inverted_cdf", "closest_observation")


@rule("argsort")
def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None, descending: Any = False) -> Any:
    if kind is not None:
        np.sort([], kind=kind, stable=stable)  # Raises if there is no such kind.
    a, axis = along(array(a), axis)
    if descending:  # NaN still comes last.
        a = -a if a.dtype.kind in "fc" else ~a
    if a.dtype.kind == "c":
        return np.argsort(concrete(a), axis, kind, stable=stable)
    return call("argsort", a, axis=axis, stable=True)


@rule("sort")
def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None, descending: Any = False) -> Any:
    a, axis = along(array(a), axis)
    return take_along_axis(a, argsort(a, axis, kind, stable=stable, descending=descending), axis)


@rule("partition", compiles=False)
def partition(a: Any, kth: Any, axis: Any = -1, kind: Any = "introselect", descending: Any = None) -> Any:
    # Only NumPy knows the order in which it leaves the entries on either side.
    a, axis = along(array(a), axis)
    if descending is not None:
        raise TypeError("the option `descending`")
    plain = np.partition(concrete(a), concrete(kth), axis, kind)
    return take_along_axis(sort(a, axis), np.argsort(np.argsort(plain, axis), axis), axis)


def _position(name: str) -> Callable[..., Any]:
    def position(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
        ties.doubt(a := array(a), "branch")  # It may be a search on a fine grid.
        return call(name, a, axis=axis, keepdims=keepdims)

    return position


add("numpy", "argmax", _position("argmax"))
add("numpy", "argmin", _position("argmin"))


@rule("searchsorted")
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    np.empty(0).searchsorted(0, side)  # Raises if there is no such side.
    a, v = array(a), array(v)
    return call(
        "searchsorted", a if sorter is None else getitem(a, sorter), v.reshape(-1), side=side
    ).reshape(v.shape)[()]


@rule("unique", compiles=False)
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    plain: Any = np.unique
    _, first, *rest = plain(concrete(ar), True, return_inverse, return_counts, axis, equal_nan=equal_nan)
    if len(first) < (np.size(ar) if axis is None else np.shape(ar)[axis]):
        ties.doubt(array(ar), "tie")
    if return_index or rest:
        return np.take(ar, first, axis), *[first] * bool(return_index), *rest
    if not sorted and axis is None:  # Only NumPy knows the order that it gives them then.
        first = first[np.argsort(np.argsort(plain(concrete(ar), equal_nan=equal_nan, sorted=False)))]
    return np.take(ar, first, axis)


def _sorted_unwatched(a: Any) -> Any:
    """A median has a true kink at a tie, although its slope is the same on both sides along any line."""
    if type(a) is not Proxy or a.dtype.kind == "c":
        return np.sort(a, 0)
    return take_along_axis(a, result(a.tracing, a.tracing.xp.argsort(a.native, axis=0, stable=True)), 0)


def _order_statistic(pick: Callable[[Any], Any], a: Any, axis: Any, keepdims: Any) -> Any:
    """`pick` gets the entries sorted along the first axis, and may put axes of its own in that place."""
    a = inexact(a)
    axes = axes_of(a, axis)
    ordered = _sorted_unwatched(merged(a, axes))
    value = np.where(np.isnan(ordered[-1]), np.nan, pick(ordered))
    added = value.ndim - (ordered.ndim - 1)
    return (np.expand_dims(value, [i + added for i in axes]) if keepdims else value)[()]


@rule("quantile")
def quantile(a: Any, q: Any, axis: Any = None, method: Any = "linear", keepdims: Any = False) -> Any:
    q = array(q)
    if type(q) is np.ndarray:
        np.quantile([0.0], q)  # Raises if it is out of range.

    def pick(ordered: Any) -> Any:
        ranks = np.arange(len(ordered))
        # Each method interpolates between neighbours, at the rank that it gives for the ranks themselves.
        rank = (
            q * ranks[-1]
            if method == "linear"
            else np.quantile(ranks.astype(float), q.__array__(), method=method)
        )
        if method in _SELECTING:
            return getitem(ordered, rank.astype(int))
        below = np.clip(np.floor(rank), 0, max(ranks[-1] - 1, 0)).astype(int)
        weight = np.reshape(rank - below, q.shape + (1,) * (ordered.ndim - 1)).astype(ordered.dtype)
        low, high = getitem(ordered, below), getitem(ordered, np.minimum(below + 1, ranks[-1]))
        return low + weight * (high - low)

    return _order_statistic(pick, a, axis, keepdims)


@rule("percentile")
def percentile(a: Any, q: Any, axis: Any = None, method: Any = "linear", keepdims: Any = False) -> Any:
    return quantile(a, array(q) / 100, axis, method, keepdims)


@rule("median")
def median(a: Any, axis: Any = None, keepdims: Any = False) -> Any:
    def middle(ordered: Any) -> Any:
        return np.mean(ordered[(len(ordered) - 1) // 2 : len(ordered) // 2 + 1], 0)

    return _order_statistic(middle, a, axis, keepdims)
