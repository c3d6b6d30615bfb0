"""`implicit`: the derivative of a solver's result, from the equations that it solves."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anydiff._kernels import basis
from anydiff._kernels.linear import OTHER
from anydiff._kernels.usage import uncounted
from anydiff._protocol import registry
from anydiff._protocol.arrays import Array, Arrays, Spec
from anydiff._protocol.backend import Backend, Mode
from anydiff._protocol.framework import NUMPY, Framework
from anydiff._protocol.names import public
from anydiff._protocol.registry import BackendSpec, framework_for
from anydiff._protocol.rule import Indices, Rule
from anydiff._running.evaluated import Evaluated
from anydiff._running.flat import adopted
from anydiff._values.arrays import add, cast, convert, dense, namespace_of, spec_of, to_numpy
from anydiff._values.describe import a_type, name_of
from anydiff._values.layout import read_output
from anydiff._wrappers.backend_rule import BackendRule
from anydiff._wrappers.linear_solve import Method, System
from anydiff._wrappers.rule import Derivative, apply, present
from anydiff._wrappers.wrapped_function import WrappedFunction, run_flat
from anydiff._wrappers.wrapper import P, R, Wrapper, WrapperCall
from anydiff.errors import ImplicitSolveError, UnsupportedInputError, UnsupportedOutputError


class Implicit(Wrapper[P, R]):
    """What `implicit` returns."""

    def __init__(
        self,
        solver: Callable[P, R],
        residual: Callable[..., Any],
        backend: Backend | None,
        output_like: Any,
        linear_solver: Callable[..., Any] | None = None,
    ) -> None:
        super().__init__(solver, output_like, backend)
        if not callable(residual):
            raise UnsupportedInputError(
                f"The residual is {a_type(residual)}.", "Pass a function `(y, p, *args)`."
            )
        if not (linear_solver is None or callable(linear_solver)):
            raise UnsupportedInputError(
                f"The linear solver is {a_type(linear_solver)}.", "Pass a function `(A, b) -> x`."
            )
        self._residual, self._method = residual, Method(linear_solver)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Pickles of the first format have no method."""
        vars(self).update({"_method": Method(None), **state})

    def _rebuilt(self) -> tuple[Any, ...]:
        options = {"backend": self._backend, "output_like": self._output_like}
        if self._method.linear_solver:
            options["linear_solver"] = self._method.linear_solver
        rebuild = functools.partial(implicit, **options)
        return rebuild, (self._f, self._residual)

    def _title(self) -> str:
        return "implicit"

    def _bound(self, bind: Callable[[Any], Any]) -> Wrapper:
        bound = super()._bound(bind)
        vars(bound)["_residual"] = bind(self._residual)
        return bound

    def _build(self, call: WrapperCall, arrays: Arrays) -> tuple[Rule, WrappedFunction]:
        solver = Evaluated(call.now(self._f), [NUMPY], call.placement.x64)
        body = WrappedFunction(solver, call.arguments, call.inputs, call.placement.real)
        return _Root(body, call.now(self._residual), self._backend, call, self._method), body


@public
def implicit(
    solver: Callable[P, R],
    residual: Callable[..., Any],
    *,
    backend: BackendSpec | None = None,
    output_like: Any = None,
    linear_solver: Callable[[Any, Any], Any] | None = None,
) -> Implicit[P, R]:
    """Differentiate `y = solver(p, *args)` through the equations `residual(y, p, *args) = 0`.

    The solver gets NumPy values and is never differentiated. For a fixed point of `g`, the residual is
    `g(y, p) - y`. It must have as many entries as `y` has floats.

    Args:
        solver: Returns the root, as an array or a tree.
        residual: Gets `y` and `p` as the arrays of the backend that differentiates it.
        backend: That backend. By default it is the host.
        output_like: An example of `y`, or a function from the arguments to one, for use under `jax.jit`.
        linear_solver: `(A, b) -> x`, or `(x, info)` as from SciPy's `cg`. `A` is the residual's Jacobian in `y`, or
            its transpose: a SciPy sparse array, or a `LinearOperator` if it is large and dense.

    >>> import anydiff as ad, math
    >>> root = ad.implicit(math.sqrt, lambda y, p: y**2 - p)
    >>> float(ad.derivative(root, ad.Torch(), 4.0))
    0.25
    """
    inner = None if backend is None else registry.backend(backend)
    return Implicit(solver, residual, inner, output_like, linear_solver)


