"""The derivatives of a captured callback: compiled once for all that share its template."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from anydiff._calls.operation import Inputs, Operation
from anydiff._calls.prepare import Prepared, compiled_call, operation_of
from anydiff._calls.signatures import MISS
from anydiff._composite.auto import Auto, NeedsDifferences
from anydiff._composite.sparse import Sparse
from anydiff._kernels.usage import reporting_to
from anydiff._numpy.calls import callee
from anydiff._numpy.recording.reads import Read, Reads
from anydiff._numpy.trace import running
from anydiff._protocol.arrays import Flat
from anydiff._protocol.registry import available_backends
from anydiff._protocol.rule import Indices
from anydiff._solvers.template import Captured, Template
from anydiff._values.frames import Line
from anydiff._values.observations import Observations, observing
from anydiff.errors import UnsupportedOutputError, UntraceableError

_UNPREPARED_CALLS = 3
"""A root needs no more, so that one gradient through it waits for no compiler."""


@dataclasses.dataclass
class Derived:
    """`(x, *args) -> op(lambda x, *args: form(callback, x, *args), backend, x, *args)`, on values or proxies."""

    op: Callable[..., Any]
    form: Callable[..., Any]
    callback: Captured
    is_sparse: bool = False

    def __call__(self, *args: Any) -> Any:
        if running.trace is None:
            return self.plain(*args)
        values = self.callback.values
        f = _formed(self.form, self.callback._replace(values=[None] * len(values)), tuple(range(len(values))))
        return callee(self.op)(f, Auto(), *args, *values)

    @functools.cached_property
    def operator(self) -> _Operator:
        return _operator(self.op, self.form, self.callback.template, self.callback.active, self.is_sparse)

    @functools.cached_property
    def plain(self) -> Callable[..., Any]:
        return self.operator.bound(self.callback.values)

    @functools.cached_property
    def repeated(self) -> Callable[..., Any]:
        """`plain`, for calls whose arguments all have the same types and shapes. It spares checking those."""
        return self.operator.bound(self.callback.values, is_uniform=True)


def _formed(form: Callable[..., Any], callback: Captured, varying: Indices) -> Callable[..., Any]:
    """`form` as a function whose last arguments are the callback's `varying` numbers."""

    def solvers_callback(*args: Any) -> Any:
        values, count = list(callback.values), len(args) - len(varying)
        for i, a in zip(varying, args[count:], strict=True):
            values[i] = a
        return form(callback._replace(values=values), *args[:count])

    return solvers_callback


class _Specialised(NamedTuple):
    fixed: dict[int, bytes]
    varying: Indices
    reads: list[Read]
    """For the objects that the template holds as they are. They are checked for each solve, not for each call."""
    f: Callable[..., Any]
    prepared: Prepared


class _Operator:
    """The numbers that have been the same in all its uses are compiled in. The others are arguments."""

    def __init__(
        self,
        op: Callable[..., Any],
        form: Callable[..., Any],
        template: Template,
        active: Indices,
        is_sparse: bool,
    ):
        self._op, self._form, self._template, self._active = op, form, template, active
        self._state: _Specialised | None = None
        self._calls, self._backend, self._is_sparse = _UNPREPARED_CALLS * is_sparse, Auto(), is_sparse
        self.branches: set[Line] = set()
        """The lines at which the callback was seen to compare its arguments, so that it may jump."""

    def bound(self, values: Sequence[Any], is_uniform: bool = False) -> Callable[..., Any]:
        state = self._state
        if state is None or not _holds(state, values):
            state = self._state = self._specialised(values)
        f, prepared, varying = state.f, state.prepared, [values[i] for i in state.varying]
        compiled: Flat | None = None

        def call(*args: Any) -> Any:
            nonlocal prepared, compiled
            if compiled and (result := compiled((*args, *varying))) is not MISS:
                return result
            try:
                if self._calls < _UNPREPARED_CALLS:
                    return self._watched(f, args[0], (*args[1:], *varying))
                result = prepared(*args, *varying)
                compiled = compiled_call(prepared, *args, *varying) if is_uniform else None
                return result
            except NeedsDifferences as reasons:
                raise _untraceable(reasons) from None
            except UnsupportedOutputError:
                if self._backend.among or self._calls < _UNPREPARED_CALLS:
                    raise
            # A recording does not see into a nested operator, so a specialist's limits may show only now.
            self._backend = Auto([each for each in available_backends() if each.exact and each.by_default])
            self._state = self._specialised(values)
            prepared = self._state.prepared
            return call(*args)

        return call

    def _specialised(self, values: Sequence[Any]) -> _Specialised:
        now = {i: a.tobytes() for i, a in enumerate(values) if i not in self._active}
        before = self._state.fixed if self._state else now
        fixed = {i: known for i, known in before.items() if now[i] == known}
        varying = tuple([i for i in now if i not in fixed])
        f = _formed(self._form, Captured(self._template, [a.copy() for a in values], self._active), varying)
        reads = [read for each in self._template.kept() for read in Reads().whole(each, "a callback")]
        return _Specialised(fixed, varying, reads, f, Prepared(self._operation(f, prepared=True)))

    def _operation(self, f: Callable[..., Any], prepared: bool) -> Operation:
        options = {"prepared": prepared, "quiet": True, "checks": False, "differences": False}
        return operation_of(
            self._op, f, Sparse(self._backend) if self._is_sparse else self._backend, **options
        )

    def _watched(self, f: Callable[..., Any], x: Any, args: Sequence[Any]) -> Any:
        with observing(seen := Observations()), reporting_to(None):
            result = self._operation(f, prepared=False)(Inputs(x, args, None))
        self.branches |= seen.steps | {line for kind, line in seen.doubts if kind == "branch"}
        self._calls += 1
        return result


def _holds(state: _Specialised, values: Sequence[Any]) -> bool:
    is_same = all([values[i].tobytes() == known for i, known in state.fixed.items()])  # noqa: C419
    return is_same and all(read.check(False) for read in state.reads)


_operator = functools.lru_cache(maxsize=128)(_Operator)


def _untraceable(reasons: NeedsDifferences) -> UntraceableError:
    lines = [line for line in str(reasons.args[0]).splitlines() if line.startswith(" ")]
    return UntraceableError(
        "\n".join(["No exact backend can differentiate the callback that `<f>` gives to a solver.", *lines]),
        "Wrap the part of it that cannot be traced, or the function that calls the solver:\n"
        "    g = anydiff.DifferentiateWith(g, anydiff.FiniteDiff())",
    )
