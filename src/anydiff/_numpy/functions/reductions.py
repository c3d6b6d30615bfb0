"""Reductions and statistics."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from anydiff._numpy import refusals, ties
from anydiff._numpy.functions.axes import along, axes_of
from anydiff._numpy.functions.shared import derived, peek_to_check
from anydiff._numpy.functions.ufuncs import root
from anydiff._numpy.proxy import Proxy
from anydiff._numpy.steps import Regrouping
from anydiff._numpy.table import add, rule
from anydiff._numpy.trace import refuse
from anydiff._numpy.values import array, call, elementwise, fixed, inexact


def _reduce(name: str, a: Any, axis: Any, keepdims: Any, where: Any = True, neutral: Any = None) -> Any:
    a = a if where is True else np.where(where, a, np.asarray(neutral).astype(a.dtype))
    if not a.ndim and axis in (0, -1):
        axis = None
    axes = axes_of(a, axis)
    if not axes:
        return a.copy()[()]
    value = call(name, a, axis=None if axis is None else axes, keepdims=bool(keepdims))
    if name == "sum" and type(a) is Proxy and a.step and a.tracing.has_gaps and value.ndim:
        # A row with a missing entry may yet be left out.
        shape, kept = a.shape, [1 if i in axes else n for i, n in enumerate(a.shape)]
        value.step = Regrouping(
            functools.partial(a.tracing.xp.sum, axis=axes, keepdims=bool(keepdims)),
            [a.native],
            [a.step],
            value.shape,
            lambda places: [np.broadcast_to(places.reshape(kept), shape)],
        )
    return value


def _summand(a: Any, dtype: Any) -> Any:
    a = array(a)
    if dtype is None:
        return a if a.dtype.kind in "fc" else a.astype(np.sum(np.zeros(1, a.dtype)).dtype)
    return a.astype(dtype, copy=False)


def _total(name: str, pairwise: Any, neutral: int) -> Callable[..., Any]:
    def total(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        is_plain = axis is None and dtype is None and initial is None and where is True and not keepdims
        if is_plain and type(a) is Proxy and a.dtype.kind == "f":
            return Proxy(a.tracing, getattr(a.tracing.xp, name)(a.native), a.dtype)
        value = _reduce(name, _summand(a, dtype), axis, keepdims, where, neutral)
        return value if initial is None else pairwise(value, array(initial).astype(value.dtype))

    return total


def _extreme(name: str, pairwise: Any) -> Callable[..., Any]:
    def extreme(
        a: Any,
        axis: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        a = array(a)
        if a.dtype.kind == "c" or (where is not True and initial is None):
            raise TypeError("no order")
        if not a.size:
            return getattr(np, name)(np.zeros(a.shape, a.dtype), axis, keepdims=keepdims, initial=initial)
        value = _reduce(name, a if where is True else np.where(where, a, initial), axis, keepdims)
        return value if initial is None else pairwise(value, array(initial).astype(value.dtype))

    return extreme


def _logical(name: str) -> Callable[..., Any]:
    def logical(a: Any, axis: Any = None, keepdims: Any = False, *, where: Any = True) -> Any:
        if getattr(a, "repeats", False) and axis is None and a.concrete().all() == (name == "all"):
            refuse(*refusals.CACHE_HIT)
        return _reduce(name, array(a).astype(bool), axis, keepdims, where, name == "all")

    return logical


add("numpy", "sum", _total("sum", operator.add, 0))
add("numpy", "prod", _total("prod", operator.mul, 1))
add("numpy", "max amax", _extreme("max", np.maximum))
add("numpy", "min amin", _extreme("min", np.minimum))
add("numpy", "all", _logical("all"))
add("numpy", "any", _logical("any"))


@rule("count_nonzero")
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.sum(array(a) != 0, axis, keepdims=keepdims)


def _samples(a: Any, dtype: Any) -> Any:
    a = inexact(a)
    if dtype is None:
        return a
    if not np.can_cast(a.dtype, dtype, "same_kind"):
        raise TypeError(f"a mean of {a.dtype} in {np.dtype(dtype)}")
    return a.astype(dtype)


@rule("mean")
def mean(a: Any, axis: Any = None, dtype: Any = None, keepdims: Any = False, *, where: Any = True) -> Any:
    return derived.mean(_samples(a, dtype), axis, keepdims=keepdims, where=where)


@rule("var")
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Any:
    if correction is not None and ddof:
        raise ValueError("both `ddof` and `correction`")
    ddof = fixed(ddof if correction is None else correction, "the degrees of freedom of numpy.var")
    value = derived.var(_samples(a, dtype), axis, ddof=ddof, keepdims=keepdims, where=where, mean=mean)
    return value if dtype is None else value.astype(dtype, copy=False)


def root_of_squares(total: Any) -> Any:
    """Its slope at 0 is 0. It is one step, which a power can undo, so that its square is smooth there."""
    if type(total) is not Proxy:
        return np.sqrt(total)
    ties.watch(total.tracing, "abs", [total])  # It has the same kink.
    return elementwise(total.tracing, root, [total], [total.dtype], True)


@rule("std")
@functools.wraps(var, assigned=())  # It has the same parameters.
def std(*args: Any, **options: Any) -> Any:
    return root_of_squares(var(*args, **options))


@rule("average")
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: Any = False
) -> Any:
    a = inexact(a)
    w = np.ones(a.shape, a.dtype) if weights is None else array(weights)
    if w.shape != a.shape:
        axes = normalize_axis_tuple(axis, a.ndim)
        if w.shape != tuple(a.shape[i] for i in axes):
            raise ValueError("the weights do not fit")
        w = np.moveaxis(w.reshape(w.shape + (1,) * (a.ndim - w.ndim)), range(w.ndim), axes)
    total = np.sum(np.broadcast_to(w, a.shape), axis, np.result_type(a, w), keepdims=keepdims)
    if (known := peek_to_check(total)) is not None and not np.all(known != 0):
        raise ZeroDivisionError("the weights sum to zero")
    value = np.sum(a * w, axis, keepdims=keepdims) / total
    return (value, total) if returned else value


@rule("ptp")
def ptp(a: Any, axis: Any = None, keepdims: Any = False) -> Any:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


@rule("cumsum")
def cumsum(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    a, axis = along(_summand(a, dtype), axis)
    return call("cumulative_sum", a, axis=axis)


@rule("cumprod")
def cumprod(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return np.multiply.accumulate(*along(_summand(a, dtype), axis))


def _filled(function: Any, neutral: float) -> Callable[..., Any]:
    def filled(a: Any, *args: Any, **kwargs: Any) -> Any:
        a = array(a)
        return function(np.where(np.isnan(a), neutral, a), *args, **kwargs)

    return filled


def _skipping(function: Any) -> Callable[..., Any]:
    def skipping(a: Any, *args: Any, where: Any = True, **kwargs: Any) -> Any:
        a = array(a)
        return function(a, *args, where=~np.isnan(a) & where, **kwargs)

    return skipping


def _nan_spread(function: Any) -> Callable[..., Any]:
    """With no degrees of freedom these give NaN, where `var` and `std` give infinity."""

    def spread(a: Any, *args: Any, **kwargs: Any) -> Any:
        value = _skipping(function)(a, *args, **kwargs)
        return np.where(np.isinf(value), np.nan, value)[()]

    return spread


def _nan_position(function: Any, neutral: float) -> Callable[..., Any]:
    def position(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
        is_nan = np.isnan(a := array(a))
        if type(is_nan) is not Proxy and np.any(np.all(is_nan, axis)):
            raise ValueError("All-NaN slice encountered")
        return function(np.where(is_nan, neutral, a), axis, keepdims=keepdims)

    return position


def _nan_extreme(pairwise: Any) -> Callable[..., Any]:
    def extreme(
        a: Any, axis: Any = None, keepdims: Any = False, initial: Any = None, where: Any = True
    ) -> Any:
        return pairwise.reduce(a, axis, keepdims=keepdims, initial=initial, where=where)

    return extreme


for _name, _rule in {
    "nansum": _filled(np.sum, 0),
    "nanprod": _filled(np.prod, 1),
    "nancumsum": _filled(np.cumsum, 0),
    "nancumprod": _filled(np.cumprod, 1),
    "nanargmax": _nan_position(np.argmax, -np.inf),
    "nanargmin": _nan_position(np.argmin, np.inf),
    "nanmean": _skipping(np.mean),
    "nanvar": _nan_spread(np.var),
    "nanstd": _nan_spread(np.std),
    "nanmax": _nan_extreme(np.fmax),
    "nanmin": _nan_extreme(np.fmin),
}.items():
    add("numpy", _name, _rule)
