"""The point at which a function is differenced: its value there, the precision, and the bounds."""

from __future__ import annotations

from typing import Any

import numpy as np

from anydiff.extend import Array, Arrays, Coordinates, Flat, errors
from anydiff_finitediff import _bounds, _estimates
from anydiff_finitediff._packing import Packing


class BasePoint:
    """`x`, `y` and the bounds as float64 vectors. Making one evaluates `f` once, at `xs`."""

    def __init__(self, f: Flat, xs: Arrays, coordinates: Coordinates | None, bounds: Any = None) -> None:
        self.f, self._coordinates = f, coordinates
        self.inputs = Packing(xs)
        self.x = self.inputs.pack(xs, 1)[0].copy()
        self.x_eps, self.x_tiny = self.inputs.limits()
        self.bounded = bounds is not None
        self.lower, self.upper = self._box(bounds)
        with _estimates.listening() as self.inner:
            self.ys = f(xs)
        self.outputs = Packing(self.ys)
        self.y = self.outputs.pack(self.ys, 1)[0].copy()
        self.y_eps, self.y_tiny = self.outputs.limits()
        self.eps = max(float(self.y_eps.max(initial=2.0**-52)), self.inner.relative)
        """The relative accuracy of `f`, as far as can be told without probing."""

    @property
    def coarsest_eps(self) -> float:
        """`eps`, or the precision of `x` if that is worse."""
        return max(self.eps, float(self.x_eps.max(initial=0)))

    def sizes(self, places: Array) -> Array:
        """The distance over which `f` is first taken to vary: the entry itself, or 1 in place of zero."""
        size = abs(self.x[places])
        return np.where(size > self.x_tiny[places] / np.sqrt(self.x_eps[places]), size, 1.0)

    def extents(self, places: Array) -> Array:
        """The size of each entry, or 1 if that is more."""
        return np.maximum(abs(self.x[places]), 1)

    def name(self, place: int) -> str:
        entry, part = self.inputs.entry(place)
        if self._coordinates is not None and entry < self._coordinates.size:
            return self._coordinates.name(entry) + part
        return f"entry {entry}{part} of the input"

    def rounded(self, vector: Array) -> Array:
        """The nearest vector that the dtypes of `x` can hold."""
        with np.errstate(over="ignore"):
            return self.inputs.pack(self.inputs.unpack(vector[None]), 1)[0]

    def _box(self, bounds: Any) -> tuple[Array, Array]:
        lower, upper = np.full(self.x.size, -np.inf), np.full(self.x.size, np.inf)
        if bounds is None:
            return lower, upper
        if self.inputs.is_complex:
            raise errors.BackendConfigError(
                "A complex x cannot have bounds.", "Pass its real and imaginary parts as separate arrays."
            )
        for side, value, default in ((lower, bounds[0], -np.inf), (upper, bounds[1], np.inf)):
            try:
                if self._coordinates is None:
                    side[:] = value
                else:
                    side[: self._coordinates.size] = self._coordinates.spread(value, default)
            except (TypeError, ValueError) as error:
                raise errors.BackendConfigError(f"A bound is unlike x: {error}.", _bounds.ADVICE) from None
        # A float32 x that was clipped to 0.1 lies a little above 0.1, and still counts as on the bound.
        low, high = self.rounded(lower), self.rounded(upper)
        for place in np.flatnonzero((self.x < low) | (self.x > high))[:1]:
            raise errors.BackendConfigError(
                f"{self.name(place)} = {self.x[place]} is outside its bounds, "
                f"[{lower[place]}, {upper[place]}].",
                "Move x inside the bounds, or widen them. They are given as (lower, upper).",
            )
        with np.errstate(invalid="ignore"):
            low = np.where(low < lower, self.rounded(low + self.x_eps * abs(low) + self.x_tiny), low)
            high = np.where(high > upper, self.rounded(high - self.x_eps * abs(high) - self.x_tiny), high)
        return np.minimum(low, self.x), np.maximum(high, self.x)
