"""The second-order operators: a first-order one, differentiated again."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from anydiff._kernels import basis, first_order, stencils
from anydiff._kernels.first_order import Evaluate, Function, Kernel, Results, ones
from anydiff._kernels.limits import check_dense
from anydiff._kernels.products import linearize, puller, pusher
from anydiff._protocol.arrays import Arrays
from anydiff._protocol.backend import Backend
from anydiff._protocol.registry import framework_for
from anydiff._values.arrays import convert, dense, precision
from anydiff._values.layout import Layout
from anydiff._values.tangents import match


def for_outer(
    backend: Backend, x64: bool, derive: Callable[[Arrays], tuple[Arrays, Arrays]], xs: Arrays
) -> tuple[Arrays, Arrays]:
    """`derive(xs)`, a derivative by the inner of `backend`'s pair, between arrays of the outer's framework."""
    outer, inner = map(framework_for, backend.second_order())
    if outer is inner:
        return derive(xs)
    with inner.scope(x64, True):
        derivatives, carried = derive([convert(a, inner) for a in xs])
        return [convert(a, outer, copy=True) for a in derivatives], carried


class FirstDerivative:
    """The `derivative` or the `gradient` of a function, as a function that carries the outputs of the first.

    A class, so that it can be sent to a worker process.
    """

    def __init__(self, kernel: Kernel, backend: Backend, x: Layout) -> None:
        self._arguments = kernel, backend, x
        self._backend, self._is_gradient = backend, kernel is first_order.gradient
        self.outer, inner = backend.second_order()
        self._evaluate, self._x64 = kernel(inner, x), precision(x.specs) == "float64"
        self._crosses = framework_for(self.outer) is not framework_for(inner)
        # A complex step needs the gradient's analytic continuation, and a pullback gives its conjugate.
        self._conjugates = self._crosses and self._is_gradient and not any(s.is_complex for s in x.specs)

    def __reduce__(self) -> tuple[Any, ...]:
        return FirstDerivative, self._arguments

    def __call__(self, f: Function, xs: Arrays) -> tuple[Arrays, Arrays]:
        def derive(xs: Arrays) -> tuple[Arrays, Arrays]:
            (ys, derivatives), carried = self._evaluate(f, xs, None)
            return dense(derivatives, xs if self._is_gradient else ys), [*ys, *carried]

        derivatives, carried = (
            for_outer(self._backend, self._x64, derive, xs) if self._crosses else derive(xs)
        )
        return [a.conj() for a in derivatives] if self._conjugates else derivatives, carried


def by_order(f: Function, first: Arrays, carried: Arrays, second: Any) -> Results:
    """The results of a second-order kernel. `carried` begins with the outputs of `f`."""
    return (carried[: f.y.active], first, second), carried[f.y.active :]


def second_derivative(backend: Backend, x: Layout) -> Evaluate:
    slope = FirstDerivative(first_order.derivative, backend, x)
    push, stencil = pusher(slope.outer), stencils.of(backend, x, scalar=False)

    def evaluate(f: Function, xs: Arrays, _: None) -> Results:
        if stencil and (found := stencil(f, xs, None)):
            ys, carried, first, second = found
            return (ys, stencils.pieces(first[:, 0], ys), stencils.pieces(second[:, 0, 0], ys)), carried
        return by_order(f, *push(functools.partial(slope, f), xs, ones(xs)))

    return evaluate


def hvp(backend: Backend, x: Layout) -> Evaluate:
    slope = FirstDerivative(first_order.gradient, backend, x)
    modes, stencil = slope.outer.modes(), stencils.of(backend, x, scalar=True)
    forward = "forward" in modes and (slope.outer.prefers == "forward" or "reverse" not in modes)
    # The Hessian is symmetric, so the gradient's pullback is its pushforward.
    multiply = pusher(slope.outer) if forward else puller(slope.outer)

    def evaluate(f: Function, xs: Arrays, v: Any) -> Results:
        vs = match(v, x, "The seed v", "x")
        if stencil and (found := stencil(f, xs, vs)):
            ys, carried, first, second = found
            return (ys, stencils.pieces(first.sum(0), xs), stencils.pieces(second.sum(0), xs)), carried
        return by_order(f, *multiply(functools.partial(slope, f), xs, vs if forward else lambda _: vs))

    return evaluate


def hessian(backend: Backend, x: Layout) -> Evaluate:
    first_order.check_real_input(x)
    specs = x.specs[: x.active]
    check_dense(basis.dimension(specs), basis.dimension(specs), specs)
    slope, stencil = FirstDerivative(first_order.gradient, backend, x), stencils.of(backend, x, scalar=True)

    def evaluate(f: Function, xs: Arrays, _: None) -> Results:
        if stencil and (found := stencil(f, xs, None)):
            ys, carried, first, second = found
            return (ys, stencils.pieces(first.sum(0), xs), stencils.blocks(second.sum(0), xs)), carried
        first, carried, linear = linearize(slope.outer, functools.partial(slope, f), xs)
        return by_order(f, first, carried, linear.blocks())

    return evaluate
