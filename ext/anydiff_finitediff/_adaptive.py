"""The adaptive search: sample all lines in rounds, until no output on any of them asks for another step."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from anydiff.extend import Array
from anydiff_finitediff._estimates import Estimates
from anydiff_finitediff._evaluate import Evaluator
from anydiff_finitediff._jumps import jump_sizes
from anydiff_finitediff._ladder import RATIO, Ladder, ladder_for
from anydiff_finitediff._lines import Lines
from anydiff_finitediff._next_step import SATISFIED, first_levels
from anydiff_finitediff._samples import POOR, Columns
from anydiff_finitediff._selection import judge

_MOST_PAIRS = 48
_COLUMNS_SAMPLED = 2**18
"""How many pairs of a line and an output are in hand at once."""
_COLUMNS_JUDGED = 2**10
"""How many of them go through the extrapolation at once, which is quickest within the cache."""


def differentiate(
    evaluate: Evaluator, lines: Lines, order: int, step: float | None = None, reach: Array = None
) -> Estimates:
    """The derivative of the given order, 1 or 2, on every line. `step` and `reach` set the ladder."""
    site, ladder = lines.site, ladder_for(lines, step, reach)
    shape = len(lines), site.y.size
    found = Estimates(
        np.full(shape, np.nan), np.full(shape, np.inf), np.full(shape, np.inf), np.zeros(shape, bool)
    )
    if np.isfinite(site.y).any():
        size = max(_COLUMNS_SAMPLED // site.y.size, 4)
        for start in range(0, len(lines), size):
            which = np.arange(start, min(start + size, len(lines)))
            _Search(evaluate, lines, ladder, order, which).run(found)
    if found.poor.any():
        found.poor[...] &= ~_negligible(found, lines, ladder, order)
    return found


def _negligible(found: Estimates, lines: Lines, ladder: Ladder, order: int) -> Array:
    """Where an error is rounding, which may be large beside a tiny derivative with nothing amiss."""
    site, extent, eps = lines.site, lines.extent[:, None], lines.eps[:, None]
    length = np.fmin(extent, np.maximum(ladder.size[:, None], 16 * found.reach)) ** order
    change, doubt = abs(found.value) * length, found.error * length
    largest = np.max(change, initial=1, where=np.isfinite(change))
    # A result that can hardly be told from zero may be what is left of terms as large as any in sight.
    size = np.where(
        change <= 30 * doubt, np.max(abs(site.y), initial=largest, where=np.isfinite(site.y)), abs(site.y)
    )
    noise = np.maximum(eps**0.7, 1000 * eps) * size + 1000 * site.inner.absolute
    # Next to a minimum where f is zero, the rounding of x itself is large beside both f and its slope.
    noise = np.where(abs(site.y) <= np.sqrt(eps) * change, np.maximum(noise, 1000 * eps), noise)
    # Rounding is no excuse when a large constant in f has drowned the result as a whole.
    drowned = (change > 3 * doubt) & (doubt > 30 * eps ** POOR[order] * largest)
    return (doubt <= noise * 30 ** (order - 1)) & ~drowned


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
        ladder, which = self._ladder, self._which
        self._sample(np.stack([ladder.check, ladder.pilot]))
        # A second derivative comes after a first, which has set level 0 to a step that suits f.
        main = self._main_levels(self._top_level() if self._order == 1 else np.zeros(len(which), int))
        self._sample(main)
        next_steps, surprises = self._judge(found)
        surprise = np.zeros((len(which), self._lines.site.y.size))
        telling = (main[-1] > ladder.pilot) & (main[0] <= 2)
        surprise[self._line, self._output] = telling[self._line] * surprises
        while len(self._levels) < _MOST_PAIRS and (next_steps != SATISFIED).any():
            wanted = self._least(next_steps)
            self._keep(next_steps != SATISFIED, wanted != SATISFIED)
            self._sample(wanted[None, wanted != SATISFIED])
            next_steps, _ = self._judge(found)
        if self._order == 1:
            self._allow_for_jumps(found, which, surprise, ladder.step(main[0]))

    def _allow_for_jumps(self, found: Estimates, which: Array, surprise: Array, reach: Array) -> None:
        """Widen the errors on lines where something nearby was not smooth, if it is a small jump."""
        size, tolerance = abs(found.value[which]), self._lines.eps[which, None] ** POOR[1]
        limit = np.maximum(tolerance * size, found.error[which])
        excess = np.where(
            found.poor[which] | ~(surprise < size), 0, np.nan_to_num(surprise / limit, posinf=0)
        )
        if not len(rows := np.flatnonzero(excess.max(axis=1) > 0.1)):
            return
        which, size, limit, reach, output = (
            which[rows],
            size[rows],
            limit[rows],
            reach[rows],
            excess[rows].argmax(1),
        )
        least = limit[np.arange(len(rows)), output] * reach
        doubt = jump_sizes(self._evaluate, self._lines, which, output, reach, least) / reach[:, None]
        # A large jump is no accident, and says nothing against the slope beside it.
        loose = (doubt > limit) & (doubt < 0.1 * size)
        found.error[which] += np.where(loose, doubt, 0)
        found.poor[which] |= loose

    def _top_level(self) -> Array:
        """For each line, the level that its outputs call for on average, if none of them forbids it."""
        (total, count), smooth = np.zeros((2, len(self._which))), np.full(len(self._which), np.inf)
        for part, columns in self._columns(np.flatnonzero(self._rises.any(axis=0))):
            wanted, highest = first_levels(columns, self._lines.site.inner.absolute)
            np.add.at(total, self._line[part], wanted)
            np.add.at(count, self._line[part], 1.0)
            np.minimum.at(smooth, self._line[part], highest)
        average = np.minimum(np.ceil(total / count), smooth)
        return np.where(count > 0, average, self._ladder.lookout).astype(int)

    def _main_levels(self, top: Array) -> Array:
        """A few levels from `top` down, none of them taken yet."""
        ladder, count = self._ladder, 2 + self._order
        level, levels = np.maximum(top, np.minimum(ladder.lowest + count + 1, 0)), []
        for _ in range(count):
            level = level - (level == ladder.pilot)
            level = level - (level == ladder.check)
            levels.append(level)
            level = level - 1
        return np.stack(levels)

    def _judge(self, found: Estimates) -> tuple[Array, Array]:
        """Store the estimates as they stand, and return each column's next step and surprise."""
        site, ladder = self._lines.site, self._ladder
        next_steps, rows = np.full(len(self._line), SATISFIED), self._which[self._line]
        surprises = np.zeros(len(next_steps))
        # Most entries of a large Jacobian never move, and need no extrapolation.
        seen = self._levels.max(axis=0) >= ladder.lookout
        constant = ~self._rises.any(axis=0) & seen[self._line]
        if constant.any():
            outputs = self._output[constant]
            line = self._line[constant]
            reach = abs(self._t).max(axis=0)[line]
            cramped = reach < ladder.extent[line] * ladder.eps[line] ** (1 - POOR[1])
            rounding = self._order**2 * site.y_eps[outputs] * abs(site.y[outputs])
            for field, new in zip(found, (0.0, rounding / reach**self._order, np.inf, cramped), strict=True):
                field[rows[constant], outputs] = new
        for part, columns in self._columns(np.flatnonzero(~constant)):
            estimates, surprises[part], next_steps[part] = judge(columns, self._order, site.inner.absolute)
            for field, new in zip(found, estimates, strict=True):
                field[rows[part], self._output[part]] = new
        return next_steps, surprises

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

    def _least(self, next_steps: Array) -> Array:
        return np.minimum.reduceat(next_steps, np.searchsorted(self._line, np.arange(len(self._which))))

    def _keep(self, columns: Array, lines: Array) -> None:
        self._line, self._output = (np.cumsum(lines) - 1)[self._line[columns]], self._output[columns]
        self._rises, self._which = self._rises[:, columns], self._which[lines]
        self._levels, self._t, self._edges = self._levels[:, lines], self._t[:, lines], self._edges[:, lines]
        self._ladder = self._ladder.take(lines)

    def _sample(self, levels: Array) -> None:
        """Evaluate a pair for each level and line: on both sides if there is room, else both on one."""
        lines, which = self._lines, self._which
        h = self._ladder.step(levels)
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
