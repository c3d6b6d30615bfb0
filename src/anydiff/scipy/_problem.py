"""One function for the length of a solve: each derivative is prepared when the solver first asks for it."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from anydiff._calls import operators, results
from anydiff._calls.doubts import is_finite
from anydiff._calls.operation import Operation, operation_for
from anydiff._calls.operator import OPERATORS, Operator
from anydiff._calls.prepare import Prepared, operation_of
from anydiff._composite.auto import Auto
from anydiff._composite.sparse import Sparse
from anydiff._kernels import first_order
from anydiff._protocol import registry
from anydiff._protocol.arrays import Array, Arrays
from anydiff._protocol.backend import Backend
from anydiff._protocol.registry import BackendSpec
from anydiff._protocol.retries import outcome, retrying
from anydiff._running import blame
from anydiff._running.evaluated import isolated
from anydiff._values.layout import Layout
from anydiff.scipy import _forms as forms
from anydiff.scipy._bounds import Box
from anydiff.scipy._fallback import Fallback, Notice
from anydiff.scipy._forms import Function
from anydiff.scipy._space import Space, flat, matrix, vector

AUTO = Auto()
_CENTRAL = {"name": "finitediff", "method": "central"}
"""For where SciPy has no differences of its own. Adaptive steps would cost far more than a solver gains."""


def _value(backend: Backend, x: Layout) -> first_order.Evaluate:
    def evaluate(f: first_order.Function, xs: Arrays, _: None) -> first_order.Results:
        ys, carried = f(xs)
        return (ys,), carried

    return evaluate


_VALUE = Operator("value", "value", _value, (results.value,), (0,))
GRADIENT, JACOBIAN = OPERATORS["value_and_gradient"], OPERATORS["jacobian"]
HESSIAN, HVP = OPERATORS["hessian"], OPERATORS["hvp"]
PUSHFORWARD = OPERATORS["value_and_pushforward"]


class Problem:
    """`f(x, *args, **kwargs)` on vectors. Its methods take the `args`, which SciPy hands on.

    Without a `space`, `f` gets the solver's arrays as they are. `differences` stand in if `Auto` has nothing exact.
    """

    def __init__(
        self,
        f: Function,
        backend: BackendSpec,
        space: Space | None,
        kwargs: Mapping[str, Any] | None = None,
        *,
        differences: BackendSpec = _CENTRAL,
        notice: Notice | None = None,
    ) -> None:
        self.f, self._space, self._kwargs = f, space, kwargs or {}
        self.backend = registry.backend(backend)
        operation_of(operators.gradient, f, self.backend)  # Refuses an `f` that cannot be called.
        self.is_default = isinstance(self.backend, Auto)
        """Whether the user has left it to us where the derivatives come from."""
        self.notice = notice or Notice()
        self._fallback: Fallback | None = None
        if isinstance(inner := without_sparse(self.backend), Auto):
            self._fallback = Fallback(f, inner, registry.backend(differences), self.notice)
        self._operations: dict[str, tuple[Operation, Prepared]] = {}
        self._takes_numpy = None if space is None or space.holds_numpy else False
        self.quiet = False
        """Whether to keep from warning that a derivative runs uncompiled."""
        self.box: Box | None = None
        """Bounds that the solver never leaves, so that differences must not either."""

    def beside(self, f: Function, backend: Backend) -> Problem:
        """Another function of the same solve, such as a constraint."""
        other = Problem(f, backend, self._space, self._kwargs, notice=self.notice)
        other.box = self.box
        return other

    def __getstate__(self) -> dict[str, Any]:
        """SciPy sends `value` to its `workers`."""
        return {**vars(self), "_operations": {}}

    @property
    def space(self) -> Space:
        assert self._space is not None
        return self._space

    def _point(self, x: Array) -> Any:
        return x if self._space is None else self._space.point(x)

    # Who takes the derivatives

    @property
    def is_sparse(self) -> bool:
        return isinstance(self.backend, Sparse)

    def make_sparse(self, pattern: Any = None) -> None:
        """A pattern that the backend already has is kept."""
        if not isinstance(self.backend, Sparse):
            self.backend = Sparse(self.backend, pattern)
        elif self.backend.pattern is None:
            self.backend = Sparse(self.backend.backend, pattern)

    def backend_at(self, order: int) -> Backend:
        """The backend for derivatives of this order, as far as is known yet."""
        return self._as_sparse(self._fallback.backends[order]) if self._fallback else self.backend

    def _as_sparse(self, inner: Backend) -> Backend:
        return Sparse(inner, self.backend.pattern) if isinstance(self.backend, Sparse) else inner

    def _is_left_to_auto(self, operator: Operator) -> bool:
        return self._fallback is not None and isinstance(self._fallback.backends[operator.order], Auto)

    def probe(self, operator: Operator, x: Array, *args: Any) -> None:
        """Have `Auto` find out whether this derivative can be exact, without taking differences or warning."""
        if self._is_left_to_auto(operator):
            result = outcome(self._run, operator, x, args)
            if isinstance(result, Exception) and not self._fall_back(operator, result):
                raise result

    def leaves_to_scipy(self, operator: Operator, x: Array, *args: Any, step: Any = None) -> bool:
        """Whether SciPy should take its own differences: no backend is named, and `Auto` has nothing exact.

        To give SciPy a `step` is to ask for them too. The caller gives the `notice` if they are used.
        """
        is_double = self._space is None or self._space.is_double  # SciPy's steps are lost in float32.
        if not (self.is_default and is_double):
            return False
        if step is None:
            self.probe(operator, x, *args)
        return step is not None or not self._is_left_to_auto(operator)

    def _fall_back(self, operator: Operator, error: Exception) -> bool:
        if self._fallback is None or not self._is_left_to_auto(operator):
            return False
        gradient = self._operations.get(GRADIENT.name)
        if not self._fallback.take_over(
            operator.order, error, gradient[0].report.backend if gradient else None
        ):
            return False
        self._operations = {
            name: kept for name, kept in self._operations.items() if kept[0].operator.order < operator.order
        }
        return True

    # Operations

    def _prepare(self, operator: Operator, backend: Backend) -> tuple[Operation, Prepared]:
        """Every operation of a solve is made here."""
        is_value = operator is _VALUE
        operation = operation_for(
            operator,
            forms.around(forms.in_floats, self.f) if operator is JACOBIAN else self.f,
            self.box.confine(backend, self.space) if self.box else backend,
            prepared=not operator.stores,
            quiet=self.quiet or is_value,
            checks=not is_value,
            differences=False,
            patient=True,
        )
        self.quiet = self.quiet or not is_value
        kept = self._operations[operator.name] = operation, Prepared(operation, self._kwargs or None)
        return kept

    def _run(self, operator: Operator, x: Array, args: tuple[Any, ...]) -> Any:
        kept = self._operations.get(operator.name) or self._prepare(operator, self.backend_at(operator.order))
        # A solver may overstep a bound by a rounding error, which differences would refuse.
        x = self.box.clip(x) if self.box else np.asarray(x, float)
        return kept[1](self._point(x), *args)

    def apply(self, operator: Operator, x: Array, *args: Any) -> Any:
        """The operator's own result. For a seeded one, the seed comes first in `args`."""
        if self._fallback is None:
            return self._run(operator, x, args)
        result = retrying(self._run, functools.partial(self._fall_back, operator), operator, x, args)
        self.notice.give()
        derivative = result[-1] if len(operator.keep) > 1 else result
        if is_finite(derivative) or not self._is_left_to_auto(operator):
            return result
        if not is_finite(vector(self.value(x, *(args[1:] if operator.seeded else args)))):
            return result
        # Only the slope is infinite, as for `sqrt` at a bound of zero. SciPy's differences get past such a point.
        return self.beside(self.f, self._as_sparse(self._fallback.differences)).apply(operator, x, *args)

    # Values

    def evaluate(self, x: Array, *args: Any) -> Any:
        """`f` itself: the plain call, or else a call on the first kind of array that it accepts."""
        point = self._point(x)
        if self._takes_numpy:
            return self._plainly(point, args)
        if self._takes_numpy is None:
            result = outcome(self._plainly, point, args)
            self._takes_numpy = not isinstance(result, (TypeError, AttributeError)) or blame.is_final(result)
            if not isinstance(result, Exception):
                return result
            if self._takes_numpy:
                raise result
        kept = self._operations.get(_VALUE.name) or self._prepare(_VALUE, self._backend_for_values())
        return kept[1](point, *args)

    def _plainly(self, point: Any, args: tuple[Any, ...]) -> Any:
        with isolated(True):  # Any framework's functions run in float64, as they do for the derivative.
            return self.f(point, *args, **self._kwargs)

    def _backend_for_values(self) -> Backend:
        """One that compiles them if a derivative was compiled, and else one that only evaluates."""
        reports = [operation.report for operation, _ in self._operations.values()]
        compiling = [report.backend.first_order() for report in reports if report.compiled]
        return compiling[0] if compiling else registry.backend("finitediff")

    def value(self, x: Array, *args: Any) -> Any:
        return flat(self.evaluate(x, *args))

    # Derivatives

    def gradient(self, x: Array, *args: Any) -> Array:
        return vector(self.apply(GRADIENT, x, *args)[1])

    def jacobian(self, x: Array, *args: Any) -> Any:
        return self._matrix(self.apply(JACOBIAN, x, *args), np.size(x))

    def dense_jacobian(self, x: Array, *args: Any) -> Array:
        return _dense(self.jacobian(x, *args))

    def hessian(self, x: Array, *args: Any) -> Any:
        return self._matrix(self.apply(HESSIAN, x, *args), np.size(x))

    def dense_hessian(self, x: Array, *args: Any) -> Array:
        return _dense(self.hessian(x, *args))

    def pushforward(self, x: Array, dx: Array, *args: Any) -> Array:
        return vector(self.apply(PUSHFORWARD, x, self.space.tangent(dx), *args)[1])

    def hvp(self, x: Array, dx: Array, *args: Any) -> Array:
        return vector(self.apply(HVP, x, self.space.tangent(dx), *args))

    def _matrix(self, result: Any, size: int) -> Any:
        if not sparse.issparse(result):
            return matrix(result, [size] if self._space is None else self._space.sizes)
        return result.astype(np.promote_types(result.dtype, float), copy=False)


def _dense(matrix: Any) -> Array:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def without_sparse(backend: Backend) -> Backend:
    return backend.backend if isinstance(backend, Sparse) else backend


def without_pattern(backend: Backend) -> Backend:
    """`backend` for another matrix than the one that its pattern describes."""
    return Sparse(backend.backend) if isinstance(backend, Sparse) else backend


def as_tuple(args: Any) -> tuple[Any, ...]:
    return args if isinstance(args, tuple) else (args,)
