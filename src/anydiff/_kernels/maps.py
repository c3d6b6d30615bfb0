"""The kernels that make one linear map and use it many times: for a batch of seeds, or later, for `linearize`."""

from __future__ import annotations

import functools
from typing import Any

from anydiff._kernels import first_order, second_order, stencils
from anydiff._kernels.first_order import Evaluate, Function, Results
from anydiff._kernels.linear import Linear
from anydiff._kernels.products import linearize
from anydiff._protocol.arrays import Arrays, Spec
from anydiff._protocol.backend import Backend, Mode
from anydiff._values.arrays import cast, spec_of, zeros
from anydiff._values.layout import Layout
from anydiff._values.tangents import batch_size, match


def jacobian_map(backend: Backend, x: Layout) -> Evaluate:
    """The value, and the derivative as a `Linear`."""

    def evaluate(f: Function, xs: Arrays, _: Any) -> Results:
        ys, carried, linear = linearize(backend, f, xs)
        return (ys, linear), carried

    return evaluate


def hessian_map(backend: Backend, x: Layout) -> Evaluate:
    """The value, the gradient, and the gradient's derivative as a `Linear`."""
    slope = second_order.FirstDerivative(first_order.gradient, backend, x)
    stencil = stencils.of(backend, x, scalar=True)

    def by_stencil(f: Function, xs: Arrays, vs: Arrays) -> Arrays:
        found = stencil and stencil(f, xs, vs)
        assert found
        return stencils.pieces(found[3].sum(0), xs)

    def evaluate(f: Function, xs: Arrays, _: Any) -> Results:
        if stencil and (found := stencil(f, xs, [None] * len(xs))):
            ys, carried, first, _ = found
            specs, product = [*map(spec_of, xs)], functools.partial(by_stencil, f, xs)
            linear = Linear(specs, specs, xs[0], {"forward": product, "reverse": None}, reruns=True)
            return (ys, stencils.pieces(first.sum(0), xs), linear), carried
        gradient, carried, linear = linearize(slope.outer, functools.partial(slope, f), xs)
        return second_order.by_order(f, gradient, carried, linear)

    return evaluate


def read_seed(kind: str, f: Function, x: Layout, seed: Any, batched: bool) -> tuple[Arrays, int | None]:
    """The arrays of the seed of the operator `kind`, and for a batch its length."""
    name = {"pushforward": "The seed dx", "pullback": "The seed dy", "hvp": "The seed v"}[kind]
    primal, of = (f.y, "the output") if kind == "pullback" else (x, "x")
    if not batched:
        return match(seed, primal, name, of), None
    count = batch_size(seed, name)
    specs = tuple([Spec((count, *spec.shape), spec.dtype) for spec in primal.specs])
    return match(seed, primal._replace(specs=specs), name, f"a batch of {count} like {of}"), count


def mode_for(kind: str, linear: Linear) -> Mode:
    """The Hessian is symmetric, so either mode gives its products."""
    return linear.cheaper_mode() if kind == "hvp" else "forward" if kind == "pushforward" else "reverse"


def multiply(linear: Linear, mode: Mode, seeds: Arrays, count: int | None) -> Arrays:
    """The product with one seed, or with `count` of them, with zeros in the place of `None`."""
    given, wanted = linear.sides(mode)
    seeds = [None if a is None else cast(a, spec.dtype) for a, spec in zip(seeds, given, strict=True)]
    if count is None:
        results = linear.apply(mode, seeds)
    elif count and any(seed is not None for seed in seeds):
        results = linear.apply_many(mode, seeds, count)
    else:
        results = [None] * len(wanted)
    lead = () if count is None else (count,)
    return [
        zeros(Spec((*lead, *spec.shape), spec.dtype), linear.like) if a is None else a
        for a, spec in zip(results, wanted, strict=True)
    ]


def for_batch(kind: str, backend: Backend, x: Layout) -> Evaluate:
    """`pushforward`, `pullback` or `hvp`, for seeds with one more leading axis."""
    make = (hessian_map if kind == "hvp" else jacobian_map)(backend, x)

    def evaluate(f: Function, xs: Arrays, seed: Any) -> Results:
        (*lower, linear), carried = make(f, xs, None)
        seeds, count = read_seed(kind, f, x, seed, True)
        return (*lower, multiply(linear, mode_for(kind, linear), seeds, count)), carried

    return evaluate
