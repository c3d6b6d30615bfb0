"""`DifferentiateWith(f, Sparse(differences, pattern))`: products from a matrix that takes a few passes."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from anydiff._calls.operation import Inputs, operation_for
from anydiff._calls.operator import OPERATORS
from anydiff._composite.sparse.backend import Sparse
from anydiff._kernels.linear import Linear
from anydiff._kernels.sparsity.patterns import Pattern
from anydiff._kernels.usage import reporting_to
from anydiff._protocol.arrays import Arrays, Flat
from anydiff._protocol.backend import Backend, Linearization, Mode
from anydiff._protocol.rule import Indices
from anydiff._values.arrays import spec_of
from anydiff._values.observations import observing
from anydiff.errors import BackendConfigError


def compressed(
    pattern: Pattern, inner: Backend, leaves: int, linear: Linear, active: Indices, xs: Arrays, ys: Arrays
) -> Linear:
    """`linear`, by way of `pattern`. That has columns for the first `leaves` inputs, which are those of `x`."""
    covers_x = active[:leaves] == tuple(range(leaves))
    if not (covers_x and ys) or any(spec_of(a).dtype not in ("float32", "float64") for a in (*xs, *ys)):
        return linear
    shape = sum(y.size for y in ys), sum(x.size for x in xs[:leaves])
    if pattern.shape != shape:
        raise BackendConfigError(
            f"The pattern has the shape {pattern.shape}, but the Jacobian of `<f>` has {shape}.",
            "Give it a row for each entry of the output and a column for each of the first argument.",
        )
    if others := sum(x.size for x in xs[leaves:]):  # Any output may depend on the other traced arguments.
        pattern = sparse.hstack([pattern, sparse.csr_array(np.ones((shape[0], others), bool))], format="csr")
    return _Compressed(linear, Sparse(_AtPoint(linear, getattr(inner, "step", None)), pattern), xs, ys)


@dataclasses.dataclass(frozen=True)
class _AtPoint(Backend):
    """Takes its passes from a derivative that is at hand, so that `Sparse` need not evaluate the function."""

    exact: ClassVar[bool] = False

    linear: Any = None
    step: float | None = None

    def pushforward(self, f: Flat, xs: Arrays, dxs: Arrays) -> tuple[Arrays, Arrays]:
        return f(xs), self.linear.apply("forward", dxs)

    def linearize(self, f: Flat, xs: Arrays) -> Linearization:
        return f(xs), functools.partial(self.linear.apply, "forward"), None

    def vmap(self, f: Flat, batch: Arrays) -> Arrays:
        products: Arrays = self.linear.apply_many("forward", batch, len(batch[0]))
        return products


class _Compressed(Linear):
    """A few pushforwards are taken directly. A pullback, or many pushforwards, are worth the matrix."""

    def __init__(self, direct: Linear, backend: Sparse, xs: Arrays, ys: Arrays) -> None:
        super().__init__(*direct.sides("forward"), xs[0], {})
        self._direct, self._sparse, self._xs, self._ys = direct, backend, xs, ys
        self._direct_passes = int(np.diff(backend.pattern.indptr).max(initial=0))
        """How many are left. The matrix takes at least one for each entry of its longest row."""

    @functools.cached_property
    def _matrix(self) -> Any:
        operation = operation_for(
            OPERATORS["jacobian"], lambda _: tuple(self._ys), self._sparse, checks=False
        )
        with reporting_to(None), observing(None):
            return operation(Inputs(self._xs[0] if len(self._xs) == 1 else tuple(self._xs), (), None))

    def apply(self, mode: Mode, seeds: Arrays) -> Arrays:
        batch = self.apply_many(mode, [None if seed is None else np.asarray(seed)[None] for seed in seeds], 1)
        return [None if product is None else product[0] for product in batch]

    def apply_many(self, mode: Mode, seeds: Arrays, count: int) -> Arrays:
        if mode == "forward" and count <= self._direct_passes:
            self._direct_passes -= count
            return self._direct.apply_many(mode, seeds, count)
        self._direct_passes, (given, wanted) = 0, self.sides(mode)
        rows = [
            np.zeros((count, spec.size)) if seed is None else np.reshape(seed, (count, spec.size))
            for seed, spec in zip(seeds, given, strict=True)
        ]
        products = np.hstack(rows) @ (self._matrix.T if mode == "forward" else self._matrix)
        parts = np.split(products, np.cumsum([spec.size for spec in wanted])[:-1], axis=1)
        return [part.reshape(count, *spec.shape) for part, spec in zip(parts, wanted, strict=True)]
