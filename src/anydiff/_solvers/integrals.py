"""`quad` and its kin. The derivative of an integral is the integral of the derivative, and the flux at its limits."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate

from anydiff._calls.operators import value_and_jacobian
from anydiff._numpy.calls import callee
from anydiff._numpy.proxy import Proxy
from anydiff._numpy.trace import refuse, running
from anydiff._numpy.values import array, concrete, find
from anydiff._protocol.arrays import Spec
from anydiff._protocol.retries import outcome
from anydiff._solvers import quadrature
from anydiff._solvers.call import FLOAT, Call, as_tuple, reading
from anydiff._solvers.derived import Derived
from anydiff._solvers.problem import Problem, failure, flat
from anydiff._solvers.template import Captured

_PASSED_ON = ("epsrel", "limit", "points", "weight", "wvar", "maxp1", "limlst")
_MOST_SEPARATE = 32
"""Up to this many integrands go to `quad` one by one. Unlike `quad_vec`, it extrapolates towards a singularity."""


def quad(solver: Any, given: dict[str, Any]) -> Any:
    f, args = given["func"], as_tuple(given.get("args", ()))
    call = Call(solver, given, functools.partial(_called, f, args))
    if not call.is_traced:
        return NotImplemented
    if given.get("complex_func"):
        parts = [
            {**given, "func": functools.partial(_part, part, f), "complex_func": False} for part in _PARTS
        ]
        real, imaginary = (callee(solver)(**part) for part in parts)
        more = call.result[2:] if given.get("full_output") else ()
        return real[0] + 1j * imaginary[0], real[1] + 1j * imaginary[1], *more
    moving = [given["a"], given["b"], given.get("wvar")]
    if given.get("weight") and (found := find(moving)) is not None and found.is_traced:
        hint = "Multiply the integrand by the weight instead."
        refuse(call.name, "has no derivative in `wvar`, or in the limits beside a `weight`", hint)
    return _integral(call, given["a"], given["b"], given.get("full_output"))


def quad_vec(solver: Any, given: dict[str, Any]) -> Any:
    call = Call(solver, given, functools.partial(_called, given["f"], as_tuple(given.get("args", ()))))
    if not call.is_traced:
        return NotImplemented
    sample = call.sample(0.5) if call.is_abstract else call.result[0]
    if isinstance(sample, Exception):
        call.needs_values("has a result whose shape is not known")
    if np.iscomplexobj(sample):
        real, imaginary = (
            callee(solver)(**{**given, "f": functools.partial(_part, p, given["f"])}) for p in _PARTS
        )
        return real[0] + 1j * imaginary[0], *(real[1:] if call.is_abstract else call.result[1:])
    more = call.result[2:] if given.get("full_output") else ()
    specs = [Spec(np.shape(sample), "float64"), FLOAT]
    return *call.apply(_Integral, [given["a"], given["b"]], reading(0, 1), specs), *more


def nquad(solver: Any, given: dict[str, Any]) -> Any:
    ranges, options = list(given["ranges"]), given.get("opts") or {}
    options = [options] * len(ranges) if isinstance(options, dict) else list(options)
    return _nested(solver, given, given["func"], ranges, options)


def dblquad(solver: Any, given: dict[str, Any]) -> Any:
    """`tplquad` too."""
    ranges: list[Any] = [
        functools.partial(_limits, given["gfun"], given["hfun"], 1),
        (given["a"], given["b"]),
    ]
    if "qfun" in given:
        ranges.insert(0, functools.partial(_limits, given["qfun"], given["rfun"], 2))
    options = {name: given[name] for name in ("epsabs", "epsrel") if name in given}
    return _nested(solver, given, given["func"], ranges, [options] * len(ranges))


def _limits(lower: Any, upper: Any, count: int, *outer: Any) -> list[Any]:
    """They take the outer variables with the outermost first."""
    return [callee(limit)(*outer[:count][::-1]) if callable(limit) else limit for limit in (lower, upper)]


def _nested(solver: Any, given: dict[str, Any], f: Any, ranges: list[Any], options: list[Any]) -> Any:
    """The outermost integral, of an integrand that calls `quad` in its turn."""
    args = tuple(given.get("args") or ())
    integrand = functools.partial(_inner, f, ranges[:-1], options[:-1])
    call = Call(solver, given, functools.partial(_called, integrand, args))
    if not call.is_traced:
        return NotImplemented
    own = _at(options[-1], args)
    if own.get("weight") or own.get("points") is not None:  # Only `quad`'s own rule reads these.
        value, error = _quad(integrand, ranges[-1], own, args)
        return (value, error) if call.is_abstract else (value, *call.result[1:])
    a, b = _at(ranges[-1], args)
    return _integral(call, a, b, given.get("full_output"))


def _inner(f: Any, ranges: list[Any], options: list[Any], *outer: Any) -> Any:
    if not ranges:
        return callee(f)(*outer)
    integrand = functools.partial(_inner, f, ranges[:-1], options[:-1])
    return _quad(integrand, ranges[-1], _at(options[-1], outer), outer)[0]


def _quad(integrand: Any, limits: Any, options: dict[str, Any], outer: tuple[Any, ...]) -> Any:
    a, b = _at(limits, outer)
    if options.get("points") is not None:
        options = {**options, "points": [t for t in options["points"] if a <= t <= b]}
    return callee(integrate.quad)(integrand, a, b, outer, **options)


def _at(setting: Any, outer: tuple[Any, ...]) -> Any:
    return callee(setting)(*outer) if callable(setting) else setting


def _integral(call: Call, a: Any, b: Any, has_more: Any) -> Any:
    more = call.result[2:] if has_more else ()
    if call.is_abstract:
        call.sample(0.5)
    value, error = call.apply(_Integral, [a, b], reading(0, 1), [FLOAT, FLOAT])
    return value.item(), error, *more


_PARTS = (np.real, np.imag)


def _part(part: Any, f: Any, *args: Any) -> Any:
    return part(callee(f)(*args))


def _called(f: Any, args: tuple[Any, ...], t: Any) -> Any:
    return callee(f)(t, *args)


class _Integral(Problem):
    def jacobian(self) -> Any:
        columns = [self._flux(i)[:, None] for i in self.moving]
        inside = [self._inside()] if self.callback.active else []
        return np.concatenate([*columns, *inside], axis=1) if columns else inside[0]

    def _flux(self, i: int) -> Any:
        limit, other = self.operands[i], concrete(self.operands[1 - i])
        if not math.isfinite(here := concrete(limit)):
            return np.zeros(self.y.size)
        # From just inside, since the integrand may jump right there.
        inside = limit + (np.nextafter(here, other) - here)
        return (2 * i - 1) * flat(self.callback.build()(inside.item()))

    def _inside(self) -> Any:
        options = self.given(*_PASSED_ON)
        p, (a, b) = self.callback.p, self.operands
        if not self.is_traced and "weight" not in options:
            sums = self.derived(value_and_jacobian, quadrature.sums)
            found = outcome(quadrature.slopes, sums, p, float(a), float(b), self.y.ravel(), options)
            if isinstance(found, np.ndarray):
                return found
        integrand = functools.partial(_slopes, self.derived(value_and_jacobian, _integrand), p)
        return _integrals(integrand, a, b, self.where, options).reshape(self.y.size, -1)[:, 1:]

    def precisely(self, *point: Any) -> Any:
        if self.options.get("weight"):
            return None
        f, limits = self.callback.at(point[2]), map(float, point[:2])
        return integrate.quad_vec(lambda t: flat(f(t)), *limits, epsrel=1e-7, limit=200)[0]


def _integrand(callback: Captured, p: Any, t: Any) -> Any:
    return flat(callback.at(p)(t))


def _slopes(linearized: Derived, p: Any, t: Any) -> Any:
    """The value is integrated too, to tell whether its integral exists."""
    value, matrix = linearized(p, t)
    return np.concatenate([array(value)[:, None], matrix], axis=1).reshape(-1)


def _integrals(f: Callable[..., Any], a: Any, b: Any, where: str, options: dict[str, Any]) -> Any:
    """The integral of a vector, to the same relative accuracy in each entry, with its own derivative if traced."""
    if running.trace is None:
        return _separately(f, a, b, where, **options)
    call = Call(_separately, {"f": f, "a": a, "b": b, "where": where, **options}, f, where)
    if not any(type(x) is Proxy for x in (a, b, *call.callback.values)):
        return call.result
    return call.apply(_Integral, [a, b], reading(None), [])[0]


def _separately(f: Callable[..., Any], a: Any, b: Any, where: str, **options: Any) -> Any:
    a, b, f = float(a), float(b), functools.cache(f)
    tolerance = options.pop("epsrel", 1.49e-8) or 1e-12
    options["limit"] = max(options.get("limit", 0), 200)
    size = len(f(quadrature.inside(a, b)))
    if size > _MOST_SEPARATE and "weight" not in options:
        values, error = integrate.quad_vec(f, a, b, epsrel=tolerance, points=options.get("points"), limit=500)
        if error <= 1e-4 * np.linalg.norm(values):
            return values
    # An oscillating weight on an infinite range has an absolute tolerance only.
    floor = 1.49e-8 if options.get("weight") in ("cos", "sin") and math.isinf(b - a) else 0.0
    values = np.zeros(size)
    for j in range(size):
        found = integrate.quad(lambda t, j=j: f(t)[j], a, b, (), True, floor, tolerance, **options)
        values[j], error, complaint = found[0], found[1], str(found[3:4])
        is_rough = complaint != "()" and not error <= 1e-4 * abs(values[j]) + 1e-8
        if is_rough or ("divergent" in complaint and abs(values[j]) > 1e-8) or not math.isfinite(values[j]):
            remedy = "Check that it exists. Name its singular points in `points`, or substitute them away."
            raise failure(where, "has an integral, or a derivative of one, that does not converge", remedy)
        floor = floor or 1e-14 * abs(values[0])
    return values
