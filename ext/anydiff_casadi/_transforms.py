"""Derivatives: a function runs once on new symbols, and CasADi differentiates the expressions that it gives."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import casadi as ca
import numpy as np

from anydiff.extend import Array, Arrays, Flat, Mode, errors
from anydiff_casadi import _limits, _primitive
from anydiff_casadi._array import (
    Source,
    SXArray,
    column_of,
    constant,
    derived,
    inputs,
    operand,
    symbol,
    traced,
)
from anydiff_casadi._executable import Executable
from anydiff_casadi._trace import HASTE, Trace, join


class Run:
    """One run of `f` at `xs`, for any number of passes."""

    def __init__(self, f: Flat, xs: Arrays) -> None:
        self._xs = xs = [operand(x) for x in xs]
        with Trace(is_differentiated=True) as self.trace:
            self._inputs = inputs(Source(self.trace, True), xs, has_values=True)
            self._outputs = [operand(y) for y in f(self._inputs)]
        self._own = [i for i, y in enumerate(self._outputs) if y.trace is self.trace]
        # Building them all now tells each wrapped function which of its outputs are used.
        self._columns = {i: self._outputs[i].sx for i in self._own}
        self._passes: dict[tuple[Mode, tuple[int, ...]], tuple[Executable, list[SXArray]]] = {}
        self._scalars = 0
        self.ys = self._scattered(self._values(), self._own, self._outputs)

    def _values(self) -> list[SXArray]:
        """The outputs that hold its symbols, as its caller sees them."""
        outputs = [self._outputs[i] for i in self._own]
        outer = self._outer(())
        if outer.trace is None or not outputs:
            return [constant(y.value) for y in outputs]
        if all(variable.parent for variable in self.trace.variables):
            return [traced(y.shape, y.dtype, y.value, y.sx, outer) for y in outputs]
        columns = self._substituted(Executable(self._variables, outputs, []), outputs, ())
        return [traced(y.shape, y.dtype, y.value, sx, outer) for y, sx in zip(outputs, columns, strict=True)]

    def pushforward(self, dxs: Arrays) -> Arrays:
        results = self._apply("forward", tuple(range(len(dxs))), dxs) if self._own else []
        return self._scattered(results, self._own, [None] * len(self._outputs))

    def pullback(self, dys: Arrays) -> Arrays:
        given = tuple([i for i in self._own if dys[i] is not None and self._outputs[i].dtype.kind == "f"])
        return self._apply("reverse", given, [dys[i] for i in given]) if given else [None] * len(self._xs)

    @staticmethod
    def _scattered(values: Arrays, indices: Sequence[int], others: Arrays) -> list[Array]:
        found = dict(zip(indices, values, strict=True))
        return [found.get(i, other) for i, other in enumerate(others)]

    @functools.cached_property
    def _variables(self) -> list[Any]:
        """Its own, and then those that `f` closed over."""
        return [variable for trace in self.trace.with_outer() for variable in trace.variables]

    def _outer(self, seeds: Sequence[SXArray]) -> Source:
        """What its results depend on, beside its own symbols."""
        around = [trace for trace in self.trace.with_outer() if not trace.is_closed]
        given = [operand(a) for a in (*self._xs, *seeds)]
        outer = join([*around, *[a.trace for a in given]])
        if outer and self.trace.callbacks:
            outer.callbacks.append(self.trace.callbacks)
        flags = [trace.is_differentiated for trace in around] + [a.is_differentiated for a in given]
        return Source(outer, any(flags))

    def _derivative(self, mode: Mode, given: tuple[int, ...]) -> tuple[Trace, list[SXArray]]:
        """Symbols for the `given` seeds, and one pass on them."""
        if haste := HASTE.get():
            haste.has_differentiated = True
        seeds = Source(trace := Trace(), False)
        sources = self._inputs if mode == "forward" else self._outputs
        columns = [symbol(seeds, sources[i]).sx for i in given]
        symbols = [s for variable in self.trace.variables for s in variable.symbols]
        owners = [i for i, variable in enumerate(self.trace.variables) for _ in variable.symbols]
        if mode == "forward":
            targets = [self._outputs[i] for i in self._own]
            arguments = [*self._columns.values()], symbols, [[columns[i] for i in owners]]
            (results,) = _primitive.reraising(ca.forward, *arguments)
        else:
            targets, results = self._inputs, [ca.SX.zeros(x.size, 1) for x in self._inputs]
            (parts,) = _primitive.reraising(ca.reverse, [self._columns[i] for i in given], symbols, [columns])
            for i, part in zip(owners, parts, strict=True):
                results[i] = ca.SX.binary(ca.OP_ADD, results[i], part)
        pairs = zip(targets, results, strict=True)
        return trace, [traced(a.shape, a.dtype, None, ca.densify(sx), seeds) for a, sx in pairs]

    def _apply(self, mode: Mode, given: tuple[int, ...], seeds: Arrays) -> Arrays:
        if (mode, given) not in self._passes:
            symbols, results = self._derivative(mode, given)
            callbacks = [trace.callbacks for trace in self.trace.with_outer() if trace.callbacks]
            executable = Executable([*self._variables, *symbols.variables], results, callbacks)
            self._passes[mode, given] = executable, results
        executable, results = self._passes[mode, given]
        seeds = [operand(seed) for seed in seeds]
        if any(seed.dtype.kind == "c" for seed in seeds):
            raise _limits.complex_input()
        point = [a.value for a in (*self._variables, *seeds)]
        values = [None] * len(results) if any(a is None for a in point) else executable(point)
        if (outer := self._outer(seeds)).trace is None:
            return [*map(constant, values)]
        parts = zip(results, values, self._substituted(executable, results, seeds), strict=True)
        return [traced(a.shape, a.dtype, value, sx, outer) for a, value, sx in parts]

    def _substituted(self, executable: Executable, results: Arrays, seeds: Sequence[SXArray]) -> list[Any]:
        """The columns of `results` at its caller's `xs` and `seeds`. CasADi reuses each scalar that stays the same."""
        self._scalars += executable.function.n_instructions()
        if self._scalars > _limits.MAX_PASSES:
            raise _limits.too_large(_limits.MAX_PASSES)
        given = {i: x.sx for i, x in enumerate(self._xs) if x.variable is None}
        given |= {i: seed.sx for i, seed in enumerate(seeds, len(self._variables))}
        arguments = [given.get(i, s) for s, i in zip(executable.symbols, executable.sources, strict=True)]
        (column,) = executable.function.call(arguments, True, False)
        return ca.vertsplit(column, np.cumsum([0, *[a.size for a in results]]).tolist())  # type: ignore[no-any-return]


