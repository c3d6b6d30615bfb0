"""Sorting, and the unique elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from anydiff.extend import Array
from anydiff_autograd._functions.creation import asarray
from anydiff_autograd._functions.shapes import ravel, take_along_axis
from anydiff_autograd._internals import getval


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
