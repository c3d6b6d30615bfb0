"""Choosing among the candidate derivatives, and saying whether another step would improve the choice."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from anydiff.extend import Array
from anydiff_finitediff import _extrapolate
from anydiff_finitediff._estimates import Estimates
from anydiff_finitediff._fine_structure import weigh_fine_structure
from anydiff_finitediff._next_step import SATISFIED, lookout, refinement
from anydiff_finitediff._samples import POOR, TARGET, WORTH_A_LEAP, Columns, Samples


class Selection(NamedTuple):
    """Every array has an entry for each column."""

    estimates: Estimates
    surprise: Array
    """By how much, beyond noise, the ordinary steps failed to predict the pilot."""
    next_step: Array
    """The level to sample next."""


def judge(columns: Columns, order: int, inner_error: float) -> Selection:
    """`inner_error` is the absolute error that `f` is known to have."""
    samples, ladder = Samples(columns, order), columns.ladder
    runs, at = samples.runs, samples.at
    vetoed = np.maximum(samples.error, _extrapolate.overruled(runs.value, samples.error))
    fine = np.argmin(vetoed, axis=0)
    flat = (at(samples.secants, fine) == 0) & (at(runs.value, fine) == 0)
    row, error, next_step = fine, at(vetoed, fine), np.full(len(fine), SATISFIED)
    if (flat | (at(samples.level, fine) < ladder.ordinary)).any():
        row, error, next_step = weigh_fine_structure(samples, columns, fine, error, flat)

    slope, scale = at(runs.slope, row), samples.scale(row)
    if order == 2:
        scale = np.fmax(scale, 0.01 * abs(slope) / ladder.extent)
    # Where f is like a power of t, no step gives a small relative error; slopes far out set the scale.
    last = (np.isfinite(samples.t) & (samples.level <= ladder.usual)).sum(axis=0)
    far = np.fmax(*(samples.quotient(np.maximum(last - i, 0), slope) for i in (1, 2)))
    far = np.fmin(far, np.maximum(abs(columns.y), 1) / ladder.extent**order)
    poor = ~(error <= ladder.eps ** POOR[order] * np.fmax(scale, far))
    target = np.maximum(ladder.eps ** TARGET[order], 1e-10) * np.fmax(scale, 1e-3 * far)

    # Little is won by refining an error that is modest, and small beside the value of f as well.
    modest = ladder.eps ** WORTH_A_LEAP[order] * scale
    target = np.fmax(target, np.minimum(modest, ladder.eps**0.75 * abs(columns.y) / ladder.size**order))
    wanting = (next_step == SATISFIED) & ~(error <= target) & ~(flat & (row == fine))
    if wanting.any():
        next_step = np.where(wanting, refinement(samples, columns, row), next_step)
    next_step = np.where(
        (next_step == SATISFIED) & flat & (columns.levels[-1] < ladder.lookout), ladder.lookout, next_step
    )
    if poor.any():
        next_step = np.where((next_step == SATISFIED) & poor, lookout(columns), next_step)

    # Noise at the innermost samples that rounding does not explain may be a feature that is finer still.
    steepness = np.fmax(abs(slope), np.fmin(abs(samples.secants[0]), scale))
    explained = samples.rounding[0] + (ladder.eps * ladder.size + ladder.jitter) * steepness + inner_error
    rough = runs.misfit[0] / runs.gain[0] > np.nan_to_num(explained) * ladder.eps**-0.19
    rough &= ~(samples.error[0] <= target) & (samples.secants[0] != 0)
    lowest = columns.levels[0]
    deeper = np.maximum(lowest - np.maximum(5, (ladder.check - lowest) // 2), ladder.lowest)
    next_step = np.where(rough & (deeper < lowest), deeper, next_step)

    good = vetoed <= np.fmax(
        np.maximum(100 * error, 1e-3 * scale), 1e-3 * abs(samples.secants) * (order == 1)
    )
    reach = 2 * np.fmax.reduce(np.where(good, abs(samples.t), np.nan))
    pilot = (samples.level < ladder.pilot).sum(axis=0)
    surprise = at(runs.misfit, pilot) - 10 * at(samples.noise, pilot)
    estimates = Estimates(*_likeliest(samples, row, error), np.where(flat, np.inf, reach), poor)
    return Selection(estimates, surprise, next_step)


def _likeliest(samples: Samples, row: Array, error: Array) -> tuple[Array, Array]:
    """`(value, error)`. The run with the best guarantee vouches for wider ones, which have less noise."""
    runs, value = samples.runs, samples.at(samples.runs.value, row)
    # A misfit is the error of a run without its inner samples, and so far above that of the whole run.
    likely = samples.noise + 0.003 * runs.misfit
    likely[~(abs(runs.value - value) <= error / 2) | (np.arange(len(likely))[:, None] < row)] = np.inf
    better = samples.at(runs.value, np.argmin(likely, axis=0))
    better = np.where(np.isfinite(likely).any(axis=0), better, value)
    return better, np.fmax(error + abs(better - value), error)
