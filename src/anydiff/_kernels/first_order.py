"""The first-order operators. A kernel returns its results, the value first, and the carried arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from anydiff._kernels.linear import linearize, push
from anydiff._kernels.subject import Part, Subject
from anydiff._protocol.backend import Backend
from anydiff._protocol.framework import Array, Arrays, Spec
from anydiff._values import tree
from anydiff._values.arrays import at_precision, cast, framework_of, spec_of
from anydiff._values.describe import locate
from anydiff._values.layout import Layout
from anydiff._values.tangents import match
from anydiff.errors import UnsupportedInputError, UnsupportedOutputError

Results: TypeAlias = tuple[Sequence[Part], Arrays]
Kernel: TypeAlias = Callable[[Backend, Subject, Arrays, Any], Results]


def pushforward(backend: Backend, f: Subject, xs: Arrays, dx: Any) -> Results:
    ys, carried, dys = push(backend, f, xs, match(dx, f.x, "The seed dx", "x"))
    return (f.value(ys), f.like_y(dys, xs[0])), carried


def pullback(backend: Backend, f: Subject, xs: Arrays, dy: Any) -> Results:
    ys, carried, linear = linearize(backend, f, xs, pull_once=True)
    seeds = match(dy, f.y, "The seed dy", "the output")
    dys = [None if seed is None else cast(seed, spec_of(y).dtype) for seed, y in zip(seeds, ys, strict=True)]
    return (f.value(ys), f.like_x(linear.apply("reverse", dys), xs[0])), carried


def derivative(backend: Backend, f: Subject, xs: Arrays, _: None) -> Results:
    check_scalar_input(f.x)
    ys, carried, dys = push(backend, f, xs, [ones(xs[0])])
    return (f.value(ys), f.like_y(dys, xs[0])), carried


def gradient(backend: Backend, f: Subject, xs: Arrays, _: None) -> Results:
    ys, carried, linear = linearize(backend, f, xs, pull_once=True)
    check_scalar_output(f.y)
    return (f.value(ys), f.like_x(linear.apply("reverse", list(map(ones, ys))), xs[0])), carried


def jacobian(backend: Backend, f: Subject, xs: Arrays, _: None) -> Results:
    check_real_input(f.x)
    ys, carried, linear = linearize(backend, f, xs)
    return (f.value(ys), nested(linear.blocks(), f.y, f.x)), carried


def nested(blocks: Sequence[Arrays], outer: Layout, x: Layout) -> Part:
    """A tree like `outer` whose leaves are trees like `x`. Each block takes the precision of its input."""
    arrays = [
        cast(block, at_precision(Spec((), row_spec.dtype), spec.dtype).dtype)
        for row, row_spec in zip(blocks, outer.specs, strict=False)
        for block, spec in zip(row, x.specs, strict=False)
    ]

    def build(arrays: Arrays) -> Any:
        return outer.tangent([x.tangent(arrays[i : i + x.active]) for i in range(0, len(arrays), x.active)])

    return build, arrays


def ones(a: Array) -> Array:
    return framework_of(a).ones_like(a)


def check_real_input(x: Layout) -> None:
    for slot, spec in zip(x.slots, x.specs, strict=True):
        if spec.is_complex:
            path = tree.paths(x.structure)[slot]
            raise UnsupportedInputError(
                f"{locate('x', path)} is complex, for which this operator is ambiguous.",
                "Use `pushforward` or `pullback`, or pass the real and imaginary parts as a pair.",
                path=path,
            )


def check_scalar_input(x: Layout) -> None:
    if x.structure is not None or x.specs[0].shape != ():
        raise UnsupportedInputError(
            f"This operator needs a scalar x, but x is {x}.",
            "Use `gradient`, `jacobian` or `hessian` for arrays and trees, or `pushforward` for one direction.",
            path=(),
        )
    check_real_input(x)


def check_scalar_output(y: Layout) -> None:
    if y.structure is None and (not y.specs or (y.specs[0].size == 1 and not y.specs[0].is_complex)):
        return
    is_pair = y.structure is not None and len(y.structure[3]) == 2
    advice = "Reduce it to one real number, or use `jacobian` or `pullback`."
    raise UnsupportedOutputError(
        f"This operator needs one real number from `<f>`, which returned {y}.",
        advice + (" If the second item is only extra information, pass has_aux=True." if is_pair else ""),
        output_type=str(y),
        path=(),
    )
