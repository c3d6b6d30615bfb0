"""The second-order operators: a first-order one, differentiated again."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from anydiff._kernels import basis
from anydiff._kernels.first_order import (
    Results,
    check_real_input,
    check_scalar_input,
    check_scalar_output,
    nested,
    ones,
)
from anydiff._kernels.limits import check_dense
from anydiff._kernels.linear import Joined, linearize, push
from anydiff._kernels.subject import Subject
from anydiff._kernels.usage import counted
from anydiff._protocol.backend import Backend
from anydiff._protocol.framework import Array, Arrays
from anydiff._protocol.registry import framework_for
from anydiff._values.arrays import convert, dense, spec_of
from anydiff._values.tangents import match


@dataclasses.dataclass(frozen=True)
class Slope:
    """The derivative or the gradient of `f` by `inner`, as a `Paired` function that carries `f`'s outputs."""

    f: Subject
    outer: Backend
    inner: Backend
    of_scalar: bool

    def __call__(self, xs: Arrays) -> tuple[Arrays, Arrays]:
        own, other = framework_for(self.outer), framework_for(self.inner)
        if own is other:
            return self._slope(xs)
        with other.scope(self.f.real == "float64", True):
            slopes, carried = self._slope([convert(x, other) for x in xs])
            slopes = [convert(slope, own, copy=True) for slope in slopes]
        if not self.of_scalar and not any(spec.is_complex for spec in self.f.x.specs):
            # A complex step needs the gradient's analytic continuation, and a pullback gives its conjugate.
            slopes = [slope.conj() for slope in slopes]
        return slopes, carried

    def _slope(self, xs: Arrays) -> tuple[Arrays, Arrays]:
        if self.of_scalar:
            ys, carried, dys = push(self.inner, self.f, xs, [ones(xs[0])])
            return dense(dys, ys), [*ys, *carried]
        ys, carried, linear = linearize(self.inner, self.f, xs, pull_once=True)
        check_scalar_output(self.f.y)
        return dense(linear.apply("reverse", list(map(ones, ys))), xs), [*ys, *carried]


def by_stencils(backend: Backend, f: Subject, xs: Arrays, dxs: Arrays | None, scalar: bool) -> Any:
    """`(ys, carried, first, second)` if the backend has formulas of its own for second derivatives."""
    outer, inner = backend.second_order()
    if outer.exact or outer != inner or any(spec.is_complex for spec in f.x.specs):
        return None
    joined = Joined(_Scalar(f) if scalar else f, False)
    passes = 1 if dxs else sum(x.size for x in xs)
    result = counted("forward", passes, outer.quadratic, joined, xs, dxs and dense(dxs, xs))
    return result and (*joined.part(result[0]), *result[1:])


@dataclasses.dataclass(frozen=True)
class _Scalar:
    """`f`, checked for a scalar output before a whole stencil is spent on it."""

    f: Subject

    def __call__(self, xs: Arrays) -> tuple[Arrays, Arrays]:
        result = self.f(xs)
        check_scalar_output(self.f.y)
        return result


def pieces(vector: Array, like: Arrays) -> list[Array]:
    """Cut the first axis of `vector` into the shapes of `like`."""
    ends = np.cumsum([a.size for a in like])
    parts = [vector[end - a.size : end] for a, end in zip(like, ends, strict=True)]
    return [
        (p if a.dtype.kind == "c" else p.real).reshape(a.shape + p.shape[1:])
        for p, a in zip(parts, like, strict=True)
    ]


def second_derivative(backend: Backend, f: Subject, xs: Arrays, _: None) -> Results:
    check_scalar_input(f.x)
    if found := by_stencils(backend, f, xs, None, False):
        ys, carried, first, second = found
        first, second = pieces(first[:, 0], ys), pieces(second[:, 0, 0], ys)
    else:
        outer, inner = backend.second_order()
        first, both, second = push(outer, Slope(f, outer, inner, True), xs, [ones(xs[0])])
        ys, carried = both[: f.y.active], both[f.y.active :]
    return (f.value(ys), f.like_y(first, xs[0]), f.like_y(second, xs[0])), carried


def hvp(backend: Backend, f: Subject, xs: Arrays, v: Any) -> Results:
    vs = match(v, f.x, "The seed v", "x")
    if found := by_stencils(backend, f, xs, vs, True):
        ys, carried, first, second = found
        first, second = pieces(first.sum(0), xs), pieces(second.sum(0), xs)
    else:
        outer, inner = backend.second_order()
        slope, modes = Slope(f, outer, inner, False), outer.modes()
        if "forward" in modes and (outer.prefers == "forward" or "reverse" not in modes):
            first, both, second = push(outer, slope, xs, vs)
        else:
            # The Hessian is symmetric, so the gradient's pullback is its pushforward.
            first, both, linear = linearize(outer, slope, xs, pull_once=True)
            second = linear.apply("reverse", vs)
        ys, carried = both[: f.y.active], both[f.y.active :]
    return (f.value(ys), f.like_x(first, xs[0]), f.like_x(second, xs[0])), carried


def hessian(backend: Backend, f: Subject, xs: Arrays, _: None) -> Results:
    check_real_input(f.x)
    specs = list(map(spec_of, xs))
    check_dense(basis.dimension(specs), basis.dimension(specs), specs)
    if found := by_stencils(backend, f, xs, None, True):
        ys, carried, first, second = found
        first = pieces(first.sum(0), xs)
        columns = [np.moveaxis(rows, -1, 0) for rows in pieces(second.sum(0), xs)]
        blocks = [
            [np.moveaxis(b, range(x.ndim), range(-x.ndim, 0)) for b, x in zip(pieces(c, xs), xs, strict=True)]
            for c in columns
        ]
    else:
        outer, inner = backend.second_order()
        first, both, linear = linearize(outer, Slope(f, outer, inner, False), xs)
        ys, carried, blocks = both[: f.y.active], both[f.y.active :], linear.blocks()
    return (f.value(ys), f.like_x(first, xs[0]), nested(blocks, f.x, f.x)), carried
