"""Elementwise functions whose values SciPy computes, and whose slopes are formulas."""

from __future__ import annotations

import functools
import importlib
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anydiff._numpy.functions.shared import holds
from anydiff._numpy.proxy import Proxy
from anydiff._numpy.trace import Trace, refuse
from anydiff._numpy.values import array, elementwise, inexact, lift, trace_of
from anydiff._protocol import upward
from anydiff._values.observations import observing

MODULE = "scipy.special"


class _SciPy:
    """Imports SciPy on first use. Its ufuncs take proxies, and lead back to the table."""

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module(MODULE), name)


sp: Any = _SciPy()


def call_wrapped(wrapper: Callable[..., Any], *args: Any) -> Any:
    """Call one of our own wrapped functions.

    Unlike a user's, its rule is the derivative of its values, so it does not excuse `f` from being checked.
    """
    with observing(None):
        return Proxy.handle("native", wrapper)(*args)


class Special:
    """The function of `scipy.special` with this name, or the framework's own if it has one.

    Each of `slopes` is `(y, *arguments) -> derivative`, or `None` for an argument that must be a constant.
    It is NumPy code, which is traced in its turn for higher derivatives, and holds for complex arguments too.
    """

    def __init__(self, name: str, *slopes: Any, is_analytic: bool = True) -> None:
        self._name, self._slopes, self._is_analytic = name, slopes, is_analytic

    def __call__(self, *args: Any) -> Any:
        arrays = [
            array(a) if slope is None else inexact(a) for a, slope in zip(args, self._slopes, strict=True)
        ]
        trace = trace_of(arrays)
        if trace is None:
            return self._plain(*arrays)
        if any(a.dtype.kind == "c" for a in arrays):
            if not self._is_analytic:
                refuse(f"{MODULE}.{self._name} of a complex number")
        elif len(arrays) == 1 and (own := getattr(trace.framework.special(), self._name, None)):
            return elementwise(trace, own, arrays, [arrays[0].dtype], True)
        return self._by_scipy(trace, arrays)

    def _by_scipy(self, trace: Trace, arrays: list[Any]) -> Any:
        """The wrapper gets the arguments that it differentiates as one tuple, and the others as another."""
        arrays = [a if slope else self._constant(a) for a, slope in zip(arrays, self._slopes, strict=True)]
        if trace_of(arrays) is None:
            return self._plain(*arrays)
        places = [i for i, a in enumerate(arrays) if self._slopes[i] and type(a) is Proxy]
        places = places or [next(i for i, slope in enumerate(self._slopes) if slope)]
        constant = tuple(None if i in places else a for i, a in enumerate(arrays))

        def apply(*natives: Any) -> Any:
            shape = np.broadcast_shapes(*[tuple(a.shape) for a in (*arrays, *natives)])
            spread = {
                i: Proxy(trace, trace.xp.broadcast_to(a, shape)) for i, a in zip(places, natives, strict=True)
            }
            varying = tuple(map(spread.get, range(len(arrays))))
            return lift(trace, call_wrapped(self._wrapper, varying, constant))

        # As a step like any other, so that it is taken again if some of its entries are thrown away.
        return elementwise(trace, apply, [arrays[i] for i in places], [None] * len(places), True)

    def _constant(self, a: Any) -> Any:
        """While compiling, a constant looks like any other value. Then the wrapper refuses one that is not."""
        return (
            a
            if type(a) is not Proxy or a.is_abstract
            else array(a.leave(f"a parameter of {MODULE}.{self._name}"))
        )

    def _plain(self, *args: Any) -> Any:
        return operator.attrgetter(self._name)(sp)(*args)

    @functools.cached_property
    def _wrapper(self) -> Any:
        """One for all calls, so that each turn of a loop is the same operation."""

        def value(varying: Any, constant: Any) -> Any:
            return np.asarray(self._plain(*_merged(varying, constant)), _like(varying).dtype)

        value.__name__ = value.__qualname__ = f"{MODULE}.{self._name}"
        wrapper = upward.custom_rule(value, output_like=lambda varying, constant: _like(varying))
        wrapper.def_pushforward(self._pushforward)
        wrapper.def_pullback(self._pullback)
        return wrapper

    def _partials(self, varying: Any, y: Any, constant: Any) -> list[Any]:
        args = _merged(varying, constant)
        with np.errstate(all="ignore"):
            return [
                None if a is None else slope(y, *args) for a, slope in zip(varying, self._slopes, strict=True)
            ]

    def _pushforward(self, varying: Any, y: Any, tangents: Any, constant: Any) -> Any:
        pairs = zip(self._partials(varying, y, constant), tangents, strict=True)
        return sum(partial * tangent for partial, tangent in pairs if partial is not None)

    def _pullback(self, varying: Any, y: Any, dy: Any, constant: Any) -> Any:
        return tuple(
            None if partial is None else np.conj(partial) * dy
            for partial in self._partials(varying, y, constant)
        )


def _merged(varying: Any, constant: Any) -> list[Any]:
    return [b if a is None else a for a, b in zip(varying, constant, strict=True)]


def _like(varying: Any) -> Any:
    return next(a for a in varying if a is not None)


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