def sparsity(f: Flat, xs: Arrays) -> tuple[Array, Array] | None:
    """Without values both operands of each `where` count. If `f` needs values, only its path at `xs` does."""
    with Trace() as unknown:
        try:
            run = Run(f, [symbol(Source(unknown, False), x) for x in xs])
        except errors.UntraceableError:
            run = Run(f, xs)
        if run.trace.callbacks:
            return None  # All that CasADi could say of a wrapped function is that it is dense.
        # What a pushforward's entries depend on among its seeds leaves out comparisons and other steps.
        seeds = Trace()
        tangents = run.pushforward([symbol(Source(seeds, False), x) for x in xs])
        columns = [
            constant(np.zeros(y.shape)) if dy is None else dy for y, dy in zip(run.ys, tangents, strict=True)
        ]
        pattern = ca.jacobian_sparsity(column_of(columns), ca.vcat([v.symbols[0] for v in seeds.variables]))
    rows, indices = pattern.get_triplet()
    return np.array(rows, int), np.array(indices, int)


_SCALARS = [ca.SX.sym(name) for name in ("x", "y", "seed")]
_NO_SLOPES = {name: ca.Function(name, _SCALARS, [ca.SX(0)]) for name in ("fwd1_stop", "adj1_stop")}
STOP = ca.Function("stop", _SCALARS[:1], _SCALARS[:1], {"never_inline": True, "cache": _NO_SLOPES})
"""The identity, with its derivatives given in advance. The option `is_diff_in` is ignored in forward mode."""


def stop_gradient(a: SXArray) -> SXArray:
    a = operand(a)
    if a.value is not None:
        return constant(a.value)
    if a.is_differentiated:
        a = derived(a.shape, a.dtype, None, lambda sx: STOP.map(sx.nnz())(sx.T).T, a)
        a.is_differentiated = False
    return a
