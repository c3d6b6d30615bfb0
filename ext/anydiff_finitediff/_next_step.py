"""Which step to take next: a level of the ladder, for each column."""

from __future__ import annotations

import numpy as np

from anydiff.extend import Array
from anydiff_finitediff._ladder import LOG_RATIO
from anydiff_finitediff._samples import TARGET, WORTH_A_LEAP, Columns, Samples

SATISFIED = np.iinfo(np.int32).max
"""In place of a level: no step would help."""


def first_levels(pilot: Columns, inner_error: float) -> tuple[Array, Array]:
    """From two small pairs: the level that rounding calls for, and the highest at which `f` is smooth."""
    samples, ladder = Samples(pilot, 1), pilot.ladder
    runs, t = samples.runs, abs(samples.t[3])
    slope, size = abs(runs.value[0]), np.fmax.reduce(abs(samples.secants))
    rounding = samples.rounding[0] + ladder.jitter * size
    noise = 8 * rounding + inner_error
    bend = np.maximum(abs(samples.secants[2] - samples.secants[3]) / 2 - noise / t, 0)
    cubic = np.maximum(runs.misfit[0] - noise * runs.gain[0], 0)

    def level_within(ratio: Array) -> Array:
        return np.where(np.isfinite(ratio), ladder.level(t * np.maximum(ratio, 1) / 16), np.inf)

    quiet = ladder.level((80 * rounding + inner_error) / size / ladder.eps ** TARGET[1])
    least = np.where(ladder.ordinary > -3, ladder.lookout, 0)
    # The cubic term against the linear, and against the quadratic, gives the length over which f is smooth.
    # Rounding may hide it, so steps beyond the size of x must suit the quadratic term as well.
    smooth = level_within(np.fmax(np.sqrt(slope / cubic), bend / cubic))
    wanted = np.clip(np.nan_to_num(quiet), least, ladder.usual)
    return wanted, np.minimum(smooth, np.maximum(level_within(slope / bend), np.where(wanted > 2, 0, 2)))


def first_step(*next_steps: Array) -> Array:
    return np.select([next_step != SATISFIED for next_step in next_steps], next_steps, SATISFIED)


def untaken(levels: Array, *wanted: Array) -> Array:
    """The first of `wanted` that has not been sampled."""
    return np.select([(levels != level).all(axis=0) for level in wanted], wanted, SATISFIED)


def lookout(columns: Columns) -> Array:
    """The next level needed for a run of ordinary steps."""
    return untaken(columns.levels, *(columns.ladder.lookout - below for below in range(3)))


def gap_above(levels: Array, level: Array, highest: Array) -> Array:
    """The middle of a gap among the few levels from `level` up: the lowest gap, or the `highest`."""
    below, above = levels[:-1], levels[1:]
    open_ = (above - below > 1) & (below >= level) & (below <= level + 3)
    middle = (below + above + 1) // 2
    last = np.where(open_, middle, -SATISFIED).max(axis=0)
    return np.where(highest & open_.any(axis=0), last, np.where(open_, middle, SATISFIED).min(axis=0))


def refinement(samples: Samples, columns: Columns, row: Array, noisy: Array = False) -> Array:
    """The level that would do most for the run at `row`: above it against noise, beside it otherwise."""
    levels, ladder, at, order = columns.levels, columns.ladder, samples.at, samples.order
    level, error, top = at(samples.level, row), at(samples.error, row), columns.levels[-1]
    noisy |= ~(at(samples.noise, row) < 0.2 * error) | np.isinf(error)
    next_step = gap_above(levels, level, noisy)

    relative = error / samples.scale(row)
    resolved = error < abs(at(samples.runs.value, row))
    leap = resolved & (relative > ladder.eps ** WORTH_A_LEAP[order]) & (top >= ladder.usual)
    needed = np.nan_to_num(np.log(relative / ladder.eps ** TARGET[order]) / LOG_RATIO / order, nan=5)
    # Past where its secants differ by as much as their size, f is too bent for a step to be of use.
    last = np.maximum(np.isfinite(samples.t).sum(axis=0) - 1, 1)
    outer, other = at(samples.secants, last), at(samples.secants, last - 1)
    bent = np.maximum(abs(outer - other) - 4 * at(samples.noise, np.maximum(last - 2, 0)), 0)
    headroom = np.nan_to_num(np.log(samples.scale(row) / bent) / LOG_RATIO, nan=10) if order == 1 else 10
    higher = top + np.clip(np.minimum(needed, headroom), 1, np.where(leap, 5, 10)).astype(int)
    higher = np.minimum(higher, np.where(leap, ladder.highest, ladder.usual))
    next_step = np.where(noisy & (top <= level + 3) & (higher > top), higher, next_step)

    lower = (next_step == SATISFIED) & ~noisy & (level > ladder.lowest)
    return np.where(lower, untaken(levels, level - 1), next_step)
