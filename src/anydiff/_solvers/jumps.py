"""Where a callback jumps at a place that moves with its parameters, its slopes miss a part of the derivative."""

from __future__ import annotations

import numpy as np

from anydiff._solvers.problem import Problem
from anydiff._values import frames
from anydiff.errors import AccuracyWarning

_STEPS = (2e-3, 7e-4)
_TOLERANCE = 0.02


def check(problem: Problem) -> None:
    """If the callback has branches, hold the derivative along one direction against differences of solves."""
    if not problem.callback.active or not (lines := problem.branches()):
        return
    p = problem.callback.p
    direction = np.where(p, abs(p), 1) * np.random.default_rng(0).uniform(0.5, 1, p.size)
    slopes = []
    for step in _STEPS:
        ahead, behind = (problem.precisely(p + sign * step * direction) for sign in (1, -1))
        if ahead is None or behind is None:
            return
        slopes.append(np.ravel(ahead - behind) / (2 * step))
    others = np.zeros(sum(problem.operands[i].size for i in problem.moving))
    ours = problem.pushforward(np.append(others, direction)[None])[0]
    scale = max(np.linalg.norm(ours), np.linalg.norm(slopes[1]), 1e-3 * np.linalg.norm(problem.y))
    if np.linalg.norm(ours - slopes[1]) > 10 * np.linalg.norm(slopes[0] - slopes[1]) + _TOLERANCE * scale:
        places = "\n".join(f"  branch at {line}" for line in sorted(lines)[:3])
        message = (
            f"{problem.where} has a derivative that differences of its results contradict. Its callback seems to "
            f"jump at a place that moves with x, or to hide a dependence, because of the\n{places}\n"
            "Solve each smooth piece with a call of its own, as far as the jump or an event, or use FiniteDiff()."
        )
        frames.warn(AccuracyWarning(message))
