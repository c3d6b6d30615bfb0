"""`minimize`."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import optimize

from anydiff._protocol.arrays import Array
from anydiff._protocol.registry import BackendSpec
from anydiff.scipy._bounds import Box, from_pairs
from anydiff.scipy._constraints import SINGLE, complete, mix_sparse_and_dense
from anydiff.scipy._forms import Function
from anydiff.scipy._objective import Objective
from anydiff.scipy._problem import AUTO, Problem, as_tuple
from anydiff.scipy._space import Space
from anydiff.scipy._start import space_of_guess

_STAY_IN_BOUNDS = ("l-bfgs-b", "tnc", "slsqp")


def minimize(
    fun: Function,
    x0: Any,
    args: Any = (),
    method: Any = None,
    jac: Any = None,
    hess: Any = None,
    hessp: Any = None,
    bounds: Any = None,
    constraints: Any = (),
    tol: float | None = None,
    callback: Function | None = None,
    options: dict[str, Any] | None = None,
    *,
    backend: BackendSpec = AUTO,
) -> optimize.OptimizeResult:
    """`scipy.optimize.minimize`, given every derivative that the method uses and that you do not pass.

    `x0` may be a tree. Then `fun`, the constraints and `callback` get trees, and `x` and the gradient in the
    result are trees; `bounds`, linear constraints and matrices are in the order of `ravel`.

    >>> import anydiff as ad
    >>> f = lambda p: (p["a"] - 1) ** 2 + (p["b"] + 2) ** 2
    >>> found = ad.scipy.minimize(f, {"a": 0.0, "b": 0.0}, backend=ad.Autograd())
    >>> {name: round(float(value), 6) for name, value in found.x.items()}
    {'a': 1.0, 'b': -2.0}
    """
    args, settings = as_tuple(args), options or {}
    bounds = list(bounds) if isinstance(bounds, Iterator) else bounds  # We read them before SciPy does.
    listed = (
        [constraints] if isinstance(constraints, SINGLE) else [*(() if constraints is None else constraints)]
    )
    if method is None:
        method = "SLSQP" if listed else "BFGS" if bounds is None else "L-BFGS-B"
    name = "custom" if callable(method) else method.lower()

    space = space_of_guess(x0, fun, args)
    problem = Problem(fun, backend, space)
    problem.box = _never_left(bounds, name, space.example.size)
    start = problem.box.clip(space.example) if problem.box else space.example
    step = settings.get("eps", settings.get("finite_diff_rel_step"))
    objective = Objective(problem, name, jac, hess, hessp)
    objective.complete(start, args, step)
    if listed:
        listed = [complete(given, name, problem, start, step) for given in listed]
        # SciPy hands a method of the user's own the constraints in the form in which they came.
        constraints = listed[0] if name == "custom" and isinstance(constraints, SINGLE) else listed
    if name == "trust-constr" and "sparse_jacobian" not in settings and mix_sparse_and_dense(listed, start):
        options = {**settings, "sparse_jacobian": True}
    problem.notice.give()

    # SciPy keeps a vector of float32 as it is, which would spoil our derivatives.
    keeps_guess = space.is_flat and objective.functions["jac"] is jac
    result = optimize.minimize(
        x0=x0 if keeps_guess else space.example.copy(),
        args=args,
        method=method,
        bounds=bounds,
        constraints=constraints,
        tol=tol,
        callback=callback if space.is_flat or callback is None else _with_trees(callback, space),
        options=options,
        **{name: given for name, given in objective.functions.items() if given is not None},
    )
    return result if space.is_flat else _as_trees(result, space)


def _never_left(bounds: Any, method: str, size: int) -> Box | None:
    """Those of the bounds that `method` never evaluates a function outside of."""
    box = from_pairs(bounds, size)
    if box is None or method in _STAY_IN_BOUNDS:
        return box
    kept = getattr(bounds, "keep_feasible", False)
    return box.only(kept) if method == "trust-constr" and np.any(kept) else None


def _as_trees(result: Any, space: Space) -> Any:
    result = optimize.OptimizeResult(result)
    result["x"] = space.point(result["x"])
    # In the result of trust-constr, `jac` is the list of the constraints' Jacobians.
    for key in ("grad", "lagrangian_grad") if "grad" in result else ("jac",):
        if isinstance(result.get(key), np.ndarray) and result[key].shape == space.example.shape:
            result[key] = space.tangent(result[key])
    if "allvecs" in result:
        result["allvecs"] = list(map(space.point, result["allvecs"]))
    return result


def _with_trees(callback: Function, space: Space) -> Function:
    """SciPy tells the two kinds of callback apart by the name of the parameter."""

    def with_result(intermediate_result: Any) -> Any:
        return callback(intermediate_result=_as_trees(intermediate_result, space))

    def with_point(x: Array, *states: Any) -> Any:
        return callback(space.point(x), *(_as_trees(state, space) for state in states))

    try:
        names = set(inspect.signature(callback).parameters)
    except (TypeError, ValueError):
        names = set()
    return with_result if names == {"intermediate_result"} else with_point
