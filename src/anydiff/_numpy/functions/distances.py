"""`scipy.spatial.distance`."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from anydiff._numpy.functions.shared import peek
from anydiff._numpy.table import rule
from anydiff._numpy.values import array, inexact

DISTANCE = "scipy.spatial.distance"

_ORDERS = {"euclidean": 2, "cityblock": 1, "chebyshev": np.inf}


def _length(difference: Any, metric: str) -> Any:
    if metric == "sqeuclidean":
        return np.sum(difference * difference, -1)
    return np.linalg.norm(difference, _ORDERS[metric], -1)


@rule("cdist", DISTANCE)
def cdist(XA: Any, XB: Any, metric: str = "euclidean") -> Any:
    return _length(inexact(XA)[:, None, :] - inexact(XB)[None, :, :], metric)


@rule("pdist", DISTANCE)
def pdist(X: Any, metric: str = "euclidean") -> Any:
    points = inexact(X)
    i, j = np.triu_indices(len(points), 1)
    return _length(points[i, :] - points[j, :], metric)


@rule("squareform", DISTANCE)
def squareform(X: Any, force: str = "no", checks: bool = True) -> Any:
    a = array(X)
    known = peek(a)
    # Raises for a matrix that is not one of distances, or for the wrong direction.
    sys.modules[DISTANCE].squareform(np.zeros(a.shape) if known is None else known, force, checks)
    if a.ndim == 2:
        return a[np.triu_indices(len(a), 1)]
    return np.append(np.zeros(1, a.dtype), a)[sys.modules[DISTANCE].squareform(np.arange(1, len(a) + 1))]
