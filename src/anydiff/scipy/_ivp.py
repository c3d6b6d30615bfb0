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
from anydiff.scipy._problem import AUTO, Problem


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
    f = forms.around(forms.state_first, forms.around(forms.one_column, fun) if vectorized else fun)
    # SciPy checks `args` before it calls anything, and also hands them to the events.
    own = tuple(args) if np.iterable(args) else ()
    values = problem = Problem(f, backend, None, own)
    solver = getattr(integrate, method, None) if isinstance(method, str) else method
    if (
        options.get("jac") is None
        and inspect.isclass(solver)
        and "jac" in inspect.signature(solver).parameters
    ):
        if np.iscomplexobj(y0):
            problem = Problem(forms.around(forms.real_part_first, f), backend, None, own)
        options["jac"] = _jacobian(problem, solver, options)

    def slope(t: float, y: Array, *_: Any) -> Array:
        return values.value(y, float(t))

    return integrate.solve_ivp(
        slope, t_span, y0, method, t_eval, dense_output, events, False, args, **options
    )


def _jacobian(problem: Problem, solver: type, options: dict[str, Any]) -> Function:
    takes_sparse = issubclass(solver, (integrate.BDF, integrate.Radau))
    lower, upper = options.get("lband"), options.get("uband")
    banded = issubclass(solver, integrate.LSODA) and (lower, upper) != (None, None)
    if banded or options.get("jac_sparsity") is not None:
        problem.make_sparse(options.pop("jac_sparsity", None))

    def jacobian(t: float, y: Array, *_: Any) -> Any:
        # SciPy asks that a complex function be analytic, so its slope along the real axis is its derivative.
        point = (y.real, y.imag) if np.iscomplexobj(y) else (y,)
        matrix = problem.jacobian(*point, float(t), dense=not (takes_sparse or banded))
        return _packed(matrix, lower or 0, upper or 0) if banded else matrix

    return jacobian


def _packed(matrix: Any, lower: int, upper: int) -> Array:
    """The band as LSODA takes it. The method only iterates with it, so what lies outside may be left out."""
    entries = matrix.tocoo()
    diagonal = upper + entries.row - entries.col
    inside = (diagonal >= 0) & (diagonal <= lower + upper)
    packed = np.zeros((lower + upper + 1, matrix.shape[1]))
    packed[diagonal[inside], entries.col[inside]] = entries.data[inside]
    return packed