class _Root(Rule):
    """With r(y, x) = 0, a change dx moves y by the solution of (dr/dy) dy = -(dr/dx) dx."""

    reads_outputs = True

    def __init__(
        self,
        solver: WrappedFunction,
        residual: Callable[..., Any],
        backend: Backend | None,
        call: WrapperCall,
        method: Method,
    ) -> None:
        super().__init__(call.inputs)
        self._method = method
        self._solver, self._residual, self._backend, self._call = solver, residual, backend, call
        self._made: _Equations | None = None

    def outputs(self) -> Sequence[Spec]:
        with self._call.guard:
            return self._solver.outputs()

    def evaluate(self, xs: Arrays, active: Indices = ()) -> Arrays:
        with self._call.guard:
            ys = uncounted(self._solver.on_all, [convert(x, NUMPY) for x in xs])
            if self._solver.watches and self._call.host:
                self._equations(self._call.host).rule.evaluate(
                    [*ys, *xs]
                )  # The watch must see its closure too.
            return ys

    def _equations(self, host: Framework) -> _Equations:
        if self._made is None:
            backend = self._backend or host.host()
            self._made = _Equations(self._residual, backend, self._solver, self._call, self._method)
        return self._made

    def pushforward(self, host: Framework, xs: Arrays, ys: Arrays, dxs: Arrays) -> Arrays:
        equations, point = self._equations(host), [*ys, *xs]
        moved = equations.rule.pushforward(host, point, (), [*[None] * len(ys), *dxs])
        dys = _Solve(equations, "forward").of(host, point, _negated(moved))
        return [*dys, *[None] * (len(ys) - len(dys))]

    def pullback(self, host: Framework, xs: Arrays, ys: Arrays, dys: Arrays, wanted: Indices) -> Arrays:
        equations, point = self._equations(host), [*ys, *xs]
        multipliers = _Solve(equations, "reverse").of(host, point, dys[: len(equations.unknowns)])
        shifted = tuple([len(ys) + i for i in wanted])
        return equations.rule.pullback(host, point, (), _negated(multipliers), shifted)[len(ys) :]


def _negated(arrays: Arrays) -> Arrays:
    return [None if a is None else -a for a in arrays]


class _Equations:
    """The residual as a rule of `(*ys, *xs)`, with results shaped like the unknowns."""

    def __init__(
        self,
        residual: Callable[..., Any],
        backend: Backend,
        solver: WrappedFunction,
        call: WrapperCall,
        method: Method,
    ) -> None:
        assert solver.layout is not None
        self._method = method
        self._y, self._solver, self.call, self._name = solver.layout, solver, call, name_of(residual)
        self.specs = self._y.specs[: self._y.active]
        self.unknowns = tuple(range(len(self.specs)))
        self._framework = framework_for(backend.first_order())
        self._function = call.routed(residual, backend.first_order())
        self.rule = BackendRule(
            self._flat, backend, [*self._y.specs, *call.inputs], lambda: self.specs, call.guard
        )
        self.rule.checks_repeats = False  # At a root its values are all rounding.
        self._system: tuple[Arrays, System] | None = None

    def _flat(self, arrays: Arrays) -> Arrays:
        results = adopted(
            run_flat(self._function, self._run, arrays, len(arrays))[0], self._framework, arrays[0]
        )
        specs = list(map(spec_of, results))
        if [(s.shape, s.is_complex) for s in specs] != [(s.shape, s.is_complex) for s in self.specs]:
            results = _unpacked(_packed([a[None] for a in results], specs), self.specs)
            results = [a[0] for a in results]
        return [cast(a, spec.dtype) for a, spec in zip(results, self.specs, strict=True)]

    def _run(self, residual: Callable[..., Any], arrays: Arrays) -> tuple[Arrays, None]:
        count = len(self._y.specs)
        args, kwargs = self._solver.bind(arrays[count:])
        layout, results = read_output(
            self._solver.watched(arrays, residual, (self._y.fill(arrays[:count]), *args), kwargs)
        )
        equations, unknowns = basis.dimension(layout.specs[: layout.active]), basis.dimension(self.specs)
        if equations != unknowns:
            raise UnsupportedOutputError(
                f"The residual `{self._name}` gives {equations} equations for the {unknowns} unknowns of `<f>`.",
                "Return one equation for each float that the solver returns.",
                output_type=str(layout),
            )
        return results[: layout.active], None

    def system(self, point: Arrays) -> System:
        """The Jacobian in the unknowns at `point`, which is checked to be a root."""
        if self._system and all(map(operator.is_, self._system[0], point)):
            return self._system[1]
        rule, size = self.rule, basis.dimension(self.specs)
        rule.remember(point, self.unknowns)
        residual = _vector(rule.evaluate(point, self.unknowns), self.specs)

        def product(columns: Array, transposed: bool) -> Array:
            derivative = Derivative(
                rule, "reverse" if transposed else "forward", self.unknowns, self.unknowns
            )
            results = rule.sweep(derivative, point, _unpacked(columns, self.specs), columns.shape[1])
            return _packed([to_numpy(a) for a in results], self.specs).astype(float)

        def matrix() -> Array:
            transposed = rule.prefers_reverse()
            columns = product(np.eye(size), transposed) if size else np.eye(0)
            return columns.T if transposed else columns

        x64 = self.call.placement.x64
        system = System(
            product, matrix, size, float(np.finfo(float if x64 else np.float32).eps), self._method
        )
        # A Newton step measures the residual in the units of y, however the equations are scaled.
        step = np.abs(system.solve(residual, rtol=1e-2))
        sizes = np.abs(_vector(point[: len(self.specs)], self.specs))
        relative, absolute, largest = 1e-4 if x64 else 1e-3, 1e-7 if x64 else 1e-5, sizes.max(initial=0.0)
        floor = max(absolute, relative * min(largest, 1.0), 0.1 * absolute * largest)
        if not (step <= relative * sizes + floor).all():
            raise ImplicitSolveError(
                f"`<f>` returned a point that is not a root: the largest entry of the residual `{self._name}` is "
                f"{np.abs(residual).max():.1e} there, and a Newton step would move y by {step.max():.1e}.",
                "Check that the solver converged and that the residual states the equations that it solves.",
            )
        self._system = point, system
        return system


