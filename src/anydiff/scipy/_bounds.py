"""SciPy's two forms of bounds, read as a box that finite differences must stay in."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from anydiff._composite.sparse import Sparse
from anydiff._protocol.arrays import Array
from anydiff._protocol.backend import Backend
from anydiff.scipy._space import Space


class Box(NamedTuple):
    lower: Array
    upper: Array

    def clip(self, x: Array) -> Array:
        return np.minimum(np.maximum(x, self.lower), self.upper)

    def only(self, kept: Any) -> Box:
        """The box without bounds on the entries that are not `kept`."""
        return Box(np.where(kept, self.lower, -np.inf), np.where(kept, self.upper, np.inf))

    def confine(self, backend: Backend, space: Space) -> Backend:
        """`backend` with these bounds, if it takes bounds and has none."""
        if isinstance(backend, Sparse):
            return Sparse(self.confine(backend.backend, space), backend.pattern)
        if getattr(backend, "bounds", ...) is not None:
            return backend
        roomy = self.only(self.lower < self.upper)  # Equal bounds leave no room for a step.
        return dataclasses.replace(backend, **{"bounds": tuple(map(space.tangent, roomy))})


def from_sides(bounds: Any, size: int) -> Box | None:
    """From `Bounds` or `(lower, upper)`. It is `None` if nothing is bounded, or if SciPy will refuse them."""
    sides = (bounds.lb, bounds.ub) if isinstance(bounds, optimize.Bounds) else bounds
    try:
        lower, upper = (np.broadcast_to(np.ravel(side).astype(float), size) for side in sides)
    except (TypeError, ValueError):
        return None
    is_bounded = np.isfinite(lower).any() or np.isfinite(upper).any()
    return Box(lower, upper) if is_bounded and (lower <= upper).all() else None


def from_pairs(bounds: Any, size: int) -> Box | None:
    """Likewise, from `Bounds` or a pair for each entry, in which `None` is no bound."""
    if isinstance(bounds, optimize.Bounds):
        return from_sides(bounds, size)
    try:
        lower = [-np.inf if low is None else np.asarray(low).item() for low, _ in bounds]
        upper = [np.inf if high is None else np.asarray(high).item() for _, high in bounds]
    except (TypeError, ValueError):
        return None
    return from_sides((lower, upper), size)
