"""Prepared NumPy code: one compiled recording for each path that the function has taken."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from anydiff._calls.doubts import is_finite
from anydiff._calls.signatures import MISS
from anydiff._program.lessons import Lessons
from anydiff._program.program import Program
from anydiff._program.replay import replay
from anydiff._program.workload import workload_of
from anydiff._protocol.arrays import Array, Arrays, Flat
from anydiff._protocol.backend import Backend
from anydiff._protocol.framework import NUMPY
from anydiff._protocol.registry import framework_for, loaded_frameworks
from anydiff._protocol.retries import outcome
from anydiff._protocol.workload import Workload
from anydiff._running import generators
from anydiff._values.arguments import Arguments
from anydiff._values.arrays import convert, framework_of, owner, to_numpy
from anydiff._values.placement import place, placement_of
from anydiff._wrappers import shapes
from anydiff._wrappers.shapes import Shapes

if TYPE_CHECKING:
    from anydiff._numpy.recording import Read, Recording

_MOST_PATHS = 8
_CALLS_FOR_A_RECORDING = 50
"""After so many compiled calls, a function has earned another recording."""
_FEW_GUARDS = 24
"""NumPy checks so many operations sooner than a compiled call would."""


class Attempt(NamedTuple):
    """What came of recording one call."""

    arguments: Arguments
    arrays: Arrays
    recording: Recording | None
    workload: Workload | None
    obstacle: str | None
    """Why later calls cannot be compiled. Without this or a recording, the backend may still trace `f` itself."""
    shapes: Shapes
    """What wrapped functions returned."""


def takes_programs(backend: Backend) -> bool:
    return backend.compiles() != "never" and type(backend.first_order()).cost is not Backend.cost


def is_recordable(arguments: Arguments, arrays: Arrays) -> bool:
    return bool(arguments.x.active) and all(framework_of(a) is NUMPY for a in arrays)


def _inputs(arguments: Arguments, arrays: Arrays) -> list[Array]:
    """Those of a program, from those of a call."""
    active = arguments.x.active
    placed = place(arguments, arrays, placement_of(arrays[:active]), NUMPY)[1]
    return [*placed[:active], *arguments.constants(placed)]


def attempt(f: Callable[..., Any], arguments: Arguments, arrays: Arrays, lessons: Lessons) -> Attempt:
    from anydiff._numpy.recording import record

    before, frameworks = generators.state(), loaded_frameworks()
    with shapes.recording(fresh=True) as found:
        result = record(f, arguments, _inputs(arguments, arrays), lessons, generators.rewinder())
    if result is None or isinstance(result, str):
        return Attempt(arguments, arrays, None, None, result, found)
    if generators.state() != before:
        if loaded_frameworks() != frameworks:  # Importing one may draw.
            return attempt(f, arguments, arrays, lessons)
        where = f" at {result.first_draw.place}" if result.first_draw else ""
        result = result._replace(unrepeatable=f"it draws random numbers{where}", may_settle=False)
    return Attempt(arguments, arrays, result, workload_of(result.program), result.unrepeatable, found)


def _guard(program: Program, backend: Backend, first: Attempt) -> Callable[[Arrays], Any]:
    """Whether a call takes the path that was recorded."""
    workload, arguments = workload_of(program), first.arguments
    # NumPy's linear algebra would raise where the guard expects NaN.
    is_simple = not any(node.op.startswith(("call", "linalg.", "loop")) for node in program.nodes)
    if workload.operations <= _FEW_GUARDS and is_simple:

        def plainly(arrays: Arrays) -> Any:
            with np.errstate(all="ignore"):
                return replay(program, NUMPY, [*map(np.asarray, _inputs(arguments, arrays))])[0]

        return plainly
    framework = framework_for(backend)

    def traced(*arrays: Array) -> Arrays:
        with shapes.known(first.shapes):
            return tuple(replay(program, framework, arrays))

    jitted = backend.jit(traced)
    jitted = framework.for_numpy(jitted) if framework.jit_takes_numpy else jitted

    def compiled(arrays: Arrays) -> Any:
        inputs = _inputs(arguments, arrays)
        with framework.scope(True):
            if not framework.jit_takes_numpy:
                inputs = [convert(a, framework) if owner(a) else a for a in inputs]
            return to_numpy(jitted(*inputs)[0])

    compiled(first.arrays)  # Compiling it belongs to the preparation.
    return compiled


class Path:
    """Compiled code, and what must hold for it to stand for the function."""

    def __init__(self, run: Flat, reads: Sequence[Read], unsure: Sequence[Read]) -> None:
        """Of those reads that are `unsure`, any that the first call has changed is the function's own business."""
        self.run, self.reads = run, [*reads, *(read for read in unsure if read.check(True))]
        self.checks = [read.check for read in self.reads]
        self.guard: Callable[[Arrays], Any] | None = None
        self.assumed: Sequence[Any] = ()
        self.is_hasty = False
        self.may_spoil = False
        """Whether a result that is not finite may be the recording's fault, and not the function's."""


