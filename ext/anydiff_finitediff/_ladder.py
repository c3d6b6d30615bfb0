"""The steps that the adaptive method may take on a line: `base * RATIO**level`, for integer levels."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from anydiff.extend import Array
from anydiff_finitediff._lines import Lines

RATIO = 2.0625 + 1 / 977
"""Near 2, but no simple fraction, so that the steps cannot all be multiples of one period of `f`."""
LOG_RATIO = math.log(RATIO)
_FRACTION = 1 / 16.3
"""Level 0 as a fraction of `x`."""


class Ladder(NamedTuple):
    """Every field has an entry for each line. The integers are levels."""

    base: Array
    size: Array
    extent: Array
    eps: Array
    """These three are the lines' own."""
    jitter: Array
    """How far rounding may put a point off its line, in `t`. Zero if only one entry moves."""
    lowest: Array
    """Below it, steps are lost in the rounding of `x`."""
    check: Array
    """The first pair of samples, which measures noise and exposes narrow features."""
    pilot: Array
    """The second pair, which shows over what length `f` bends."""
    ordinary: Array
    """Below it, steps may fit within one tooth of the rounding inside `f`."""
    lookout: Array
    """`f` counts as constant, or as rough, only when it has been sampled this far out."""
    usual: Array
    """The highest that is taken without evidence that `f` is very flat."""
    highest: Array

    def take(self, which: Array) -> Ladder:
        return Ladder(*(field[which] for field in self))

    def step(self, level: Array) -> Array:
        half = RATIO ** (level / 2)  # The whole power overflows if `base` is tiny.
        return self.base * half * half

    def level(self, step: Array) -> Array:
        """The highest level whose step is at most `step`, as a float."""
        return _level(step, self.base)


def _level(step: Array, base: Array) -> Array:
    return np.clip(np.floor((np.log(step) - np.log(base)) / LOG_RATIO + 1e-9), -2000, 2000)


def ladder_for(lines: Lines, step: float | None, reach: Array = None) -> Ladder:
    """`step` is the largest allowed. `reach` is the step for level 0, if a better guess than `x` is known."""
    site, places = lines.site, lines.places
    size, room = lines.size, lines.room
    if step is not None:
        room = np.minimum(room, lines.least(step))
    base = np.minimum(size * _FRACTION if reach is None else reach, room)
    spacing = site.x_eps[places] * (abs(site.x[places]) + site.x_tiny[places])
    spacing = np.maximum.reduceat(spacing / abs(lines.weights), lines.starts)
    lowest = np.clip(_level(4 * spacing, base) + 1, -150, -3)
    check = np.clip(_level(lines.eps**0.38, _FRACTION) + 1, lowest, np.maximum(lowest, -5))
    pilot = np.maximum(np.minimum(_level(lines.eps**0.25, _FRACTION), -3), check + 1)
    highest = _level(room, base)
    lookout = np.clip(_level(lines.extent * np.minimum(4 * lines.eps**0.25, _FRACTION), base), 0, highest)
    ordinary = np.maximum(np.minimum(_level(lines.extent * lines.eps**0.45, base), lookout - 2), pilot)
    usual = np.minimum(np.maximum(_level(lines.extent * _FRACTION, base), 2), highest)
    levels = (a.astype(int) for a in (lowest, check, pilot, ordinary, lookout, usual, highest))
    return Ladder(base, size, lines.extent, lines.eps, np.where(lines.counts > 1, spacing / 2, 0), *levels)
