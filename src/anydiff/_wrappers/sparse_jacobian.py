"""The Jacobian of a residual as a sparse matrix, from a few products with it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from anydiff._kernels.sparsity import greedy, patterns
from anydiff._kernels.sparsity.patterns import Pattern
from anydiff._kernels.sparsity.search import Probed, Search, Seeds
from anydiff._protocol.arrays import Array
from anydiff._protocol.backend import Mode
from anydiff.errors import TooLargeError

Product: TypeAlias = Callable[[Array, bool], Array]
"""`(columns, transposed) -> matrix @ columns`."""

_FULLEST = 100
"""With more entries than this in the average row, a matrix counts as dense."""
_BATCH, _BATCH_ENTRIES = 16, 2**22


class Structure:
    """A pattern, and how to read its entries: by colours of columns, and each full row by a product of its own."""

    def __init__(self, pattern: Pattern) -> None:
        self.pattern, self._rows = pattern, patterns.rows_of(pattern)
        is_full = np.diff(pattern.indptr) > 2 * _FULLEST
        self._full = np.flatnonzero(is_full)
        rest = patterns.only_rows(pattern, ~is_full)
        self._colors = greedy.color_columns(rest)
        # Full rows and columns can be eliminated last, and so add no fill.
        is_light = ~is_full & (np.bincount(pattern.indices, minlength=len(is_full)) <= 2 * _FULLEST)
        self.band = _band(pattern[is_light][:, is_light])

    def read(self, product: Product, eps: float) -> tuple[Any, float]:
        """The matrix, and how far one more product is from its own, relative to what rounding would explain."""
        size, count, columns = len(self._colors), greedy.count(self._colors), self.pattern.indices
        check = np.random.default_rng(0).uniform(0.5, 1, size)

        def colored(start: int, stop: int) -> Array:
            seeds = (self._colors == np.arange(start, stop)[:, None]).astype(float)
            if stop > count:
                seeds[-1] = check
            return seeds

        products = np.concatenate([*_batches(product, size, "forward", count + 1, colored)])
        matrix = patterns.filled(self.pattern, products[self._colors[columns], self._rows])
        units = _batches(
            product, size, "reverse", len(self._full), lambda a, b: self._full[a:b, None] == np.arange(size)
        )
        for row, values in zip(self._full, (values for batch in units for values in batch), strict=True):
            span = slice(*matrix.indptr[row : row + 2])
            matrix.data[span] = values[columns[span]]
        with np.errstate(all="ignore"):
            errors = abs(matrix @ check - products[-1]) / (eps * (abs(matrix) @ check))
        return matrix, float(np.nanmax(errors, initial=0))


def _band(pattern: Pattern) -> int:
    if not pattern.nnz:
        return 0
    places = np.argsort(reverse_cuthill_mckee(pattern))
    return int(abs(places[patterns.rows_of(pattern)] - places[pattern.indices]).max())


def _batches(product: Product, size: int, mode: Mode, count: int, seeds: Seeds) -> Iterator[Array]:
    step = max(1, min(_BATCH, _BATCH_ENTRIES // size))
    for start in range(0, count, step):
        yield product(np.asarray(seeds(start, min(start + step, count)), float).T, mode == "reverse").T


def assemble(
    product: Product, size: int, eps: float, known: dict[int, Structure | None]
) -> tuple[Any, Structure | None]:
    """The matrix and its structure, or `None` twice if it is dense. `known` keeps the structure for the next call."""
    if size in known and known[size] is None:
        return None, None
    if before := known.get(size):
        matrix, error = before.read(product, eps)
        if error <= 1e3:
            return matrix, before
    probed = Probed(
        lambda _: (size, size), lambda *args: _batches(product, size, *args), lambda _: True, "float64"
    )
    try:
        pattern = Search(probed, "forward", 0.0, True, most_entries=_FULLEST * size).run(np.arange(size))
    except TooLargeError:
        known[size] = None
        return None, None
    # An entry that is zero here by accident may have been found before, and come back.
    known[size] = structure = Structure(sparse.csr_array(pattern + before.pattern) if before else pattern)
    matrix, error = structure.read(product, eps)
    # No entry is missing now, so what is left is the noise of differences or of cancellation.
    return (matrix, structure) if error * eps <= 1e-3 else (None, None)
