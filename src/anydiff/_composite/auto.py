"""`Auto`: the backend that picks one."""

import dataclasses
import time
import warnings
from collections.abc import Callable
from typing import Any, ClassVar

from anydiff._calls.doubts import is_finite
from anydiff._calls.operation import Composite, Inputs, Operation
from anydiff._calls.operator import OPERATORS, Operator
from anydiff._kernels.usage import USAGE
from anydiff._protocol.arrays import Arrays
from anydiff._protocol.backend import Backend
from anydiff._protocol.framework import NUMPY
from anydiff._protocol.names import public
from anydiff._protocol.registry import (
    available_backends,
    backend,
    framework_for,
    loaded_frameworks,
    why_unavailable,
)
from anydiff._protocol.retries import outcome
from anydiff._running import blame
from anydiff._values import frames, tree
from anydiff._values.arrays import framework_of, is_abstract, leading, owner, to_numpy, value_of
from anydiff._values.describe import name_of
from anydiff._values.layout import read_input
from anydiff._wrappers.wrapper import WrapperCall
from anydiff.errors import AccuracyWarning, BackendUnavailableError, UntraceableError

_MOST_DIFFERENCES = 1000
"""For more entries of `x`, finite differences would take too long to be tried unasked."""
_TIMED_CALLS = 5
_TIMED_SECONDS = 0.05


@public
@dataclasses.dataclass(frozen=True)
class Auto(Composite):
    """Picks an exact backend that can run `f`, and when prepared, the fastest of them.

    If none can, it takes finite differences, with a warning that says why. `explain` tells what it tried.

    >>> import anydiff as ad, torch
    >>> ad.explain(ad.derivative, torch.sin, ad.Auto(), 1.0).backend == ad.Torch()
    True
    """

    name: ClassVar[str] = "auto"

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


def _candidates(values: Any) -> list[Backend]:
    """The exact backends: that of the arrays first, then those already imported, which cost nothing to try."""
    framework = framework_of(leading([leaf for leaf in tree.parts(values)[0] if owner(leaf)]))
    loaded = [type(each.host()) for each in loaded_frameworks()]
    own = None if framework is NUMPY else type(framework.host())
    exact = [b for b in available_backends() if b.exact and not isinstance(b, Composite)]
    return sorted(
        exact, key=lambda b: (type(b) is not own, type(b) not in loaded, b.compiles() != "never", b.name)
    )


def _note(line: str) -> None:
    if usage := USAGE.get():
        usage.notes.append(f"  tried:    {line}")


class _Choice(Operation):
    """Chooses on the first call, and then stands aside."""

    _chosen: Operation | None = None

    def __call__(self, inputs: Inputs) -> Any:
        if self._chosen and why_unavailable(self._chosen.backend):  # It was chosen before a fork.
            self._chosen = None
        result = self._chosen(inputs) if self._chosen else self.checked(lambda: self._choose(inputs), inputs)
        assert self._chosen is not None
        self.shortcut, self.report = self._chosen.shortcut, self._chosen.report
        return result

    def _choose(self, inputs: Inputs) -> Any:
        failures: dict[Backend, BaseException] = {}
        able: dict[Operation, Any] = {}
        for candidate in _candidates(inputs):
            operation = self.like(backend=candidate, quiet=True)
            result = outcome(_run_afresh, operation, inputs)
            if isinstance(result, Exception):
                failures[candidate] = self._excuse(candidate, result)
                continue
            able[operation] = result
            if not self.prepared:
                _note(f"{candidate}, chosen as the first exact backend that runs it")
                break
        if not able:
            return self._last_resort(inputs, failures)
        self._chosen = _fastest([*able], inputs)
        return able[self._chosen]

    def _excuse(self, candidate: Backend, error: Exception) -> BaseException:
        """`error`, if it says only that `candidate` cannot run the function. Any other is raised."""
        failure = blame.for_user(error, self.f, candidate)
        if not isinstance(failure, (UntraceableError, BackendUnavailableError)):
            raise failure
        _note(f"{candidate}, which cannot run it: {blame.summary(failure)}")
        return failure

    def _last_resort(self, inputs: Inputs, failures: dict[Backend, BaseException]) -> Any:
        reasons = "".join(f"\n  {b}: {blame.summary(error)}" for b, error in failures.items())
        message = (
            f"Auto() takes finite differences for `{name_of(self.f)}`, as no exact backend "
            f"{'can run it:' if failures else 'is installed.'}{reasons}\nPass FiniteDiff() to accept that."
        )
        if not self.differences:
            raise NeedsDifferences(UserWarning(message))
        operation = self.like(backend=backend("finitediff"))
        result = _run_afresh(operation, inputs)
        self._chosen = operation
        frames.warn(UserWarning(message))
        _note(f"{operation.backend}, chosen as the last resort")
        return result

    def distrust(self, result: Any, warning: AccuracyWarning, inputs: Inputs) -> Any:
        """Take finite differences instead, if they converge."""
        switched = AccuracyWarning(f"Auto() takes finite differences for `{name_of(self.f)}`. {warning}")
        if not self.differences:
            raise NeedsDifferences(switched)
        operation, better = self.like(backend=backend("finitediff")), None
        if sum(spec.size for spec in read_input(inputs.x)[0].specs) <= _MOST_DIFFERENCES:
            with warnings.catch_warnings(action="error", category=AccuracyWarning):
                better = outcome(_run_afresh, operation, inputs)
        if better is None or isinstance(better, Exception) or not is_finite(better):
            return super().distrust(result, warning, inputs)
        self._chosen = operation
        _note(f"{operation.backend}, chosen because plain runs contradict the exact derivative")
        return super().distrust(better, switched, inputs)


def _run_afresh(operation: Operation, inputs: Inputs) -> Any:
    """What an earlier candidate told `explain` no longer holds."""
    if usage := USAGE.get():
        usage.sweeps.clear()
        usage.rules.clear()
    framework_for(operation.backend)
    return operation(inputs)


def _fastest(operations: list[Operation], inputs: Inputs) -> Operation:
    if len(operations) == 1:
        return operations[0]
    times = {operation: _seconds(operation, inputs) for operation in operations}
    return min(times, key=times.__getitem__)


def _seconds(operation: Operation, inputs: Inputs) -> float:
    times: list[float] = []
    while len(times) < _TIMED_CALLS and sum(times) < _TIMED_SECONDS:
        start = time.perf_counter()
        for leaf in filter(owner, tree.flatten(operation(inputs))[0][:1]):
            to_numpy(leaf)  # A framework may return before it has computed.
        times.append(time.perf_counter() - start)
    return min(times)
