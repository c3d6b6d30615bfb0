"""An operator applied to a function by a backend, which keeps a plan for each signature that it is called with."""

from __future__ import annotations

import dataclasses
import functools
import threading
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from anydiff._calls import doubts, progress
from anydiff._calls.compiled import Compilation, CompiledPlan
from anydiff._calls.operator import Operator
from anydiff._calls.plan import Plan
from anydiff._calls.signatures import Shortcut, shortcut_for
from anydiff._protocol.arrays import Array, Arrays, Flat
from anydiff._protocol.backend import Backend
from anydiff._protocol.framework import NUMPY
from anydiff._protocol.retries import outcome
from anydiff._running import blame
from anydiff._values import frames, tree
from anydiff._values.arguments import Arguments, holds_numpy, read_arguments
from anydiff._values.arrays import framework_of
from anydiff._values.describe import a_type, name_of
from anydiff._values.frozen import is_frozen
from anydiff._values.observations import OBSERVED, Observations, observing
from anydiff._wrappers.differentiate_with import Chooser
from anydiff.errors import AccuracyWarning, PerformanceWarning

Keywords: TypeAlias = Mapping[str, Any] | None

MAX_PLANS = 64
"""How many signatures one operation keeps. The oldest is dropped."""
_CHECKED_PLANS = 16
"""How many of them get the checks of a first run."""


class Inputs(NamedTuple):
    """What one call is given. For a seeded operator, the seed comes first among `args`."""

    x: Any
    args: Sequence[Any]
    kwargs: Keywords


