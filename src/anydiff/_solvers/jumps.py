"""Where a callback jumps at a place that moves with its parameters, its slopes miss a part of the derivative."""

from __future__ import annotations

from typing import Any

import numpy as np

from anydiff._protocol.retries import outcome
from anydiff._solvers.problem import Problem, joined
from anydiff._values import frames
from anydiff.errors import AccuracyWarning

_COARSE, _FINE = 2e-3, 7e-4
_TOLERANCE = 0.02


def check(problem: Problem) -> None:
    """If the callback has branches, hold the derivative along one direction against differences of solves."""
    if not (lines := problem.branches()):
        return
    rng, point = np.random.default_rng(0), [*problem.operands, problem.callback.p]
    moving = [*problem.moving, len(point) - 1]
    moves = [
        np.where(np.isfinite(a), np.where(a, abs(a), 1), 0) * rng.uniform(0.5, 1, a.shape) * (i in moving)
        for i, a in enumerate(point)
    ]
    with np.errstate(all="ignore"):
        ys: list[Any] = [
            outcome(problem.precisely, *[a + step * move for a, move in zip(point, moves, strict=True)])
            for step in (-_COARSE, -_FINE, 0, _FINE, _COARSE)
        ]
    if not all(isinstance(y, np.ndarray) for y in ys):
        return
    far_behind, behind, here, ahead, far_ahead = np.reshape(ys, (5, -1))
    coarse, fine = (far_ahead - far_behind) / (2 * _COARSE), (ahead - behind) / (2 * _FINE)
    kink = abs(ahead - 2 * here + behind) / _FINE  # Between the one-sided slopes, any is right.
    ours = problem.pushforward(joined(*[moves[i] for i in moving])[None])[0]
    scale = max(abs(ours).max(), abs(fine).max(), 1e-3 * abs(here).max())
    if np.any(abs(ours - fine) > 10 * abs(coarse - fine) + kink + _TOLERANCE * scale):
        places = "\n".join(f"  branch at {line}" for line in sorted(lines)[:3])
        message = (
            f"{problem.where} has a derivative that differences of its results contradict. Its callback seems to "
            f"jump at a place that moves with x, or to hide a dependence, because of the\n{places}\n"
            "Solve each smooth piece by a call of its own, give an inner loop to `implicit`, or use FiniteDiff()."
        )
        frames.warn(AccuracyWarning(message))
