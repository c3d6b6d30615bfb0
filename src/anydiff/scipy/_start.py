"""Where a solve starts: what `x0` stands for, and the first point that SciPy makes of it."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anydiff._protocol.framework import NUMPY
from anydiff._protocol.retries import outcome
from anydiff._values import tree
from anydiff._values.arrays import framework_of
from anydiff.scipy._forms import Function
from anydiff.scipy._space import Space


def space_of_guess(x0: Any, f: Function | None = None, args: Sequence[Any] = (), kwargs: Any = None) -> Space:
    """As in SciPy, a number or a flat sequence of them is a vector of float64. Anything else is a tree.

    A named tuple of numbers could be either. It is a tree if `f` asks for its fields.
    """
    if not _is_vector(x0):
        return Space.of(x0)
    x = np.atleast_1d(np.array(x0, float))
    if f is not None and hasattr(x0, "_fields"):
        error = outcome(lambda: f(x.copy(), *args, **(kwargs or {})))
        if isinstance(error, AttributeError) and hasattr(x0, error.name or ""):
            return Space.of(x0)
    return Space.of(x)


def _is_vector(x0: Any) -> bool:
    if isinstance(x0, (list, tuple)):
        return all(map(_is_number, x0))
    if tree.flatten(x0)[1] is not None or framework_of(x0) is not NUMPY:
        return False
    a = np.asarray(x0)
    return a.ndim < 2 and (a.dtype.kind in "biuf" or all(map(_is_number, a.flat)))


def _is_number(value: Any) -> bool:
    if isinstance(value, (np.ndarray, np.generic)):
        return value.ndim == 0 and value.dtype.kind in "biuf"
    return isinstance(value, numbers.Number) and not isinstance(value, complex)


def flattened(x0: Any, f: Function, args: Sequence[Any]) -> Any:
    """`x0` as MINPACK hands it on: raveled, if NumPy reads it as a matrix.

    A sequence of rows could also be a tree. It is one unless `f` has enough equations for the raveled form.
    """
    if any(framework_of(leaf) is not NUMPY for leaf in tree.parts(x0)[0]):
        return x0
    a = outcome(np.asarray, x0)  # A ragged tree is no array.
    if not (isinstance(a, np.ndarray) and a.ndim > 1 and a.dtype != object):
        return x0
    if isinstance(x0, (list, tuple)):
        count = outcome(lambda: np.size(f(a.ravel().astype(float), *args)))
        if isinstance(count, Exception) or count < a.size:
            return x0
    return a.ravel()


class _Called(Exception):
    """Ends a solve at the first call of its function, whose arguments it carries."""


def first_call(solve: Callable[[Function], Any], f: Function) -> tuple[Any, ...]:
    """The arguments that `solve(f)` would first give `f`, which is not run.

    Only SciPy knows how it moves a guess off its bounds, and which of the data it leaves out.
    """

    @functools.wraps(f)  # SciPy may count the parameters.
    def stop(*args: Any) -> None:
        raise _Called(*args)

    try:
        solve(stop)
    except _Called as called:
        return called.args
    raise AssertionError("SciPy has solved a problem without calling its function.")
