"""The adaptive search: sample all lines in rounds, until no output on any of them asks for another step."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from anydiff.extend import Array
from anydiff_finitediff._evaluate import Evaluator
from anydiff_finitediff._ladder import RATIO, Ladder
from anydiff_finitediff._lines import Lines
from anydiff_finitediff._verdict import SATISFIED, Columns, first_level, judge

_MOST_PAIRS = 48
_COLUMNS_SAMPLED = 2**18
"""How many pairs of a line and an output are in hand at once."""
_COLUMNS_JUDGED = 2**10
"""How many of them go through the extrapolation at once, which is quickest within the cache."""


class Estimates(NamedTuple):
    """Each field has a row for each line and a column for each output."""

    value: Array
    error: Array
    reach: Array
    """The longest step over which `f` was seen to be smooth; infinite if it is constant."""
    poor: Array


def differentiate(evaluate: Evaluator, lines: Lines, ladder: Ladder, order: int) -> Estimates:
    """The derivative of the given order, 1 or 2, on every line."""
    site = lines.site
    shape = len(lines), site.y.size
    found = Estimates(
        np.full(shape, np.nan), np.full(shape, np.inf), np.full(shape, np.inf), np.zeros(shape, bool)
    )
    if np.isfinite(site.y).any():
        size = max(_COLUMNS_SAMPLED // site.y.size, 4)
        for start in range(0, len(lines), size):
            _Search(evaluate, lines, ladder, order, np.arange(start, min(start + size, len(lines)))).run(
                found
            )
    if found.poor.any():
        found.poor[...] &= ~_negligible(found, lines, order)
    return found


def _negligible(found: Estimates, lines: Lines, order: int) -> Array:
    """Where an error is no more than rounding explains, however small the derivative beside it."""
    site, wide, eps = lines.site, lines.wide[:, None] ** order, lines.eps[:, None]
    # A result that cannot be told from zero may be what is left of terms as large as any in sight.
    in_sight = np.fmax(np.fmax.reduce(abs(found.value), axis=1, keepdims=True) * wide, 1)
    in_sight = np.fmax(in_sight, np.max(abs(site.y), initial=0, where=np.isfinite(site.y)))
    size = np.where(abs(found.value) <= 3 * found.error, in_sight, abs(site.y))
    noise = np.maximum(eps**0.7, 300 * eps) * size + 1000 * site.inner.absolute
    return found.error * wide <= noise * np.minimum(eps**-0.12, 30) ** (order - 1)


class _Search:
    """Some lines, searched in step. Lines and columns drop out as they are satisfied."""

    def __init__(self, evaluate: Evaluator, lines: Lines, ladder: Ladder, order: int, which: Array) -> None:
        self._evaluate, self._lines, self._order = evaluate, lines, order
        self._which, self._ladder = which, ladder.take(which)
        outputs = np.flatnonzero(np.isfinite(lines.site.y))
        self._line, self._output = (
            np.repeat(np.arange(len(which)), len(outputs)),
            np.tile(outputs, len(which)),
        )
        """For each column: its index among the remaining lines, and its output."""
        self._levels = np.zeros((0, len(which)), int)
        self._t, self._rises = np.zeros((0, len(which))), np.zeros((0, len(self._line)))
        self._edges = np.full((2, len(which)), np.inf)
        """The nearest steps ahead and behind at which `f` was not finite."""

    def run(self, found: Estimates) -> None:
        ladder, order = self._ladder, self._order
        self._sample(np.stack([ladder.check, ladder.pilot]))
        wishes, moved = np.full(len(self._line), SATISFIED), np.flatnonzero(self._rises.any(axis=0))
        for part, columns in self._columns(moved):
            wishes[part] = first_level(columns, order)
        self._sample(self._main_levels(self._least(wishes)))
        while len(self._line):
            wishes = self._judge(found)
            wanted = self._least(wishes)
            if len(self._levels) >= _MOST_PAIRS or (wanted == SATISFIED).all():
                break
            self._keep(wishes != SATISFIED, wanted != SATISFIED)
            self._sample(wanted[None, wanted != SATISFIED])

    def _main_levels(self, top: Array) -> Array:
        """A few levels from `top` down, none of them taken yet."""
        ladder, count = self._ladder, 2 + self._order
        top = np.minimum(
            np.where(top == SATISFIED, ladder.lookout + 2 * (ladder.lookout > 0), top), ladder.highest
        )
        level, levels = np.maximum(top, np.minimum(ladder.lowest + count + 1, 0)), []
        for _ in range(count):
            level = level - (level == ladder.pilot)
            level = level - (level == ladder.check)
            levels.append(level)
            level = level - 1
        return np.stack(levels)

    def _judge(self, found: Estimates) -> Array:
        site, ladder = self._lines.site, self._ladder
        wishes, rows = np.full(len(self._line), SATISFIED), self._which[self._line]
        # Most entries of a large Jacobian never move, and need no extrapolation.
        seen = self._levels.max(axis=0) >= np.minimum(ladder.lookout, ladder.highest)
        constant = ~self._rises.any(axis=0) & seen[self._line]
        if constant.any():
            outputs = self._output[constant]
            reach = abs(self._t).max(axis=0)[self._line[constant]] ** self._order
            rounding = self._order**2 * site.y_eps[outputs] * abs(site.y[outputs])
            for field, new in zip(found, (0.0, rounding / reach, np.inf, False), strict=True):
                field[rows[constant], outputs] = new
        for part, columns in self._columns(np.flatnonzero(~constant)):
            *estimates, wishes[part] = judge(columns, self._order, site.inner.absolute)
            for field, new in zip(found, estimates, strict=True):
                field[rows[part], self._output[part]] = new
        return wishes

    def _columns(self, chosen: Array) -> Iterator[tuple[Array, Columns]]:
        site = self._lines.site
        pairs = np.argsort(self._levels, axis=0)
        samples = (2 * pairs[:, None] + np.arange(2)[:, None]).reshape(2 * len(pairs), -1)
        t, levels = np.take_along_axis(self._t, samples, axis=0), np.sort(self._levels, axis=0)
        for start in range(0, len(chosen), _COLUMNS_JUDGED):
            part = chosen[start : start + _COLUMNS_JUDGED]
            line, output = self._line[part], self._output[part]
            rises, eps = self._rises[samples.take(line, axis=1), part], site.y_eps[output]
            about = site.y[output], eps, site.y_tiny[output], self._ladder.take(line)
            yield part, Columns(t.take(line, axis=1), rises, levels.take(line, axis=1), *about)

    def _least(self, wishes: Array) -> Array:
        return np.minimum.reduceat(wishes, np.searchsorted(self._line, np.arange(len(self._which))))

    def _keep(self, columns: Array, lines: Array) -> None:
        self._line, self._output = (np.cumsum(lines) - 1)[self._line[columns]], self._output[columns]
        self._rises, self._which = self._rises[:, columns], self._which[lines]
        self._levels, self._t, self._edges = self._levels[:, lines], self._t[:, lines], self._edges[:, lines]
        self._ladder = self._ladder.take(lines)

    def _sample(self, levels: Array) -> None:
        """Evaluate a pair for each level and line: on both sides if there is room, else both on one."""
        lines, which = self._lines, self._which
        h = self._ladder.base * RATIO ** (levels / 2) * RATIO ** (levels / 2)
        inside = h <= (1 + 1e-6) * np.stack([lines.ahead[which], lines.behind[which]])[:, None]
        clear = inside & (h < self._edges[:, None])
        ahead, behind = np.where(clear.any(axis=0), clear, inside)
        both, signed = ahead & behind, np.where(ahead, h, -h)
        t = np.stack([np.where(both, -h, signed / RATIO**0.5), signed], axis=1).reshape(-1, len(which))
        # A step far beyond the size of x is a gamble, and whatever goes wrong there is only an edge.
        gamble = np.repeat(levels > 2, 2, axis=0)
        patience = np.inf if len(self._levels) else len(t)
        reached, values = self._evaluate(
            lines, np.repeat(which, len(t)), t.T.ravel(), gamble.T.ravel(), patience
        )
        rises = values.reshape(len(which), len(t), -1).transpose(1, 0, 2)[:, self._line, self._output]
        rises -= lines.site.y[self._output]
        if not (finite := np.isfinite(rises)).all():
            rows, columns = np.nonzero(~finite)
            failed = t[rows, self._line[columns]]
            np.minimum.at(self._edges, ((failed < 0).astype(int), self._line[columns]), abs(failed))
        self._levels = np.concatenate([self._levels, levels])
        self._t = np.concatenate([self._t, reached.reshape(len(which), -1).T])
        self._rises = np.concatenate([self._rises, rises])
