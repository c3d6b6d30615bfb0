"""The derivatives of a captured callback: compiled once for all that share its template."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from anydiff._calls.operation import Inputs
from anydiff._calls.prepare import Prepared, operation_of
from anydiff._composite.auto import Auto, NeedsDifferences
from anydiff._kernels.usage import reporting_to
from anydiff._numpy.calls import callee
from anydiff._numpy.trace import running
from anydiff._protocol.rule import Indices
from anydiff._solvers.template import Captured, Template
from anydiff._values.frames import Line
from anydiff._values.observations import Observations, observing
from anydiff.errors import UntraceableError

_UNPREPARED_CALLS = 3
"""A root needs no more, so that one gradient through it waits for no compiler."""


@dataclasses.dataclass
class Derived:
    """`(x, *args) -> op(lambda x, *args: form(callback, x, *args), backend, x, *args)`, on values or proxies."""

    op: Callable[..., Any]
    form: Callable[..., Any]
    callback: Captured

    def __call__(self, *args: Any) -> Any:
        if running.trace is None:
            return self.plain(*args)
        template, values, active = self.callback
        f = _Formed(self.form, template, active, [None] * len(values), tuple(range(len(values))))
        return callee(self.op)(f, Auto(), *args, *values)

    @functools.cached_property
    def operator(self) -> _Operator:
        return _operator(self.op, self.form, self.callback.template, self.callback.active)

    @functools.cached_property
    def plain(self) -> Callable[..., Any]:
        return self.operator.bound(self.callback.values)


@dataclasses.dataclass(frozen=True, eq=False)
class _Formed:
    """`form` as a function whose last arguments are the callback's `varying` numbers."""

    form: Callable[..., Any]
    template: Template
    active: Indices
    values: Sequence[Any]
    varying: Indices

    def __call__(self, *args: Any) -> Any:
        values, count = list(self.values), len(args) - len(self.varying)
        for i, a in zip(self.varying, args[count:], strict=True):
            values[i] = a
        return self.form(Captured(self.template, values, self.active), *args[:count])


class _Operator:
    """The numbers that have been the same in all its uses are compiled in. The others are arguments."""

    def __init__(self, op: Callable[..., Any], form: Callable[..., Any], template: Template, active: Indices):
        self._op, self._form, self._template, self._active = op, form, template, active
        self._state: tuple[dict[int, bytes], _Formed, Prepared] | None = None
        self._calls = 0
        self.branches: set[Line] = set()
        """The lines at which the callback was seen to compare its arguments, so that it may jump."""

    def bound(self, values: Sequence[Any]) -> Callable[..., Any]:
        state = self._state
        if state is None or any(values[i].tobytes() != known for i, known in state[0].items()):
            state = self._state = self._specialised(values)
        _, f, prepared = state
        varying = [values[i] for i in f.varying]

        def call(*args: Any) -> Any:
            try:
                if self._calls < _UNPREPARED_CALLS:
                    return self._watched(f, args[0], (*args[1:], *varying))
                return prepared(*args, *varying)
            except NeedsDifferences as reasons:
                raise _untraceable(reasons) from None

        return call

    def _specialised(self, values: Sequence[Any]) -> tuple[dict[int, bytes], _Formed, Prepared]:
        now = {i: a.tobytes() for i, a in enumerate(values) if i not in self._active}
        before = self._state[0] if self._state else now
        fixed = {i: known for i, known in before.items() if now[i] == known}
        varying = tuple([i for i in now if i not in fixed])
        f = _Formed(self._form, self._template, self._active, [a.copy() for a in values], varying)
        return fixed, f, Prepared(self._operation(f, prepared=True))

    def _operation(self, f: _Formed, prepared: bool) -> Any:
        return operation_of(self._op, f, Auto(), prepared=prepared, quiet=True, checks=False, differences=False)

    def _watched(self, f: _Formed, x: Any, args: Sequence[Any]) -> Any:
        with observing(seen := Observations()), reporting_to(None):
            result = self._operation(f, prepared=False)(Inputs(x, args, None))
        self.branches |= seen.steps | {line for kind, line in seen.doubts if kind == "branch"}
        self._calls += 1
        return result


_operator = functools.lru_cache(maxsize=128)(_Operator)


def _untraceable(reasons: NeedsDifferences) -> UntraceableError:
    lines = [line for line in str(reasons.args[0]).splitlines() if line.startswith(" ")]
    return UntraceableError(
        "\n".join(["No exact backend can differentiate the callback that `<f>` gives to a solver.", *lines]),
        "Wrap the part of it that cannot be traced, or the function that calls the solver:\n"
        "    g = anydiff.DifferentiateWith(g, anydiff.FiniteDiff())",
    )
