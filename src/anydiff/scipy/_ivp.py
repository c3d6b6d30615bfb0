"""`solve_ivp`."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
from scipy import integrate

from anydiff._protocol.arrays import Array
from anydiff._protocol.registry import BackendSpec
from anydiff.scipy import _forms as forms
from anydiff.scipy._forms import Function
from anydiff.scipy._problem import AUTO, JACOBIAN, Problem
from anydiff.scipy._space import shaped


def solve_ivp(
    fun: Function,
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    dense_output: bool = False,
    events: Any = None,
    vectorized: bool = False,
    args: Any = None,
    *,
    backend: BackendSpec = AUTO,
    **options: Any,
) -> Any:
    """`scipy.integrate.solve_ivp`, given the Jacobian if the method is implicit and you pass no `jac`.

    `Radau` and `BDF` get a sparse one if `backend` is `Sparse` or `jac_sparsity` is given.

    >>> import anydiff as ad
    >>> found = ad.scipy.solve_ivp(lambda t, y: -y, (0, 1), [1.0], "BDF", rtol=1e-8, backend=ad.Autograd())
    >>> found.y[:, -1].round(4)
    array([0.3679])
    """
    values = Problem(forms.around(forms.state_first, fun), backend, None)
    solver = getattr(integrate, method, None) if isinstance(method, str) else method
    if options.get("jac") is None and _takes_jacobian(solver):
        problem = values.beside(_for_jacobian(fun, vectorized, np.iscomplexobj(y0)), values.backend)
        t_span = tuple(t_span)  # We read it before SciPy does.
        # SciPy has its own message for `args` that cannot be unpacked.
        own = () if args is None else tuple(args) if np.iterable(args) else None
        if own is not None:
            options = _with_jacobian(problem, solver, options, (t_span[0], np.asarray(y0), *own))

    def slope(t: float, y: Array, *args: Any) -> Array:
        return shaped(values.evaluate(y, t, *args)) if vectorized else values.value(y, t, *args)

    result = integrate.solve_ivp(
        slope, t_span, y0, method, t_eval, dense_output, events, vectorized, args, **options
    )
    if result.njev:  # LSODA needs no Jacobian unless the problem turns out to be stiff.
        values.notice.give()
    return result


def _takes_jacobian(solver: Any) -> bool:
    return inspect.isclass(solver) and "jac" in inspect.signature(solver).parameters


def _for_jacobian(fun: Function, vectorized: bool, is_complex: bool) -> Function:
    f = forms.around(forms.state_first, forms.around(forms.one_column, fun) if vectorized else fun)
    # SciPy asks that a complex function be analytic, so its slope along the real axis is its derivative.
    return forms.around(forms.real_part_first, f) if is_complex else f


def _in_our_order(t: float, y: Array, *args: Any) -> tuple[Any, ...]:
    state = (y.real, y.imag) if np.iscomplexobj(y) else (y,)
    return (*state, float(t), *args)


def _with_jacobian(
    problem: Problem, solver: Any, options: dict[str, Any], start: tuple[Any, ...]
) -> dict[str, Any]:
    """`options` with our `jac`, unless SciPy's own differences are as good. `start` is `(t0, y0, *args)`."""
    takes_sparse = issubclass(solver, (integrate.BDF, integrate.Radau))
    lower, upper = options.get("lband"), options.get("uband")
    banded = issubclass(solver, integrate.LSODA) and (lower, upper) != (None, None)
    pattern = options.get("jac_sparsity")
    if banded or pattern is not None:
        problem.make_sparse(pattern)
    is_vector = start[1].ndim == 1 and start[1].size > 0
    if not is_vector or problem.leaves_to_scipy(JACOBIAN, *_in_our_order(*start)):
        return options

    def jacobian(t: float, y: Array, *args: Any) -> Any:
        compute = problem.jacobian if takes_sparse or banded else problem.dense_jacobian
        matrix = compute(*_in_our_order(t, y, *args))
        if matrix.shape[0] == 1:  # One number may be the slope of every entry.
            matrix = matrix[np.zeros(y.size, int)]
        return _packed(matrix, lower or 0, upper or 0) if banded else matrix

    return {**{name: value for name, value in options.items() if name != "jac_sparsity"}, "jac": jacobian}


def _packed(matrix: Any, lower: int, upper: int) -> Array:
    """The band as LSODA takes it. The method only iterates with it, so what lies outside may be left out."""
    entries = matrix.tocoo()
    diagonal = upper + entries.row - entries.col
    inside = (diagonal >= 0) & (diagonal <= lower + upper)
    packed = np.zeros((lower + upper + 1, matrix.shape[1]))
    packed[diagonal[inside], entries.col[inside]] = entries.data[inside]
    return packed
