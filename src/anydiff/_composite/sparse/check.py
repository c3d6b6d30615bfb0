"""Telling a missing entry from noise.

Every evaluation takes one more product, with a random seed, which the assembled matrix must reproduce.
A row that does not is only a suspect: the noise is then measured, and the row searched for entries.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from anydiff._composite.sparse.derivative import LinearMap, Point, raveled
from anydiff._kernels.sparsity.patterns import with_data
from anydiff._protocol.arrays import Array
from anydiff._protocol.backend import Mode

_SAMPLES = 4
_MANY_ENTRIES = 100_000
"""From here on, picking out some rows takes less time than reading them all."""


def seed(derivative: LinearMap, mode: Mode) -> Array:
    return np.random.default_rng(0).uniform(0.5, 1.5, derivative.form.sizes(mode)[0]).astype(derivative.real)


def tolerance(derivative: LinearMap) -> float:
    """The relative residual that passes until the noise has been measured."""
    eps = derivative.form.eps
    return 16 * eps if derivative.exact else float(10 * eps ** (2 / 3))


class Residual(NamedTuple):
    """For each row; or for each column, if the check is a pullback."""

    error: Array
    size: Array
    """The sum of the terms' magnitudes."""

    def suspects(self, tolerance: Array | float) -> Array:
        """A row that shows NaN or infinity itself hides nothing."""
        with np.errstate(invalid="ignore"):
            failed = np.flatnonzero(~(self.error <= tolerance * self.size))
        return failed[np.isfinite(self.size[failed])]


def residual(
    point: Point, mode: Mode, matrix: Any, seed: Array, product: Array, primal: Any, tolerance: Array | float
) -> Residual:
    """Its sizes may be too small if no row is a suspect at this `tolerance`."""
    seed, rows = point.scaled(seed), matrix if mode == "forward" else matrix.T
    ours = rows @ seed
    with np.errstate(invalid="ignore"):
        error = abs(ours - product)
    if mode == "forward" and point.derivative.exact and matrix.nnz >= _MANY_ENTRIES:
        # A row's terms are no smaller than their sum. That clears most rows without a second pass over them all.
        size = abs(ours)
        if len(left := np.flatnonzero(~(error <= tolerance * size))) <= len(error) // 8:
            size[left] = _sizes(rows[left], seed)
            if (error[left] <= np.broadcast_to(tolerance, size.shape)[left] * size[left]).all():
                return Residual(error, size)
    size = _sizes(rows, seed)
    # A difference is no better than the values that it is taken of.
    return Residual(error, size if point.derivative.exact else size + abs(raveled(primal)))


def _sizes(rows: Any, seed: Array) -> Array:
    return with_data(rows, abs(rows.data)) @ seed


class Noise(NamedTuple):
    """For each row of a product with a random seed."""

    level: Array
    """What its error stays well below."""
    size: Array

    def floor(self, point: Point, given: bool) -> Array | float:
        """The largest product that a search takes for zero.

        To add an entry that is only noise does no harm, but to blame a given pattern for one does.
        """
        if given or point.derivative.differences_twice:
            return self.level
        return 0.0 if point.derivative.exact else np.minimum(self.level, 1e-3 * self.size)

    def tolerance(self, derivative: LinearMap, residual: Residual) -> Array:
        """A tolerance that this noise passes. It is capped, lest a kink blunt the check for good."""
        with np.errstate(all="ignore"):
            own = np.nan_to_num(np.fmax(self.level, 4 * residual.error) / residual.size, posinf=0)
        typical = 3 * np.median(own) if not derivative.exact else 0
        return np.clip(np.maximum(own, typical), tolerance(derivative), derivative.form.eps ** (1 / 3))


def measure_noise(point: Point, mode: Mode) -> Noise:
    """A product is linear in its seed; whatever is not linear is noise."""
    width, height = point.form.sizes(mode)

    def seeds(start: int, stop: int) -> Array:
        rows = []
        for index in range(start, stop):
            a, b = np.random.default_rng(1 + index // 3).uniform(0.25, 0.75, (2, width))
            rows.append((a, b, a + b)[index % 3])
        return np.array(rows)

    batches = [outcome.arrays[0] for _, outcome in point.batches(mode, 3 * _SAMPLES, seeds)]
    products = np.nan_to_num(np.concatenate(batches), posinf=0, neginf=0).reshape(_SAMPLES, 3, height)
    level = 10 * abs(products[:, 0] + products[:, 1] - products[:, 2]).max(axis=0)
    size = abs(products).max(axis=(0, 1))
    if point.derivative.differences_twice:
        # All rows are differences of one number, so they share its noise.
        scale = 1 if point.scale is None else point.scale
        return Noise(np.maximum(level, np.mean(level * scale) / scale), size)
    # At a kink the products are far from linear, which is no reason to overlook an entry.
    return Noise(np.minimum(level, 0.01 * size.max(initial=0)), size)
