"""The first-order operators.

A kernel has two stages. Given the backend and the layout of `x`, it checks them and returns a closure. That takes
a flat function, the arrays of `x` and the seed, and returns the arrays of each order, the value first.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

from anydiff._kernels.products import linearize, puller, pusher
from anydiff._protocol.arrays import Arrays, Spec
from anydiff._protocol.backend import Backend
from anydiff._values import tree
from anydiff._values.arrays import cast, framework_of, spec_of
from anydiff._values.describe import locate
from anydiff._values.layout import Layout
from anydiff._values.tangents import match
from anydiff.errors import UnsupportedInputError, UnsupportedOutputError


class Function(Protocol):
    """All that a kernel knows of the user's function. Once it has run, `y` is the layout of its output."""

    y: Layout

    def __call__(self, xs: Arrays, /) -> tuple[Arrays, Arrays]: ...


Results: TypeAlias = tuple[Sequence[Any], Arrays]
"""The results by order, and the carried arrays."""
Evaluate: TypeAlias = Callable[[Function, Arrays, Any], Results]
Kernel: TypeAlias = Callable[[Backend, Layout], Evaluate]

_REAL_SCALARS = (Spec((), "float64"), Spec((), "float32"))


def pushforward(backend: Backend, x: Layout) -> Evaluate:
    push = pusher(backend)

    def evaluate(f: Function, xs: Arrays, dx: Any) -> Results:
        ys, carried, dys = push(f, xs, match(dx, x, "The seed dx", "x"))
        return (ys, dys), carried

    return evaluate


def pullback(backend: Backend, x: Layout) -> Evaluate:
    pull = puller(backend)

    def evaluate(f: Function, xs: Arrays, dy: Any) -> Results:
        def seeds(ys: Arrays) -> Arrays:
            pairs = zip(match(dy, f.y, "The seed dy", "the output"), ys, strict=True)
            return [None if seed is None else cast(seed, spec_of(y).dtype) for seed, y in pairs]

        ys, carried, dxs = pull(f, xs, seeds)
        return (ys, dxs), carried

    return evaluate


def derivative(backend: Backend, x: Layout) -> Evaluate:
    check_scalar_input(x)
    push = pusher(backend)

    def evaluate(f: Function, xs: Arrays, _: None) -> Results:
        ys, carried, dys = push(f, xs, ones(xs))
        return (ys, dys), carried

    return evaluate


def gradient(backend: Backend, x: Layout) -> Evaluate:
    pull = puller(backend)

    def evaluate(f: Function, xs: Arrays, _: None) -> Results:
        def seeds(ys: Arrays) -> Arrays:
            if len(ys) != 1 or f.y.structure is not None or f.y.specs[0] not in _REAL_SCALARS:
                check_scalar_output(f.y)
                return ones(ys)
            return [framework_of(ys[0]).ones_like(ys[0])]

        ys, carried, dxs = pull(f, xs, seeds)
        return (ys, dxs), carried

    return evaluate


def jacobian(backend: Backend, x: Layout) -> Evaluate:
    check_real_input(x)

    def evaluate(f: Function, xs: Arrays, _: None) -> Results:
        ys, carried, linear = linearize(backend, f, xs)
        return (ys, linear.blocks()), carried

    return evaluate


def ones(arrays: Arrays) -> Arrays:
    return [framework_of(a).ones_like(a) for a in arrays]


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
