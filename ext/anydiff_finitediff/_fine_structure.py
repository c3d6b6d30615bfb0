"""Functions that look one way under tiny steps and another way under ordinary ones."""

from __future__ import annotations

import numpy as np

from anydiff.extend import Array
from anydiff_finitediff._next_step import SATISFIED, first_step, gap_above, lookout, refinement, untaken
from anydiff_finitediff._samples import WORTH_A_LEAP, Columns, Samples


def weigh_fine_structure(
    samples: Samples, columns: Columns, fine: Array, error: Array, flat: Array
) -> tuple[Array, Array, Array]:
    """`(row, error, next_step)` where only tiny steps look smooth, so that ordinary ones may disagree.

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
    confirmed = gap + coarse_error <= 10 * error + ladder.eps ** WORTH_A_LEAP[samples.order] * abs(value)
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
    search = first_step(gap_above(levels, end, False), untaken(levels, end - 1, end - 2))
    next_step = first_step(
        np.where(tooth | stairs, lookout(columns), SATISFIED),
        np.where(tooth & contested & (search > levels[0]), search, SATISFIED),
        np.where((stairs | contested) & ~outvoted, refinement(samples, columns, coarse, True), SATISFIED),
    )
    doubt = np.where(np.isfinite(coarse_error), gap + coarse_error, samples.scale(coarse))
    error = np.where(outvoted, coarse_error, np.where(stairs | contested, np.fmax(error, doubt), error))
    return np.where(outvoted, coarse, fine), error, next_step
