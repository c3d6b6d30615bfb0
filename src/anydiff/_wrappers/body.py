"""A wrapped function within one call, as a flat function."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from anydiff._kernels.subject import adopt_outputs
from anydiff._protocol.framework import Array, Arrays, Framework, Spec
from anydiff._running.route import Evaluated, Traced
from anydiff._values import tree
from anydiff._values.arguments import Arguments
from anydiff._values.arrays import at_precision, cast, framework_of, is_traced, owner, spec_of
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


class Body:
    """The user's `f`, from all the arrays of its arguments to all the arrays of its output, floats first."""

    def __init__(
        self,
        f: Callable[..., Any],
        function: Traced | Evaluated,
        framework: Framework,
        arguments: Arguments,
        inputs: Sequence[Spec],
        real: str,
    ) -> None:
        self._f, self.function, self._framework = f, function, framework
        self.restored: Callable[[], Arguments] | None = None
        """Gives the arguments as they were right after the call."""
        self._arguments, self._inputs, self._real = arguments, inputs, real
        self._known, self._found = shapes.current()
        self.layout: Layout | None = None
        """Of the output, once it is known."""
        self.numbers: tuple[int, ...] = ()
        """Which outputs were Python's own integers and booleans."""
        self.read: Callable[[Any], tuple[Layout, list[Array]]] = read_scalars
        self.fallback: Any = None
        """An example of the output to assume if nothing else tells."""
        self.tracers: Sequence[Framework] = ()
        """The frameworks that may find the output's shape by abstract evaluation."""
        self.watches: Sequence[Callable[[Arrays], contextlib.AbstractContextManager[list[Array]]]] = ()
        self.closed_over: list[Array] = []
        """Traced values that `f` reached by itself."""

    def __getstate__(self) -> dict[str, Any]:
        return {
            **vars(self),
            "restored": None,
            "_arguments": self.restored() if self.restored else self._arguments,
            "watches": (),
            "closed_over": [],
            "_known": None,
            "_found": None,
        }

    def __call__(self, arrays: Arrays) -> Arrays:
        ys, (layout, integers, numbers) = run_flat(
            self.function, self._call, arrays, self._arguments.x.active
        )
        ys = [*ys, *integers]
        if self.layout is not None and isinstance(self.function, Evaluated) and self._is_complex_step(arrays):
            return ys
        if not all(owner(y) is self._framework for y in ys):
            ys = list(adopt_outputs(ys, self._framework, arrays[0]))
        elif (
            self.layout
            and layout.structure is None
            and layout.specs == self.layout.specs
            and self.layout.structure is None
        ):
            return ys
        self._learn(layout, numbers)
        assert self.layout is not None
        return [cast(y, spec.dtype) for y, spec in zip(ys, self.layout.specs, strict=True)]

    def _is_complex_step(self, arrays: Arrays) -> bool:
        return any(
            spec_of(a).is_complex and not s.is_complex for a, s in zip(arrays, self._inputs, strict=True)
        )

    def bind(self, arrays: Arrays) -> tuple[Sequence[Any], dict[str, Any]]:
        return (self.restored() if self.restored else self._arguments).bind(arrays)

    def _call(self, f: Callable[..., Any], arrays: Arrays) -> tuple[Arrays, Any]:
        args, kwargs = self.bind(arrays)
        y = self.watched(arrays, f, args, kwargs)
        layout, ys = self.read(y)
        numbers: tuple[int, ...] = ()
        if integers := ys[layout.active :]:
            leaves = tree.flatten(y, is_scalar_list)[0]
            numbers = tuple(
                i
                for i, slot in enumerate(layout.slots)
                if slot < len(leaves) and type(leaves[slot]) in (int, bool)
            )
            integers = [framework_of(a).copy(a) for a in integers]
        return ys[: layout.active], (layout, integers, numbers)

    def watched(self, own: Arrays, f: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if not self.watches:
            return f(*args, **kwargs)
        with contextlib.ExitStack() as stack:
            lists = [stack.enter_context(watch(own)) for watch in self.watches]
            y = f(*args, **kwargs)
        self.closed_over += [stray for found in lists for stray in found]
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
        plain = [leaf for leaf in self._arguments.statics() if isinstance(leaf, (int, str))]
        return name_and_place(self._f), tuple(self._inputs), tuple(plain)

    def outputs(self) -> Sequence[Spec]:
        if self.layout is None:
            self._predict()
        assert self.layout is not None
        return self.layout.specs

    def expect(self, example: Any) -> None:
        self._learn(self.read(example)[0])

    def _predict(self) -> None:
        if self._known and (layout := self._known.get(self._key())):
            return self._learn(layout)
        cause = None
        for tracer in self.tracers:
            found: list[Layout] = []

            def trace(arrays: Arrays, found: list[Layout] = found) -> Arrays:
                args, kwargs = self._arguments.bind(arrays)
                layout, ys = self.read(self._f(*args, **kwargs))
                found.append(layout)
                return ys

            try:
                tracer.abstract(trace, self._inputs)
            except UnsupportedOutputError:
                raise
            except Exception as error:
                cause = error
            else:
                return self._learn(found[0])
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
