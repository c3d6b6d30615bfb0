"""The pushforward, the pullback and the linearisation of a flat function, by whichever modes a backend has."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any, TypeAlias

from anydiff._kernels.linear import Linear, unless_lacking
from anydiff._kernels.usage import USAGE, counted
from anydiff._protocol.arrays import Arrays, Flat
from anydiff._protocol.backend import Backend, Linearization, Mode
from anydiff._values.arrays import dense, spec_of

Paired: TypeAlias = Callable[[Arrays], tuple[Arrays, Arrays]]
"""`xs -> (ys, carried)`. The carried arrays are not differentiated, but the backend must unwrap them."""
Product: TypeAlias = Callable[[Paired, Arrays, Any], tuple[Arrays, Arrays, Arrays]]
"""`(f, xs, seeds) -> (ys, carried, product)`."""


class Joined:
    """A `Paired` function as the backend sees it. A class, so that it can be sent to a worker process."""

    def __init__(self, f: Paired, exact: bool) -> None:
        self._f, self._exact = f, exact
        self._count = 0
        self._carried: Arrays | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Joined, (self._f, self._exact)

    def __call__(self, xs: Arrays) -> Arrays:
        ys, carried = self._f(xs)
        self._count = len(ys)
        if self._exact:
            return [*ys, *carried] if carried else ys
        if self._carried is None:
            self._carried = carried
        return ys

    def series(self) -> contextlib.AbstractContextManager[Flat]:
        """Itself, or a quicker form for evaluations in a row whose results are copied at once."""
        series = getattr(self._f, "series", None)
        return series() if series else contextlib.nullcontext(self)

    def part(self, outputs: Arrays) -> tuple[Arrays, Arrays]:
        return outputs[: self._count], outputs[self._count :] if self._exact else self._carried or ()


def pusher(backend: Backend) -> Product:
    """What takes one pushforward. Its seeds are the tangents of `xs`."""

    def forward(f: Paired, xs: Arrays, dxs: Arrays) -> tuple[Arrays, Arrays, Arrays]:
        joined = Joined(f, backend.exact)
        outputs, tangents = counted("forward", 1, backend.pushforward, joined, xs, dense(dxs, xs))
        ys, carried = joined.part(outputs)
        return ys, carried, tangents[: len(ys)]

    def transposed(f: Paired, xs: Arrays, dxs: Arrays) -> tuple[Arrays, Arrays, Arrays]:
        ys, carried, linear = linearize(backend, f, xs)
        return ys, carried, linear.apply("forward", dxs)

    return _by_modes(backend, "forward", forward, transposed)


def puller(backend: Backend) -> Product:
    """What takes one pullback. Its seeds are a function from `ys` to their cotangents."""

    def reverse(f: Paired, xs: Arrays, seeds: Flat) -> tuple[Arrays, Arrays, Arrays]:
        if (alone := getattr(f, "alone", None)) and USAGE.get() is None:  # It carries nothing.
            ys, pull = backend.pullback(alone, xs)
            return ys, (), [None] * len(xs) if (dys := seeds(ys))[0] is None else pull(dys)
        joined = Joined(f, backend.exact)
        is_counted = USAGE.get() is not None
        outputs, pull = (
            counted(None, 0, backend.pullback, joined, xs) if is_counted else backend.pullback(joined, xs)
        )
        ys, carried = joined.part(outputs)
        dys = [*seeds(ys), *[None] * (len(outputs) - len(ys))]
        if not dys or (dys[0] is None and all(dy is None for dy in dys)):
            return ys, carried, [None] * len(xs)
        return ys, carried, counted("reverse", 1, pull, dys) if is_counted else pull(dys)

    def transposed(f: Paired, xs: Arrays, seeds: Flat) -> tuple[Arrays, Arrays, Arrays]:
        ys, carried, linear = linearize(backend, f, xs)
        return ys, carried, linear.apply("reverse", seeds(ys))

    return _by_modes(backend, "reverse", reverse, transposed)


def _by_modes(backend: Backend, mode: Mode, direct: Product, transposed: Product) -> Product:
    """`direct`, which needs `mode`, as far as the backend and the function's operations have that mode."""
    modes = backend.modes()
    if len(modes) == 1:
        return direct if mode in modes else transposed
    return lambda f, xs, seeds: unless_lacking(backend, direct, f, xs, seeds) or transposed(f, xs, seeds)


def linearize(
    backend: Backend, f: Paired, xs: Arrays, *, pull_once: bool = False
) -> tuple[Arrays, Arrays, Linear]:
    """`(ys, carried, derivative)` of `f` at `xs`. With `pull_once`, one pullback is all that will be asked."""
    joined, modes = Joined(f, backend.exact), backend.modes()
    if "forward" in modes:
        recorded = unless_lacking(backend, _record, backend, joined, xs, pull_once and "reverse" in modes)
    else:
        recorded = _record(backend, joined, xs, pull_once)
    outputs, push, pull = recorded or (counted(None, 0, joined, xs), None, None)
    reruns = push is None or not backend.exact
    if push is None and "forward" in modes:

        def push(dxs: Arrays) -> Arrays:
            return backend.pushforward(joined, xs, dxs)[1]

    ys, carried = joined.part(outputs)
    if carried and backend.exact:
        push, pull = _without_carried(push, pull, len(ys), len(carried))
    maps: dict[Mode, Flat | None] = {"forward": push, "reverse": pull if "reverse" in modes else None}
    return (
        ys,
        carried,
        Linear([*map(spec_of, xs)], [*map(spec_of, ys)], xs[0], maps, backend, reruns and push is not None),
    )


def _record(backend: Backend, f: Flat, xs: Arrays, pull_once: bool) -> Linearization | None:
    """One run of `f` that keeps what passes need, if the backend can make one."""
    if not pull_once and (recorded := counted(None, 0, backend.linearize, f, xs)):
        return recorded
    if "reverse" not in backend.modes():
        return None
    outputs, pull = counted(None, 0, backend.pullback, f, xs)
    return outputs, None, pull


def _without_carried(
    push: Flat | None, pull: Flat | None, count: int, carried: int
) -> tuple[Flat | None, Flat | None]:
    return push and (lambda dxs: push(dxs)[:count]), pull and (lambda dys: pull([*dys, *[None] * carried]))
