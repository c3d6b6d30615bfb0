"""One call of a solver as a `Rule`: its value is SciPy's, and its derivatives are those of a `Problem`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from anydiff._numpy import front
from anydiff._numpy.trace import running
from anydiff._numpy.values import array, concrete
from anydiff._protocol.arrays import Arrays, Spec
from anydiff._protocol.backend import Backend
from anydiff._protocol.framework import Framework
from anydiff._protocol.registry import available_backends
from anydiff._protocol.rule import Indices, Rule
from anydiff._solvers import jumps
from anydiff._solvers.capture import fingerprint
from anydiff._solvers.problem import Problem
from anydiff._solvers.template import Captured, Template
from anydiff._values.arrays import cast, to_numpy
from anydiff._values.observations import observing
from anydiff._wrappers.backend_rule import BackendRule
from anydiff._wrappers.guard import Guard
from anydiff._wrappers.rule import Derivative, Primal
from anydiff.errors import UntraceableError


class plainly:
    """The time in which no trace is running, so that callbacks are the user's own functions."""

    def __enter__(self) -> None:
        self._previous, running.trace = running.trace, None

    def __exit__(self, *exception: object) -> None:
        running.trace = self._previous


@dataclasses.dataclass(unsafe_hash=True)
class Solve(Primal):
    """It compares by value, so that each turn of a loop is the same operation.

    Its numbers are the operands, then those of the callback, then those of the solver's other arguments. Some are
    inputs of their own. The last input holds the others, which are constants, end to end.
    """

    problem: type[Problem]
    where: str
    call: Template
    callback: Template
    read: Callable[[Any, str], Sequence[Any]]
    """Takes the outputs from SciPy's result. Only the first has a derivative."""
    counts: tuple[int, int]
    """How many operands it has, and how many numbers its callback has."""
    places: tuple[int | tuple[int, Spec], ...]
    """For each number, the input that it is, or where it starts in the last."""
    inputs: tuple[Spec, ...]
    results: tuple[Spec, ...]
    uncopied: tuple[tuple[tuple[type, str], ...], Hashable]
    """What its callback takes from classes as they are, with their fingerprint."""
    known: tuple[Sequence[Any], Sequence[Any]] | None = dataclasses.field(default=None, hash=False)
    """The numbers and the outputs, if it has been solved already. Then it serves one call of `f` only."""
    reads_outputs = True

    def __post_init__(self) -> None:
        self._problems: dict[Hashable, tuple[Problem, list[int]]] = {}
        """Those since it was last evaluated. A host may ask for a Jacobian one product at a time."""
        self._is_checked = False

    def __eq__(self, other: object) -> bool:
        if type(other) is not Solve or self.known or other.known:
            return self is other
        return all(getattr(self, f.name) == getattr(other, f.name) for f in dataclasses.fields(self))

    def outputs(self) -> Sequence[Spec]:
        return self.results

    def differentiated(self) -> Indices:
        return (0,)

    def pullback(self, host: Framework, xs: Arrays, ys: Arrays, dys: Arrays, wanted: Indices) -> Arrays:
        return super().pullback(host, xs, ys, [dys[0], *[None] * (len(dys) - 1)], wanted)

    def _numbers(self, xs: Arrays) -> list[Any]:
        constants = xs[len(self.inputs) - 1]
        return [
            xs[place] if isinstance(place, int) else _constant(constants, *place) for place in self.places
        ]

    def _is_known(self, numbers: Sequence[Any]) -> bool:
        pairs = zip(numbers, self.known[0], strict=True) if self.known else None
        return pairs is not None and all(a.tobytes() == b.tobytes() for a, b in pairs)

    def evaluate(self, xs: Arrays, active: Indices = ()) -> Arrays:
        numbers, self._problems = self._numbers(_on_numpy(xs)), {}
        if self.known and self._is_known(numbers):
            outputs = self.known[1]
        else:
            with plainly():
                self._check_uncopied()
                outputs = self.read(self.call.build(numbers[self.counts[0] :])(), self.where)
        return [
            np.array(a, spec.dtype).reshape(spec.shape) for a, spec in zip(outputs, self.results, strict=True)
        ]

    def _check_uncopied(self) -> None:
        members, expected = self.uncopied
        if members and (expected is None or fingerprint(members) != expected):
            raise UntraceableError(
                f"{self.where} has a callback that reads a global or a class's attribute through a property, a static "
                "method or `__call__`, and `<f>` changes that or traces it.",
                "Pass it in `args`, or keep it on the instance.",
            )

    def _problem(self, point: Arrays, active: Indices) -> tuple[Problem, list[int]]:
        """The problem at `point`, with the inputs that its columns stand for."""
        (first, count), size = self.counts, len(self.inputs)
        numbers = self._numbers(point)
        moving = [i for i in range(first + count) if self.places[i] in active]
        parameters = tuple([i - first for i in moving if i >= first])
        callback = Captured(self.callback, numbers[first : first + count], parameters)
        call = Captured(self.call, concrete(numbers[first:]) if running.trace else numbers[first:])
        operands = tuple([i for i in moving if i < first])
        problem = self.problem(self.where, numbers[:first], operands, callback, point[size:], call)
        return problem, [self.places[i] for i in moving]  # type: ignore[misc]

    def _products(self, derivative: Derivative, found: Any, seeds: Arrays, lead: tuple[int, ...]) -> Arrays:
        (problem, columns), count = found, lead[0] if lead else 1
        if derivative.mode == "forward":
            if not columns:
                return [np.zeros(lead + self.results[0].shape)]
            given = dict(zip(derivative.given, seeds, strict=True))
            rows = np.concatenate([given[i].reshape(count, self.inputs[i].size) for i in columns], axis=1)
            return [problem.pushforward(rows).reshape(lead + self.results[0].shape)]
        rows = problem.pullback(seeds[0].reshape(count, self.results[0].size)) if columns else np.zeros(0)
        blocks, start = {}, 0
        for i in columns:
            end = start + self.inputs[i].size
            blocks[i], start = rows[:, start:end].reshape(lead + self.inputs[i].shape), end
        return [
            blocks[i] if i in blocks else np.zeros(lead + self.inputs[i].shape) for i in derivative.wanted
        ]

    def sweep(self, derivative: Derivative, point: Arrays, seeds: Arrays, count: int | None) -> Arrays:
        lead, seeds = () if count is None else (count,), _on_numpy(seeds)
        if not any(map(np.count_nonzero, seeds)):  # As when a failed solve is not used.
            return [np.zeros(lead + spec.shape, spec.dtype) for spec in derivative.outputs()]
        point, active = _on_numpy(point), derivative.active
        key, problems = (active, *[a.tobytes() for a in point]), self._problems
        with plainly(), observing(None):
            if (found := problems.get(key)) is None:
                self._check_uncopied()
                found = problems[key] = self._problem([a.copy() for a in point], active)
            results = self._products(derivative, found, seeds, lead)
            if not self._is_checked:
                self._is_checked = True
                jumps.check(found[0])
        return [np.array(a, spec.dtype) for a, spec in zip(results, derivative.outputs(), strict=True)]

    def curvature(self, derivative: Derivative, host: Framework) -> Rule:
        def products(*arrays: Any) -> Arrays:
            arrays = tuple(map(array, arrays))
            found = self._problem(arrays[: derivative.size], derivative.active)
            return self._products(derivative, found, arrays[derivative.size :], ())

        def flat(arrays: Arrays) -> Arrays:
            with observing(None):
                results = front.run(products, None, *arrays)
            return [cast(a, spec.dtype) for a, spec in zip(results, derivative.outputs(), strict=True)]

        backend = _without_compiler() or host.host()
        guard = Guard(products, lambda: self.where, backend)
        rule = BackendRule(flat, backend, derivative.inputs, derivative.outputs, guard)
        rule.checks_repeats, rule.inline = (
            False,
            None,
        )  # A `Problem` needs values, so no compiler may trace it.
        return rule


def _constant(constants: Any, start: int, spec: Spec) -> Any:
    a = constants[start : start + spec.size].reshape(spec.shape) if spec.shape else constants[start]
    return a if a.dtype == spec.dtype else a.astype(spec.dtype)


@functools.cache
def _without_compiler() -> Backend | None:
    """A backend that starts at once, for formulas that are a few steps around further solves."""
    able = [b for b in available_backends() if b.exact and b.compiles() == "never" and len(b.modes()) == 2]
    return min(able, key=lambda backend: backend.name, default=None)


def _on_numpy(arrays: Arrays) -> list[Any]:
    return [a if isinstance(a, (np.ndarray, np.generic)) else np.asarray(to_numpy(a)) for a in arrays]
