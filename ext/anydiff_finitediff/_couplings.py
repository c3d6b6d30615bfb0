"""Finding which entries of `x` are coupled in a scalar `f`, from values of `f` alone.

If no entry of a set A is coupled to one of a set B, then `f(x + a + b) - f(x + a) - f(x + b) + f(x)` is zero for
moves `a` and `b` of any length. So one evaluation clears a whole block of the Hessian. Blocks that are not cleared
are cut in four, until they are single entries.
"""

from __future__ import annotations

import numpy as np

from anydiff.extend import Array
from anydiff_finitediff._evaluate import Evaluator
from anydiff_finitediff._lines import Lines, starts_of
from anydiff_finitediff._site import BasePoint

_MARGIN = 16
"""A mixed difference counts if it is this many times the noise of one value."""
_MOST_GROWTH = 1000
_CHUNK = 2**20
_QUARTERS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


class Couplings:
    """The search at one point. Entry `i` is always moved by `moves[i]`."""

    def __init__(self, site: BasePoint, evaluate: Evaluator, steps: Array) -> None:
        self._site, self._evaluate, self._y = site, evaluate, float(site.y[0])
        # Under equal moves, the entries of a block could cancel.
        moves = steps * np.random.default_rng(0).uniform(0.5, 1, len(steps))
        self._moves = self._exact(moves)
        self.noise = max(self._measure_noise(), site.eps * abs(self._y))
        """The rounding error of one value of `f`."""

    def search(self) -> tuple[Array, Array]:
        """The rows and columns of the upper triangle's entries that are not zero within the moves."""
        count = self._site.x.size
        widths = 2 ** np.arange(max((count - 1).bit_length(), 1))
        alone = [self._at_blocks(np.arange(-(-count // width))[:, None], width) for width in widths]
        # Many moves at once may make `f` huge, and its rounding would then hide what a single pair does.
        ceiling = _MOST_GROWTH * max(abs(self._y), _typical(alone))
        pairs = np.zeros((0, 2), int)
        for width, values in zip(widths[::-1], alone[::-1], strict=True):
            pairs = _cut(pairs, len(values))
            both, (a, b) = self._at_blocks(pairs, width), values[pairs.T]
            pairs = pairs[self._is_not_zero(both, a, b, ceiling if width > 1 else np.inf)]
        halfway = self._at_blocks(np.arange(count)[:, None], 1, 0.5)
        curved = np.flatnonzero(self._is_not_zero(alone[0], halfway, halfway, np.inf))
        return np.r_[pairs[:, 0], curved], np.r_[pairs[:, 1], curved]

    def _is_not_zero(self, both: Array, a: Array, b: Array, ceiling: float) -> Array:
        """Values that are above `ceiling`, or not finite, clear nothing."""
        size = np.max(np.abs([both, a, b]), axis=0)
        mixed = (both - a) - (b - self._y)
        rounding = _MARGIN * np.maximum(self.noise, self._site.eps * size)
        return ~np.isfinite(mixed) | (size > ceiling) | (abs(mixed) > rounding)

    def _at_blocks(self, blocks: Array, width: int, share: float = 1) -> Array:
        """`f` for each row of `blocks`, with all entries in that row's blocks moved."""
        values = [np.zeros(0)]
        step = max(_CHUNK // width, 1)
        for part in np.split(blocks, range(step, len(blocks), step)) if len(blocks) else ():
            places = (part[..., None] * width + np.arange(width)).reshape(len(part), -1)
            rows, columns = np.nonzero(places < self._site.x.size)
            places = places[rows, columns]
            lines = Lines(self._site, starts_of(rows), places, self._moves[places])
            values.append(self._values(lines, np.arange(len(part)), np.full(len(part), share)))
        return np.concatenate(values)

    def _values(self, lines: Lines, which: Array, t: Array) -> Array:
        """NaN where `f` fails: the point may be outside its domain."""
        return self._evaluate(lines, which, t, gamble=np.ones(len(t), bool))[1][:, 0]

    def _exact(self, moves: Array) -> Array:
        """Moves like these, at least a few rounding errors long, whose halves `x` can take without rounding."""
        site = self._site
        least = 8 * site.x_eps * abs(site.x) + site.x_tiny
        return 2 * (site.rounded(site.x + np.copysign(np.maximum(abs(moves), least), moves) / 2) - site.x)

    def _measure_noise(self) -> float:
        """From eighth differences over steps so short that nothing else is left in them.

        An estimate that is too low costs evaluations, and one that is too high loses entries.
        """
        for shortening in (2.0**-16, 2.0**-10, 2.0**-4):
            line = Lines(
                self._site,
                np.zeros(1, int),
                np.arange(self._site.x.size),
                self._exact(self._moves * shortening),
            )
            values = self._values(line, np.zeros(16, int), np.arange(1.0, 17))
            if len(np.unique(values)) > 3:  # Else `f` is rounded more coarsely than these steps can show.
                typical = np.nan_to_num(np.median(abs(np.diff(values, 8))), posinf=0)
                return float(typical / 50)  # Such a difference magnifies noise by about that.
        return 0.0


def _typical(levels: list[Array]) -> float:
    """The size of `f` when the narrowest blocks move that make it other than zero."""
    for values in levels:
        if len(sizes := abs(values[np.isfinite(values) & (values != 0)])):
            return float(np.median(sizes))
    return np.inf


def _cut(pairs: Array, count: int) -> Array:
    """The pairs among `count` blocks that lie in `pairs` of blocks twice as wide, or in one such block."""
    quarters = (2 * pairs[:, None] + _QUARTERS).reshape(-1, 2)
    halves = np.arange(0, count, 2)[:, None] + [0, 1]
    candidates = np.concatenate([quarters, halves])
    return candidates[candidates[:, 1] < count]