def _vector(arrays: Arrays, specs: Sequence[Spec]) -> Array:
    return _packed([np.asarray(to_numpy(a))[None] for a in arrays], specs).astype(float)


def _packed(batches: Arrays, specs: Sequence[Spec]) -> Array:
    """Batches of arrays as the real columns of one matrix."""
    xp, rows = namespace_of(*batches), []
    for batch, spec in zip(batches, specs, strict=True):
        flat = xp.permute_dims(xp.reshape(batch, (batch.shape[0], spec.size)), (1, 0))
        rows += [xp.real(flat), xp.imag(flat)] if spec.is_complex else [flat]
    return xp.concat(rows)


def _unpacked(columns: Array, specs: Sequence[Spec]) -> Arrays:
    xp = namespace_of(columns)
    return [
        cast(xp.reshape(xp.permute_dims(piece, (1, 0)), (columns.shape[1], *spec.shape)), spec.dtype)
        for piece, spec in zip(basis.split(columns, specs), specs, strict=True)
    ]


class _Solve(Rule):
    """`(*point, *b) -> s` with A s = b, where A is dr/dy (`"forward"`) or its transpose (`"reverse"`)."""

    is_linear = reads_outputs = True

    def __init__(self, equations: _Equations, mode: Mode) -> None:
        self._equations, self._mode, self._size = equations, mode, len(equations.rule.inputs)
        self._times = Derivative(equations.rule, mode, equations.unknowns, equations.unknowns)
        super().__init__(self._times.inputs)

    def of(self, host: Framework, point: Arrays, b: Arrays) -> Arrays:
        if not present(b):
            return b
        return apply(self, [*point, *dense(b, point[: len(b)])], host, host.device(point[0]))

    def outputs(self) -> Sequence[Spec]:
        return self._equations.specs

    def evaluate(self, xs: Arrays, active: Indices = ()) -> Arrays:
        return [
            a[0]
            for a in self._solve(xs[: self._size], [np.asarray(to_numpy(b))[None] for b in xs[self._size :]])
        ]

    def evaluate_many(self, xs: Arrays, batched: Indices, count: int) -> Arrays:
        if batched[0] < self._size or not count:
            return super().evaluate_many(xs, batched, count)
        rights = [
            np.broadcast_to(np.asarray(to_numpy(b)), (count, *spec.shape))
            for b, spec in zip(xs[self._size :], self.outputs(), strict=True)
        ]
        return self._solve(xs[: self._size], rights)

    def _solve(self, point: Arrays, rights: Arrays) -> Arrays:
        call, specs = self._equations.call, self.outputs()
        if call.used:
            call.used()
        with call.guard:
            columns = _packed(rights, specs).astype(float)
            return _unpacked(self._equations.system(point).solve(columns, self._mode == "reverse"), specs)

    def pushforward(self, host: Framework, xs: Arrays, ys: Arrays, dxs: Arrays) -> Arrays:
        point, size = xs[: self._size], self._size
        moved = self._times.pushforward(host, [*point, *ys], (), [*dxs[:size], *[None] * len(ys)])
        return self.of(host, point, list(map(add, dxs[size:], _negated(moved))))

    def pullback(self, host: Framework, xs: Arrays, ys: Arrays, dys: Arrays, wanted: Indices) -> Arrays:
        point, size = xs[: self._size], self._size
        db = _Solve(self._equations, OTHER[self._mode]).of(host, point, dys)
        results: Arrays = [None] * size
        if of_point := tuple([i for i in wanted if i < size]):
            results = self._times.pullback(host, [*point, *ys], (), _negated(db), of_point)[:size]
        return [*results, *[d if size + i in wanted else None for i, d in enumerate(db)]]
