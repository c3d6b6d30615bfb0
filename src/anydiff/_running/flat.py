"""The user's function within one call, as a function between flat lists of arrays."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from anydiff._kernels.usage import USAGE
from anydiff._protocol.arrays import Array, Arrays, Flat, Spec
from anydiff._protocol.execution import Runner
from anydiff._protocol.framework import NUMPY, Framework
from anydiff._running.evaluated import Evaluated, refuse_live
from anydiff._running.route import Traced
from anydiff._values.arguments import Arguments
from anydiff._values.arrays import convert, framework_of, owner
from anydiff._values.describe import describe
from anydiff._values.layout import Layout, lone_array, read_aux, read_output
from anydiff._values.observations import OBSERVED
from anydiff.errors import UnsupportedOutputError

_FLOATS = ("float32", "float64", "complex64", "complex128")


class Output(NamedTuple):
    """What one run returned, beside the arrays that the backend gets."""

    y: Layout
    integers: Arrays = ()
    """The arrays of `y` that are not differentiated."""
    aux: Layout | None = None
    others: Arrays = ()
    """The arrays of `aux` that are not traced."""
    numbers: tuple[int, ...] = ()
    """Which arrays of a wrapped function's `y` were Python's own integers and booleans."""


class FlatFunction:
    """`xs -> (ys, carried)`, where the carried arrays are the traced ones of `aux`."""

    y: Layout
    output: Output
    """These two are set by the first run."""

    def __init__(
        self,
        function: Traced | Evaluated,
        arguments: Arguments,
        constants: Arrays = (),
        has_aux: bool = False,
        replay: Callable[[], None] | None = None,
    ) -> None:
        self.function, self.arguments = function, arguments
        self.framework = function.framework if isinstance(function, Traced) else NUMPY
        self._constants, self._has_aux, self._replay = constants, has_aux, replay
        self._has_run = False

    def __reduce__(self) -> tuple[Any, ...]:
        return FlatFunction, (self.function, self.arguments, self._constants, self._has_aux)

    def __call__(self, xs: Arrays, run: Callable[..., Any] | None = None) -> tuple[Arrays, Arrays]:
        if self._has_run and self._replay:
            self._replay()
        outputs, output = (run or self.function.run)(self.call, xs, self._constants)
        if not self._has_run:
            self._keep(output, outputs)
        elif output is not self.output and _shapes(output.y) != _shapes(self.y):
            raise UnsupportedOutputError(
                f"`<f>` returned {output.y} on one run and {self.y} on another.",
                "Return the same shapes at all points near x.",
                output_type=str(output.y),
            )
        if len(outputs) != 1 or type(outputs[0]) is not type(xs[0]):
            outputs = adopted(outputs, self.framework, xs[0])
        count = output.y.active
        return (outputs[:count], outputs[count:]) if output.aux else (outputs, ())

    def copy_constants(self) -> None:
        """For a derivative that is used after the call, when the caller may have refilled its arrays."""
        self._constants = [
            kind.copy(a) if (kind := owner(a)) and kind.mutable else a for a in self._constants
        ]

    def _keep(self, output: Output, outputs: Arrays) -> None:
        if output.others:
            output = output._replace(others=[framework_of(a).copy(a) for a in output.others])
        self.y, self.output, self._has_run = output.y, output, True
        if (observations := OBSERVED.get()) is not None:
            observations.value, observations.route = outputs[: output.y.active], self.function.route

    @contextlib.contextmanager
    def series(self) -> Iterator[Flat]:
        """Itself, for many evaluations in a row, which then share one scope. Each may overwrite the last result."""
        assert isinstance(self.function, Evaluated)
        run, runner = self.function.run_in_scope, self.function.numpy_runner()
        is_lone = not self._has_aux and self.y.structure is None and self.y.active
        is_quick = is_lone and USAGE.get() is None
        with self.function.scope():
            yield self._lone(runner) if runner and is_quick else lambda xs: self(xs, run)[0]

    def _lone(self, runner: Runner) -> Flat:
        """For a function that gives one NumPy array. If that is like the first, there is nothing to read."""
        function = self.function
        assert isinstance(function, Evaluated)
        f, bind, constants, replay = function.f, self.arguments.bind, self._constants, self._replay
        expected = self.y.specs[0].shape, np.dtype(self.y.specs[0].dtype)

        def invoke(xs: Arrays, constants: Arrays) -> Any:
            args, kwargs = bind([*xs, *constants])
            return f(*args, **kwargs)

        is_alone = self.arguments.x.structure is None and not self.arguments.structures

        def evaluate(xs: Arrays) -> Arrays:
            if replay:
                replay()
            try:
                y: Any = f(xs[0].copy()) if is_alone else runner(invoke, xs, constants)
            except Exception as error:
                raise function.failure([error])  # noqa: B904 - it has its own cause.
            if type(y) in (np.ndarray, np.float64) and (y.shape, y.dtype) == expected:
                return [y]
            return self(xs, lambda *_: function.plain(*self.read(y)))[0]

        return evaluate

    def call(self, f: Callable[..., Any], arrays: Arrays) -> tuple[Arrays, Output]:
        """Call `f`, which is the function in the form that its route gives it."""
        if usage := USAGE.get():
            usage.runs[id(self.function.f)] += 1
        args, kwargs = self.arguments.bind(arrays)
        return self.read(f(*args, **kwargs))

    def read(self, result: Any) -> tuple[Arrays, Output]:
        if self._has_aux:
            return self._with_aux(result)
        is_plain = type(result) is np.ndarray or not isinstance(result, np.ndarray)
        if (framework := owner(result)) and is_plain and (lone := _lone_output(framework.spec(result))):
            return [result], lone
        y, ys = read_output(result)
        return ys[: y.active], Output(y, ys[y.active :])

    def _with_aux(self, result: Any) -> tuple[Arrays, Output]:
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise UnsupportedOutputError(
                "`<f>` must return a pair, since has_aux=True.",
                "Return `(y, aux)`, or leave out has_aux.",
                output_type=describe(result),
                path=(),
            )
        y, ys = read_output(result[0])
        aux, others = read_aux(result[1], self.framework)
        return [*ys[: y.active], *others[: aux.active]], Output(y, ys[y.active :], aux, others[aux.active :])


@functools.lru_cache(maxsize=256)
def _lone_output(spec: Spec) -> Output | None:
    """The commonest output, one array of floats, is read once for each shape."""
    return Output(lone_array(spec)) if spec.dtype in _FLOATS else None


def _shapes(y: Layout) -> Sequence[tuple[int, ...]]:
    return [spec.shape for spec in y.specs[: y.active]]


def adopted(outputs: Arrays, framework: Framework, like: Array) -> Arrays:
    """`outputs` as arrays of `framework`. Those that do not depend on `x` may be of any library."""
    foreign = [a for a in outputs if owner(a) is not framework]
    if not foreign:
        return outputs
    refuse_live(foreign)
    return [a if owner(a) is framework else convert(a, framework, framework.device(like)) for a in outputs]
