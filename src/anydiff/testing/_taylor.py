"""Taylor remainders, which shrink faster with the step if a derivative is right than if it is wrong."""

from __future__ import annotations

import contextlib

import numpy as np

from anydiff._protocol.arrays import Array
from anydiff._values.layout import read_output
from anydiff.testing._answer import Answer
from anydiff.testing._arrays import joined, largest

STEPS = np.logspace(-1, -7, 13)


def remainders(answer: Answer) -> Array:
    """For each of `STEPS`, what the answer leaves unexplained of the change in `f` along one direction.

    At first order that is `f(x + hv) - f(x) - h f'v`. At second order it is `f(x + hv) - 2 f(x) + f(x - hv)
    - h² f''vv` over `h²`, which needs no first derivative. Both fall as `h²` if the answer is right.
    """
    question = answer.question
    kind, order = question.kind, question.operator.order
    if kind in ("pushforward", "hvp"):
        v = question.seed
    elif kind in ("derivative", "second_derivative"):
        v = np.ones(1)
    else:
        v = question.directions[0][0]
    like_y = kind in ("pushforward", "derivative", "second_derivative")
    slope = (answer.tables[order] if like_y else answer.along(order, v, v)).values[:, 0]

    def value(h: float) -> Array:
        layout, ys = read_output(question.moved(h * v).value())
        y = joined(ys[: layout.active])
        return np.vdot(question.seed, y).real if kind == "pullback" else y

    unit, centre = (largest(question.point) or 1.0) / (largest(v) or 1.0), value(0.0)
    found = np.full(len(STEPS), np.nan)
    for index, h in enumerate(STEPS * unit):
        with contextlib.suppress(Exception), np.errstate(all="ignore"):  # A long step may leave the domain.
            change = value(h) - centre
            left = change - h * slope if order == 1 else (change + value(-h) - centre) / h**2 - slope
            found[index] = np.linalg.norm(left)
    return found
