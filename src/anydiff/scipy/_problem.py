"""One function for the length of a solve: each derivative is prepared when the solver first asks for it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from anydiff._calls import operators, results
from anydiff._calls.operation import operation_for
from anydiff._calls.operator import Operator
from anydiff._calls.prepare import Prepared, operation_of
from anydiff._composite.auto import Auto
from anydiff._composite.sparse import Sparse
from anydiff._kernels import first_order
from anydiff._protocol import registry
from anydiff._protocol.arrays import Array, Arrays
from anydiff._protocol.backend import Backend
from anydiff._protocol.registry import BackendSpec
from anydiff._values.layout import Layout
from anydiff.scipy._forms import Function
from anydiff.scipy._space import Space, matrix, vector

AUTO = Auto()


def _value(backend: Backend, x: Layout) -> first_order.Evaluate:
    def evaluate(f: first_order.Function, xs: Arrays, _: None) -> first_order.Results:
        ys, carried = f(xs)
        return (ys,), carried

    return evaluate


_VALUE = Operator("value", "value", _value, (results.value,), (0,))


class Problem:
    """`f(x, *extra, *args, **kwargs)` on vectors. Its methods take the `extra` arguments, such as a time.

    Without a `space`, `f` gets the solver's arrays as they are.
    """

    def __init__(
        self,
        f: Function,
        backend: BackendSpec,
        space: Space | None,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        quiet: bool = False,
    ) -> None:
        self._f, self._space, self.args, self._kwargs = f, space, tuple(args), kwargs
        self._point: Function = np.asarray if space is None else space.point
        self.backend = registry.backend(backend)
        """If `Auto` is given, it is replaced by its choice as soon as one derivative is taken."""
        operation_of(operators.gradient, f, self.backend)  # Refuses an `f` that cannot be called.
        self._prepared: dict[Function | None, Prepared] = {}
        self._bounds: tuple[Array, Array] | None = None
        self._quiet, self._compiled, self.has_run = quiet, False, False

    @property
    def space(self) -> Space:
        assert self._space is not None
        return self._space

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.backend, Sparse)

    def make_sparse(self, pattern: Any = None) -> None:
        """A pattern that the backend already has is kept."""
        if not isinstance(self.backend, Sparse):
            self.backend = Sparse(self.backend, pattern)
        elif self.backend.pattern is None:
            self.backend = Sparse(self.backend.backend, pattern)

    def stay_within(self, lower: Any, upper: Any) -> None:
        """Keep differences inside bounds that the solver itself never leaves, as SciPy's own do."""
        shape = self.space.example.shape
        try:
            lower, upper = (np.broadcast_to(np.asarray(side, float), shape) for side in (lower, upper))
        except ValueError:
            return  # SciPy has its own message for these.
        room = lower < upper
        if (room & (np.isfinite(lower) | np.isfinite(upper))).any():
            self._bounds = np.where(room, lower, -np.inf), np.where(room, upper, np.inf)
            self.backend = self._bounded(self.backend)

    def _bounded(self, backend: Backend) -> Backend:
        if isinstance(backend, Sparse):
            return Sparse(self._bounded(backend.backend), backend.pattern)
        if self._bounds is None or getattr(backend, "bounds", ...) is not None:
            return backend
        return dataclasses.replace(backend, **{"bounds": tuple(map(self.space.tangent, self._bounds))})

    def apply(self, op: Function, x: Array, *extra: Any) -> Any:
        """The operator's own result. For a seeded one, the seed comes first in `extra`."""
        point = self._point(x)
        if (prepared := self._prepared.get(op)) is not None:
            return prepared(point, *extra, *self.args)
        operation = operation_of(op, self._f, self.backend, prepared=True, quiet=self._quiet or self.has_run)
        prepared = Prepared(operation, self._kwargs)
        result = prepared(point, *extra, *self.args)
        chosen = operation.report.backend
        if isinstance(self.backend, Sparse) and not isinstance(chosen, Sparse):
            chosen = Sparse(chosen, self.backend.pattern)
        self.backend = self._bounded(chosen)
        if self.backend == chosen:
            self._prepared[op] = prepared
        if not self.has_run:
            self.has_run, self._compiled = True, operation.report.compiled
            if self._compiled:
                self._prepared.pop(None, None)
        return result

    def direct(self, op: Function) -> Function | None:
        """The prepared `op` itself, if it is settled and takes the solver's vector of float64 and nothing else."""
        return self._prepared.get(op) if self.space.is_flat and not self.args else None

    def evaluate(self, x: Array, *extra: Any) -> Any:
        """`f` itself: compiled if its derivative is, or else on the first kind of array that it accepts."""
        point = self._point(x)
        if (prepared := self._prepared.get(None)) is None:
            backend = self.backend.first_order() if self._compiled else registry.backend("finitediff")
            operation = operation_for(_VALUE, self._f, backend, prepared=True, quiet=True, checks=False)
            prepared = self._prepared[None] = Prepared(operation, self._kwargs)
        return prepared(point, *extra, *self.args)

    def value(self, x: Array, *extra: Any) -> Array:
        return vector(self.evaluate(x, *extra))

    def jacobian(self, x: Array, *extra: Any, dense: bool = False) -> Any:
        return self._matrix(self.apply(operators.jacobian, x, *extra), np.size(x), dense)

    def hessian(self, x: Array, *extra: Any, dense: bool = False) -> Any:
        return self._matrix(self.apply(operators.hessian, x, *extra), np.size(x), dense)

    def hvp(self, x: Array, v: Array) -> Array:
        return vector(self.apply(operators.hvp, x, self.space.tangent(v)))

    def _matrix(self, result: Any, size: int, dense: bool) -> Any:
        if not sparse.issparse(result):
            return matrix(result, [size] if self._space is None else self._space.sizes)
        result = result.astype(np.promote_types(result.dtype, float), copy=False)
        return result.toarray() if dense else result


def without_pattern(backend: Backend) -> Backend:
    """`backend` for another matrix than the one that its pattern describes."""
    return Sparse(backend.backend) if isinstance(backend, Sparse) else backend


def as_tuple(args: Any) -> tuple[Any, ...]:
    return args if isinstance(args, tuple) else (args,)
