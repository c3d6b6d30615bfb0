"""Nonlinear constraints with their derivatives, in the form that each method of `minimize` takes."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import optimize, sparse

from anydiff._protocol import registry
from anydiff._protocol.arrays import Array
from anydiff._protocol.backend import Backend
from anydiff._protocol.registry import BackendSpec
from anydiff.scipy import _forms as forms
from anydiff.scipy._forms import Function
from anydiff.scipy._problem import AUTO, Problem, without_pattern
from anydiff.scipy._space import Space


class _Derivatives:
    """The callables of one constraint. Without a `space`, the first point that it is asked about sets one."""

    def __init__(
        self, c: Function, backend: Backend, space: Space | None = None, args: Sequence[Any] = ()
    ) -> None:
        self.c, self.backend, self._space, self._args = c, backend, space, args
        self._problems: dict[int, Problem] = {}
        self._lagrangians: dict[int, Problem] = {}

    def _problem(self, x: Array) -> Problem:
        if (size := np.size(x)) not in self._problems:
            self._problems[size] = Problem(self.c, self.backend, self._space or Space.of_guess(x), self._args)
        return self._problems[size]

    def fun(self, x: Array) -> Array:
        return self._problem(x).value(x)

    def jac(self, x: Array) -> Any:
        return self._problem(x).jacobian(x)

    def dense_jac(self, x: Array) -> Array:
        return self._problem(x).jacobian(x, dense=True)

    def hess(self, x: Array, v: Array) -> Any:
        v = np.asarray(v, float)
        if (size := np.size(x)) not in self._lagrangians:
            problem = self._problem(x)
            if not problem.has_run:
                problem.jacobian(x)
            f, backend = forms.around(forms.lagrangian, self.c), without_pattern(problem.backend)
            self._lagrangians[size] = Problem(f, backend, problem.space, self._args, quiet=True)
            if problem.is_sparse:
                # The solver starts with multipliers of zero, at which the pattern would be found empty.
                self._lagrangians[size].hessian(x, np.random.default_rng(0).uniform(1, 2, v.shape))
        return self._lagrangians[size].hessian(x, v)


def constraint(
    c: Function, lb: Any, ub: Any, backend: BackendSpec = AUTO, *, keep_feasible: Any = False
) -> optimize.NonlinearConstraint:
    """`lb <= c(x) <= ub` as a `NonlinearConstraint` with its Jacobian and the Hessian of `v @ c(x)`.

    Both are sparse if `backend` is `Sparse`. A pattern given to it is that of the Jacobian.

    >>> import anydiff as ad, numpy as np
    >>> circle = ad.scipy.constraint(lambda x: x @ x, 1, 1, backend=ad.Autograd())
    >>> circle.jac(np.array([1.0, 2.0]))
    array([[2., 4.]])
    """
    own = _Derivatives(c, registry.backend(backend))
    return optimize.NonlinearConstraint(own.fun, lb, ub, own.jac, own.hess, keep_feasible)


def complete(constraints: Any, method: str, backend: Backend, space: Space) -> list[Any]:
    """`constraints` as functions of vectors, with the derivatives that `method` uses and they lack."""
    if isinstance(constraints, (dict, optimize.NonlinearConstraint, optimize.LinearConstraint)):
        constraints = [constraints]
    return [_completed(given, method, without_pattern(backend), space) for given in constraints or ()]


def _completed(given: Any, method: str, backend: Backend, space: Space) -> Any:
    if isinstance(given, optimize.NonlinearConstraint):
        return _nonlinear(given, method, backend, space)
    if not isinstance(given, dict) or "fun" not in given:
        return given
    args, kind = given.get("args", ()), str(given.get("type")).lower()
    own = _Derivatives(given["fun"], backend, space, args)
    result = {**given, "fun": own.fun, "args": ()}
    if callable(jac := given.get("jac")):
        result["jac"] = space.on_vectors(jac, args)
    elif method == "trust-constr" and kind in ("eq", "ineq"):
        return optimize.NonlinearConstraint(own.fun, 0, 0 if kind == "eq" else np.inf, own.jac, own.hess)
    elif method in ("slsqp", "custom"):
        result["jac"] = own.dense_jac
    return result


def _nonlinear(given: Any, method: str, backend: Backend, space: Space) -> Any:
    result, maker = copy.copy(given), getattr(given.fun, "__self__", None)
    if isinstance(maker, _Derivatives):
        own = maker if space.is_flat else _Derivatives(maker.c, maker.backend, space)
        jac = None if given.jac == maker.jac else given.jac
        hess = None if given.hess == maker.hess else given.hess
        result.hess = optimize.BFGS() if hess is None else hess
    else:
        own, jac = _Derivatives(given.fun, backend, space), given.jac
        # SciPy fills in BFGS when no Hessian is given. Beside the user's own Jacobian, it is left there.
        hess = None if type(given.hess) is optimize.BFGS and not callable(jac) else given.hess
    result.fun, result.jac = own.fun, "2-point"
    if callable(jac):
        result.jac = space.on_vectors(jac)
    elif method in ("slsqp", "trust-constr", "custom"):
        result.jac = own.jac
    if callable(hess):
        result.hess = space.on_vectors(hess)
    elif hess is None and method in ("trust-constr", "custom"):
        result.hess = own.hess
    return result


def mix_sparse_and_dense(constraints: Sequence[Any], x0: Array) -> bool:
    """Whether their Jacobians are of both kinds, which `trust-constr` refuses unless told which to use."""

    def jacobian(c: Any) -> Any:
        if isinstance(c, optimize.LinearConstraint):
            return c.A
        jac = c.get("jac") if isinstance(c, dict) else getattr(c, "jac", None)
        return jac(x0.copy()) if callable(jac) else None

    return len(constraints) > 1 and len({sparse.issparse(jacobian(c)) for c in constraints}) > 1
