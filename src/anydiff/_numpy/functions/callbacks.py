"""Elementwise functions whose values SciPy computes, and whose slopes are formulas."""

from __future__ import annotations

import dataclasses
import importlib
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anydiff._numpy.functions.shared import holds
from anydiff._numpy.proxy import Proxy
from anydiff._numpy.trace import Trace, refuse
from anydiff._numpy.values import array, elementwise, inexact, lift, trace_of
from anydiff._protocol.arrays import Array, Arrays, Spec
from anydiff._protocol.framework import NUMPY, Framework
from anydiff._protocol.rule import Indices, Rule
from anydiff._values.arrays import convert, leading, spec_of
from anydiff._values.observations import observing
from anydiff.errors import UntraceableError

MODULE = "scipy.special"


class _SciPy:
    """Imports SciPy on first use. Its ufuncs take proxies, and lead back to the table."""

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module(MODULE), name)


sp: Any = _SciPy()


class Special:
    """The function of SciPy with this name, or the framework's own if it has one.

    Each of `slopes` is `(y, *arguments) -> derivative`, or `None` for an argument that must be a constant.
    It is NumPy code, which is traced in its turn for higher derivatives, and holds for complex arguments too.
    """

    def __init__(self, name: str, *slopes: Any, is_analytic: bool = True, module: str = MODULE) -> None:
        self._name, self._module, self._is_analytic = name, module, is_analytic
        self.title, self.slopes = f"{module}.{name}", slopes

    def __call__(self, *args: Any) -> Any:
        arrays = [inexact(a) if slope else array(a) for a, slope in zip(args, self.slopes, strict=True)]
        trace = trace_of(arrays)
        if trace is None:
            return self.plain(*arrays)
        if any(a.dtype.kind == "c" for a in arrays):
            if not self._is_analytic:
                refuse(f"{self.title} of a complex number")
        elif len(arrays) == 1 and trace.recording:
            return elementwise(
                trace, trace.recording.special(self, self.title), arrays, [arrays[0].dtype], True
            )
        elif len(arrays) == 1 and (own := getattr(trace.framework.special(), self._name, None)):
            return elementwise(trace, own, arrays, [arrays[0].dtype], True)
        return self._by_scipy(trace, arrays)

    def plain(self, *args: Any) -> Any:
        return operator.attrgetter(self._name)(importlib.import_module(self._module))(*args)

    def _by_scipy(self, trace: Trace, arrays: list[Any]) -> Any:
        arrays = [a if slope else self._constant(a) for a, slope in zip(arrays, self.slopes, strict=True)]
        if trace_of(arrays) is None:
            return self.plain(*arrays)
        dtype = np.result_type(*[a.dtype for a, slope in zip(arrays, self.slopes, strict=True) if slope])
        places = [i for i, a in enumerate(arrays) if self.slopes[i] and type(a) is Proxy]
        constants = {i: lift(trace, a) for i, a in enumerate(arrays) if i not in places}

        def apply(*varying: Array) -> Array:
            shape = np.broadcast_shapes(*[tuple(a.shape) for a in (*arrays, *varying)])
            # The constants stay small, but get every axis, so that a batch can go in front of any argument.
            padded = {
                i: trace.xp.reshape(a, (1,) * (len(shape) - a.ndim) + tuple(a.shape))
                for i, a in constants.items()
            }
            spread = {i: trace.xp.broadcast_to(a, shape) for i, a in zip(places, varying, strict=True)}
            xs = [a for _, a in sorted((padded | spread).items())]
            output = Spec(shape, trace.available(dtype))
            rule = _SpecialRule(self, tuple(map(spec_of, xs)), output, tuple(constants))
            return trace.framework.primitive(rule, xs)[0]

        # As a step like any other, so that it is taken again if some of its entries are thrown away.
        return elementwise(trace, apply, [arrays[i] for i in places], [dtype] * len(places), True)

    def _constant(self, a: Any) -> Any:
        """While compiling, a constant looks like any other value. Then the rule refuses one that is not."""
        if type(a) is not Proxy or a.is_abstract:
            return a
        return array(a.leave(f"a parameter of {self.title}"))


@dataclasses.dataclass(frozen=True)
class _SpecialRule(Rule):
    """One call of a `Special`. It compares by value, so that each turn of a loop is the same operation."""

    function: Special
    inputs: tuple[Spec, ...]
    output: Spec
    constants: Indices
    """The arguments that have no derivative, though `torch.func` wraps them like the others."""
    reads_outputs = True
    is_pure = True

    def outputs(self) -> Sequence[Spec]:
        return [self.output]

    def evaluate(self, xs: Arrays, active: Indices = ()) -> Arrays:
        return [np.asarray(self.function.plain(*[convert(x, NUMPY) for x in xs]), self.output.dtype)]

    def evaluate_many(self, xs: Arrays, batched: Indices, count: int) -> Arrays:
        return self.evaluate(xs)

    def pushforward(self, host: Framework, xs: Arrays, ys: Arrays, dxs: Arrays) -> Arrays:
        given = {i: dx for i, dx in enumerate(dxs) if dx is not None}

        def tangent(y: Array, *xs: Array) -> Array:
            terms = [self._slope(host, i, y, xs) * dx for i, dx in given.items()]
            return sum(terms[1:], terms[0]) if terms else None

        if nested := getattr(host.special(), "in_pushforward", None):
            return [nested(tangent, *ys, *xs)]
        return [tangent(*ys, *xs)]

    def pullback(self, host: Framework, xs: Arrays, ys: Arrays, dys: Arrays, wanted: Indices) -> Arrays:
        dxs: list[Array | None] = [None] * len(xs)
        for i in () if dys[0] is None else wanted:
            dxs[i] = self._slope(host, i, ys[0], xs, conjugate=True) * dys[0]
        return dxs

    def _slope(self, host: Framework, i: int, y: Array, xs: Arrays, conjugate: bool = False) -> Array:
        """The derivative in argument `i`: by NumPy, unless the host is to differentiate or compile it."""
        if (formula := self.function.slopes[i]) is None:
            raise UntraceableError(
                f"{self.function.title} has no derivative in its argument {i + 1}.",
                "Keep it constant, or wrap the call: anydiff.DifferentiateWith(g, anydiff.FiniteDiff()).",
            )
        with observing(None), np.errstate(all="ignore"):  # The formula's branches are not those of `f`.
            trace = Trace(leading([y, *xs]))

            def seen(a: Array, is_constant: bool = False) -> Any:
                value = trace.peek(a) if is_constant or not host.is_traced(a) else None
                return Proxy(trace, a) if value is None else value

            slope = formula(seen(y), *[seen(x, j in self.constants) for j, x in enumerate(xs)])
            slope = np.conj(slope) if conjugate and self.output.is_complex else slope
            return lift(trace, array(slope), np.dtype(self.output.dtype))


def own_while(
    name: str, is_accurate: Callable[[Any], Any], formula: Callable[[Any], Any]
) -> Callable[[Any], Any]:
    """The framework's own function, which is quicker, while its slopes are known to be accurate; else `formula`."""

    def function(x: Any) -> Any:
        own = getattr(x.tracing.framework.special(), name, None) if type(x) is Proxy else None
        if own and x.dtype.kind == "f" and holds(is_accurate(x)):
            return elementwise(x.tracing, own, [x], [x.dtype], True)
        return formula(x)

    return function


def horner(coefficients: Sequence[float], x: Any) -> Any:
    """The polynomial with these coefficients, from the constant term up, at the precision of `x`."""
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total
