"""Running a user's function on a backend's arrays. The first run finds out how; later runs do the same."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from anydiff._protocol.backend import Backend
from anydiff._protocol.framework import NO_SCOPE, NUMPY, Array, Arrays, Framework, Runner
from anydiff._protocol.registry import framework_for, loaded_frameworks
from anydiff._running import blame
from anydiff._values.arrays import convert, framework_of, owner, value_of
from anydiff.errors import UntraceableError

Caller: TypeAlias = Callable[[Callable[..., Any], Arrays], tuple[Arrays, Any]]
"""`(f, arrays) -> (differentiated outputs, anything else)`: calls `f` with `arrays` in their places."""


class Traced:
    """A function that an exact backend sees into: natively, or else through the NumPy front end."""

    def __init__(self, f: Callable[..., Any], backend: Backend) -> None:
        self._f = self.form = f
        self._framework = framework_for(backend)
        self.direct = self._framework.runner(getattr(backend, "check_cuts", True))
        """Runs the `form` that has worked so far, and diagnoses nothing."""
        self._untraced = self._framework.runner(False)

    def run(self, call: Caller, xs: Arrays, constants: Arrays) -> tuple[Arrays, Any]:
        form = self.form
        try:
            return self._run(form, call, xs, constants)
        except Exception as error:
            if self._framework.lacks_mode(error):
                raise
            try:
                return self._recover(error, form, call, xs, constants)
            except Exception as verdict:
                if not self._framework.lacks_mode(verdict):
                    blame.settle(verdict)
                raise

    def _run(
        self, form: Callable[..., Any], call: Caller, xs: Arrays, constants: Arrays
    ) -> tuple[Arrays, Any]:
        runner = self.direct if xs else self._untraced
        return runner(lambda xs, constants: call(form, [*xs, *constants]), xs, constants)

    def use_front_end(self) -> bool:
        """Run through the NumPy front end from now on. Returns whether that is a change."""
        from anydiff._numpy import from_numpy

        native = self.form is self._f
        if native:
            self.form = from_numpy(self._f)
        return native

    def _recover(
        self, native: Exception, form: Callable[..., Any], call: Caller, xs: Arrays, constants: Arrays
    ) -> tuple[Arrays, Any]:
        framework, second = self._framework, native
        if blame.is_final(native) or framework.recover(native) is not native:
            raise native
        if form is self._f:
            from anydiff._numpy import from_numpy

            try:
                result = self._run(form := from_numpy(self._f), call, xs, constants)
            except Exception as error:
                second = error
            else:
                self.form = form
                return result
            if blame.is_final(second) or framework.lacks_mode(second):
                raise second from second.__cause__
        if any(kind.blames_trace(native) for kind in loaded_frameworks() if kind is not framework):
            raise blame.closure(native) from native
        works_on = self._plain_framework(native, call, [*xs, *constants])
        blamed = [e for e in (second, native) if isinstance(e, UntraceableError) or framework.blames_trace(e)]
        if works_on is None and not blamed:
            raise native
        told = [error for error in blamed if isinstance(error, UntraceableError)]
        if told and works_on in (None, NUMPY, framework):
            # Where the framework's own code was cut, the front end has nothing to add.
            best = told[-1] if works_on is framework else told[0]
            raise best from best.__cause__ or (None if best is native else native)
        raise blame.untraceable(native, framework, works_on) from native

    def _plain_framework(self, error: Exception, call: Caller, arrays: Arrays) -> Framework | None:
        """A framework on whose untraced arrays the function runs. If there is one, tracing it is what failed."""
        values = [value_of(a) if owner(a) else a for a in arrays]
        if any(value is None for value in values):
            return None
        # Some frameworks' functions take NumPy arrays too, so one that the error came from is tried first.
        others = [kind for kind in loaded_frameworks() if kind is not self._framework]
        suspects = [kind for kind in others if blame.passed_through(error, kind.host().requires)]
        # JAX clamps an index and torch takes any integer, so only a fault of types is a reason to try them.
        strangers = others if isinstance(error, (TypeError, AttributeError)) else []
        for framework in dict.fromkeys((*suspects, NUMPY, self._framework, *strangers)):
            with contextlib.suppress(Exception), framework.scope(True):
                call(self._f, [convert(a, framework, copy=True) if owner(a) else a for a in values])
                return framework
        return suspects[0] if suspects and strangers else None


class Evaluated:
    """A function that is only evaluated, between NumPy arrays. It gets the first kind of array that it accepts."""

    def __init__(
        self, f: Callable[..., Any], kinds: Sequence[Framework], x64: bool, device: Any = None
    ) -> None:
        self._f, self._kinds, self._x64, self._device = f, tuple(dict.fromkeys(kinds)), x64, device
        self._runners = {kind: kind.runner(False) for kind in self._kinds}
        self._first = self._kinds[0]
        self.closed_over: list[Array] = []
        """Its last outputs that a framework recorded though no transformation is running."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Evaluated, (
            self._f,
            self._kinds,
            self._x64,
            self._device if self._kinds[0] is self._first else None,
        )

    def run(self, call: Caller, xs: Arrays, constants: Arrays) -> tuple[Arrays, Any]:
        errors: list[Exception] = []
        for kind in self._kinds:
            try:
                result = self._run(kind, call, xs, constants)
            except Exception as error:
                errors.append(error)
                wrong_kind = kind is not NUMPY or isinstance(error, (TypeError, AttributeError))
                if blame.is_settled(error) or not wrong_kind or (kind is NUMPY and blame.is_final(error)):
                    break
                continue
            self._kinds = (kind,)
            return result
        # Of several failures, one that is not about the kind of array is the function's own.
        own = [
            e for e in errors if not isinstance(e, (TypeError, AttributeError, Warning)) or blame.is_final(e)
        ]
        failure = (own or errors)[0]
        if not blame.is_final(failure) and any(kind.blames_trace(failure) for kind in loaded_frameworks()):
            failure, cause = blame.closure(failure), failure
            failure.__cause__ = cause
        blame.settle(failure)
        raise failure

    def on_numpy(self) -> tuple[Callable[..., Any], Runner, contextlib.AbstractContextManager[Any]] | None:
        """The function, its runner and its scope, once it is known to take NumPy arrays."""
        return (self._f, self._runners[NUMPY], isolated(self._x64)) if self._kinds == (NUMPY,) else None

    def _run(self, kind: Framework, call: Caller, xs: Arrays, constants: Arrays) -> tuple[Arrays, Any]:
        def invoke(xs: Arrays, constants: Arrays) -> tuple[Arrays, Any]:
            return call(self._f, [*xs, *constants])

        with isolated(self._x64):
            if kind is not NUMPY:
                device = self._device if kind is self._first else None
                xs = [convert(x, kind, device, copy=True) for x in xs]
                constants = [convert(c, kind, device) if owner(c) else c for c in constants]
            ys, extra = self._runners[kind](invoke, xs, constants)
            if traced := [y for y in ys if framework_of(y).is_traced(y)]:
                refuse_live(traced)
                self.closed_over = traced
            return [convert(y, NUMPY, copy=True) for y in ys], extra


def refuse_live(arrays: Arrays) -> None:
    """Raise if results that were computed from plain values belong to a running transformation."""
    if any(a is not None and framework_of(a).is_live(a) for a in arrays):
        error = blame.closure()
        blame.settle(error)
        raise error


def isolated(x64: bool) -> contextlib.AbstractContextManager[Any]:
    """A scope in which every framework computes at once, and in float64 if `x64`."""
    scopes = [scope for kind in loaded_frameworks() if (scope := kind.isolate(x64)) is not NO_SCOPE]
    return NO_SCOPE if not scopes else scopes[0] if len(scopes) == 1 else _all_of(scopes)


@contextlib.contextmanager
def _all_of(scopes: Sequence[contextlib.AbstractContextManager[Any]]) -> Any:
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(scope) for scope in scopes]


def runnable(
    f: Callable[..., Any], backend: Backend, placement: Framework, x64: bool, device: Any
) -> Traced | Evaluated:
    """`f` as `backend` needs it. One that only evaluates it tries the arrays of `placement` first."""
    if backend.exact:
        return Traced(f, backend)
    return Evaluated(f, (placement, NUMPY, *loaded_frameworks()), x64, device)
