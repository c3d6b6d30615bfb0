"""Running a function for its values alone."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from anydiff._protocol.arrays import Array, Arrays
from anydiff._protocol.execution import NO_SCOPE, Runner
from anydiff._protocol.framework import NUMPY, Framework
from anydiff._protocol.registry import loaded_frameworks
from anydiff._protocol.retries import outcome
from anydiff._running import blame
from anydiff._values.arrays import convert, framework_of, owner

Caller: TypeAlias = Callable[[Callable[..., Any], Arrays], tuple[Arrays, Any]]
"""`(f, arrays) -> (differentiated outputs, anything else)`: calls `f` with `arrays` in their places."""

_ABOUT_TYPES = (TypeError, AttributeError)


class Evaluated:
    """A function between NumPy arrays. Inside, it gets the first of the `kinds` of array that it accepts."""

    route = "plain"
    why = "the backend only evaluates it"

    def __init__(
        self, f: Callable[..., Any], kinds: Sequence[Framework], x64: bool, device: Any = None
    ) -> None:
        self.f, self._kinds, self._x64 = f, tuple(dict.fromkeys(kinds)), x64
        self._runners = {kind: kind.runner(False) for kind in self._kinds}
        self._devices = {self._kinds[0]: device}
        self.closed_over: list[Array] = []
        """Its last outputs that a framework recorded though no transformation is running."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Evaluated, (self.f, self._kinds, self._x64, self._devices.get(self._kinds[0]))

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        return isolated(self._x64)

    def run(self, call: Caller, xs: Arrays, constants: Arrays) -> tuple[Arrays, Any]:
        with self.scope():
            return self.run_in_scope(call, xs, constants)

    def run_in_scope(self, call: Caller, xs: Arrays, constants: Arrays) -> tuple[Arrays, Any]:
        errors: list[Exception] = []
        tracers: list[Framework] = []
        for kind in self._kinds:
            if tracers and kind not in tracers:
                continue  # It holds another framework's traced value, so these arrays cannot help.
            result = outcome(self._on, kind, call, xs, constants)
            if not isinstance(result, Exception):
                self._kinds = (kind,)
                return result
            errors.append(result)
            if kind is NUMPY:
                tracers = [other for other in self._kinds if other.blames_trace(result)]
            is_own = kind is NUMPY and (blame.is_final(result) or not isinstance(result, _ABOUT_TYPES))
            if is_own or blame.is_judged(result):
                break
        raise self.failure(errors)

    def numpy_runner(self) -> Runner | None:
        """What runs the function, once that is known to take NumPy's arrays."""
        return self._runners[NUMPY] if self._kinds == (NUMPY,) else None

    def failure(self, errors: Sequence[Exception]) -> Exception:
        """Of several, one that is not about the kind of array is the function's own."""
        own = [e for e in errors if not isinstance(e, (*_ABOUT_TYPES, Warning)) or blame.is_final(e)]
        error = (own or errors)[0]
        return blame.judged(blame.closure(error) if blame.met_a_tracer(error) else error)

    def _on(self, kind: Framework, call: Caller, xs: Arrays, constants: Arrays) -> tuple[Arrays, Any]:
        if kind is not NUMPY:
            device = self._devices.get(kind)
            xs = [convert(x, kind, device, copy=True) for x in xs]
            constants = [convert(c, kind, device) if owner(c) else c for c in constants]
        runner = self._runners[kind]
        return self.plain(*runner(lambda xs, constants: call(self.f, [*xs, *constants]), xs, constants))

    def plain(self, ys: Arrays, extra: Any) -> tuple[Arrays, Any]:
        return [*map(self._plain, ys)], extra

    def _plain(self, y: Array) -> Array:
        framework = framework_of(y)
        if framework is NUMPY:
            return NUMPY.copy(y)
        if framework.is_traced(y):
            refuse_live([y])
            self.closed_over = [y]
        return convert(y, NUMPY, copy=True)


def refuse_live(arrays: Arrays) -> None:
    """Raise if results that were computed from plain values belong to a running transformation."""
    if any(a is not None and framework_of(a).is_live(a) for a in arrays):
        raise blame.judged(blame.closure())


def isolated(x64: bool) -> contextlib.AbstractContextManager[Any]:
    """A scope in which every framework computes at once, and in float64 if `x64`."""
    scopes = [scope for kind in loaded_frameworks() if (scope := kind.isolate(x64)) is not NO_SCOPE]
    return NO_SCOPE if not scopes else scopes[0] if len(scopes) == 1 else _all_of(scopes)


@contextlib.contextmanager
def _all_of(scopes: Sequence[contextlib.AbstractContextManager[Any]]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for scope in scopes:
            stack.enter_context(scope)
        yield
