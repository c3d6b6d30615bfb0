"""From samples of `f(x + t) - f(x)` to candidate derivatives, each with an error estimate.

Arrays have a row for each sample, nearest to `x` first, and a column for each function of `t`. The secant
slopes of a run of consecutive samples are extrapolated to `t = 0` by Neville's scheme. This asks for no
symmetry, so central, one-sided and mixed runs are all alike. A run is judged by how well its outer samples
predict its two innermost, which is where noise, a kink or a jump shows.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from anydiff.extend import Array

_LONGEST_RUN = 14
_VETO = 10.0
"""A run is overruled by one nearer to `x` that it misses by this many times the latter's error."""


class Candidates(NamedTuple):
    """For each sample, the best run that starts there."""

    value: Array
    slope: Array
    """The first derivative, whichever order `value` has."""
    misfit: Array
    """How much `value` owes to the two innermost samples. Infinite where no run starts."""
    gain: Array
    """How much noise in `f` is amplified in `value`."""


def candidates(t: Array, secants: Array, rounding: Array, order: int) -> Candidates:
    """Samples that are NaN must come last. `rounding` is the least noise that each sample has."""
    slope, slope_gain = secants, 1 / abs(t)
    value = gain = change = np.zeros_like(t)
    best = Candidates(np.full_like(t, np.nan), secants.copy(), np.full_like(t, np.inf), np.ones_like(t))
    least = np.full_like(t, np.inf)
    for width in range(1, min(len(t), _LONGEST_RUN)):
        span = t[width:] - t[:-width]
        ratio, step = t[:-width] / span, slope[:-1] - slope[1:]
        inner, outer, shorter = abs(1 + ratio), abs(ratio), slope if order == 1 else value
        if order == 2:
            value = value[:-1] + ratio * (value[:-1] - value[1:]) - 2 * step / span
            gain = inner * gain[:-1] + outer * gain[1:] + (slope_gain[:-1] + slope_gain[1:]) / abs(span)
        slope = slope[:-1] + ratio * step
        slope_gain = inner * slope_gain[:-1] + outer * slope_gain[1:]
        if order == 1:
            value, gain = slope, slope_gain
        previous, change = change, abs(value - shorter[1:])
        if width > order:
            misfit = change + previous[1:]
            error = misfit + rounding[:-width] * gain
            better = error < least[:-width]
            for kept, new in zip((least, *best), (error, value, slope, misfit, gain), strict=True):
                np.putmask(kept[:-width], better, new)
    return best


def noise(runs: Candidates, rounding: Array) -> Array:
    """The noise in `f` that each run has to reckon with: what any run nearer to `x` has shown."""
    shown = np.where(np.isfinite(runs.misfit), runs.misfit / runs.gain, 0)
    total = rounding.copy()
    total[1:] += 2 * _running(np.maximum, shown)[:-1]
    return total


def overruled(value: Array, error: Array) -> Array:
    """How far each value lies outside what the runs nearer to `x` allow.

    A wide run can look perfect while it steps over a narrow feature or in time with an oscillation.
    """
    low, high = _running(np.fmax, value - _VETO * error), _running(np.fmin, value + _VETO * error)
    return np.fmax(np.fmax(low - value, value - high), 0)


def _running(extreme: np.ufunc, rows: Array) -> Array:
    """`extreme.accumulate(rows)` in place, which for long rows is several times as fast."""
    for row in range(1, len(rows)):
        extreme(rows[row - 1], rows[row], out=rows[row])
    return rows
