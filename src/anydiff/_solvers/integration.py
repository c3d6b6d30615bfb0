"""Solving the systems for sensitivities, which are blocks that share the Jacobian of the right-hand side."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import integrate, sparse

from anydiff._solvers.problem import failure

_MOST_BANDED = 30
"""Up to this many unknowns in a block, `odeint` is the quickest: its loop is compiled, and it finds stiffness."""
_MOST_DENSE = 100
_REMEDY = "Check that the solution exists that far, and that the slopes of the right-hand side are finite."


def is_implicit(method: Any) -> bool:
    solver = getattr(integrate, method) if isinstance(method, str) else method
    return "jac" in inspect.signature(solver).parameters


def states(
    fun: Callable[..., Any],
    t0: Any,
    y0: Any,
    times: Any,
    where: str,
    *,
    block: Callable[..., Any] | None = None,
    blocks: tuple[int, int] | None = None,
    method: Any,
    rtol: Any,
    atol: Any,
    max_step: float,
    tcrit: Any = (),
    quick: bool = True,
) -> Any:
    """The solution at `times`, a row for each. They may be in any order, on either side of `t0`.

    `block(t, y)` is repeated down the diagonal of a rough Jacobian. `blocks` are its size and their number.
    """
    t0, times, rows = float(t0), np.asarray(times, float), np.tile(y0, (len(times), 1))
    size, count = blocks or (len(y0), 1)
    for sign in (1, -1):
        if not (is_ahead := sign * (times - t0) > 0).any():
            continue
        ordered, places = np.unique(sign * times[is_ahead], return_inverse=True)
        ordered, found = sign * ordered, None
        if method == "odeint" or (quick and size <= _MOST_BANDED):
            stops = [
                *sorted(
                    (t for t in tcrit if 0 < sign * (t - t0) < sign * (ordered[-1] - t0)),
                    key=lambda t: sign * t,
                ),
                ordered[-1],
            ]
            found = _by_odeint(fun, t0, y0, ordered, block, size, count, rtol, atol, max_step, stops)
        if found is None:
            options = {"rtol": rtol, "atol": atol, "max_step": max_step}
            found = by_solve_ivp(fun, t0, y0, ordered, block, size, count, method, where, **options).y.T
        rows[is_ahead] = found[places]
    return rows


def _by_odeint(
    fun: Any, t0: float, y0: Any, times: Any, block: Any, size: int, count: int, *settings: Any
) -> Any:
    rtol, atol, max_step, stops = settings
    options = {"rtol": rtol, "atol": atol, "hmax": 0.0 if np.isinf(max_step) else max_step, "mxstep": 10**6}
    if block and len(y0) > size > 1:
        options |= {"ml": size - 1, "mu": size - 1, "Dfun": _banded(block, size, count, len(y0))}
    elif block and size == 1:
        options |= {"ml": 0, "mu": 0}
    elif block:
        options["Dfun"] = block
    with warnings.catch_warnings(action="ignore", category=integrate.ODEintWarning):
        rows, report = integrate.odeint(
            fun, y0, np.append(t0, times), tcrit=stops, tfirst=True, full_output=True, **options
        )
    return rows[1:] if "successful" in report["message"] and np.isfinite(rows).all() else None


def _banded(block: Any, size: int, count: int, total: int) -> Callable[..., Any]:
    rows, columns = np.indices((size, size))

    def jacobian(t: float, y: Any) -> Any:
        band, packed = np.zeros((2 * size - 1, size)), np.zeros((2 * size - 1, total))
        band[rows - columns + size - 1, columns] = block(t, y)
        packed[:, : size * count] = np.tile(band, count)
        return packed

    return jacobian


def by_solve_ivp(
    fun: Any,
    t0: float,
    y0: Any,
    times: Any,
    block: Any,
    size: int,
    count: int,
    method: Any,
    where: str,
    **options: Any,
) -> Any:
    method = "BDF" if method == "odeint" or (method == "LSODA" and len(y0) > _MOST_DENSE) else method

    def jacobian(t: float, y: Any) -> Any:
        matrix = sparse.kron(sparse.eye(count), sparse.csc_array(block(t, y)), "csc")
        matrix.resize((len(y0), len(y0)))
        return matrix if len(y0) > _MOST_DENSE else matrix.toarray()

    if block and is_implicit(method):
        options["jac"] = jacobian
    if not np.isfinite(fun(t0, y0)).all():  # SciPy would never find a first step.
        raise failure(where, "has sensitivities that are not finite", _REMEDY)
    t_eval = None if options.get("dense_output") else times
    result = integrate.solve_ivp(fun, (t0, times[-1]), y0, method, t_eval, **options)
    if not result.success or not np.isfinite(result.y).all():
        raise failure(where, f"has sensitivities that cannot be integrated ({result.message})", _REMEDY)
    return result


def is_small(size: int) -> bool:
    return size <= _MOST_BANDED