def recorded_path(first: Attempt, backend: Backend, run: Flat) -> Path:
    recording = first.recording
    assert recording is not None
    path = Path(run, recording.reads, recording.late)
    path.guard = recording.guards and _guard(recording.guards, backend, first)
    path.assumed, path.is_hasty = recording.assumed, recording.is_hasty
    path.may_spoil = recording.is_hasty or recording.is_singular_early
    if recording.may_catch_call:
        path.run = functools.partial(_unless_raising, path.run, MISS)
        path.guard = path.guard and functools.partial(_unless_raising, path.guard, False)
    return path


def _unless_raising(run: Flat, otherwise: Any, arrays: Arrays) -> Any:
    """The function may be waiting for the error, which only another run of it can show."""
    return otherwise if isinstance(result := outcome(run, arrays), Exception) else result


def within_reach(f: Callable[..., Any]) -> list[Read]:
    """For code that could not be recorded: all that `f` could read."""
    from anydiff._numpy.recording import Reads

    return Reads.whole(f, "a closure, a global or an attribute")


class Budget:
    """How many more times one operation may record its function for calls that it had been prepared for."""

    def __init__(self) -> None:
        self.lessons = Lessons()
        self.calls = itertools.count()
        self._left: float = _MOST_PATHS
        self._counted = 0
        self.has_settled = False
        """Whether a first call that set something up has been forgiven."""

    def spend(self) -> bool:
        calls = next(self.calls)
        self._left = min(self._left + (calls - self._counted) / _CALLS_FOR_A_RECORDING, _MOST_PATHS) - 1
        self._counted = calls + 1
        return self._left > 0

    def refund(self) -> None:
        self._left += 1


class Paths:
    """Those of one signature. The list is replaced and never changed, so that calls need no lock."""

    def __init__(self, arguments: Arguments, budget: Budget) -> None:
        self._arguments = arguments  # The signature holds the ids of objects that this keeps alive.
        self._paths: Sequence[Path] = ()
        self._count = functools.partial(next, budget.calls)

    def serve(self, arrays: Arrays, judge: Callable[[Path, Any], Any] | None = None) -> Any:
        """The result, or `MISS` if no recording holds for this call.

        A result that is not finite may be the recording's fault. Then it is `MISS` too, or what `judge` makes of it.
        """
        for path in self._paths:
            for check in path.checks:
                if not check(False):
                    break
            else:
                if path.guard and not path.guard(arrays):
                    continue
                self._count()
                result = path.run(arrays)
                if not path.may_spoil or result is MISS or is_finite(result):
                    return result
                return judge(path, result) if judge else MISS
        return MISS

    def drop(self, path: Path) -> None:
        self._paths = [each for each in self._paths if each is not path]

    def add(self, path: Path) -> None:
        self._paths = [path, *self._paths[: _MOST_PATHS - 1]]

    def cause(self) -> str:
        """Why it keeps missing."""
        paths = self._paths
        for read in paths[0].reads if paths else ():
            if not read.check(False):
                return f"{read.name} keeps changing. Pass that as an argument"
        if len(paths) < 2:
            return "it is given a new object on each call. Pass the arrays that this holds"
        pairs = zip(paths[0].assumed, paths[1].assumed, strict=False)
        lines = [
            line for (line, a), (other, b) in pairs if line != other or not np.array_equal(a.static, b.static)
        ]
        line = next(iter(lines or [line for line, _ in (*paths[0].assumed, *paths[1].assumed)]), None)
        where = f" at {line.place}{line.quoted and ',' + line.quoted}" if line else ""
        return f"its path keeps changing{where}"
