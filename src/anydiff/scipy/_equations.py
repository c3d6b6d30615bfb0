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
from anydiff.scipy._bounds import from_sides
from anydiff.scipy._forms import Function
from anydiff.scipy._problem import AUTO, JACOBIAN, Problem, as_tuple
from anydiff.scipy._space import Space, shaped, vector
from anydiff.scipy._start import first_call, flattened, space_of_guess

_STEP = np.finfo(float).eps ** 0.5
"""That of SciPy's forward differences."""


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
    args = () if args is None else tuple(args)
    space = space_of_guess(x0, fun, args, kwargs)
    problem, x0 = Problem(fun, backend, space, kwargs), space.example.copy()
    if jac is None:
        (start,) = first_call(lambda f: optimize.least_squares(f, x0, bounds=bounds, method=method), fun)
        _set_bounds_and_pattern(problem, bounds, jac_sparsity)
        dense = method == "lm" or tr_solver == "exact"
        jac = _jacobian(problem, start, args, diff_step, dense=dense) or "2-point"
        jac_sparsity = None if callable(jac) else jac_sparsity
    elif callable(jac):
        jac = space.on_vectors(functools.partial(jac, **kwargs) if kwargs else jac)
    # Older versions of SciPy lack these, or have other defaults.
    options = {"x_scale": x_scale, "tr_options": tr_options, "callback": callback, "workers": workers}
    options = {name: value for name, value in options.items() if value is not None}
    options |= {"loss": loss, "f_scale": f_scale, "diff_step": diff_step, "tr_solver": tr_solver}
    options |= {"jac_sparsity": jac_sparsity, "max_nfev": max_nfev, "verbose": verbose, "args": args}
    result = optimize.least_squares(problem.value, x0, jac, bounds, method, ftol, xtol, gtol, **options)
    result.x = space.point(result.x)
    return result


def _set_bounds_and_pattern(problem: Problem, bounds: Any, pattern: Any) -> None:
    problem.box = from_sides(bounds, problem.space.example.size)
    if pattern is not None:
        problem.make_sparse(pattern)


def _jacobian(
    problem: Problem,
    start: Array,
    args: tuple[Any, ...],
    step: Any,
    *,
    dense: bool = True,
    secants: bool = True,
) -> Function | None:
    """What SciPy gets for `jac`, or `None` if it is to take its own differences."""
    leaves_to_scipy = problem.leaves_to_scipy(JACOBIAN, start, *args, step=step)
    problem.notice.give()
    secants = secants and problem.is_default and not problem.is_sparse

    def jacobian(x: Array, *args: Any) -> Any:
        matrix = problem.dense_jacobian(x, *args) if dense else problem.jacobian(x, *args)
        return _with_secants(matrix, problem, x, args) if secants and np.array_equal(x, start) else matrix

    return None if leaves_to_scipy else jacobian


def _with_secants(matrix: Array, problem: Problem, x: Array, args: tuple[Any, ...]) -> Array:
    """`matrix` with forward differences in its columns of zeros.

    They let SciPy leave a guess such as 0 for `x**2 - 2`, at which the exact slope would hold it.
    """
    columns = np.flatnonzero(~matrix.any(axis=0))
    if not columns.size:
        return matrix
    matrix, y = matrix.copy(), vector(problem.value(x.astype(float), *args))
    for column in columns:
        moved = x.astype(float)
        moved[column] += _STEP * max(abs(moved[column]), 1)
        moved = problem.box.clip(moved) if problem.box else moved
        if step := moved[column] - x[column]:
            matrix[:, column] = (vector(problem.value(moved, *args)) - y) / step
    return matrix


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
    if jac:
        return optimize.root(fun, x0, args, method, jac, tol, callback, options)
    args, settings = as_tuple(args), options or {}
    if method.lower() not in ("hybr", "lm"):
        # These also take complex and many-dimensional unknowns, and hand them on as they are.
        values = Problem(fun, backend, None).evaluate
        return optimize.root(
            lambda *given: shaped(values(*given)), x0, args, method, jac, tol, callback, options
        )
    space = space_of_guess(flattened(x0, fun, args), fun, args)
    problem = Problem(fun, backend, space)
    step = settings.get("eps") or None  # Zero is the default of `lm`.
    # `hybr` has its own way past a column of zeros.
    jac = _jacobian(problem, space.example, args, step, secants=method.lower() == "lm")
    if jac and settings.get("col_deriv"):
        options = {**settings, "col_deriv": False}
    result = optimize.root(problem.value, space.example.copy(), args, method, jac, tol, callback, options)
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
    shared = {"xdata": xdata, "ydata": ydata, "p0": p0, "bounds": bounds, "method": method}
    fit = functools.partial(optimize.curve_fit, check_finite=check_finite, nan_policy=nan_policy, **shared)
    used_xdata, *start = first_call(fit, f)
    problem = Problem(forms.around(forms.parameters_first, f), backend, Space.of(np.zeros(len(start))))

    @functools.wraps(f)
    def model(xdata: Any, *parameters: float) -> Array:
        return shaped(problem.evaluate(np.array(parameters), xdata))

    if jac is None:
        _set_bounds_and_pattern(problem, bounds, kwargs.get("jac_sparsity"))
        step = kwargs.get("diff_step", kwargs.get("epsfcn"))
        if jacobian := _jacobian(problem, np.array(start), (used_xdata,), step):
            rows = (
                np.shape(used_xdata)[-1] if nan_policy == "omit" and np.ndim(used_xdata) else np.size(ydata)
            )
            jac = functools.partial(_for_curve_fit, jacobian, rows)
            kwargs = {key: value for key, value in kwargs.items() if key not in ("col_deriv", "jac_sparsity")}
            if sigma is not None and np.size(sigma) == 1:  # Beside a `jac`, SciPy wants one for each datum.
                sigma = np.full(np.size(ydata), np.asarray(sigma).item())
    kwargs |= {"sigma": sigma, "absolute_sigma": absolute_sigma, "full_output": full_output}
    return tuple(fit(model, jac=jac, **kwargs))


def _for_curve_fit(jacobian: Function, rows: int, xdata: Any, *parameters: float) -> Array:
    matrix = jacobian(np.array(parameters), xdata)
    # A constant model returns one number for all the data.
    return matrix if len(matrix) > 1 else np.repeat(matrix, rows, axis=0)
