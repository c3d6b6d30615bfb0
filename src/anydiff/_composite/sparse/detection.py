"""Finding a pattern from products alone, unless the backend can read it off the function.

The columns are cut into a few blocks, and a random seed on each shows which rows it reaches. Blocks that
share no row are then cut again and probed together, until they are single columns.
"""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from anydiff._composite.sparse import check, greedy, patterns
from anydiff._composite.sparse.derivative import Point
from anydiff._composite.sparse.entrywise import Entrywise
from anydiff._composite.sparse.patterns import Pattern
from anydiff._kernels.linear import OTHER
from anydiff._kernels.usage import reporting_to
from anydiff._protocol.arrays import Array
from anydiff._protocol.backend import Mode
from anydiff._values.arrays import cast, convert, framework_of, spec_of, to_numpy
from anydiff._values.layout import read_input
from anydiff.errors import TooLargeError

_FIRST_BLOCKS = 32
_CUTS = 8
_NUDGE = 0.01
_MAX_ENTRIES = 2**27


@contextlib.contextmanager
def unreported() -> Iterator[None]:
    """Hide a search from `explain`, and the NaN that it may meet from the user."""
    with reporting_to(None), np.errstate(all="ignore"):
        yield


def pattern_near(point: Point) -> Pattern:
    """The pattern a little way off, where no entry is zero by accident, as it may be at `x = 0`."""
    layout, arrays = read_input(point.call.x, detach_models=True)
    rng = np.random.default_rng(0)
    moved = [_nudged(a, rng) for a in arrays[: layout.active]]
    near = Point(point.derivative, point.call._replace(x=layout.fill([*moved, *arrays[layout.active :]])))
    with unreported():
        try:
            if point.derivative.entrywise:
                return Entrywise(near, patterns.empty(point.form.shape))(near)[0].pattern(point.form.shape)
            if (structure := point.derivative.structure(near.call)) is not None:
                return patterns.from_entries(*structure, point.form.shape)
            mode: Mode = "forward" if point.can("forward") else "reverse"
            floor = 0.0 if point.derivative.exact else check.measure_noise(near, mode).floor(near, False)
            return Search(near, mode, floor, counts_nan=False).run(np.arange(point.form.sizes(mode)[1]))
        except Exception:
            # It may be outside the function's domain. The check then has the pattern grow at `x` itself.
            return patterns.empty(point.form.shape)


def _nudged(a: Array, rng: np.random.Generator) -> Array:
    framework, spec = framework_of(a), spec_of(a)
    value = np.asarray(to_numpy(a))
    step = _NUDGE * rng.uniform(0.1, 1, spec.shape)
    # Towards zero, so that a fraction stays one; and from zero itself upwards, so that an amount does.
    moved = np.asarray(np.where((value == 0) | np.isnan(value), step, value * (1 - step)), value.dtype)
    return cast(convert(moved, framework, framework.device(a), copy=True), spec.dtype)


