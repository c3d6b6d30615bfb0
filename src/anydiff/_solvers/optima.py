"""`minimize`, `minimize_scalar`, `least_squares`, `curve_fit` and their older forms."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

from anydiff._numpy.calls import callee
from anydiff._numpy.escapes import touch
from anydiff._numpy.trace import refuse
from anydiff._numpy.values import array, concrete, find, inexact
from anydiff._protocol.arrays import Spec
from anydiff._solvers.call import BOOLEAN, INTEGER, Call, as_tuple, reading, unknown, valued
from anydiff._solvers.equations import Optimum
from anydiff._solvers.problem import flat
from anydiff._solvers.roots import at_vector, includes
from anydiff._solvers.template import Static

_STATUS = {"success": BOOLEAN, "nfev": INTEGER}
_REST = "message status nit njev nhev maxcv jac grad hess hess_inv final_simplex direc optimality active_mask"
_IGNORE_BOUNDS = ("cg", "bfgs", "newton-cg", "dogleg", "trust-ncg", "trust-exact", "trust-krylov")
_LOSSES: dict[str, Callable[[Any], Any]] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * (np.sqrt(1 + z) - 1),
    "huber": lambda z: np.where(z <= 1, z, 2 * np.sqrt(np.maximum(z, 1)) - 1),
    "cauchy": np.log1p,
    "arctan": np.arctan,
}


def _optimum(call: Call, shape: tuple[int, ...], bounds: Any, key: Any, **others: Spec) -> tuple[Any, Any]:
    size = int(np.prod(shape))
    if call.is_abstract:
        call.sample(np.ones(size))
    sides = [inexact(side).reshape(-1) + np.zeros(size) for side in bounds]
    x, *rest = call.apply(Optimum, sides, reading(key, *others), [Spec(shape, "float64"), *others.values()])
    return x, dict(zip(others, rest, strict=True))


def _sides(bounds: Any) -> Any:
    return (bounds.lb, bounds.ub) if isinstance(bounds, optimize.Bounds) else bounds


def make_bounds(_: Any, given: dict[str, Any]) -> Any:
    """`Bounds.__init__`."""
    if find([given.get("lb"), given.get("ub")]) is None:
        return NotImplemented
    sides = [
        np.atleast_1d(inexact(given.get(name, limit))) for name, limit in (("lb", -np.inf), ("ub", np.inf))
    ]
    zeros, this = np.zeros(np.broadcast_shapes(*[side.shape for side in sides])), touch(given["self"])
    this.lb, this.ub = (side + zeros for side in sides)
    this.keep_feasible = np.broadcast_to(given.get("keep_feasible", False), zeros.shape).copy()
    return None


def _sides_of_pairs(bounds: Any) -> Any:
    if bounds is None or isinstance(bounds, optimize.Bounds):
        return _sides(bounds or (-np.inf, np.inf))
    return [
        [limit if pair[i] is None else pair[i] for pair in bounds]
        for i, limit in enumerate((-np.inf, np.inf))
    ]


def _at_optimum(call: Call, name: str, formula: Any) -> Any:
    return formula if call.is_abstract else valued(call.result[name], formula)


def minimize(solver: Any, given: dict[str, Any]) -> Any:
    if np.iterable(bounds := given.get("bounds")) and not hasattr(bounds, "__len__"):
        bounds = given["bounds"] = list(bounds)
    args, has_slope = as_tuple(given.get("args", ())), includes(given.get("jac"))
    objective = functools.partial(at_vector, given["fun"], args, Static((-1,)), has_slope)
    call = Call(solver, given, objective)
    if not call.is_traced:
        return NotImplemented
    constraints = given.get("constraints")
    if constraints is not None and (not hasattr(constraints, "__len__") or len(constraints)):
        hint = "Eliminate them, or give `implicit` the conditions of optimality with their multipliers."
        refuse(call.name, "has no derivative under constraints other than bounds", hint)
    is_bounded = str(given.get("method")).lower() not in _IGNORE_BOUNDS
    sides = _sides_of_pairs(bounds if is_bounded else None)
    x, status = _optimum(call, (array(given["x0"]).size,), sides, "x", **_STATUS)
    return call.fields(_REST, x=x, fun=_at_optimum(call, "fun", flat(call.callback.build()(x))[0]), **status)


def minimize_scalar(solver: Any, given: dict[str, Any]) -> Any:
    objective = functools.partial(
        at_vector, given["fun"], as_tuple(given.get("args", ())), Static(None), False
    )
    call = Call(solver, given, objective)
    if not call.is_traced:
        return NotImplemented
    bounds = given.get("bounds")
    x, status = _optimum(call, (), (-np.inf, np.inf) if bounds is None else bounds, "x", **_STATUS)
    value = flat(call.callback.build()(x.reshape(1)))[0]
    return call.fields(_REST, x=x, fun=_at_optimum(call, "fun", value), **status)


def older(solver: Any, given: dict[str, Any]) -> Any:
    """`fmin` and its kin, `fminbound`, `brent` and `golden`, which return the optimum alone."""
    shape = (array(given["x0"]).size,) if "x0" in given else ()
    f, args = next(iter(given.values())), as_tuple(given.get("args", ()))
    call = Call(solver, given, functools.partial(at_vector, f, args, Static(shape or None), False))
    if not call.is_traced:
        return NotImplemented
    if given.get("full_output") or given.get("retall"):
        refuse(call.name, "has no derivative of its full output", "Use `minimize` or `minimize_scalar`.")
    return _optimum(call, shape, (given.get("x1", -np.inf), given.get("x2", np.inf)), None)[0]


def _cost(residuals: Any, loss: Any, scale: Any, x: Any) -> Any:
    squares = (flat(residuals(x)) / scale) ** 2
    return 0.5 * scale**2 * np.sum(callee(loss)(squares)[0] if callable(loss) else _LOSSES[loss](squares))


def _costing(residuals: Any, given: dict[str, Any]) -> Any:
    return functools.partial(_cost, residuals, given.get("loss", "linear"), given.get("f_scale", 1.0))


def least_squares(solver: Any, given: dict[str, Any]) -> Any:
    f = functools.partial(given["fun"], **(given.get("kwargs") or {}))
    residuals = functools.partial(at_vector, f, tuple(given.get("args") or ()), Static((-1,)), False)
    call = Call(solver, given, _costing(residuals, given))
    if not call.is_traced:
        return NotImplemented
    sides = _sides(given.get("bounds", (-np.inf, np.inf)))
    x, status = _optimum(call, (array(given["x0"]).size,), sides, "x", **_STATUS)
    residuals, loss, scale = call.callback.build().args
    fun = flat(residuals(x))
    cost = _cost(lambda _: fun, loss, scale, x)
    fields = {name: _at_optimum(call, name, a) for name, a in (("fun", fun), ("cost", cost))}
    return call.fields(_REST, x=x, **fields, **status)


def leastsq(solver: Any, given: dict[str, Any]) -> Any:
    residuals = functools.partial(
        at_vector, given["func"], as_tuple(given.get("args", ())), Static((-1,)), False
    )
    call = Call(solver, given, _costing(residuals, {}))
    if not call.is_traced:
        return NotImplemented
    if given.get("full_output"):
        refuse(call.name, "has no derivative of its full output", "Use `least_squares`.")
    shape = (array(given["x0"]).size,)
    sides = [np.full(shape, -np.inf), np.full(shape, np.inf)]
    return tuple(call.apply(Optimum, sides, reading(0, 1), [Spec(shape, "float64"), INTEGER]))


def _misfit(f: Any, xdata: Any, ydata: Any, sigma: Any, omits: bool, x: Any) -> Any:
    """The residuals of `curve_fit`."""
    xdata = inexact(xdata) if isinstance(xdata, (list, tuple, np.ndarray)) else xdata
    ydata, sigma = inexact(ydata), inexact(1.0 if sigma is None else sigma)
    if omits:
        is_kept = ~np.isnan(concrete(inexact(xdata) + ydata)).reshape(-1, len(ydata)).any(axis=0)
        xdata, ydata = xdata[..., is_kept], ydata[is_kept]
        sigma = sigma[np.ix_(*[is_kept] * sigma.ndim)] if sigma.size > 1 else sigma
    residuals = flat(inexact(callee(f)(xdata, *x)) - ydata)
    if sigma.ndim == 2 and sigma.size > 1:
        return np.linalg.solve(np.linalg.cholesky(sigma), residuals)
    return residuals / sigma.reshape(-1)


def curve_fit(solver: Any, given: dict[str, Any]) -> Any:
    data = given["xdata"], given["ydata"], given.get("sigma"), given.get("nan_policy") == "omit"
    call = Call(solver, given, _costing(functools.partial(_misfit, given["f"], *data), given))
    if not call.is_traced:
        return NotImplemented
    more = call.result[2:] if given.get("full_output") else ()
    if given.get("p0") is not None:
        size = array(given["p0"]).size
    else:
        size = _positional(given["f"]) - 1 if call.is_abstract else len(call.result[0])
    if call.is_abstract:
        call.sample(np.ones(size))
    sides = [inexact(side) + np.zeros(size) for side in _sides(given.get("bounds", (-np.inf, np.inf)))]
    specs = [Spec((size,), "float64"), BOOLEAN, Spec((size, size), "float64")]
    x, _, covariance = call.apply(Optimum, sides, _read_fit, specs)
    return x, covariance + unknown(x, f"the covariance from {call.name}"), *more


def _read_fit(result: Any, _: str) -> list[Any]:
    return [result[0], True, result[1]]


def _positional(f: Any) -> int:
    parameters = inspect.signature(f).parameters.values()
    return sum(p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters)
