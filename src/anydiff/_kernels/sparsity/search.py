"""Finding a pattern from products alone.

The columns are cut into a few blocks, and a random seed on each shows which rows it reaches. Blocks that
share no row are then cut again and probed together, until they are single columns.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from anydiff._kernels.linear import OTHER
from anydiff._kernels.sparsity import greedy, patterns
from anydiff._kernels.sparsity.patterns import Pattern
from anydiff._protocol.arrays import Array
from anydiff._protocol.backend import Mode
from anydiff.errors import TooLargeError

_FIRST_BLOCKS = 32
_CUTS = 8

Seeds: TypeAlias = Callable[[int, int], Array]
"""`(start, stop) ->` those seeds, as rows."""


class Probed(NamedTuple):
    """A matrix that is known by its products."""

    sizes: Callable[[Mode], tuple[int, int]]
    """The length of a seed and of a product."""
    batches: Callable[[Mode, int, Seeds], Iterator[Array]]
    """The products with so many seeds, a few rows at a time."""
    can: Callable[[Mode], bool]
    real: str
    symmetric: bool = False


@dataclasses.dataclass(frozen=True)
class Search:
    """Rows and columns are those of the matrix that `mode` multiplies by: in reverse, of the transpose."""

    matrix: Probed
    mode: Mode
    floor: Array | float
    """For each row, the largest product that is taken for zero."""
    counts_nan: bool
    draw: int = 0
    """Which random seeds it takes. Under any one draw, the entries of a row may cancel, and be missed."""
    most_entries: int = 2**27

    def run(self, rows: Array) -> Pattern:
        """The entries of `rows`, as a pattern of the matrix itself."""
        width, height = self.matrix.sizes(self.mode)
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
        width, height = self.matrix.sizes(self.mode)
        colors = greedy.color_columns(_distinct_rows(blocks))
        child = np.arange(width) // size
        probes = np.where(colors[child // cuts] < 0, -1, colors[child // cuts] * cuts + child % cuts)
        rng = np.random.default_rng([size, self.draw])
        weights = rng.uniform(0.5, 1, width).astype(self.matrix.real)

        def seeds(start: int, stop: int) -> Array:
            batch = np.zeros((stop - start, width), weights.dtype)
            columns = np.flatnonzero((probes >= start) & (probes < stop))
            batch[probes[columns] - start, columns] = weights[columns]
            return batch

        order = np.argsort(colors[blocks.indices].astype(np.min_scalar_type(len(colors))), kind="stable")
        rows, parents = patterns.rows_of(blocks)[order], blocks.indices[order]
        ends = np.searchsorted(colors[parents], np.arange(greedy.count(colors) + 1))
        found, total = _Entries(self.most_entries), -(-width // size)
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
        costs = np.arange(len(order) + 1) + _CUTS * np.append(lengths[order], [0])
        best = int(np.argmin(costs))
        worth = 2 * costs[best] < costs[0]
        possible = worth and (self.matrix.symmetric or self.matrix.can(OTHER[self.mode]))
        return order[: best if possible else 0]

    def _across(self, rows: Array) -> Pattern:
        width, height = self.matrix.sizes(self.mode)
        symmetric, found = self.matrix.symmetric, _Entries(self.most_entries)
        search = self if symmetric else dataclasses.replace(self, floor=0.0)

        def seeds(start: int, stop: int) -> Array:
            return rows[start:stop, None] == np.arange(height)

        for index, products in self._products(self.mode if symmetric else OTHER[self.mode], len(rows), seeds):
            columns = np.flatnonzero(search._reached(products, slice(None)))
            found.add(np.full(len(columns), rows[index]), columns)
        return found.pattern((height, width))

    def _products(self, mode: Mode, count: int, seeds: Seeds) -> Iterator[tuple[int, Array]]:
        return enumerate(itertools.chain.from_iterable(self.matrix.batches(mode, count, seeds)))

    def _reached(self, products: Array, rows: Array | slice) -> Array:
        size = abs(products[rows])
        floor = self.floor if isinstance(self.floor, float) else self.floor[rows]
        return ~(size <= floor) if self.counts_nan else size > floor


def _distinct_rows(pattern: Pattern) -> Pattern:
    """`pattern` without its repeated rows, which add nothing to a colouring but time."""
    keys = np.random.default_rng(0).integers(0, 2**64, pattern.shape[1], np.uint64)
    return pattern[np.unique(pattern @ keys, return_index=True)[1]]


class _Entries:
    def __init__(self, most: int) -> None:
        self._most = most
        self._rows, self._columns, self._count = [np.zeros(0, int)], [np.zeros(0, int)], 0

    def add(self, rows: Array, columns: Array) -> None:
        self._count += len(rows)
        if self._count > self._most:
            raise TooLargeError(
                f"The derivative of `<f>` has more than {self._most:,} entries that are not zero.",
                "Take products with it by `pullback`, `pushforward` or `hvp`. If the entries are only "
                "rounding errors or NaN, give `Sparse` the pattern.",
            )
        self._rows.append(rows)
        self._columns.append(columns)

    def pattern(self, shape: tuple[int, int]) -> Pattern:
        return patterns.from_entries(np.concatenate(self._rows), np.concatenate(self._columns), shape)
