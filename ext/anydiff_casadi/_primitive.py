"""CasADi as a host: a rule is a `Callback` among the scalars, whose derivatives are traced when CasADi asks."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable
from typing import Any

import casadi as ca
import numpy as np

from anydiff.extend import Arrays, Framework, Rule, Spec, received
from anydiff_casadi import _limits
from anydiff_casadi._array import Deferred, Source, SXArray, constant, operand, symbol, traced
from anydiff_casadi._trace import Trace, join


class _Pending(threading.local):
    error: BaseException | None = None
    """What a rule raised beneath CasADi, which would print it and keep only its text."""


_pending = _Pending()


def reraising(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, a call into CasADi, with any exception of a rule raised as itself."""
    try:
        return function(*args)
    finally:
        error, _pending.error = _pending.error, None
        if error is not None:
            raise error


def _attempt(function: Callable[..., Any], *args: Any) -> Any:
    """`function(*args)`, or `None` from the first failure on. CasADi then runs to its end on zeros."""
    if _pending.error is None:
        try:
            return function(*args)
        except BaseException as error:
            _pending.error = error
    return None


def bind(host: Framework, rule: Rule, given: Arrays) -> Arrays:
    xs = [operand(x) for x in given]
    trace, values = join([x.trace for x in xs]), None
    if all(x.value is not None for x in xs):
        active = tuple([i for i, x in enumerate(xs) if x.is_differentiated])
        values = received(rule.evaluate([x.value for x in xs], active), None)
        if trace is None:
            return [*map(constant, values)]
    assert trace is not None
    specs = rule.outputs()
    if any(spec.is_complex for spec in specs):
        raise _limits.complex_value()
    call = _Call(host, rule, trace, xs, values)
    trace.callbacks.append(call)
    trace.spend(sum(spec.size for spec in specs))
    columns = call.call([x.sx for x in xs if x.trace])
    return [
        traced(
            spec.shape,
            np.dtype(spec.dtype),
            value,
            Deferred(functools.partial(call.use, i, columns[i]), ()),
            *xs,
        )
        for i, (spec, value) in enumerate(zip(specs, call.values, strict=True))
    ]


class _Call(ca.Callback):  # type: ignore[misc]
    """One application of a rule. Its inputs are the traced ones of `xs`.

    An expression with a known value is only ever evaluated at that value. So the rule gets those very arrays,
    by which it finds its tape, and a function that has run is not run again.
    """

    def __init__(
        self, host: Framework, rule: Rule, trace: Trace, xs: list[SXArray], values: Arrays | None
    ) -> None:
        super().__init__()
        self._host, self._rule, self._specs, self._has_run = host, rule, rule.outputs(), values is not None
        self._trace = weakref.ref(trace)
        self._known = [x.value for x in xs]
        self._traced = [i for i, x in enumerate(xs) if x.trace]
        self._active = tuple([i for i, x in enumerate(xs) if x.is_differentiated])
        self._inputs = [Spec(x.shape, x.dtype.name) for x in xs]
        self.values = values or [None] * len(self._specs)
        self._used: set[int] = set()
        self._derivatives: list[Any] = []
        self.construct("rule", {})

    def use(self, index: int, column: Any) -> Any:
        """An output that nothing reads gets no cotangent: a zero could meet an infinite slope."""
        self._used.add(index)
        return column

    def get_n_in(self) -> int:
        return len(self._traced)

    def get_n_out(self) -> int:
        return len(self._specs)

    def get_sparsity_in(self, i: int) -> Any:
        return ca.Sparsity.dense(self._inputs[self._traced[i]].size, 1)

    def get_sparsity_out(self, i: int) -> Any:
        return ca.Sparsity.dense(self._specs[i].size, 1)

    def has_eval_buffer(self) -> bool:
        return True

    def eval_buffer(self, arguments: Any, results: Any) -> int:
        _attempt(self._evaluate, arguments, results)
        return 0

    def _evaluate(self, arguments: Any, results: Any) -> None:
        ys, xs = self.values, list(self._known)
        if not self._has_run:
            for i, memory in zip(self._traced, arguments, strict=True):
                if xs[i] is None:
                    xs[i] = (
                        np.frombuffer(memory).astype(self._inputs[i].dtype).reshape(self._inputs[i].shape)[()]
                    )
            ys = received(self._rule.evaluate(xs), None)
        for memory, y in zip(results, ys, strict=True):
            if memory is not None:
                np.frombuffer(memory)[:] = y.ravel()

    def has_forward(self, count: int) -> bool:
        return count == 1

    def has_reverse(self, count: int) -> bool:
        return count == 1

    def get_forward(self, count: int, name: str, inputs: Any, outputs: Any, options: Any) -> Any:
        return self._derivative(self._pushforward, True, name, inputs, outputs)

    def get_reverse(self, count: int, name: str, inputs: Any, outputs: Any, options: Any) -> Any:
        return self._derivative(self._pullback, False, name, inputs, outputs)

    def _pushforward(self, xs: Arrays, ys: Arrays, seeds: Arrays) -> Arrays:
        given = {i: seed for i, seed in zip(self._traced, seeds, strict=True) if i in self._active}
        return self._rule.pushforward(self._host, xs, ys, [given.get(i) for i in range(len(xs))])

    def _pullback(self, xs: Arrays, ys: Arrays, seeds: Arrays) -> Arrays:
        # CasADi asks once. More outputs may be read by then, by the rest of the run or by a higher derivative.
        if self._rule.reads_outputs or ((trace := self._trace()) and not trace.is_closed):
            self._used.update(range(len(seeds)))
        dys = [dy if i in self._used and self._specs[i].is_inexact else None for i, dy in enumerate(seeds)]
        dxs = self._rule.pullback(self._host, xs, ys, dys, self._active)
        return [dxs[i] for i in self._traced]

    def _derivative(self, product: Callable[..., Arrays], is_forward: bool, name: str, *names: Any) -> Any:
        """A `Function` of the inputs, the outputs and the seeds."""
        inputs = [self._inputs[i] for i in self._traced]
        sources, targets = (inputs, self._specs) if is_forward else (self._specs, inputs)
        with Trace() as trace:
            xs, moving = [x if x is None else constant(x) for x in self._known], Source(trace, True)
            for i in self._traced:
                xs[i] = symbol(Source(trace, i in self._active), self._inputs[i], self._known[i])
            ys = [symbol(moving, spec, y) for spec, y in zip(self._specs, self.values, strict=True)]
            seeds = [symbol(moving, spec) for spec in sources]
            results = self._active and _attempt(product, xs, ys if self._rule.reads_outputs else [], seeds)
            pairs = zip(results or [None] * len(targets), targets, strict=True)
            outputs = [ca.SX.zeros(spec.size, 1) if a is None else operand(a).sx for a, spec in pairs]
        columns = [variable.symbols[0] for variable in trace.variables]
        if not self._rule.reads_outputs:
            # Empty outputs tell CasADi that the derivative can do without the call itself.
            columns[len(inputs) : len(inputs) + len(ys)] = [ca.SX(spec.size, 1) for spec in self._specs]
        self._derivatives.append(trace.callbacks)
        return ca.Function(name, columns, outputs, *names)
