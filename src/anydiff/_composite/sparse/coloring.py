"""Which passes give all the entries of a pattern, and where in their results each entry is."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from anydiff._kernels.linear import OTHER
from anydiff._kernels.sparsity import greedy, patterns
from anydiff._kernels.sparsity.patterns import Pattern
from anydiff._protocol.arrays import Array
from anydiff._protocol.backend import Mode


class Sweep(NamedTuple):
    """One pass for each colour: pushforwards of groups of columns, or pullbacks of groups of rows."""

    mode: Mode
    colors: Array
    """For each entry of a seed, the pass in which it is set; -1 for none."""
    passes: int
    entries: Array | slice
    """Which of the pattern's entries it gives."""
    slots: Array
    """Where they are among its results, laid end to end."""

    def seeds(self, start: int, stop: int) -> Array:
        return self.colors == np.arange(start, stop)[:, None]


class Coloring(NamedTuple):
    pattern: Pattern
    sweeps: tuple[Sweep, ...]
    """The main one; then, if it leaves out dense rows or columns, one for those."""

    @property
    def passes(self) -> int:
        return sum(sweep.passes for sweep in self.sweeps)


def color_hessian(pattern: Pattern) -> Coloring:
    colors, rows, columns = greedy.color_symmetric(pattern), patterns.rows_of(pattern), pattern.indices
    direct = colors[columns] <= colors[rows]
    slots = np.minimum(colors[rows], colors[columns]) * pattern.shape[0] + np.where(direct, rows, columns)
    return Coloring(pattern, (Sweep("forward", colors, greedy.count(colors), slice(None), slots),))


def color_jacobian(pattern: Pattern, can: Callable[[Mode], bool]) -> Coloring:
    """The cheapest of: columns, rows, and either with the dense lines across them left to the other mode.

    Finding out whether a mode is at hand costs a run, so `can` is asked only about one that would help.
    """
    sides: dict[Mode, Pattern] = {"forward": pattern, "reverse": patterns.transposed(pattern)}
    options = [
        (bound, mode, heavy)
        for mode, side in sides.items()
        for bound, heavy in _splits(side)
        if mode == "forward" or not (can("forward") and patterns.same(side, pattern))
    ]
    best: Coloring | None = None
    for bound, mode, heavy in sorted(options, key=lambda option: (option[0], option[2].any())):
        if best is not None and bound >= best.passes:
            break
        if "forward" in (mode, OTHER[mode])[: 1 + heavy.any()] and not can("forward"):
            continue
        # Without a way to pull back, colouring rows could be a great deal of work for nothing.
        if mode == "reverse" and best is None and not can("reverse"):
            continue
        found = _split_coloring(pattern, sides[mode], mode, heavy)
        if (best is None or found.passes < best.passes) and all(can(sweep.mode) for sweep in found.sweeps):
            best = found
    assert best is not None
    return best


def _splits(side: Pattern) -> list[tuple[int, Array]]:
    """`(fewest passes conceivable, rows left to the other mode)`: none left, and the best other choice."""
    lengths = np.diff(side.indptr)
    longest = int(lengths.max(initial=0))
    whole = best = longest, np.zeros(len(lengths), bool)
    for power in range(longest.bit_length()):
        heavy = lengths > 2**power
        if heavy.any() and not heavy.all():
            crossing = np.bincount(side.indices[np.repeat(heavy, lengths)]).max()
            if (bound := int(lengths[~heavy].max() + crossing)) < best[0]:
                best = bound, heavy
    return [whole] if best is whole else [whole, best]


def _split_coloring(pattern: Pattern, side: Pattern, mode: Mode, heavy: Array) -> Coloring:
    rows = patterns.rows_of(pattern)
    outputs, inputs = (rows, pattern.indices) if mode == "forward" else (pattern.indices, rows)
    if not heavy.any():
        return Coloring(pattern, (_sweep(mode, side, slice(None), outputs, inputs),))
    light = _sweep(mode, patterns.only_rows(side, ~heavy), np.flatnonzero(~heavy[outputs]), outputs, inputs)
    across = patterns.transposed(patterns.only_rows(side, heavy))
    return Coloring(
        pattern, (light, _sweep(OTHER[mode], across, np.flatnonzero(heavy[outputs]), inputs, outputs))
    )


def _sweep(mode: Mode, part: Pattern, entries: Array | slice, outputs: Array, inputs: Array) -> Sweep:
    colors = greedy.improve(part, greedy.color_columns(part))
    slots = colors[inputs[entries]] * part.shape[0] + outputs[entries]
    return Sweep(mode, colors, greedy.count(colors), entries, slots)
