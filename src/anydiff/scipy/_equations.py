"""`least_squares`, `root` and `curve_fit`: the solvers that want the Jacobian of a residual."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import optimize

from anydiff._protocol.arrays import Array
from anydiff._protocol.registry import BackendSpec
from anydiff.scipy import _forms as forms
from anydiff.scipy._forms import Function
from anydiff.scipy._problem import AUTO, Problem, as_tuple
from anydiff.scipy._space import Space, shaped


def least_squares(
    fun: Function,
    x0: Any,
    jac: Any = None,
    bounds: Any = (-np.inf, np.inf),
    method: str = "trf",
    ftol: float | None = 1e-8,
    xtol: float | None = 1e-8,
    gtol: float | None = 1e-8,
    x_scale: Any = None,
    loss: Any = "linear",
    f_scale: float = 1.0,
    diff_step: Any = None,
    tr_solver: str | None = None,
    tr_options: dict[str, Any] | None = None,
    jac_sparsity: Any = None,
    max_nfev: int | None = None,
    verbose: int = 0,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    callback: Function | None = None,
    workers: Any = None,
    *,
    backend: BackendSpec = AUTO,
) -> optimize.OptimizeResult:
    """`scipy.optimize.least_squares`, given the Jacobian unless you pass `jac`.

    It is sparse if `backend` is `Sparse` or `jac_sparsity` is given, and the method takes a sparse one.

    >>> import anydiff as ad
    >>> ad.scipy.least_squares(lambda x: x**2 - 4, [1.0], backend=ad.Autograd()).x.round(6)
    array([2.])
    """
    problem = Problem(fun, backend, Space.of_guess(x0), args, kwargs)
    # Older versions of SciPy lack these, or have other defaults.
    options = {"x_scale": x_scale, "tr_options": tr_options, "callback": callback, "workers": workers}
    options = {name: value for name, value in options.items() if value is not None}
    if jac is None:
        _set_bounds_and_pattern(problem, bounds, jac_sparsity)
        jac = functools.partial(problem.jacobian, dense=method == "lm" or tr_solver == "exact")
    elif callable(jac):
        jac = problem.space.on_vectors(jac, args, kwargs)
    else:
        options["jac_sparsity"] = jac_sparsity
    settings = (bounds, method, ftol, xtol, gtol)
    options |= {"loss": loss, "f_scale": f_scale, "diff_step": diff_step, "tr_solver": tr_solver}
    start = problem.space.example.copy()
    result = optimize.least_squares(
        problem.value, start, jac, *settings, max_nfev=max_nfev, verbose=verbose, **options
    )
    result.x = problem.space.point(result.x)
    return result


def _set_bounds_and_pattern(problem: Problem, bounds: Any, pattern: Any) -> None:
    if pattern is not None:
        problem.make_sparse(pattern)
    if isinstance(bounds, optimize.Bounds):
        problem.stay_within(bounds.lb, bounds.ub)
    elif len(bounds) == 2:
        problem.stay_within(*bounds)


def root(
    fun: Function,
    x0: Any,
    args: Any = (),
    method: str = "hybr",
    jac: Any = None,
    tol: float | None = None,
    callback: Function | None = None,
    options: dict[str, Any] | None = None,
    *,
    backend: BackendSpec = AUTO,
) -> optimize.OptimizeResult:
    """`scipy.optimize.root`, given the Jacobian if the method is `hybr` or `lm`, the two that use one.

    >>> import anydiff as ad
    >>> ad.scipy.root(lambda x: x**3 - 8, [1.0], backend=ad.Autograd()).x.round(6)
    array([2.])
    """
    takes_jacobian = method.lower() in ("hybr", "lm")
    if jac:
        return optimize.root(fun, x0, args, method, jac, tol, callback, options)
    if not takes_jacobian:
        # These also take complex and many-dimensional unknowns, and hand them on as they are.
        problem = Problem(fun, backend, None, as_tuple(args))
        return optimize.root(
            lambda x: shaped(problem.evaluate(x)), x0, (), method, None, tol, callback, options
        )
    # MINPACK flattens an array of any shape before the function sees it.
    space = Space.of_guess(x0.ravel() if isinstance(x0, np.ndarray) else x0)
    problem = Problem(fun, backend, space, as_tuple(args))
    transposes = (options or {}).get("col_deriv")

    def jacobian(x: Array) -> Array:
        matrix = problem.jacobian(x, dense=True)
        return matrix.T if transposes else matrix

    result = optimize.root(problem.value, space.example.copy(), (), method, jacobian, tol, callback, options)
    result.x = space.point(result.x)
    return result


def curve_fit(
    f: Function,
    xdata: Any,
    ydata: Any,
    p0: Any = None,
    sigma: Any = None,
    absolute_sigma: bool = False,
    check_finite: bool | None = None,
    bounds: Any = (-np.inf, np.inf),
    method: str | None = None,
    jac: Any = None,
    *,
    full_output: bool = False,
    nan_policy: str | None = None,
    backend: BackendSpec = AUTO,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """`scipy.optimize.curve_fit`, given the Jacobian of `f(xdata, *parameters)` unless you pass `jac`.

    >>> import anydiff as ad
    >>> line = lambda t, slope, offset: slope * t + offset
    >>> ad.scipy.curve_fit(line, [0, 1, 2], [1.0, 3.1, 5.0], backend=ad.Autograd())[0].round(3)
    array([2.   , 1.033])
    """
    pattern = kwargs.pop("jac_sparsity", None) if jac is None else None

    # Only SciPy knows how many parameters there are, and which of the data it leaves out.
    @functools.cache
    def problem(count: int) -> Problem:
        result = Problem(forms.around(forms.parameters_first, f), backend, Space.of(np.zeros(count)))
        _set_bounds_and_pattern(result, bounds, pattern)
        return result

    @functools.wraps(f)
    def model(xdata: Any, *parameters: float) -> Array:
        return shaped(problem(len(parameters)).evaluate(np.array(parameters), xdata))

    def jacobian(xdata: Any, *parameters: float) -> Array:
        matrix = problem(len(parameters)).jacobian(np.array(parameters), xdata, dense=True)
        if len(matrix) > 1:
            return matrix
        # A constant model returns one number for all the data.
        return np.repeat(matrix, _data_size(xdata, ydata, nan_policy), axis=0)

    if jac is None:
        kwargs.pop("col_deriv", None)
    settings = (p0, sigma, absolute_sigma, check_finite, bounds, method, jacobian if jac is None else jac)
    result = optimize.curve_fit(
        model, xdata, ydata, *settings, full_output=full_output, nan_policy=nan_policy, **kwargs
    )
    return tuple(result)


def _data_size(xdata: Any, ydata: Array, nan_policy: str | None) -> int:
    return int(np.shape(xdata)[-1] if nan_policy == "omit" else np.size(ydata))
