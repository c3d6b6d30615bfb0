"""One call of an operator with the backend left open, and the points and directions near it."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, ClassVar

import numpy as np

from anydiff._calls.operation import Keywords
from anydiff._calls.operator import operator_of
from anydiff._calls.operators import Function, value_and_pushforward
from anydiff._protocol.arrays import Array, Arrays, Flat
from anydiff._protocol.backend import Backend
from anydiff._protocol.retries import outcome
from anydiff._values.arguments import read_arguments
from anydiff._values.arrays import at_precision, cast, convert, dense, eps_of, framework_of, spec_of
from anydiff._values.describe import name_and_place
from anydiff._values.layout import Layout, read_input, read_output
from anydiff._values.tangents import match
from anydiff.testing._arrays import joined
from anydiff.testing._table import POINT, Axis, MisfitError, Table, read

_MOST_ENTRIES = 200
"""A backend with no reverse mode takes a pass for each entry of `x`. Past this many, it takes directions."""
_MOST_HESSIAN_ENTRIES = 32
MOST_DENSE = 2**22
"""The largest matrix that is formed only to be compared."""
_DIRECTIONS = 3


@dataclasses.dataclass(frozen=True, eq=False)
class Plain(Backend):
    """Evaluates `f` once, on whichever arrays it accepts."""

    exact: ClassVar[bool] = False

    def pushforward(self, f: Flat, xs: Arrays, dxs: Arrays) -> tuple[Arrays, Arrays]:
        ys = f(xs)
        return ys, [None] * len(ys)


class Question:
    """`op(f, backend, x, *args)` for any backend. Its results are numbered by order: 0 is the value."""

    def __init__(
        self,
        op: Function,
        f: Function,
        x: Any,
        args: tuple[Any, ...] = (),
        has_aux: bool = False,
        kwargs: Keywords = None,
    ) -> None:
        self.op, self.f, self.x, self.args, self.has_aux, self.kwargs = op, f, x, args, has_aux, kwargs
        self.options: dict[str, Any] = {"has_aux": has_aux, "kwargs": kwargs}
        self.operator = operator_of(op)
        self.kind: str = self.operator.kind
        """The operator's name without the lower orders that it also returns."""
        self.constants = args[1:] if self.operator.seeded else args
        self.layout, self._arrays = read_input(x, detach_models=True)
        self.inputs = Axis.of(self.layout)
        self.eps = eps_of(self.inputs.specs)
        self._output: Layout | None = None

    def without_models(self) -> Question:
        """The same call with each model in `x` as a dict of its parameters, which can be replaced."""
        layout = self.layout
        if layout.derivative == layout.structure:
            return self
        x = layout._replace(structure=layout.derivative).fill(self._arrays)
        return Question(self.op, functools.partial(_on_model, self.f, layout), x, self.args, **self.options)

    def ask(self, op: Function, backend: Backend, *seed: Any) -> Any:
        """What any operator gives for this function and point, less `aux`."""
        return self.without_aux(op(self.f, backend, self.x, *seed, *self.constants, **self.options))

    def without_aux(self, result: Any) -> Any:
        return result[0] if self.has_aux else result

    def value(self, backend: Backend | None = None) -> Any:
        zero = self.tangent(np.zeros(self.inputs.size))
        return self.ask(value_and_pushforward, backend or Plain(), zero)[0]

    def output(self, backend: Backend | None = None) -> Layout:
        """The layout of `y`. `backend` is asked for it only if `f` does not run on plain arrays."""
        if self._output is None:
            y = self.value() if backend is None else outcome(self.value)
            if isinstance(y, Exception):
                y = self.value(backend)
            self._output = read_output(y)[0]
        return self._output

    def form(self, order: int, backend: Backend | None = None) -> tuple[str, Axis, Axis]:
        """The name and the axes of one result."""
        name = self.kind if order else "value"
        if 0 < order < self.operator.order:
            name = "gradient" if self.operator.scalar else "derivative"
        like_x = name in ("pullback", "gradient", "hvp", "hessian")
        rows = self.inputs if like_x else Axis.of(self.output(backend))
        return name, rows, self.inputs if name in ("jacobian", "hessian") else POINT

    def by_order(self, result: Any) -> dict[int, Any]:
        """The parts of what the operator returns, less `aux`."""
        keep = self.operator.keep
        parts = (result,) if len(keep) == 1 else result
        if not isinstance(parts, (tuple, list)) or len(parts) != len(keep):
            raise MisfitError(f"{self.operator.name} returns {len(keep)} results")
        return dict(zip(keep, parts, strict=True))

    def table(self, order: int, part: Any, backend: Backend | None = None) -> Table:
        return read(part, *self.form(order, backend), self.eps)

    def tables(self, result: Any, backend: Backend | None = None) -> dict[int, Table]:
        return {order: self.table(order, part, backend) for order, part in self.by_order(result).items()}

    # Points and directions, as vectors

    @functools.cached_property
    def point(self) -> Array:
        return joined(self._arrays[: self.layout.active])

    @functools.cached_property
    def seed(self) -> Array:
        layout = self.output() if self.kind == "pullback" else self.layout
        zeros = [np.zeros(spec.shape) for spec in layout.specs[: layout.active]]
        return joined(dense(match(self.args[0], layout, "The seed", "its primal"), zeros))

    def tangent(self, vector: Array) -> Any:
        return self.layout.tangent(self.inputs.cut(vector))

    def moved(self, step: Array) -> Question:
        """The same call at `x + step`, with the same kinds of array."""
        question, arrays = self.without_models(), list(self._arrays)
        for index, a in enumerate(self.inputs.cut(self.point + step)):
            framework, spec = framework_of(arrays[index]), self.inputs.specs[index]
            with framework.scope(spec.dtype in ("float64", "complex128")):
                arrays[index] = cast(convert(a, framework, framework.device(arrays[index])), spec.dtype)
        return Question(self.op, question.f, question.layout.fill(arrays), self.args, **self.options)

    def widened(self) -> Question:
        """The same call in float64."""
        question = self.without_models()
        arguments, arrays = read_arguments(question.x, self.args, self.kwargs)
        for index, a in enumerate(arrays):
            with framework_of(a).scope(True):
                arrays[index] = cast(a, at_precision(spec_of(a), "float64").dtype)
        (x, *args), kwargs = arguments.bind(arrays)
        return Question(self.op, question.f, x, tuple(args), self.has_aux, kwargs)

    @property
    def is_large(self) -> bool:
        most = _MOST_HESSIAN_ENTRIES if self.kind == "hessian" else _MOST_ENTRIES
        return self.kind != "pushforward" and self.inputs.size > most

    @functools.cached_property
    def directions(self) -> list[tuple[Array, Array]]:
        """Pairs of random directions. Only a Hessian needs the second of each."""
        rng = np.random.default_rng(0)
        return [(self.inputs.random(rng), self.inputs.random(rng)) for _ in range(_DIRECTIONS)]

    def __str__(self) -> str:
        return f"{self.operator.name} of {name_and_place(self.f)} at {self.layout}"


def _on_model(f: Function, layout: Layout, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    return f(layout.fill(read_input(x)[1]), *args, **kwargs)
