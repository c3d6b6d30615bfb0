"""A prepared operation, which compiles NumPy code from recordings of it."""

from __future__ import annotations

import functools
from collections.abc import Hashable
from typing import Any

from anydiff._calls import doubts, progress
from anydiff._calls.compiled import CompiledPlan
from anydiff._calls.operation import MAX_PLANS, Inputs, Operation, Report
from anydiff._calls.paths import (
    Attempt,
    Budget,
    Path,
    Paths,
    attempt,
    is_recordable,
    recorded_path,
    takes_programs,
    within_reach,
)
from anydiff._calls.plan import Plan
from anydiff._calls.signatures import MISS
from anydiff._protocol.arrays import Arrays
from anydiff._protocol.backend import Backend
from anydiff._protocol.registry import framework_for
from anydiff._protocol.retries import outcome
from anydiff._running import blame, generators
from anydiff._values.arguments import Arguments
from anydiff._values.describe import name_of
from anydiff._wrappers import shapes


class RecordedOperation(Operation):
    """Any other code, and any other backend, it leaves to `Operation`."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._paths: dict[Hashable, Paths] = {}
        self._unrecorded: set[Hashable] = set()
        self.budget = Budget()
        self.obstacle: str | None = None
        """Why it has stopped recording."""
        self.attempt: Attempt | None = None
        """The recording of its next call, if `Auto` has made that already."""

    def _new(
        self, key: Hashable, arguments: Arguments, arrays: Arrays, is_numpy: bool, inputs: Inputs
    ) -> Any:
        if (paths := self._paths.get(key)) is None:
            return super()._new(key, arguments, arrays, is_numpy, inputs)
        result = paths.serve(arrays, functools.partial(self._judged, paths, inputs))
        return self._first(key, arguments, arrays, is_numpy, inputs) if result is MISS else result

    def _judged(self, paths: Paths | None, inputs: Inputs, path: Path, result: Any) -> Any:
        """What to return for a `result` that is not finite. With `MISS`, the next recording takes more care."""
        if self.as_call(inputs).not_finite(result, ()) is None:
            return result
        if not path.is_hasty:  # A singular step before a branch may serve only the arm that is not taken.
            return self._plainly(inputs)
        self.budget.lessons.care += 1
        if paths:
            paths.drop(path)
        return MISS

    def _plainly(self, inputs: Inputs) -> Any:
        """This one call, uncompiled."""
        read = self._read(inputs)
        return self._plan(Plan, *read, True, self.backend).first_call(*read)

    def _first(
        self, key: Hashable, arguments: Arguments, arrays: Arrays, is_numpy: bool, inputs: Inputs
    ) -> Any:
        records = (
            self._compiles != "never" and takes_programs(self.backend) and is_recordable(arguments, arrays)
        )
        if records and self._compiles == "always":
            return self._frozen(key, arguments, arrays, inputs)
        if not (records or self.attempt):
            return super()._first(key, arguments, arrays, is_numpy, inputs)
        with progress.preparing(name_of(self.f), "recording a run"):
            found, self.attempt = self.attempt or self._record(key, arguments, arrays), None
            if found and found.recording:
                result = (self._once if found.obstacle else self._compile)(key, found, inputs)
                if result is not MISS:
                    return result
        self.obstacle = self.obstacle or (found.obstacle if found else None)
        if self.obstacle or self._compiles == "never":
            result = self._uncompiled(key, arguments, is_numpy, inputs, self._read(inputs))
            if self.obstacle:
                self.warn_uncompiled(self.obstacle)
            return result
        if key not in self._paths or key in self._unrecorded:
            return self._traced(key, arguments, arrays, inputs)
        # It has been recorded before, so it is likely to raise at this point, which is no reason to stop compiling.
        self.budget.refund()
        return self._plainly(inputs)

    def _frozen(self, key: Hashable, arguments: Arguments, arrays: Arrays, inputs: Inputs) -> Any:
        """With `compile=True`, only the guards are checked, and each new path is compiled."""
        with progress.preparing(name_of(self.f), "recording a run"):
            found = attempt(self.f, arguments, arrays, self.budget.lessons)
            if found.recording:
                found = found._replace(recording=found.recording._replace(reads=[], late=[]), obstacle=None)
                return self._compile(key, found, inputs)
        return super()._first(key, arguments, arrays, True, inputs)

    def _traced(self, key: Hashable, arguments: Arguments, arrays: Arrays, inputs: Inputs) -> Any:
        """The backend traces `f` itself. If that is NumPy code too, as with calls of `jax.numpy`, it is watched."""
        framework_for(self.backend.first_order())  # Importing it may draw.
        reads, before = within_reach(self.f), generators.state()
        result = super()._first(key, arguments, arrays, True, inputs)
        self._unrecorded.add(key)
        if not (self.report.compiled and self.report.route == "numpy"):
            return result
        plan, paths = self._plans.pop(key)[0], self._paths_for(key, arguments)
        if generators.state() != before:
            self.shortcut, self.obstacle = None, "it draws random numbers"
            self.warn_uncompiled(self.obstacle)
            return result
        paths.add(Path(plan.bind(arguments), (), reads))
        self._announce(plan, paths.serve, arguments, arrays, inputs)
        return result

    def _record(self, key: Hashable, arguments: Arguments, arrays: Arrays) -> Attempt | None:
        is_again = key in self._paths or (self._paths and self._changeable(arguments))
        if not self.obstacle and is_again and not self.budget.spend():
            self.obstacle = self._paths_for(key, arguments).cause()
        return None if self.obstacle else attempt(self.f, arguments, arrays, self.budget.lessons)

    def _paths_for(self, key: Hashable, arguments: Arguments) -> Paths:
        with self._lock:
            paths = self._paths.setdefault(key, Paths(arguments, self.budget))
            if len(self._paths) > MAX_PLANS:
                del self._paths[next(iter(self._paths))]
        return paths

    def _replaying(self, cls: type[Plan], found: Attempt, backend: Backend) -> Any:
        return cls(
            self.operator, self.f, backend, self.has_aux, found.arguments, found.arrays, True, found.recording
        )

    def _once(self, key: Hashable, found: Attempt, inputs: Inputs) -> Any:
        """For a recording that holds for this call alone. `f` has had its effects, so it must not run again."""
        assert found.recording and found.obstacle
        plan, budget = self._replaying(Plan, found, self.backend), self.budget
        with shapes.known(found.shapes):
            result = plan.first_call(found.arguments, found.arrays)
        self.shortcut, self.report = None, Report(self.backend, False, None, "numpy", plan.function.why)
        self._paths_for(key, found.arguments)
        if budget.has_settled or not found.recording.may_settle:
            self.obstacle = found.obstacle
            self.warn_uncompiled(found.obstacle)
        budget.has_settled = True
        return MISS if found.recording.is_hasty and not doubts.is_finite(result) else result

    def _compile(self, key: Hashable, found: Attempt, inputs: Inputs) -> Any:
        """The result, or `MISS` if there is an obstacle."""
        assert found.workload
        arguments, arrays, backend = found.arguments, found.arrays, self.backend.first_order()
        insists = self._compiles == "always"
        if isinstance(refusal := backend.cost(found.workload), str) and not insists:
            self.obstacle = refusal.rstrip(".")
            return MISS

        def build() -> tuple[Plan, Path, Any]:
            make = functools.partial(self._replaying, CompiledPlan, found)
            with shapes.known(found.shapes):
                plan, result = self._compiled(arguments, arrays, True, inputs, make)
            return plan, recorded_path(found, backend, plan.bind(arguments)), result

        with progress.preparing(
            name_of(self.f), f"compiling {found.workload.length:,} operations on {backend}"
        ):
            built = outcome(build)
        if isinstance(built, Exception):
            if insists or framework_for(backend).recover(built) is not built:
                raise built
            self.obstacle = blame.obstacle(built, framework_for(backend))
            return MISS
        plan, path, result = built
        if path.may_spoil and (result := self._judged(None, inputs, path, result)) is MISS:
            return self._first(key, arguments, arrays, True, inputs)
        paths = self._paths_for(key, arguments)
        paths.add(path)
        self._announce(plan, paths.serve, arguments, arrays, inputs)
        return result
