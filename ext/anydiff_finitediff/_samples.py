"""What has been sampled of each output on each line, and the candidate derivatives that it gives."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from anydiff.extend import Array
from anydiff_finitediff import _extrapolate
from anydiff_finitediff._ladder import Ladder

# Relative errors as powers of the precision, by order. The figures are for first derivatives in float64.
TARGET = {1: 0.7, 2: 0.6}  # 1e-11: what steps are chosen for. An estimate of 1e-10 ends the search.
WORTH_A_LEAP = {1: 0.58, 2: 0.5}  # 1e-9: steps may grow beyond the size of x.
POOR = {1: 0.38, 2: 0.3}  # 1e-6: a warning.


class Columns(NamedTuple):
    """Functions of `t`, each one output on one line. The last axis of every array runs over them."""

    t: Array
    rises: Array
    """`f(x + t) - f(x)`, by level and so nearest first."""
    levels: Array
    """The level of each pair of samples."""
    y: Array
    eps: Array
    """The relative accuracy of `y`."""
    tiny: Array
    ladder: Ladder


class Samples:
    """Columns with their unusable samples moved to the end, and the candidates that they give."""

    def __init__(self, columns: Columns, order: int) -> None:
        t, rises, level = columns.t, columns.rises, np.repeat(columns.levels, 2, axis=0)
        usable = np.isfinite(rises / t)
        usable[1:] &= t[1:] != t[:-1]
        if not usable.all():
            moved = np.argsort(~usable, axis=0, kind="stable")
            t, rises = np.where(usable, t, np.nan), np.where(usable, rises, np.nan)
            t, rises, level = (np.take_along_axis(a, moved, axis=0) for a in (t, rises, level))
        self.t, self.level, self.order, self.secants = t, level, order, rises / t
        self.rounding = columns.eps / 2 * (abs(columns.y) + abs(rises) + columns.tiny)
        self.runs = _extrapolate.candidates(t, self.secants, self.rounding, order)
        self.noise = _extrapolate.noise(self.runs, self.rounding) * self.runs.gain
        self.error = np.where(np.isfinite(self.runs.misfit), 1.5 * self.runs.misfit + self.noise, np.inf)
        self._columns = np.arange(t.shape[1])

    def at(self, array: Array, row: Array) -> Array:
        return array.take(np.minimum(row, len(array) - 1) * len(row) + self._columns)

    def quotient(self, row: Array, slope: Array) -> Array:
        """The size of the plain difference quotient: a scale for errors where the derivative is zero."""
        secant = self.at(self.secants, row)
        return abs(secant if self.order == 1 else 2 * (secant - slope) / self.at(self.t, row))

    def scale(self, row: Array) -> Array:
        slope, size = self.at(self.runs.slope, row), abs(self.at(self.runs.value, row))
        return np.fmax(size, np.fmax(self.quotient(row, slope), self.quotient(row + 1, slope)))
