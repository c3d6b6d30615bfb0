"""The user's function within one call of an operator, and the pieces that results are made of."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from anydiff._protocol.framework import Array, Arrays, Flat, Framework
from anydiff._running.blame import settle
from anydiff._running.route import Caller, Evaluated, Traced, refuse_live
from anydiff._values.arguments import Arguments
from anydiff._values.arrays import at_precision, cast, convert, framework_of, owner, zeros
from anydiff._values.describe import describe
from anydiff._values.layout import Layout, read_aux, read_output
from anydiff.errors import UnsupportedOutputError

Part: TypeAlias = tuple[Callable[[Arrays], Any], Arrays]
"""`(build, arrays)`: one result. `build` holds no array, so that it can outlive a compiled trace."""


_ONLY = operator.itemgetter(0)


def builder(layout: Layout, build: Callable[[Arrays], Any]) -> Callable[[Arrays], Any]:
    """`build`, which is a method of `layout`; or for a lone array, a quicker way to the same."""
    return _ONLY if layout.structure is None and layout.active else build


class Subject:
    """`f` as a `Paired` function of `x`'s differentiated arrays. Its first run tells what it returns."""

    y: Layout
    """Set by the first run."""

    def __init__(
        self,
        function: Traced | Evaluated,
        framework: Framework,
        arguments: Arguments,
        constants: Arrays,
        real: str,
        has_aux: bool = False,
        replay: Callable[[], None] | None = None,
    ) -> None:
        self.x, self.real = arguments.x, real
        self._function, self._framework, self._arguments = function, framework, arguments
        self._constants, self._has_aux, self._replay = constants, has_aux, replay
        self._first: tuple[Arrays, Layout | None, Arrays] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Subject, (
            self._function,
            self._framework,
            self._arguments,
            self._constants,
            self.real,
            self._has_aux,
        )

    def __call__(self, xs: Arrays, call: Caller | None = None) -> tuple[Arrays, Arrays]:
        if self._first is not None and self._replay:
            self._replay()
        outputs, (y, integers, aux, others) = self._function.run(call or self._call, xs, self._constants)
        if self._first is None:
            self.y = y
            self._first = integers, aux, [framework_of(a).copy(a) for a in others]
        elif y.specs != self.y.specs and _shapes(y) != _shapes(self.y):
            raise UnsupportedOutputError(
                f"`<f>` returned {y} on one run and {self.y} on another.",
                "Return the same shapes at all points near x.",
                output_type=str(y),
            )
        if not all(owner(a) is self._framework for a in outputs):
            outputs = adopt_outputs(outputs, self._framework, xs[0])
        return (outputs[: y.active], outputs[y.active :]) if aux else (outputs, ())

    @contextlib.contextmanager
    def series(self) -> Iterator[Flat]:
        """For many more evaluations in a row. It may write to its inputs, and overwrite its last result.

        What holds for all of them is done once, and a lone NumPy result is not read as a tree.
        """
        parts = self._function.on_numpy() if isinstance(self._function, Evaluated) else None
        if parts is None or self._has_aux or self.y.structure is not None or self.y.active != 1:
            yield lambda xs: self(xs)[0]
            return
        (f, runner, scope), bind, shape = parts, self._arguments.bind, self.y.specs[0].shape
        plain, dtype = (np.ndarray, np.float64), np.dtype(self.y.specs[0].dtype)

        replay, alone = self._replay, self.x.structure is None and not self._arguments.structures

        def invoke(xs: Arrays, constants: Arrays) -> Any:
            args, kwargs = bind([*xs, *constants])
            return f(*args, **kwargs)

        def evaluate(xs: Arrays) -> Arrays:
            if replay:
                replay()
            try:
                y: Any = f(xs[0]) if alone else runner(invoke, xs, self._constants)
            except Exception as error:
                settle(error)
                raise
            if type(y) in plain and y.shape == shape and y.dtype == dtype:
                return [y]
            return self(xs, lambda _, arrays: self._call(lambda *_, **__: y, arrays))[0]

        with scope:
            yield evaluate

    def _call(self, f: Callable[..., Any], arrays: Arrays) -> tuple[Arrays, Any]:
        args, kwargs = self._arguments.bind(arrays)
        result = f(*args, **kwargs)
        if not self._has_aux:
            y, ys = read_output(result)
            return ys[: y.active], (y, ys[y.active :], None, ())
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise UnsupportedOutputError(
                "`<f>` must return a pair, since has_aux=True.",
                "Return `(y, aux)`, or leave out has_aux.",
                output_type=describe(result),
                path=(),
            )
        y, ys = read_output(result[0])
        aux, others = read_aux(result[1], self._framework)
        return [*ys[: y.active], *others[: aux.active]], (y, ys[y.active :], aux, others[aux.active :])

    def value(self, ys: Arrays) -> Part:
        assert self._first is not None
        return builder(self.y, self.y.fill), [*self.like_y(ys, None)[1], *self._first[0]]

    def aux(self, carried: Arrays) -> Part:
        assert self._first is not None and self._first[1] is not None
        return self._first[1].fill, [*carried, *self._first[2]]

    def like_x(self, dxs: Arrays, like: Array) -> Part:
        pairs = zip(dxs, self.x.specs, strict=False)
        return builder(self.x, self.x.tangent), [
            zeros(spec, like) if dx is None else cast(dx, spec.dtype) for dx, spec in pairs
        ]

    def like_y(self, dys: Arrays, like: Array) -> Part:
        pairs = zip(dys, [at_precision(spec, self.real) for spec in self.y.specs], strict=False)
        return builder(self.y, self.y.tangent), [
            zeros(spec, like) if dy is None else cast(dy, spec.dtype) for dy, spec in pairs
        ]


def together(parts: Sequence[Part]) -> Part:
    """Several results as one tuple."""
    if all(build is _ONLY and len(arrays) == 1 for build, arrays in parts):
        return tuple, [arrays[0] for _, arrays in parts]
    pieces, start = [], 0
    for build, arrays in parts:
        pieces.append((build, slice(start, start := start + len(arrays))))

    def build_all(arrays: Arrays) -> tuple[Any, ...]:
        return tuple([build(arrays[span]) for build, span in pieces])

    return build_all, [a for _, arrays in parts for a in arrays]


def _shapes(y: Layout) -> list[tuple[int, ...]]:
    return [spec.shape for spec in y.specs[: y.active]]


def adopt_outputs(outputs: Arrays, framework: Framework, like: Array) -> Arrays:
    """Outputs that do not depend on `x` may be of any library."""
    foreign = [a for a in outputs if owner(a) is not framework]
    refuse_live(foreign)
    return [a if owner(a) is framework else convert(a, framework, framework.device(like)) for a in outputs]
