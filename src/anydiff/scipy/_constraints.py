"""Nonlinear constraints with their derivatives, in the form that each method of `minimize` takes."""

from __future__ import annotations

import copy
import inspect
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
from anydiff.scipy._problem import AUTO, JACOBIAN, Problem, without_pattern
from anydiff.scipy._space import vector
from anydiff.scipy._start import space_of_guess

SINGLE = (dict, optimize.NonlinearConstraint, optimize.LinearConstraint)
_USE_JACOBIANS = ("slsqp", "trust-constr", "custom")
_USE_HESSIANS = ("trust-constr", "custom")
_DEFAULT_SCHEME = inspect.signature(optimize.NonlinearConstraint).parameters["jac"].default
"""A `"2-point"` that the user wrote is another object than this one, and is left alone."""


class _Derivatives:
    """The callables of one constraint, whose `args` are bound."""

    def __init__(self, problem: Problem, args: Sequence[Any] = ()) -> None:
        self._problem, self._args = problem, args
        self._lagrangian: Problem | None = None

    def fun(self, x: Array) -> Array:
        return self._problem.value(x, *self._args)

    def jac(self, x: Array) -> Any:
        return self._problem.jacobian(x, *self._args)

    def hess(self, x: Array, v: Array) -> Any:
        v, problem = np.asarray(v, float), self._problem
        if self._lagrangian is None:
            f = forms.around(forms.lagrangian, problem.f)
            self._lagrangian = problem.beside(f, without_pattern(problem.backend_at(2)))
            self._lagrangian.quiet = True
            if problem.is_sparse:
                # The solver starts with multipliers of zero, at which the pattern would be found empty.
                self._lagrangian.hessian(x, np.random.default_rng(0).uniform(1, 2, v.shape), *self._args)
        return self._lagrangian.hessian(x, v, *self._args)


class _Standalone:
    """The callables of a constraint that belongs to no solve, and so learns the size of `x` from its calls."""

    def __init__(self, c: Function, backend: Backend) -> None:
        self.c, self.backend = c, backend
        self._by_size: dict[int, _Derivatives] = {}

    def _at(self, x: Array) -> _Derivatives:
        if (size := np.size(x)) not in self._by_size:
            self._by_size[size] = _Derivatives(Problem(self.c, self.backend, space_of_guess(x)))
        return self._by_size[size]

    def fun(self, x: Array) -> Array:
        return vector(self._at(x).fun(np.atleast_1d(np.asarray(x, float))))

    def jac(self, x: Array) -> Any:
        return self._at(x).jac(np.atleast_1d(x))

    def hess(self, x: Array, v: Array) -> Any:
        return self._at(x).hess(np.atleast_1d(x), v)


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
    own = _Standalone(c, registry.backend(backend))
    return optimize.NonlinearConstraint(own.fun, lb, ub, own.jac, own.hess, keep_feasible)


def complete(given: Any, method: str, objective: Problem, start: Array, step: Any) -> Any:
    """One constraint as functions of vectors, with the derivatives that `method` uses and that it lacks.

    `step` is any that the user has set for SciPy's differences.
    """
    if isinstance(given, optimize.NonlinearConstraint):
        return _complete_nonlinear(given, method, objective, start, step)
    if isinstance(given, dict) and callable(given.get("fun")):
        return _complete_dict(given, method, objective, start, step)
    return given


def _wants_jacobian(problem: Problem, method: str, start: Array, args: Sequence[Any], step: Any) -> bool:
    if method == "custom":  # There is no telling whether it has differences of its own.
        return True
    return method in _USE_JACOBIANS and not problem.leaves_to_scipy(JACOBIAN, start, *args, step=step)


def _complete_dict(given: dict[str, Any], method: str, objective: Problem, start: Array, step: Any) -> Any:
    problem = objective.beside(given["fun"], without_pattern(objective.backend))
    args, jac, kind = given.get("args", ()), given.get("jac"), str(given.get("type")).lower()
    result = {**given, "fun": problem.value}
    if jac is not None:
        return {**result, "jac": problem.space.on_vectors(jac) if callable(jac) else jac}
    result.pop("jac", None)
    if not _wants_jacobian(problem, method, start, args, step):
        return result
    if method == "trust-constr" and kind in ("eq", "ineq"):  # A dict has no place for a Hessian.
        own = _Derivatives(problem, args)
        return optimize.NonlinearConstraint(own.fun, 0, 0 if kind == "eq" else np.inf, own.jac, own.hess)
    return {**result, "jac": problem.dense_jacobian}


def _complete_nonlinear(given: Any, method: str, objective: Problem, start: Array, step: Any) -> Any:
    result, backend = copy.copy(given), without_pattern(objective.backend)
    if isinstance(maker := getattr(given.fun, "__self__", None), _Standalone):
        _strip(result, maker)
        backend = maker.backend
    problem, space = objective.beside(result.fun, backend), objective.space
    own, lacks_jacobian = _Derivatives(problem), result.jac is _DEFAULT_SCHEME
    result.fun = own.fun
    if callable(result.jac):
        result.jac = space.on_vectors(result.jac)
    if is_function(result.hess):
        result.hess = space.on_vectors(result.hess)
    if not lacks_jacobian:
        return result
    if given.finite_diff_jac_sparsity is not None and method == "trust-constr":
        problem.make_sparse(given.finite_diff_jac_sparsity)
    step = step if given.finite_diff_rel_step is None else given.finite_diff_rel_step
    # SciPy does not take differences of its own differences.
    if is_scheme(result.hess) or _wants_jacobian(problem, method, start, (), step):
        result.jac = own.jac
        if method in _USE_HESSIANS and (_is_default(result.hess) or is_complex_step(result.hess)):
            result.hess = own.hess
    return result


def _strip(made: Any, maker: _Standalone) -> None:
    """Take from a copy of what `constraint` made all that the user has not replaced since."""
    made.fun = maker.c
    if made.jac == maker.jac:
        made.jac = _DEFAULT_SCHEME
    if made.hess == maker.hess:
        made.hess = optimize.BFGS()


def _is_default(hess: Any) -> bool:
    """Whether `hess` is the `BFGS()` that SciPy fills in when none is given."""
    default, options = optimize.BFGS(), ("exception_strategy", "min_curvature", "init_scale")
    return type(hess) is optimize.BFGS and all(
        np.array_equal(getattr(hess, option), getattr(default, option)) for option in options
    )


def is_function(hess: Any) -> bool:
    return callable(hess) and not isinstance(hess, optimize.HessianUpdateStrategy)


def is_scheme(hess: Any) -> bool:
    return isinstance(hess, str)


def is_complex_step(hess: Any) -> bool:
    """Our first derivatives take no complex point. Their complex step would be the exact Hessian, so that is given."""
    return is_scheme(hess) and hess == "cs"


def mix_sparse_and_dense(constraints: Sequence[Any], x0: Array) -> bool:
    """Whether their Jacobians are of both kinds, which `trust-constr` refuses unless told which to use."""
    return len(constraints) > 1 and len({_is_sparse(c, x0) for c in constraints}) > 1


def _is_sparse(c: Any, x0: Array) -> bool:
    if isinstance(c, optimize.LinearConstraint):
        return bool(sparse.issparse(c.A))
    jac, args = (c.get("jac"), c.get("args", ())) if isinstance(c, dict) else (getattr(c, "jac", None), ())
    if callable(jac):
        return bool(sparse.issparse(jac(x0.copy(), *args)))
    return getattr(c, "finite_diff_jac_sparsity", None) is not None
