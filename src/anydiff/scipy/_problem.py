"""One function for the length of a solve: each derivative is prepared when the solver first asks for it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from anydiff._calls import operators
from anydiff._calls.prepare import Prepared
from anydiff._calls.request import Operator, Request
from anydiff._composite.auto import Auto
from anydiff._composite.sparse import Sparse
from anydiff._kernels.first_order import Results
from anydiff._kernels.subject import Subject
from anydiff._protocol import registry
from anydiff._protocol.backend import Backend
from anydiff._protocol.framework import Array, Arrays
from anydiff._protocol.registry import BackendSpec
from anydiff._values.layout import read_input
from anydiff.scipy._forms import Function
from anydiff.scipy._space import Space, matrix, vector

AUTO = Auto()


def _value(backend: Backend, f: Subject, xs: Arrays, _: None) -> Results:
    ys, carried = f(xs)
    return (f.value(ys),), carried


_VALUE = Operator("value", _value, (0,))


class _Prepared(Prepared):
    """A prepared operator that has not run yet, and afterwards tells what its first run settled."""

    def __init__(self, request: Request, x: Any, kwargs: Mapping[str, Any] | None) -> None:
        super().__init__(dataclasses.replace(request, prepared=True), read_input(x)[0], kwargs)

    @property
    def chosen(self) -> Backend:
        """The backend that it was given, with any `Auto` replaced by its choice."""
        return getattr(self._executor, "backend", None) or self._request.backend

    @property
    def compiled(self) -> bool:
        return bool(getattr(self._executor, "compiled", False))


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
        self._request = operators.request_for(operators.gradient, f, self.backend)
        self._prepared: dict[Function | None, _Prepared] = {}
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
        request = operators.request_for(op, self._f, self.backend)
        request = dataclasses.replace(request, quiet=self._quiet or self.has_run)
        prepared = _Prepared(request, point, self._kwargs)
        result = prepared(point, *extra, *self.args)
        chosen = prepared.chosen
        if isinstance(self.backend, Sparse) and not isinstance(chosen, Sparse):
            chosen = Sparse(chosen, self.backend.pattern)
        self.backend = self._bounded(chosen)
        if self.backend == chosen:
            self._prepared[op] = prepared
        if not self.has_run:
            self.has_run, self._compiled = True, prepared.compiled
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
            request = dataclasses.replace(self._request, operator=_VALUE, backend=backend, quiet=True)
            prepared = self._prepared[None] = _Prepared(request, point, self._kwargs)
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
