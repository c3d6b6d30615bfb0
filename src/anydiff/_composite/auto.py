"""`Auto`: the backend that picks one."""

import dataclasses
import functools
import re
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from anydiff._calls import paths, progress
from anydiff._calls.doubts import is_finite
from anydiff._calls.operation import Composite, Inputs, Operation, uncompiled
from anydiff._calls.operator import OPERATORS, Operator
from anydiff._calls.paths import takes_programs
from anydiff._calls.recorded import RecordedOperation
from anydiff._calls.signatures import MISS, Shortcut
from anydiff._composite import ranking
from anydiff._kernels.usage import USAGE
from anydiff._protocol.arrays import Arrays
from anydiff._protocol.backend import Backend
from anydiff._protocol.execution import NO_SCOPE
from anydiff._protocol.names import public
from anydiff._protocol.registry import (
    BackendSpec,
    backend,
    framework_for,
    why_unavailable,
)
from anydiff._protocol.retries import outcome
from anydiff._running import blame
from anydiff._values import frames
from anydiff._values.arrays import is_abstract, to_numpy, value_of
from anydiff._values.describe import name_of
from anydiff._values.layout import read_input
from anydiff._wrappers.wrapper import WrapperCall
from anydiff.errors import AccuracyWarning, BackendConfigError, BackendUnavailableError, UntraceableError

_MOST_DIFFERENCES = 1000
"""For more entries of `x`, finite differences would take too long to be tried unasked."""


@public
@dataclasses.dataclass(frozen=True)
class Auto(Composite):
    """Picks an exact backend that can run `f`, and for prepared NumPy code, the one that suits its size.

    If none can, it takes finite differences, with a warning that says why. `explain` tells what it tried.

    Attributes:
        among: The specs of the backends that it may choose from, in place of all that are installed.

    >>> import anydiff as ad, torch
    >>> ad.explain(ad.derivative, torch.sin, ad.Auto(), 1.0).backend == ad.Torch()
    True
    """

    name: ClassVar[str] = "auto"

    among: Sequence[BackendSpec] | None = None

    def __post_init__(self) -> None:
        if self.among is None:
            return
        is_list = isinstance(self.among, (list, tuple))
        among = tuple(map(backend, self.among)) if is_list else ()
        if not among or any(isinstance(each, Composite) for each in among):
            raise BackendConfigError(
                f"Auto does not accept among={self.among!r}.",
                'Pass a list of backends other than Auto and Sparse, such as ["jax", "autograd"].',
            )
        object.__setattr__(self, "among", among)

    def __str__(self) -> str:
        return "Auto()" if self.among is None else f"Auto(among=[{', '.join(map(str, self.among))}])"

    def to_dict(self) -> dict[str, Any]:
        specs = [backend(each).to_dict() for each in self.among or ()]
        return {"name": self.name, **({"among": specs} if specs else {})}

    def inexact(self) -> Backend | None:
        """What it falls back on."""
        allowed = map(backend, self.among or ["finitediff"])
        return next((each for each in allowed if not each.exact), None)

    def operation(self, operator: Operator, f: Callable[..., Any], **options: Any) -> Operation:
        return _Choice(operator, f, self, **options)

    def choose(self, f: Callable[..., Any], call: WrapperCall, arrays: Arrays) -> Backend:
        """The first backend that can take a pushforward of `f` at the values of `arrays`."""
        if any(map(is_abstract, arrays)):
            raise UntraceableError(
                "Auto() cannot try backends on `<f>` under compilation, where it has no values.",
                "Name the backend that differentiates it.",
            )
        values = [to_numpy(a)[()] if call.holds_numpy else value_of(a) for a in arrays]  # type: ignore[index]
        (x, *args), kwargs = call.arguments.bind(values)
        trial = self.operation(OPERATORS["pushforward"], f, checks=False)
        trial(Inputs(x, (call.arguments.x.tangent(values), *args), kwargs))
        return trial.report.backend


