"""Looking for the small jumps that give away a loose tolerance.

Where an iterative solver stops early, its result is smooth between the places at which it takes one step
more or fewer. The slope of such a piece can be measured to the last digit and yet is as wrong as the
tolerance. A kink nearby is harmless, so the two are told apart: as an interval around it is halved, the
fourth difference stays as it is at a jump, halves at a kink, and falls sixteenfold where `f` is smooth.
"""

from __future__ import annotations

import numpy as np

from anydiff.extend import Array
from anydiff_finitediff._evaluate import Evaluator
from anydiff_finitediff._lines import Lines

_HALVINGS = 10


def jump_sizes(
    evaluate: Evaluator, lines: Lines, which: Array, output: Array, reach: Array, least: Array
) -> Array:
    """For each of the lines `which`, a row of how far every output jumps, or zeros.

    The jump is sought within `reach` of `x`, in the line's `output`, and must be larger than `least`.
    """
    found, left = np.zeros((len(which), lines.site.y.size)), np.arange(len(which))

    def sample(t: Array) -> Array:
        values = evaluate(lines, np.repeat(which[left], t.shape[1]), t.ravel(), patience=np.inf)[1]
        return values.reshape(*t.shape, found.shape[1])

    start = -np.minimum(reach, lines.behind[which])
    spacing = (np.minimum(reach, lines.ahead[which]) - start) / 4
    values = sample(start[:, None] + spacing[:, None] * np.arange(5))
    for _ in range(_HALVINGS):
        spacing, rows = spacing / 2, np.arange(len(left))
        values = np.insert(
            values, [1, 2, 3, 4], sample(start[:, None] + spacing[:, None] * [1, 3, 5, 7]), axis=1
        )
        fourth = np.nan_to_num(abs(np.diff(values, 4, axis=1)), posinf=0) / 3
        worst = np.argmax(fourth[rows, :, output[left]], axis=1)
        sizes, start = fourth[rows, worst], start + worst * spacing
        values = values[rows[:, None], worst[:, None] + np.arange(5)]
        size = sizes[rows, output[left]]
        stays, least = size > least, np.maximum(least, size / 5)
        left, sizes, values, start, spacing, least = (
            a[stays] for a in (left, sizes, values, start, spacing, least)
        )
        if not len(left):
            break
    found[left] = sizes
    return found