@dataclasses.dataclass(eq=False)
class Operation:
    """A prepared operator keeps one. An unprepared call makes one, and calls it once."""

    operator: Operator
    f: Callable[..., Any]
    backend: Backend
    has_aux: bool = False
    prepared: bool = False
    """Whether it is worth compiling."""
    quiet: bool = False
    """Whether to keep from warning that it cannot be compiled."""
    checks: bool = True
    """False if it is a part of another operation, which checks the result of the whole."""
    differences: bool = True
    """Whether `Auto` may take finite differences. If not, it raises `NeedsDifferences` in their place."""
    patient: bool = False
    """Whether `Auto` compiles only once the calls have taken as long as that would."""

    def __post_init__(self) -> None:
        self._plans: dict[Hashable, tuple[Plan, Arguments]] = {}
        self._lock = threading.RLock()
        self.shortcut: Shortcut | None = None
        """Serves the calls that are like the last new one."""
        self.singular: Collection[frames.Line] = ()
        """The lines that could make a later derivative infinite or NaN, until that has been warned of."""
        self.report = Report(self.backend)

    def like(self, **changes: Any) -> Operation:
        """A part of this operation, with another operator, function or backend."""
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(Operation)}
        return operation_for(**{**fields, "checks": False, **changes})

    def __call__(self, inputs: Inputs) -> Any:
        compiles = self._compiles != "never"
        arguments, arrays = self._read(inputs, floats=compiles)
        is_numpy = holds_numpy([*arrays[: arguments.x.active], *arguments.constants(arrays)], inputs)
        key = arguments.key(arrays), is_numpy
        if (known := self._plans.get(key)) is None:
            return self._new(key, arguments, arrays, is_numpy, inputs)
        if compiles and not known[0].compiled:
            arguments, arrays = self._read(inputs)
        return known[0].bind(arguments)(arrays)

    @functools.cached_property
    def _compiles(self) -> str:
        backend = self.backend if self.operator.order == 2 else self.backend.first_order()
        return backend.compiles() if self.prepared else "never"

    def _read(self, inputs: Inputs, floats: bool = False) -> tuple[Arguments, list[Array]]:
        seeded, prepared = self.operator.seeded, self.prepared
        return read_arguments(*inputs, seeded=seeded, floats=floats, lone_floats=prepared, detach_models=True)

    # The first call with a signature

    def _new(
        self, key: Hashable, arguments: Arguments, arrays: Arrays, is_numpy: bool, inputs: Inputs
    ) -> Any:
        return self.checked(functools.partial(self._first, key, arguments, arrays, is_numpy, inputs), inputs)

    def checked(self, run: Callable[[], Any], inputs: Inputs) -> Any:
        """`run()` under watch, with a warning if plain runs of `f` contradict its result."""
        is_on = getattr(self.backend.first_order(), "check_cuts", True) and len(self._plans) < _CHECKED_PLANS
        if not (is_on and self.checks and all(framework_of(a) is NUMPY for a in tree.parts(inputs)[0])):
            return run()
        outer = OBSERVED.get()
        with observing(seen := Observations(expects_nan=bool(outer and outer.expects_nan))):
            result = run()
        call = self.as_call(inputs)
        self.singular = (
            [*{**dict.fromkeys(self.singular), **seen.singular}]
            if seen.route == "numpy" and not seen.expects_nan
            else ()
        )
        warning = call.doubt(result, seen, run)
        return self.distrust(result, warning, inputs) if warning else result

    def as_call(self, inputs: Inputs) -> doubts.Call:
        return doubts.Call(self.operator, self.f, self.has_aux, *inputs)

    def distrust(self, result: Any, warning: AccuracyWarning, inputs: Inputs) -> Any:
        """What to return for a `result` that has earned a `warning`."""
        frames.warn(warning)
        self.singular = ()
        return result

    def _first(
        self, key: Hashable, arguments: Arguments, arrays: Arrays, is_numpy: bool, inputs: Inputs
    ) -> Any:
        if self._compiles == "never":
            return self._uncompiled(key, arguments, is_numpy, inputs, (arguments, arrays))
        plan = self._plan(Plan, arguments, arrays, is_numpy, self.backend)
        if plan.host(arrays):
            return plan.first_call(arguments, arrays)  # Compilation is left to the first call that needs it.
        obstacle = self._changeable(arguments) if self._compiles == "try" else None
        if obstacle is None:
            with progress.preparing(name_of(self.f), f"compiling on {self.backend}"):
                result = outcome(self._compiled, arguments, arrays, is_numpy, inputs)
            if not isinstance(result, Exception):
                self._keep(key, arguments, result[0], arguments, arrays, inputs)
                return result[1]
            if self._compiles == "always" or plan.target.recover(result) is not result:
                raise result
            obstacle = blame.obstacle(result, plan.target)
            result.__traceback__ = None  # `f` may raise the same object again.
        result = self._uncompiled(key, arguments, is_numpy, inputs, self._read(inputs))
        self.warn_uncompiled(obstacle)
        return result

    def _changeable(self, arguments: Arguments) -> str | None:
        mutable = next((leaf for leaf in arguments.statics() if not is_frozen(leaf)), None)
        return None if mutable is None else f"it is given {a_type(mutable)}, which could change unnoticed"

    def _plan(self, cls: Any, arguments: Arguments, arrays: Arrays, is_numpy: bool, backend: Backend) -> Any:
        plan = cls(self.operator, self.f, backend, self.has_aux, arguments, arrays, is_numpy)
        if len(self._plans) >= _CHECKED_PLANS:  # An argument is always new, as a counter is.
            plan.run_like(next(reversed(self._plans.values()))[0])
        return plan

    def _uncompiled(
        self, key: Hashable, keyed: Arguments, is_numpy: bool, inputs: Inputs, read: tuple[Arguments, Arrays]
    ) -> Any:
        plan = self._plan(Plan, *read, is_numpy, self.backend)
        result = plan.first_call(*read)
        self._keep(key, keyed, plan, *read, inputs)
        return result

    def _compiled(
        self, arguments: Arguments, arrays: Arrays, is_numpy: bool, inputs: Inputs, make: Any = None
    ) -> tuple[Plan, Any]:
        """The plan and its first result. `make` gives the plan for a backend."""

        def eagerly() -> Any:
            read = self._read(inputs)
            return self._plan(Plan, *read, is_numpy, self.backend).first_call(*read)

        make = make or functools.partial(self._plan, CompiledPlan, arguments, arrays, is_numpy)
        compilation = Compilation(make, self.backend, eagerly)
        result = compilation.run(arguments, arrays)
        return compilation.plan, result

    def _keep(
        self,
        key: Hashable,
        keyed: Arguments,
        plan: Plan,
        arguments: Arguments,
        arrays: Arrays,
        inputs: Inputs,
    ) -> None:
        with self._lock:
            self._plans[key] = plan, keyed  # The key holds the ids of objects that `keyed` keeps alive.
            if len(self._plans) > MAX_PLANS:
                del self._plans[next(iter(self._plans))]
        self._announce(plan, None, arguments, arrays, inputs)

    def _announce(
        self, plan: Plan, run: Flat | None, arguments: Arguments, arrays: Arrays, inputs: Inputs
    ) -> None:
        """Later calls like this one go straight to `run`, or to the plan."""
        self.report = Report(self.backend, plan.compiled, None, plan.function.route, plan.function.why)
        if self.prepared and not inputs.kwargs:
            self.shortcut = shortcut_for(
                run or plan.bind(arguments), arguments, arrays, (inputs.x, *inputs.args)
            )

    def warn_uncompiled(self, obstacle: str) -> None:
        self.report = self.report._replace(compiled=False, obstacle=obstacle)
        if not self.quiet:
            self.quiet = True
            advice = "Give the backend compile=False to accept that, or compile=True to insist."
            if self.report.route == "numpy":
                advice = f"Autograd() or Torch() would run it faster, and Auto() chooses for you. {advice}"
            frames.warn(uncompiled(self.f, obstacle, advice))


def uncompiled(f: Callable[..., Any], obstacle: str, advice: str) -> PerformanceWarning:
    end = "\n" if "\n" in obstacle else ". "
    return PerformanceWarning(f"`{name_of(f)}` runs uncompiled, and so more slowly: {obstacle}{end}{advice}")


class Report(NamedTuple):
    """How an operation served its last new signature."""

    backend: Backend
    """With any `Auto` replaced by its choice."""
    compiled: bool = False
    obstacle: str | None = None
    """What kept it from compiling."""
    route: str = "plain"
    why: str = ""


class Composite(Chooser):
    """A backend made of others, which takes over whole calls."""

    def operation(self, operator: Operator, *args: Any, **options: Any) -> Operation:
        """What serves `operator`, given the rest of the fields of an `Operation` but for the backend."""
        raise NotImplementedError


def operation_for(operator: Operator, f: Callable[..., Any], backend: Backend, **options: Any) -> Operation:
    if isinstance(backend, Composite):
        return backend.operation(operator, f, **options)
    if options.get("prepared"):
        from anydiff._calls.recorded import RecordedOperation

        return RecordedOperation(operator, f, backend, **options)
    return Operation(operator, f, backend, **options)
