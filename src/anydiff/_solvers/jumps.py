"""Where a callback jumps at a place that moves with its parameters, its slopes miss a part of the derivative."""

from __future__ import annotations

import numpy as np

from anydiff._protocol.retries import outcome
from anydiff._solvers.problem import Problem
from anydiff._values import frames
from anydiff.errors import AccuracyWarning

_COARSE, _FINE = 2e-3, 7e-4
_TOLERANCE = 0.02


def check(problem: Problem) -> None:
    """If the callback has branches, hold the derivative along one direction against differences of solves."""
    if not problem.callback.active or not (lines := problem.branches()):
        return
    p = problem.callback.p
    direction = np.where(p, abs(p), 1) * np.random.default_rng(0).uniform(0.5, 1, p.size)
    with np.errstate(all="ignore"):
        ys = [
            outcome(problem.precisely, p + step * direction) for step in (-_COARSE, -_FINE, 0, _FINE, _COARSE)
        ]
    if not all(isinstance(y, np.ndarray) for y in ys):
        return
    far_behind, behind, here, ahead, far_ahead = np.reshape(ys, (5, -1))
    coarse, fine = (far_ahead - far_behind) / (2 * _COARSE), (ahead - behind) / (2 * _FINE)
    kink = abs(ahead - 2 * here + behind) / _FINE  # Between the one-sided slopes, any is right.
    others = np.zeros(sum(problem.operands[i].size for i in problem.moving))
    ours = problem.pushforward(np.append(others, direction)[None])[0]
    scale = max(abs(ours).max(), abs(fine).max(), 1e-3 * abs(here).max())
    if np.any(abs(ours - fine) > 10 * abs(coarse - fine) + kink + _TOLERANCE * scale):
        places = "\n".join(f"  branch at {line}" for line in sorted(lines)[:3])
        message = (
            f"{problem.where} has a derivative that differences of its results contradict. Its callback seems to "
            f"jump at a place that moves with x, or to hide a dependence, because of the\n{places}\n"
            "Solve each smooth piece by a call of its own, give an inner loop to `implicit`, or use FiniteDiff()."
        )
        frames.warn(AccuracyWarning(message))
