"""Choosing among the candidate derivatives, and saying which step would improve the choice."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from anydiff.extend import Array
from anydiff_finitediff import _extrapolate
from anydiff_finitediff._ladder import LOG_RATIO, Ladder

SATISFIED = np.iinfo(np.int32).max
"""In place of a level: no step would help."""

# Relative errors as powers of the precision, by order. The figures are for first derivatives in float64.
_TARGET = {1: 0.7, 2: 0.6}  # 1e-11: the search stops.
_WORTH_A_LEAP = {1: 0.58, 2: 0.5}  # 1e-9: steps may grow beyond the size of x.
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


class Verdict(NamedTuple):
    value: Array
    error: Array
    reach: Array
    poor: Array
    surprise: Array
    """By how much, beyond noise, the ordinary steps failed to predict the pilot."""
    wish: Array
    """The level to sample next."""


class _Samples:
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


def first_level(pilot: Columns, inner_error: float) -> Array:
    """Where the main steps should start, judged from two small pairs. `SATISFIED` if `f` did not move."""
    samples, ladder = _Samples(pilot, 1), pilot.ladder
    runs, t, noise = samples.runs, abs(samples.t[3]), 8 * samples.rounding[0] + inner_error
    slope, size = abs(runs.value[0]), np.fmax.reduce(abs(samples.secants))
    bend = np.maximum(abs(samples.secants[2] - samples.secants[3]) / 2 - noise / t, 0)
    cubic = np.maximum(runs.misfit[0] - noise * runs.gain[0], 0)

    def level_within(ratio: Array) -> Array:
        return np.where(np.isfinite(ratio), ladder.level(t * np.maximum(ratio, 1) / 16), np.inf)

    # Steps start at level 0, or higher if rounding calls for it and the quadratic term does not forbid it.
    quiet = ladder.level((80 * samples.rounding[0] + inner_error) / size / ladder.eps ** _TARGET[1])
    least = np.where(ladder.ordinary > -3, ladder.lookout, 0)
    level = np.clip(np.nan_to_num(quiet), least, ladder.usual)
    level = np.where(level > 2, np.minimum(level, level_within(slope / bend).clip(0)), level)
    # The cubic term against the linear, and against the quadratic, gives the length over which f is smooth.
    level = np.minimum(level, level_within(np.fmax(np.sqrt(slope / cubic), bend / cubic)))
    return np.where(size == 0, SATISFIED, level).astype(int)


def judge(columns: Columns, order: int, inner_error: float) -> Verdict:
    """`inner_error` is the absolute error that `f` is known to have."""
    samples, ladder = _Samples(columns, order), columns.ladder
    runs, at = samples.runs, samples.at
    vetoed = np.maximum(samples.error, _extrapolate.overruled(runs.value, samples.error))
    fine = np.argmin(vetoed, axis=0)
    flat = (at(samples.secants, fine) == 0) & (at(runs.value, fine) == 0)
    row, error, wish = fine, at(vetoed, fine), np.full(len(fine), SATISFIED)
    if (flat | (at(samples.level, fine) < ladder.ordinary)).any():
        row, error, wish = _weigh_fine_structure(samples, columns, fine, error, flat)

    slope, scale = at(runs.slope, row), samples.scale(row)
    if order == 2:
        scale = np.fmax(scale, 0.01 * abs(slope) / ladder.wide)
    # Where f is like a power of t, no step is small enough for a relative error; slopes far out set the scale.
    last = (np.isfinite(samples.t) & (samples.level <= ladder.usual)).sum(axis=0)
    far = np.fmax(*(samples.quotient(np.maximum(last - i, 0), slope) for i in (1, 2)))
    far = np.fmin(far, np.maximum(abs(columns.y), 1) / ladder.wide**order)
    poor = ~(error <= ladder.eps ** POOR[order] * np.fmax(scale, far))
    target = ladder.eps ** _TARGET[order] * np.fmax(scale, 1e-3 * far)

    # Little is won by refining an error that is modest, and small beside the value of f as well.
    modest = ladder.eps ** _WORTH_A_LEAP[order] * scale
    target = np.fmax(target, np.minimum(modest, ladder.eps**0.75 * abs(columns.y) / ladder.size**order))
    wanting = (wish == SATISFIED) & ~(error <= target) & ~(flat & (row == fine))
    if wanting.any():
        wish = np.where(wanting, _refinement(samples, columns, row), wish)
    wish = np.where((wish == SATISFIED) & flat & (columns.levels[-1] < ladder.lookout), ladder.lookout, wish)
    if poor.any():
        wish = np.where((wish == SATISFIED) & poor, _lookout(columns), wish)

    # Noise at the innermost samples that rounding does not explain may be a feature that is finer still.
    steepness = np.fmax(abs(slope), np.fmin(abs(samples.secants[0]), scale))
    explained = samples.rounding[0] + ladder.eps * ladder.size * steepness + inner_error
    rough = runs.misfit[0] / runs.gain[0] > np.nan_to_num(explained) * ladder.eps**-0.19
    rough &= ~(samples.error[0] <= target) & (samples.secants[0] != 0)
    lowest = columns.levels[0]
    deeper = np.maximum(lowest - np.maximum(5, (ladder.check - lowest) // 2), ladder.lowest)
    wish = np.where(rough & (deeper < lowest), deeper, wish)

    good = vetoed <= np.fmax(
        np.maximum(100 * error, 1e-3 * scale), 1e-3 * abs(samples.secants) * (order == 1)
    )
    reach = 2 * np.fmax.reduce(np.where(good, abs(samples.t), np.nan))
    pilot = (samples.level < ladder.pilot).sum(axis=0)
    surprise = at(runs.misfit, pilot) - 10 * at(samples.noise, pilot)
    return Verdict(*_likeliest(samples, row, error), np.where(flat, np.inf, reach), poor, surprise, wish)


def _likeliest(samples: _Samples, row: Array, error: Array) -> tuple[Array, Array]:
    """`(value, error)`. The run with the best guarantee is seldom the best: its misfit vouches for wider runs."""
    runs, value = samples.runs, samples.at(samples.runs.value, row)
    likely = samples.noise + 0.003 * runs.misfit
    likely[~(abs(runs.value - value) <= error / 2) | (np.arange(len(likely))[:, None] < row)] = np.inf
    better = samples.at(runs.value, np.argmin(likely, axis=0))
    better = np.where(np.isfinite(likely).any(axis=0), better, value)
    return better, np.fmax(error + abs(better - value), error)


def _weigh_fine_structure(
    samples: _Samples, columns: Columns, fine: Array, error: Array, flat: Array
) -> tuple[Array, Array, Array]:
    """`(row, error, wish)` where only tiny steps look smooth, so that ordinary ones may disagree.

    Rounding and tolerances make a function a staircase or a saw, whose teeth are straight and have a slope
    that nobody wants. A true ripple, which does count, bends in a way that extrapolation predicts.
    """
    runs, at, ladder, levels = samples.runs, samples.at, columns.ladder, columns.levels
    ordinary = (np.nan_to_num(samples.secants) != 0) & (samples.level >= ladder.ordinary)
    coarse = np.argmin(np.where(ordinary, np.minimum(samples.error, np.finfo(float).max), np.inf), axis=0)
    value, slope, seen = at(runs.value, fine), at(runs.slope, fine), ordinary.any(axis=0)
    coarse_value, coarse_error = at(runs.value, coarse), at(samples.error, coarse)
    gap = np.where(seen, abs(coarse_value - value), np.nan)

    bend = abs(samples.secants - runs.slope) / abs(samples.t) ** (samples.order - 1)
    predicted = (samples.error < 0.03 * bend) & (abs(runs.value - value) < 0.01 * bend + 10 * error)
    bends = (predicted & (bend > 1e-3 * np.fmin(gap, abs(value)))).any(axis=0)
    confirmed = gap + coarse_error <= 10 * error + ladder.eps ** _WORTH_A_LEAP[samples.order] * abs(value)
    confirmed |= (ordinary & (abs(samples.secants - slope) <= 4 * ladder.eps * abs(slope))).any(axis=0)
    tooth = (at(samples.level, fine) < ladder.ordinary) & ~(flat | bends | confirmed)
    contested = (tooth | flat) & (coarse > fine) & (10 * coarse_error < gap)
    outvoted = contested & (coarse_error < 0.02 * abs(coarse_value))

    sides, ways = (samples.t > 0, samples.t < 0), (samples.secants > 0, samples.secants < 0)
    climbs = [
        np.all([(way & side).any(axis=0) | ~side.any(axis=0) for side in sides], axis=0) for way in ways
    ]
    stairs = flat & seen & (climbs[0] | climbs[1])

    # Take ordinary steps, which the pilot advised against; then look for a bend; then refine the former.
    agreeing = abs(runs.value - value) + samples.error <= 0.01 * gap + 2 * error
    end = np.where(agreeing, samples.level, levels[0]).max(axis=0)
    search = _first_wish(_gap_above(levels, end, False), _untaken(levels, end - 1, end - 2))
    wish = _first_wish(
        np.where(tooth | stairs, _lookout(columns), SATISFIED),
        np.where(tooth & contested & (search > levels[0]), search, SATISFIED),
        np.where((stairs | contested) & ~outvoted, _refinement(samples, columns, coarse, True), SATISFIED),
    )
    doubt = np.where(np.isfinite(coarse_error), gap + coarse_error, samples.scale(coarse))
    error = np.where(outvoted, coarse_error, np.where(stairs | contested, np.fmax(error, doubt), error))
    return np.where(outvoted, coarse, fine), error, wish


def _first_wish(*wishes: Array) -> Array:
    return np.select([wish != SATISFIED for wish in wishes], wishes, SATISFIED)


def _untaken(levels: Array, *wanted: Array) -> Array:
    """The first of `wanted` that has not been sampled."""
    return np.select([(levels != level).all(axis=0) for level in wanted], wanted, SATISFIED)


def _lookout(columns: Columns) -> Array:
    """The next level needed for a run of ordinary steps."""
    return _untaken(columns.levels, *(columns.ladder.lookout - below for below in range(3)))


def _gap_above(levels: Array, level: Array, highest: Array) -> Array:
    """The middle of a gap among the few levels from `level` up: the lowest gap, or the `highest`."""
    below, above = levels[:-1], levels[1:]
    open_ = (above - below > 1) & (below >= level) & (below <= level + 3)
    middle = (below + above + 1) // 2
    last = np.where(open_, middle, -SATISFIED).max(axis=0)
    return np.where(highest & open_.any(axis=0), last, np.where(open_, middle, SATISFIED).min(axis=0))


def _refinement(samples: _Samples, columns: Columns, row: Array, noisy: Array = False) -> Array:
    """The level that would do most for the run at `row`: above it against noise, beside it otherwise."""
    levels, ladder, at, order = columns.levels, columns.ladder, samples.at, samples.order
    level, error, top = at(samples.level, row), at(samples.error, row), columns.levels[-1]
    noisy |= ~(at(samples.noise, row) < 0.2 * error) | np.isinf(error)
    wish = _gap_above(levels, level, noisy)

    relative = error / samples.scale(row)
    resolved = error < abs(at(samples.runs.value, row))
    leap = resolved & (relative > ladder.eps ** _WORTH_A_LEAP[order]) & (top >= ladder.usual)
    needed = np.nan_to_num(np.log(relative / ladder.eps ** _TARGET[order]) / LOG_RATIO / order, nan=5)
    # Past where its secants differ by as much as their size, f is too bent for a step to be of use.
    last = np.maximum(np.isfinite(samples.t).sum(axis=0) - 1, 1)
    outer, other = at(samples.secants, last), at(samples.secants, last - 1)
    bent = np.maximum(abs(outer - other) - 4 * at(samples.noise, np.maximum(last - 2, 0)), 0)
    headroom = np.nan_to_num(np.log(samples.scale(row) / bent) / LOG_RATIO, nan=10) if order == 1 else 10
    higher = top + np.clip(np.minimum(needed, headroom), 1, np.where(leap, 5, 10)).astype(int)
    higher = np.minimum(higher, np.where(leap, ladder.highest, ladder.usual))
    wish = np.where(noisy & (top <= level + 3) & (higher > top), higher, wish)

    lower = (wish == SATISFIED) & ~noisy & (level > ladder.lowest)
    return np.where(lower, _untaken(levels, level - 1), wish)
