"""Solving the systems for sensitivities, which are blocks that share the Jacobian of the right-hand side."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import integrate, sparse

from anydiff._solvers.problem import failure

MOST_BANDED = 30
"""Up to this many unknowns in a block, `odeint` is the quickest: its loop is compiled, and it finds stiffness."""
_MOST_DENSE = 100
_EXPLICIT = ("RK23", "RK45", "DOP853")
_REMEDY = "Check that the solution exists that far, and that the slopes of the right-hand side are finite."


class Settings(NamedTuple):
    method: Any
    """That of `solve_ivp`, or `"odeint"`."""
    rtol: float
    atol: Any
    max_step: float
    tcrit: Sequence[float]
    is_sparse: bool


class System(NamedTuple):
    """`y' = fun(t, y)`. A rough Jacobian will do: `repeats` times `block(t, y)` down the diagonal, then zeros."""

    where: str
    fun: Callable[..., Any]
    block: Callable[..., Any] | None = None
    size: int = 0
    repeats: int = 1


def states(system: System, t0: Any, y0: Any, times: Any, settings: Settings) -> Any:
    """The solution at `times`, a row for each. They may be in any order, on either side of `t0`."""
    t0, times, rows = float(t0), np.asarray(times, float), np.tile(y0, (len(times), 1))
    for sign in (1, -1):
        if not (is_ahead := sign * (times - t0) > 0).any():
            continue
        ordered, places = np.unique(sign * times[is_ahead], return_inverse=True)
        found = _by_odeint(system, sign, t0, y0, ordered, settings) if settings.method == "odeint" else None
        if found is None:
            found = by_solve_ivp(system, t0, y0, sign * ordered[-1], settings, t_eval=sign * ordered).y.T
        rows[is_ahead] = found[places]
    return rows


def advance(
    system: System, t0: Any, y0: Any, end: Any, settings: Settings, step: float | None
) -> tuple[Any, float | None]:
    """The solution at `end`, and the `step` with which to go on, so that a chain of solves starts slowly only once."""
    if settings.method not in _EXPLICIT:
        return states(system, t0, y0, [end], settings)[0], None
    step = step and min(step, abs(end - t0))
    result = by_solve_ivp(system, float(t0), y0, float(end), settings, first_step=step)
    return result.y[:, -1].copy(), abs(np.diff(result.t)).max()


def _by_odeint(system: System, sign: int, t0: float, y0: Any, times: Any, settings: Settings) -> Any:
    """In the variable `sign * t`, since `odeint` stops at `tcrit` only going forwards. `None` if it fails."""
    stops = sorted(sign * t for t in settings.tcrit if sign * t0 < sign * t < times[-1])
    options = {"rtol": settings.rtol, "atol": settings.atol, "tcrit": [*stops, times[-1]], "mxstep": 10**6}
    options["hmax"] = 0.0 if np.isinf(settings.max_step) else settings.max_step
    if system.block:
        options |= {"ml": system.size - 1, "mu": system.size - 1, "Dfun": _banded(system, sign, len(y0))}
    fun = system.fun if sign > 0 else lambda s, y: -system.fun(-s, y)
    with warnings.catch_warnings(action="ignore", category=integrate.ODEintWarning):
        rows, report = integrate.odeint(
            fun, y0, [sign * t0, *times], tfirst=True, full_output=True, **options
        )
    return rows[1:] if "successful" in report["message"] and np.isfinite(rows).all() else None


def _banded(system: System, sign: int, total: int) -> Callable[..., Any]:
    size, count = system.size, system.repeats
    rows, columns = np.indices((size, size))
    places = rows - columns + size - 1, columns

    def jacobian(s: float, y: Any) -> Any:
        assert system.block is not None
        band, packed = np.zeros((2 * size - 1, size)), np.zeros((2 * size - 1, total))
        band[places] = sign * system.block(sign * s, y)
        packed[:, : size * count] = np.tile(band, count)
        return packed

    return jacobian


def by_solve_ivp(system: System, t0: float, y0: Any, end: float, settings: Settings, **options: Any) -> Any:
    method, is_large = settings.method, len(y0) > _MOST_DENSE
    method = "BDF" if method == "odeint" or (method == "LSODA" and is_large) else method
    solver = getattr(integrate, method) if isinstance(method, str) else method

    def jacobian(t: float, y: Any) -> Any:
        assert system.block is not None
        matrix = sparse.kron(sparse.eye(system.repeats), sparse.csc_array(system.block(t, y)), "csc")
        matrix.resize((len(y0), len(y0)))
        return matrix if is_large else matrix.toarray()

    if system.block and "jac" in inspect.signature(solver).parameters:
        options["jac"] = jacobian
    if not np.isfinite(system.fun(t0, y0)).all():  # SciPy would never find a first step.
        raise failure(system.where, "has sensitivities that are not finite", _REMEDY)
    options |= {"rtol": settings.rtol, "atol": settings.atol, "max_step": settings.max_step}
    result = integrate.solve_ivp(system.fun, (t0, end), y0, solver, **options)
    if not result.success or not np.isfinite(result.y).all():
        raise failure(
            system.where, f"has sensitivities that cannot be integrated ({result.message})", _REMEDY
        )
    return result
