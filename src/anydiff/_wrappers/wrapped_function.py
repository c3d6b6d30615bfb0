"""A wrapped function within one call: a flat function of all its arguments, whose output may have to be foretold."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from anydiff._protocol.arrays import Array, Arrays, Spec
from anydiff._protocol.framework import Framework
from anydiff._protocol.retries import outcome
from anydiff._running.evaluated import Evaluated
from anydiff._running.flat import FlatFunction, Output, adopted
from anydiff._running.route import Traced
from anydiff._values import tree
from anydiff._values.arguments import Arguments
from anydiff._values.arrays import at_precision, cast, framework_of, is_traced, spec_of
from anydiff._values.describe import name_and_place
from anydiff._values.layout import Layout, read_output
from anydiff._values.leaves import is_scalar_list
from anydiff._wrappers import shapes
from anydiff.errors import UnsupportedOutputError


def run_flat(function: Traced | Evaluated, call: Any, arrays: Arrays, count: int) -> tuple[Arrays, Any]:
    """Run `function` on `arrays`. Those that are traced, or else the first `count`, are its inputs."""
    moving = [i for i, a in enumerate(arrays) if is_traced(a) and spec_of(a).is_inexact]
    if not moving or moving[-1] == len(moving) - 1:
        count = len(moving) or (count if isinstance(function, Evaluated) else 0)
        return function.run(call, arrays[:count], arrays[count:])
    order = moving + [i for i in range(len(arrays)) if i not in moving]
    back = np.argsort(order).tolist()
    ordered = [arrays[i] for i in order]
    return function.run(
        lambda f, own: call(f, [own[i] for i in back]), ordered[: len(moving)], ordered[len(moving) :]
    )


class WrappedFunction(FlatFunction):
    """`on_all` goes from all the arrays of the arguments to all the arrays of the output, floats first."""

    def __init__(
        self, function: Traced | Evaluated, arguments: Arguments, inputs: Sequence[Spec], real: str
    ) -> None:
        super().__init__(function, arguments)
        self._inputs, self._real = inputs, real
        self._known, self._found = shapes.current()
        self.restored: Callable[[], Arguments] | None = None
        """Gives the arguments as they were right after the call."""
        self.layout: Layout | None = None
        """Of the output, at the caller's precision, once it is known."""
        self.numbers: tuple[int, ...] = ()
        self.read_layout: Callable[[Any], tuple[Layout, list[Array]]] = read_scalars
        self.fallback: Any = None
        """An example of the output to assume if nothing else tells."""
        self.tracers: Sequence[Framework] = ()
        """The frameworks that may find the output's shape by abstract evaluation."""
        self.watches: Sequence[Callable[[Arrays], contextlib.AbstractContextManager[list[Array]]]] = ()
        self.closed_over: list[Array] = []
        """Traced values that `f` reached by itself."""

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self.restored() if self.restored else self.arguments
        state = {"layout": self.layout, "numbers": self.numbers, "read_layout": self.read_layout}
        return WrappedFunction, (self.function, arguments, self._inputs, self._real), state

    def on_all(self, arrays: Arrays) -> Arrays:
        ys, output = run_flat(self.function, self.call, arrays, self.arguments.x.active)
        ys = adopted([*ys, *output.integers], self.framework, arrays[0])
        if self.layout is not None:
            is_as_before = (
                output.y.specs == self.layout.specs and output.y.structure is self.layout.structure is None
            )
            if is_as_before or (isinstance(self.function, Evaluated) and self._is_complex_step(arrays)):
                return ys
        self._learn(output.y, output.numbers)
        assert self.layout is not None
        return [cast(y, spec.dtype) for y, spec in zip(ys, self.layout.specs, strict=True)]

    def _is_complex_step(self, arrays: Arrays) -> bool:
        return any(
            spec_of(a).is_complex and not s.is_complex for a, s in zip(arrays, self._inputs, strict=True)
        )

    def bind(self, arrays: Arrays) -> tuple[Sequence[Any], dict[str, Any]]:
        return (self.restored() if self.restored else self.arguments).bind(arrays)

    def call(self, f: Callable[..., Any], arrays: Arrays) -> tuple[Arrays, Output]:
        return self.read(self.watched(arrays, f, *self.bind(arrays)))

    def read(self, result: Any) -> tuple[Arrays, Output]:
        layout, ys = self.read_layout(result)
        if len(ys) == layout.active:
            return ys, Output(layout)
        leaves = tree.flatten(result, is_scalar_list)[0]
        is_number = [slot < len(leaves) and type(leaves[slot]) in (int, bool) for slot in layout.slots]
        integers = [framework_of(a).copy(a) for a in ys[layout.active :]]
        return ys[: layout.active], Output(
            layout, integers, numbers=tuple(np.flatnonzero(is_number).tolist())
        )

    def watched(self, own: Arrays, f: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if not self.watches:
            return f(*args, **kwargs)
        with contextlib.ExitStack() as stack:
            lists = [stack.enter_context(watch(own)) for watch in self.watches]
            y = f(*args, **kwargs)
        self.closed_over += [a for found in lists for a in found]
        return y

    def _learn(self, layout: Layout, numbers: tuple[int, ...] = ()) -> None:
        specs = tuple([_at_precision(spec, self._real) for spec in layout.specs])
        if self.layout is None:
            self.layout, self.numbers = layout._replace(specs=specs), numbers
            if self._found is not None:
                same = self._found.setdefault(self._key(), self.layout)
                if same is not None and (same.specs, same.structure) != (specs, layout.structure):
                    self._found[self._key()] = None
        elif (specs != self.layout.specs or layout.structure != self.layout.structure) and _form(
            layout
        ) != _form(self.layout):
            raise UnsupportedOutputError(
                f"`<f>` returned {layout}, where {self.layout} was expected.",
                "Make `output_like=` describe the output, in the same order, and return the same shapes on every run.",
                output_type=str(layout),
            )

    def _key(self) -> Hashable:
        plain = [leaf for leaf in self.arguments.statics() if isinstance(leaf, (int, str))]
        return name_and_place(self.function.f), tuple(self._inputs), tuple(plain)

    def outputs(self) -> Sequence[Spec]:
        if self.layout is None:
            self._predict()
        assert self.layout is not None
        return self.layout.specs

    def expect(self, example: Any) -> None:
        self._learn(self.read_layout(example)[0])

    def _predict(self) -> None:
        if self._known and (layout := self._known.get(self._key())):
            return self._learn(layout)
        cause, found = None, list[Layout]()

        def trace(arrays: Arrays) -> Arrays:
            args, kwargs = self.arguments.bind(arrays)
            layout, ys = self.read_layout(self.function.f(*args, **kwargs))
            found.append(layout)
            return ys

        for tracer in self.tracers:
            cause = outcome(tracer.abstract, trace, self._inputs)
            if cause is None:
                return self._learn(found[-1])
            if isinstance(cause, UnsupportedOutputError):
                raise cause
        if self.fallback is not None:
            return self.expect(self.fallback)
        raise shapes.unknown() from cause


def read_scalars(y: Any) -> tuple[Layout, list[Array]]:
    return read_output(y, scalars=True)


def _at_precision(spec: Spec, real: str) -> Spec:
    return spec if spec.dtype == real else at_precision(spec, real)


def _form(layout: Layout) -> Any:
    paths = tree.paths(layout.structure)
    return [
        (paths[slot], s.shape, s.is_inexact, s.is_complex)
        for slot, s in zip(layout.slots, layout.specs, strict=True)
    ]
