"""`minimize`."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
from scipy import optimize

from anydiff._calls import operators
from anydiff._protocol.arrays import Array
from anydiff._protocol.registry import BackendSpec
from anydiff.scipy import _forms as forms
from anydiff.scipy._constraints import complete, mix_sparse_and_dense
from anydiff.scipy._forms import Function
from anydiff.scipy._problem import AUTO, Problem, as_tuple
from anydiff.scipy._space import Space, vector

_FLOAT = np.dtype(float)
_ALWAYS_BOTH = ("cg", "bfgs", "l-bfgs-b", "tnc", "newton-cg")
"""Their line searches want the gradient with every value."""
_STAY_IN_BOUNDS = ("l-bfgs-b", "tnc", "slsqp")
_DENSE_HESSIAN = ("dogleg", "trust-exact")
_SPARSE_HESSIAN = ("newton-cg", "trust-constr")
_HESSIAN = (*_DENSE_HESSIAN, *_SPARSE_HESSIAN, "trust-ncg", "trust-krylov", "custom")
_GRADIENT = (*_ALWAYS_BOTH, "slsqp", *_HESSIAN)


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
    space, args = Space.of_guess(x0), as_tuple(args)
    if method is None:
        method = "SLSQP" if constraints else "BFGS" if bounds is None else "L-BFGS-B"
    name = "custom" if callable(method) else method.lower()
    problem = Problem(forms.around(forms.value_alone, fun) if jac is True else fun, backend, space, args)
    constraints = complete(constraints, name, problem.backend, space)
    start = space.example
    if name in _STAY_IN_BOUNDS and (box := _box(bounds, start.size)):
        problem.stay_within(*box)
        start = np.clip(start, *box)
    functions = _first_order(problem, name, fun, jac, start)
    if hess is None and hessp is None and name in _HESSIAN:
        functions |= _second_order(problem, name, start)
    else:
        functions["hess"] = space.on_vectors(hess, args) if _is_function(hess) else hess
        functions["hessp"] = hessp and (lambda x, p: vector(hessp(space.point(x), space.tangent(p), *args)))
    if name == "trust-constr" and mix_sparse_and_dense(constraints, start):
        options = {"sparse_jacobian": True, **(options or {})}
    result = optimize.minimize(
        x0=start.copy(),
        method=method,
        bounds=bounds,
        constraints=constraints,
        tol=tol,
        callback=callback if space.is_flat or callback is None else _with_trees(callback, space),
        options=options,
        **functions,
    )
    return result if space.is_flat else _as_trees(result, space)


def _is_function(hess: Any) -> bool:
    return callable(hess) and not isinstance(hess, optimize.HessianUpdateStrategy)


def _box(bounds: Any, size: int) -> tuple[Array, Array] | None:
    """`None` if there are no bounds, or SciPy will refuse them."""
    try:
        if isinstance(bounds, optimize.Bounds):
            lower, upper = bounds.lb, bounds.ub
        else:
            lower = [-np.inf if low is None else low for low, _ in bounds]
            upper = [np.inf if high is None else high for _, high in bounds]
        lower, upper = (np.broadcast_to(np.ravel(side).astype(float), size) for side in (lower, upper))
    except (TypeError, ValueError):
        return None
    return (lower, upper) if (lower <= upper).all() else None


class _Together:
    """The value and the gradient from one run, for a solver that asks for them one after the other."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._is_flat = problem, problem.space.is_flat
        self._both: Function = self._unsettled
        self._key: bytes | None = None
        self._y, self._dx = np.nan, np.zeros(0)

    def _unsettled(self, x: Array) -> Any:
        result = self._problem.apply(operators.value_and_gradient, x)
        self._both = self._problem.direct(operators.value_and_gradient) or self._both
        return result

    def value(self, x: Array) -> float:
        if (key := x.tobytes()) != self._key:
            y, dx = self._both(x if x.dtype is _FLOAT else np.asarray(x, float))
            self._y = float(y) if isinstance(y, float) else vector(y).item()
            self._key, self._dx = key, dx if self._is_flat else vector(dx)
        return self._y

    def gradient(self, x: Array) -> Array:
        if x.tobytes() != self._key:
            self.value(x)
        return self._dx.copy()


def _first_order(problem: Problem, name: str, fun: Function, jac: Any, start: Array) -> dict[str, Any]:
    space, args = problem.space, problem.args

    def value(x: Array) -> Any:
        y = problem.value(x)
        return y.item() if y.size == 1 else y

    def pair(x: Array) -> tuple[Array, Array]:
        y, dx = fun(space.point(x), *args)
        return vector(y), vector(dx)

    if jac is True:
        return {"fun": pair, "jac": True}
    if callable(jac):
        return {"fun": value, "jac": lambda x: vector(jac(space.point(x), *args))}
    if jac or name not in _GRADIENT:
        return {"fun": value, "jac": jac}
    together = _Together(problem)
    together.value(start)
    # Differences make a gradient cost many values, so a point that may be rejected gets the value alone.
    shares = name in _ALWAYS_BOTH or problem.backend.first_order().exact
    return {"fun": together.value if shares else value, "jac": together.gradient}


def _second_order(problem: Problem, name: str, start: Array) -> dict[str, Any]:
    if name == "custom":
        return {"hess": problem.hessian, "hessp": problem.hvp}
    if problem.is_sparse and name in _SPARSE_HESSIAN:
        return {"hess": problem.hessian}
    if problem.is_sparse and name not in _DENSE_HESSIAN:
        return {"hessp": _products_with_last(problem)}
    if not problem.has_run:
        problem.apply(operators.value_and_gradient, start)
    # By differences, a few products cost as much as the whole matrix, and are not quite linear.
    if name in _DENSE_HESSIAN or not problem.backend.second_order()[1].exact:
        return {"hess": lambda x: problem.hessian(x, dense=True)}
    return {"hessp": problem.hvp}


def _products_with_last(problem: Problem) -> Function:
    """`hessp` from one sparse Hessian for each point, for the methods that cannot take the matrix itself."""
    last: dict[bytes, Any] = {}

    def hessp(x: Array, p: Array) -> Array:
        if (key := x.tobytes()) not in last:
            last.clear()
            last[key] = problem.hessian(x)
        return last[key] @ p

    return hessp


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