@dataclasses.dataclass(frozen=True)
class Search:
    """Rows and columns are those of the matrix that `mode` multiplies by: in reverse, of the transpose."""

    point: Point
    mode: Mode
    floor: Array | float
    """For each row, the largest product that is taken for zero."""
    counts_nan: bool
    draw: int = 0
    """Which random seeds it takes. Under any one draw, the entries of a row may cancel, and be missed."""

    def run(self, rows: Array) -> Pattern:
        """The entries of `rows`, as a pattern of the matrix itself."""
        width, height = self.point.form.sizes(self.mode)
        size = 1
        while width > _FIRST_BLOCKS * size:
            size *= _CUTS
        found = patterns.from_entries(rows, np.zeros_like(rows), (height, 1))
        found = self._cut(found, size, -(-width // size)) if width else patterns.empty((height, 0))
        dense = []
        while size > 1:
            if len(heavy := self._worth_taking_across(found)):
                dense.append(self._across(heavy))
                found = patterns.only_rows(found, ~np.isin(np.arange(height), heavy))
            size //= _CUTS
            found = self._cut(found, size, _CUTS)
        found = sum(dense, found)
        return found if self.mode == "forward" else patterns.transposed(found)

    def _cut(self, blocks: Pattern, size: int, cuts: int) -> Pattern:
        """The pattern in blocks of `size` columns, from that in blocks `cuts` times as wide."""
        width, height = self.point.form.sizes(self.mode)
        colors = greedy.color_columns(_distinct_rows(blocks))
        child = np.arange(width) // size
        probes = np.where(colors[child // cuts] < 0, -1, colors[child // cuts] * cuts + child % cuts)
        rng = np.random.default_rng([size, self.draw])
        weights = rng.uniform(0.5, 1, width).astype(self.point.derivative.real)

        def seeds(start: int, stop: int) -> Array:
            batch = np.zeros((stop - start, width), weights.dtype)
            columns = np.flatnonzero((probes >= start) & (probes < stop))
            batch[probes[columns] - start, columns] = weights[columns]
            return batch

        order = np.argsort(colors[blocks.indices].astype(np.min_scalar_type(len(colors))), kind="stable")
        rows, parents = patterns.rows_of(blocks)[order], blocks.indices[order]
        ends = np.searchsorted(colors[parents], np.arange(greedy.count(colors) + 1))
        found, total = _Entries(), -(-width // size)
        for probe, products in self._products(self.mode, greedy.count(colors) * cuts, seeds):
            color, cut = divmod(probe, cuts)
            candidates = slice(ends[color], ends[color + 1])
            hits = np.flatnonzero(self._reached(products, rows[candidates]))
            children = parents[candidates][hits] * cuts + cut
            found.add(rows[candidates][hits][children < total], children[children < total])
        return found.pattern((height, total))

    def _worth_taking_across(self, blocks: Pattern) -> Array:
        """The rows so full that a pass for each, in the other mode, beats the colours that they force."""
        lengths = np.diff(blocks.indptr)
        if lengths.max(initial=0) <= _CUTS:
            return np.zeros(0, int)
        order = np.argsort(-lengths, kind="stable")
        costs = np.arange(len(order) + 1) + _CUTS * np.append(lengths[order], 0)
        best = int(np.argmin(costs))
        worth = 2 * costs[best] < costs[0]
        possible = worth and (self.point.derivative.symmetric or self.point.can(OTHER[self.mode]))
        return order[: best if possible else 0]

    def _across(self, rows: Array) -> Pattern:
        width, height = self.point.form.sizes(self.mode)
        symmetric, found = self.point.derivative.symmetric, _Entries()
        search = self if symmetric else dataclasses.replace(self, floor=0.0)

        def seeds(start: int, stop: int) -> Array:
            return rows[start:stop, None] == np.arange(height)

        for index, products in self._products(self.mode if symmetric else OTHER[self.mode], len(rows), seeds):
            columns = np.flatnonzero(search._reached(products, slice(None)))
            found.add(np.full(len(columns), rows[index]), columns)
        return found.pattern((height, width))

    def _products(
        self, mode: Mode, count: int, seeds: Callable[[int, int], Array]
    ) -> Iterator[tuple[int, Array]]:
        for start, outcome in self.point.batches(mode, count, seeds):
            yield from enumerate(outcome.arrays[0], start)

    def _reached(self, products: Array, rows: Array | slice) -> Array:
        size = abs(products[rows])
        floor = self.floor if isinstance(self.floor, float) else self.floor[rows]
        return ~(size <= floor) if self.counts_nan else size > floor


def _distinct_rows(pattern: Pattern) -> Pattern:
    """`pattern` without its repeated rows, which add nothing to a colouring but time."""
    keys = np.random.default_rng(0).integers(0, 2**64, pattern.shape[1], np.uint64)
    return pattern[np.unique(pattern @ keys, return_index=True)[1]]


class _Entries:
    def __init__(self) -> None:
        self._rows, self._columns, self._count = [np.zeros(0, int)], [np.zeros(0, int)], 0

    def add(self, rows: Array, columns: Array) -> None:
        self._count += len(rows)
        if self._count > _MAX_ENTRIES:
            raise TooLargeError(
                f"The derivative of `<f>` has more than {_MAX_ENTRIES:,} entries that are not zero.",
                "Take products with it by `pullback`, `pushforward` or `hvp`. If the entries are only "
                "rounding errors or NaN, give `Sparse` the pattern.",
            )
        self._rows.append(rows)
        self._columns.append(columns)

    def pattern(self, shape: tuple[int, int]) -> Pattern:
        return patterns.from_entries(np.concatenate(self._rows), np.concatenate(self._columns), shape)
