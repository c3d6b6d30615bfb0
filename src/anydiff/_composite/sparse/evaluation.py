"""The matrix for one pattern, at any point, with the residual of its check."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from anydiff._calls.operation import Inputs, Report
from anydiff._composite.sparse import check
from anydiff._composite.sparse.coloring import Sweep, color_hessian, color_jacobian
from anydiff._composite.sparse.derivative import Point
from anydiff._composite.sparse.entrywise import Entrywise, Found
from anydiff._composite.sparse.kernels import Entries
from anydiff._composite.sparse.runs import FormChanged, Outcome, read_outcome, running
from anydiff._kernels import basis
from anydiff._kernels.sparsity import patterns
from anydiff._kernels.sparsity.patterns import Pattern
from anydiff._protocol.arrays import Array

_CONSTANT_SEEDS = 2**20
"""A compiler works out ahead what is linear in constant seeds. For more entries, that takes it too long."""


class Assembled(NamedTuple):
    matrix: Any
    outcome: Outcome
    residual: check.Residual
    found: Found | None = None
    """If the backend took the entries one by one: all that it found."""


class Evaluation:
    """All that is settled for one pattern. It is replaced when the pattern grows."""

    def __init__(self, point: Point, pattern: Pattern, *, quiet: bool) -> None:
        self.derivative = derivative = point.derivative
        self.coloring = color_hessian(pattern) if derivative.symmetric else color_jacobian(pattern, point.can)
        self.mode = self.coloring.sweeps[0].mode
        self.tolerance: Array | float = check.tolerance(derivative)
        self._check = check.seed(derivative, self.mode)
        self.entrywise = Entrywise(point, pattern) if derivative.entrywise else None
        self.fused = None
        """The operation that does all in one call, where it may be compiled and the seeds are not too many."""
        self._arguments: tuple[Any, ...] = ()
        size = (self.coloring.passes + 1) * max(pattern.shape)
        if derivative.compiles and size <= basis.CHUNK:
            seeds = (self._check, *(sweep.colors.astype(np.int16) for sweep in self.coloring.sweeps))
            self._arguments = (seeds,) if size > _CONSTANT_SEEDS else ()
            order, constants = derivative.whole.operator.order, None if self._arguments else seeds
            kernel = Entries(order, derivative.form, self.coloring, constants)
            self.fused = running(kernel, derivative.whole, seeded=constants is None, quiet=quiet)

    def report(self) -> Report:
        return (self.fused or self.derivative.first).report

    def __call__(self, point: Point) -> Assembled:
        if self.entrywise:
            return self._by_entries(self.entrywise, point)
        if self.fused is None:
            data, product, outcome = self._in_batches(point)
        else:
            point.replay()
            x, args, kwargs = point.call
            result = self.fused(Inputs(x, (*self._arguments, *args), kwargs))
            outcome = read_outcome(result, self.derivative.whole.has_aux)
            if not outcome.arrays:
                raise FormChanged
            data, product = outcome.arrays
        matrix = patterns.filled(self.coloring.pattern, data)
        residual = check.residual(
            point, self.mode, matrix, self._check, product, outcome.values[-1], self.tolerance
        )
        return Assembled(matrix, outcome, residual)

    def _by_entries(self, entrywise: Entrywise, point: Point) -> Assembled:
        """Its residual is the number of entries that each row lacks."""
        found, outcome = entrywise(point)
        if outcome.form != point.form:
            raise FormChanged
        matrix = patterns.filled(self.coloring.pattern, entrywise.data(found).astype(point.form.dtype))
        lacking = np.diff(entrywise.missing(found, given=False).indptr)
        return Assembled(matrix, outcome, check.Residual(lacking, np.zeros(len(lacking))), found)

    def _in_batches(self, point: Point) -> tuple[Array, Array, Outcome]:
        data = np.empty(self.coloring.pattern.nnz, point.form.dtype)
        for sweep in reversed(self.coloring.sweeps):
            height, count = point.form.sizes(sweep.mode)[1], sweep.passes + (sweep.mode == self.mode)
            for start, outcome in point.batches(sweep.mode, count, functools.partial(self._seeds, sweep)):
                products = outcome.arrays[0]
                entries, slots = sweep.entries, sweep.slots
                if len(products) < count:
                    entries, slots = self._between(sweep, start * height, (start + len(products)) * height)
                if point.scale is None:
                    data[entries] = products.take(slots)
                else:
                    data[entries] = products.take(slots) / point.scale.take(self._seeded[entries])
        return data, products[-1], outcome

    def _seeds(self, sweep: Sweep, start: int, stop: int) -> Array:
        seeds = sweep.seeds(start, stop).astype(self._check.dtype)
        if stop > sweep.passes:
            seeds[-1] = self._check
        return seeds

    def _between(self, sweep: Sweep, start: int, stop: int) -> tuple[Array, Array]:
        """The entries whose slots are in a range, and those slots counted from its start."""
        entries, slots = self._by_slot[sweep.mode]
        part = slice(*np.searchsorted(slots, [start, stop]))
        return entries[part], slots[part] - start

    @functools.cached_property
    def _by_slot(self) -> dict[str, tuple[Array, Array]]:
        entries = np.arange(self.coloring.pattern.nnz)
        orders = [(sweep, np.argsort(sweep.slots)) for sweep in self.coloring.sweeps]
        return {sweep.mode: (entries[sweep.entries][order], sweep.slots[order]) for sweep, order in orders}

    @functools.cached_property
    def _seeded(self) -> Array:
        """For each entry, its place in the seed: its column, or its row if its mirror is read."""
        pattern, sweep = self.coloring.pattern, self.coloring.sweeps[0]
        rows = patterns.rows_of(pattern)
        return np.where(sweep.slots % max(pattern.shape[0], 1) == rows, pattern.indices, rows)