class NeedsDifferences(Exception):
    """Tells a caller that takes its own differences to do so. Its argument is the warning for the user."""


def _place(summary: str) -> str:
    found = re.search(r"\S+:\d+", summary)
    return found[0] if found else "the same line"


def _note(line: str) -> None:
    if usage := USAGE.get():
        usage.notes.append(f"  tried:    {line}")


class _Choice(Operation):
    """Chooses on the first call, and then stands aside."""

    backend: Auto
    _chosen: Operation | None = None
    _obstacle: str | None = None
    """Why it has stopped compiling."""
    _patience: float | None = None
    """For how many more seconds of calls it goes without compiling."""

    def __call__(self, inputs: Inputs) -> Any:
        if self._chosen and why_unavailable(self._chosen.backend):  # It was chosen before a fork.
            self._chosen = None
        if self._patience is not None and self._patience <= 0:
            self._chosen, self._patience, self.patient, self.checks = None, None, False, False
        start, chosen = time.perf_counter(), self._chosen
        with (
            progress.preparing(name_of(self.f), "recording a run")
            if self.prepared and not chosen
            else NO_SCOPE
        ):
            result = chosen(inputs) if chosen else self.checked(lambda: self._choose(inputs), inputs)
        assert self._chosen is not None
        self.shortcut, self.report = self._chosen.shortcut, self._chosen.report
        if self._patience is not None:
            self._patience -= time.perf_counter() - start if chosen else 0
            self.shortcut = self.shortcut and functools.partial(self._timed, self.shortcut)
        elif (obstacle := getattr(self._chosen, "obstacle", None)) and not self._obstacle:
            self._stop_compiling(obstacle)
        elif self._obstacle:
            self.report = self.report._replace(obstacle=self._obstacle)
        return result

    def _timed(self, shortcut: Shortcut, x: Any, args: Any) -> Any:
        if self._patience is None or self._patience <= 0:
            return MISS
        start, result = time.perf_counter(), shortcut(x, args)
        self._patience -= time.perf_counter() - start
        return result

    def _stop_compiling(self, obstacle: str) -> None:
        """The next call goes to a backend that is quick without compiling."""
        assert self._chosen is not None
        self._obstacle, self.checks = obstacle, False
        if self._chosen.backend.compiles() != "never":
            self._chosen, self.shortcut = None, None
        if not self.quiet:
            frames.warn(uncompiled(self.f, obstacle, "Name Autograd() or Torch() to accept that."))

    def _ranked(self, inputs: Inputs, budget: paths.Budget) -> tuple[list[Backend], paths.Attempt | None]:
        """The backends to try, in order, and the recording of this call that has told that order, if any."""
        candidates, attempt = ranking.candidates(inputs, self.backend.among), None
        eager_first = sorted(candidates, key=lambda each: each.compiles() != "never")
        if not self.prepared or self._obstacle:
            return eager_first if self._obstacle else candidates, None
        arguments, arrays = self._read(inputs, floats=True)
        if any(map(takes_programs, candidates)) and paths.is_recordable(arguments, arrays):
            attempt = paths.attempt(self.f, arguments, arrays, budget.lessons)
        if attempt is None or not (attempt.recording or attempt.obstacle):
            return ranking.compilers_first(candidates, inputs), attempt
        workload = attempt.workload
        if not (workload and attempt.recording) or (attempt.obstacle and not attempt.recording.may_settle):
            return eager_first, attempt
        if not (costs := ranking.by_cost(candidates, workload)):
            refusal = next(each.cost(workload) for each in candidates if takes_programs(each))
            return eager_first, attempt._replace(recording=None, obstacle=str(refusal).rstrip("."))
        if self.patient and eager_first[0].compiles() == "never":
            self._patience = ranking.patience(costs, workload)
        if self._patience:
            return eager_first, attempt._replace(recording=None, obstacle=None)
        return [*costs, *(each for each in candidates if each not in costs)], attempt

    def _choose(self, inputs: Inputs) -> Any:
        self.quiet |= self.patient  # A solver's user has not asked for compilation.
        candidates, attempt = self._ranked(inputs, budget := paths.Budget())
        failures: dict[Backend, BaseException] = {}
        for candidate in candidates:
            if shared := next(filter(blame.holds_for_all_backends, failures.values()), None):
                failures[candidate] = shared
                continue
            operation = self.like(backend=candidate, quiet=True)
            if isinstance(operation, RecordedOperation):
                operation.obstacle, operation.budget = self._obstacle, budget
                if attempt and (attempt.obstacle or takes_programs(candidate)):
                    operation.attempt = attempt
            result = outcome(_run_afresh, operation, inputs)
            if isinstance(result, Exception):
                failures[candidate] = self._excuse(candidate, result)
                continue
            _note(f"{candidate}, chosen as the first exact backend that runs it")
            self._chosen = operation
            return result
        self._patience = None
        return self._last_resort(inputs, failures)

    def _excuse(self, candidate: Backend, error: Exception) -> BaseException:
        """`error`, if it says only that `candidate` cannot run the function. Any other is raised."""
        failure = blame.for_user(error, self.f, candidate)
        if not isinstance(failure, (UntraceableError, BackendUnavailableError)):
            raise failure
        _note(f"{candidate}, which cannot run it: {blame.summary(failure)}")
        return failure

    def _last_resort(self, inputs: Inputs, failures: dict[Backend, BaseException]) -> Any:
        reasons = ""
        for each, error in failures.items():
            summary = blame.summary(error)
            reasons += f"\n  {each}: {f'likewise, at {_place(summary)}' if summary in reasons else summary}"
        if (inexact := self.backend.inexact()) is None:
            raise UntraceableError(
                f"No backend of {self.backend} can run `<f>`:{reasons}", "Add FiniteDiff() to `among`."
            ) from next(iter(failures.values()), None)
        message = (
            f"Auto() takes finite differences for `{name_of(self.f)}`, as no exact backend "
            f"{'can run it:' if failures else 'is installed.'}{reasons}\nPass FiniteDiff() to accept that."
        )
        if not self.differences:
            raise NeedsDifferences(UserWarning(message))
        operation = self.like(backend=inexact)
        result = _run_afresh(operation, inputs)
        self._chosen = operation
        if failures or self.backend.among is None:
            frames.warn(UserWarning(message))
        _note(f"{operation.backend}, chosen as the last resort")
        return result

    def distrust(self, result: Any, warning: AccuracyWarning, inputs: Inputs) -> Any:
        """Take finite differences instead, if they converge."""
        if (inexact := self.backend.inexact()) is None:
            return super().distrust(result, warning, inputs)
        switched = AccuracyWarning(f"Auto() takes finite differences for `{name_of(self.f)}`. {warning}")
        if not self.differences:
            raise NeedsDifferences(switched)
        operation, better = self.like(backend=inexact), None
        if sum(spec.size for spec in read_input(inputs.x)[0].specs) <= _MOST_DIFFERENCES:
            with warnings.catch_warnings(action="error", category=AccuracyWarning):
                better = outcome(_run_afresh, operation, inputs)
        if better is None or isinstance(better, Exception) or not is_finite(better):
            return super().distrust(result, warning, inputs)
        self._chosen, self._patience = operation, None
        _note(f"{operation.backend}, chosen because plain runs contradict the exact derivative")
        return super().distrust(better, switched, inputs)


def _run_afresh(operation: Operation, inputs: Inputs) -> Any:
    """What an earlier candidate told `explain` no longer holds."""
    if usage := USAGE.get():
        usage.sweeps.clear()
        usage.rules.clear()
    framework_for(operation.backend)
    return operation(inputs)
