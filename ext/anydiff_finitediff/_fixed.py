"""Central and forward differences with one step, chosen from the precision alone."""

from __future__ import annotations

import numpy as np

from anydiff.extend import Array, errors
from anydiff_finitediff._evaluate import Evaluator
from anydiff_finitediff._lines import Lines


def accuracy(eps: float, central: bool, order: int) -> float:
    """The relative error to expect for a function that is accurate to `eps`."""
    power = 2 if central else 1
    return float(eps ** (power / (power + order)))


def steps(lines: Lines, central: bool, order: int, step: float | None) -> Array:
    """The step that balances truncation against rounding, unless the user gave one."""
    if step is not None:
        return lines.least(step)
    return lines.extent * lines.eps ** (1 / (order + (2 if central else 1)))


def differentiate(evaluate: Evaluator, lines: Lines, h: Array, central: bool, order: int) -> Array:
    """The derivative of the given order, 1 or 2, as a row for each line."""
    count, y = len(lines), lines.site.y
    both = (h <= lines.ahead) & (h <= lines.behind) & central
    nodes = order + central  # What a one-sided formula needs to be as accurate.
    forward = lines.ahead >= np.minimum(nodes * h, lines.behind)
    h = np.where(
        both,
        h,
        np.where(forward, 1, -1) * np.minimum(h, np.where(forward, lines.ahead, lines.behind) / nodes),
    )

    def sample(which: Array, *multiples: Array) -> tuple[Array, Array]:
        wanted = np.concatenate([h[which] * multiple for multiple in multiples])
        t, values = evaluate(lines, np.tile(which, len(multiples)), wanted)
        for line in np.tile(which, len(multiples))[t == 0][:1]:
            raise errors.BackendConfigError(
                f"A step of {abs(h[line]):.3g} is lost in the rounding of {lines.name(line)}.",
                "Leave `step` out, or make it larger: it is absolute, not relative to x.",
            )
        return t.reshape(len(multiples), -1, 1), values.reshape(len(multiples), len(which), y.size)

    def secant(t: Array, values: Array) -> Array:
        values -= y
        values /= t
        return values

    if nodes == 1:
        return secant(*sample(np.arange(count), 1))[0]
    (a, b), (at_a, at_b) = sample(np.arange(count), 1, np.where(both, -1, 2))
    if order == 1 and both.all():
        at_a -= at_b
        at_a /= a - b
        return at_a
    at_a = secant(a, at_a)
    half = (secant(b, at_b) - at_a) / (b - a)
    if order == 1:
        return at_a - a * half
    if nodes == 3 and len(sided := np.flatnonzero(~both)):
        (c,), (at_c,) = sample(sided, 3)
        a, b = a[sided], b[sided]
        half[sided] -= (a + b) * ((secant(c, at_c) - at_a[sided]) / (c - a) - half[sided]) / (c - b)
    return 2 * half
