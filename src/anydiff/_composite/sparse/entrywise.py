"""A Hessian by differences alone, taken entry by entry.

A pass would cost several evaluations of `f` for each entry of `x`, whatever its seed, and a search hundreds of passes.
"""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

import numpy as np

from anydiff._composite.sparse.derivative import Point
from anydiff._composite.sparse.kernels import form_of
from anydiff._composite.sparse.runs import Outcome, read_outcome, running
from anydiff._kernels import stencils
from anydiff._kernels.first_order import Evaluate, Function, Results
from anydiff._kernels.sparsity import patterns
from anydiff._kernels.sparsity.patterns import Pattern
from anydiff._protocol.arrays import Array, Arrays
from anydiff._protocol.backend import Backend
from anydiff._values.arrays import spec_of
from anydiff._values.layout import Layout


class Found(NamedTuple):
    """Entries of the upper triangle: those that were asked for, in their order, and then any others."""

    rows: Array
    columns: Array
    values: Array
    errors: Array

    def pattern(self, shape: tuple[int, int], keep: Array | slice = slice(None)) -> Pattern:
        return patterns.from_entries(self.rows[keep], self.columns[keep], shape)


@dataclasses.dataclass(frozen=True, eq=False)
class _Kernel:
    rows: Array
    columns: Array

    def __call__(self, backend: Backend, x: Layout) -> Evaluate:
        def evaluate(f: Function, xs: Arrays, _: None) -> Results:
            ys, carried, gradient, entries = stencils.entries(backend, f, xs, self.rows, self.columns)
            specs = list(map(spec_of, xs))
            return (ys, stencils.pieces(gradient, xs), (form_of(specs, specs, f.y), entries)), carried

        return evaluate


class Entrywise:
    """The entries of one symmetric pattern, at any point."""

    def __init__(self, point: Point, pattern: Pattern) -> None:
        rows, columns = patterns.rows_of(pattern), pattern.indices
        upper = np.minimum(rows, columns) * pattern.shape[0] + np.maximum(rows, columns)
        places, self._slots = np.unique(upper, return_inverse=True)
        self._pattern, self._count = pattern, len(places)
        kernel = _Kernel(*np.divmod(places, max(pattern.shape[0], 1)))
        self._operation = running(kernel, point.derivative.whole, seeded=False, quiet=True)

    def __call__(self, point: Point) -> tuple[Found, Outcome]:
        point.replay()
        outcome = read_outcome(self._operation(point.call), point.derivative.whole.has_aux)
        return Found(*outcome.arrays), outcome

    def data(self, found: Found) -> Array:
        """The values of the pattern's entries."""
        return found.values[self._slots]

    def missing(self, found: Found, given: bool) -> Pattern:
        """The other entries, if they stand out from their errors; to blame a `given` pattern, by far."""
        stands_out = ~(abs(found.values) <= (10 if given else 1) * found.errors)
        stands_out[: self._count] = False
        return found.pattern(self._pattern.shape, stands_out)
