"""`Auto`: the backend that picks one."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

from anydiff._calls.operators import pushforward, request_for, serve
from anydiff._calls.request import Executor, Request
from anydiff._calls.signatures import Plans
from anydiff._kernels.usage import USAGE
from anydiff._protocol.backend import Backend
from anydiff._protocol.framework import NUMPY, Arrays
from anydiff._protocol.registry import available_backends, backend, framework_for, loaded_frameworks
from anydiff._running import blame
from anydiff._values import tree
from anydiff._values.arguments import Arguments
from anydiff._values.arrays import framework_of, is_abstract, leading, owner, to_numpy, value_of
from anydiff._values.describe import name_of
from anydiff.errors import BackendUnavailableError, UntraceableError

T = TypeVar("T")

_TIMED_CALLS = 5
_TIMED_SECONDS = 0.05


@dataclasses.dataclass(frozen=True)
class Auto(Backend):
    """Picks an exact backend that can run `f`, and when prepared, the fastest of them.

    If none can, it takes finite differences, with a warning that says why. `explain` tells what it tried.

    >>> import anydiff as ad, torch
    >>> ad.explain(ad.derivative, torch.sin, ad.Auto(), 1.0).backend == ad.Torch()
    True
    """

    name: ClassVar[str] = "auto"

    def _delegate(self, request: Request) -> Executor:
        return _Chooser(request)

    def _choose(self, f: Callable[..., Any], arguments: Arguments, arrays: Arrays) -> Backend:
        """The first backend that can take a pushforward of `f` at the values of `arrays`."""
        if any(map(is_abstract, arrays)):
            raise UntraceableError(
                "Auto() cannot try backends on `<f>` under compilation, where it has no values.",
                "Name the backend that differentiates it.",
            )
        values = [value_of(a) for a in arrays]
        (x, *args), kwargs = arguments.bind(values)
        seeded = (arguments.x.tangent(values), *args)
        return _first(
            f, (x, args, kwargs), lambda b: serve(request_for(pushforward, f, b), x, seeded, kwargs)
        )[0]


def _candidates(values: Any) -> list[Backend]:
    """The exact backends: that of the arrays first, then those already imported, which cost nothing to try."""
    placement = framework_of(leading([leaf for leaf in tree.parts(values)[0] if owner(leaf)]))
    loaded = [type(framework.host()) for framework in loaded_frameworks()]
    own = None if placement is NUMPY else type(placement.host())
    exact = [b for b in available_backends() if b.exact and type(b)._delegate is Backend._delegate]
    return sorted(
        exact, key=lambda b: (type(b) is not own, type(b) not in loaded, b.compiles() != "never", b.name)
    )


def _note(line: str) -> None:
    if usage := USAGE.get():
        usage.notes.append(f"  tried:    {line}")


def _attempt(candidate: Backend, run: Callable[[Backend], T], failures: dict[Backend, Exception]) -> list[T]:
    """`[run(candidate)]`, or `[]` if that backend cannot run the function."""
    try:
        framework_for(candidate)
        return [run(candidate)]
    except (UntraceableError, BackendUnavailableError) as error:
        failures[candidate] = error
        _note(f"{candidate}, which cannot run it: {blame.summary(error)}")
        return []


def _first(f: Callable[..., Any], values: Any, run: Callable[[Backend], T]) -> tuple[Backend, T]:
    failures: dict[Backend, Exception] = {}
    for candidate in _candidates(values):
        for result in _attempt(candidate, run, failures):
            _note(f"{candidate}, chosen as the first exact backend that runs it")
            return candidate, result
    return _last_resort(f, run, failures)


def _last_resort(
    f: Callable[..., Any], run: Callable[[Backend], T], failures: dict[Backend, Exception]
) -> tuple[Backend, T]:
    fallback = backend("finitediff")
    result = run(fallback)
    reasons = "".join(f"\n  {b}: {blame.summary(error)}" for b, error in failures.items())
    blame.warn(
        f"Auto() takes finite differences for `{name_of(f)}`, as no exact backend "
        f"{'can run it:' if failures else 'is installed.'}{reasons}\nPass FiniteDiff() to accept that."
    )
    _note(f"{fallback}, chosen as the last resort")
    return fallback, result


class _Chooser:
    """Chooses on the first call, and then stands aside."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._chosen: Plans | None = None
        self.backend: Backend | None = None

    def __getattr__(self, name: str) -> Any:
        if name in ("shortcut", "compiled"):
            return getattr(self._chosen, name, None)
        raise AttributeError(name)

    def __call__(self, x: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None) -> Any:
        if self._chosen is not None:
            return self._chosen(x, args, kwargs)
        if self._request.prepared:
            return self._race(x, args, kwargs)

        def run(candidate: Backend) -> Any:
            if usage := USAGE.get():
                usage.sweeps.clear()
                usage.rules.clear()
                usage.backend = candidate
            return serve(dataclasses.replace(self._request, backend=candidate), x, args, kwargs)

        self.backend, result = _first(self._request.f, (x, args, kwargs), run)
        return result

    def _race(self, x: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None) -> Any:
        def run(candidate: Backend) -> tuple[Plans, Any]:
            request = dataclasses.replace(self._request, backend=candidate, quiet=True)
            plans = Plans(request)
            try:
                return plans, plans(x, args, kwargs)
            except Exception as error:
                raise request.explain_failure(error) from error.__cause__

        failures: dict[Backend, Exception] = {}
        able = {b: found for b in _candidates((x, args, kwargs)) for found in _attempt(b, run, failures)}
        if not able:
            self.backend, (self._chosen, result) = _last_resort(self._request.f, run, failures)
            return result
        times = {
            b: _seconds(plans, x, args, kwargs) if len(able) > 1 else 0.0 for b, (plans, _) in able.items()
        }
        self.backend = min(times, key=times.__getitem__)
        for candidate, seconds in times.items():
            _note(
                f"{candidate}, {seconds * 1e6:,.0f} µs a prepared call{', the fastest' * (candidate == self.backend)}"
            )
        self._chosen, result = able[self.backend]
        return result


def _seconds(plans: Plans, x: Any, args: Sequence[Any], kwargs: Mapping[str, Any] | None) -> float:
    times: list[float] = []
    while len(times) < _TIMED_CALLS and sum(times) < _TIMED_SECONDS:
        start = time.perf_counter()
        for leaf in filter(owner, tree.flatten(plans(x, args, kwargs))[0][:1]):
            to_numpy(leaf)  # A framework may return before it has computed.
        times.append(time.perf_counter() - start)
    return min(times)
