"""`solve_ivp` and `odeint`."""

from __future__ import annotations

import dataclasses
import functools
import warnings
from typing import Any

import numpy as np
from scipy import integrate

from anydiff._numpy.calls import callee
from anydiff._numpy.proxy import Proxy
from anydiff._numpy.trace import running
from anydiff._numpy.values import array, concrete, inexact
from anydiff._protocol.arrays import Spec
from anydiff._solvers.call import INTEGER, Call, reading
from anydiff._solvers.capture import Capture
from anydiff._solvers.equations import Root
from anydiff._solvers.problem import failure, flat
from anydiff._solvers.rule import plainly
from anydiff._solvers.sensitivities import SPARSITY, States
from anydiff._solvers.template import Captured

_REMEDY = (
    "Check that the solution exists that far. For a stiff system, choose an implicit method such as BDF."
)
_COUNTS = ("nfev", "njev", "nlu")


def _slope(f: Any, args: Any, form: str, t: Any, y: Any) -> Any:
    """The right-hand side as a function between real vectors."""
    size = len(y) // 2
    state = y[:size] + 1j * y[size:] if "complex" in form else y
    state = state[:, None] if "column" in form else state
    slope = flat(callee(f)(state, t, *args) if "state first" in form else callee(f)(t, state, *args))
    slope = slope if slope.size == state.size else slope + np.zeros(state.size)
    return _real(slope) if "complex" in form else slope


def _real(a: Any) -> Any:
    return np.concatenate([np.real(a), np.imag(a)], axis=-1)


def odeint(solver: Any, given: dict[str, Any]) -> Any:
    form = "" if given.get("tfirst") else "state first"
    slope = functools.partial(_slope, given["func"], given.get("args", ()), form)
    call = Call(_odeint, {"solver": solver, **given, "full_output": True}, slope, "scipy.integrate.odeint")
    if not call.is_traced:
        return NotImplemented
    y0, times = inexact(given["y0"]).reshape(-1), inexact(given["t"]).reshape(-1)
    if call.is_abstract:
        call.sample(0.5, np.ones(y0.size))
    (y,) = call.apply(States, [times[0], y0, times], _read_odeint, [Spec((times.size, y0.size), "float64")])
    return (y, call.result[1]) if given.get("full_output") else y


def _odeint(solver: Any, **given: Any) -> Any:
    with warnings.catch_warnings(action="ignore", category=integrate.ODEintWarning):  # It becomes an error.
        return solver(**given)


def _read_odeint(result: Any, where: str) -> list[Any]:
    if not result[1]["message"].startswith(("Integration successful", "Nothing was done")):
        raise failure(
            where, f"failed ({result[1]['message']})", "Check that the solution exists, or raise `mxstep`."
        )
    return [result[0]]


def _read_ivp(result: Any, where: str) -> list[Any]:
    if not result.success:
        raise failure(where, f"failed ({result.message})", _REMEDY)
    return [np.transpose(result.y), *[result[name] for name in _COUNTS]]


def _callback(given: dict[str, Any]) -> Any:
    words = {"column": given.get("vectorized"), "complex": array(given["y0"]).dtype.kind == "c"}
    form = " ".join(word for word, holds in words.items() if holds)
    return functools.partial(_slope, given["fun"], _args(given), form)


def _args(given: dict[str, Any]) -> Any:
    return () if given.get("args") is None else given["args"]


def solve_ivp(solver: Any, given: dict[str, Any]) -> Any:
    call = Call(solver, given, _callback(given))
    if not call.is_traced:
        return NotImplemented
    (t0, end), y0, t_eval = given["t_span"], inexact(given["y0"]), given.get("t_eval")
    has_events = given.get("events") is not None
    solution = Solution(
        Capture().add(functools.partial(solver, **{**given, "t_eval": None, "dense_output": True}))
    )
    if call.is_abstract and not has_events and y0.dtype.kind != "c":
        call.sample(0.5, np.ones(y0.size))
        fields = {"sol": solution if given.get("dense_output") else None, "t_events": None, "y_events": None}
        if t_eval is not None:
            times = inexact(t_eval)
            specs = [Spec((times.size, y0.size), "float64"), *[INTEGER] * len(_COUNTS)]
            y, *counts = call.apply(States, [t0, y0, times], _read_ivp, specs)
            fields |= {"t": times.copy(), "y": y.T, **dict(zip(_COUNTS, counts, strict=True))}
        if t_eval is not None or given.get("dense_output"):
            return call.fields("t y message nfev njev nlu", success=True, status=0, **fields)
    result = call.result
    _read_ivp(result, call.where)
    if result.sol is not None:
        vars(solution)["interpolant"], result.sol = result.sol, solution
    if t_eval is not None:
        times = inexact(t_eval)[: len(result.t)]
    else:  # The steps between the ends are the method's choice, and stay where they are.
        times = array([t0, *result.t[1:-1], end if result.status == 0 else result.t[-1]]) * 1.0
    if has_events:
        last = _events(solution, given, result)
        times = np.append(times[:-1], last) if t_eval is None and result.status == 1 else times
    if len(times):
        result.t, result.y = times.copy(), solution.at(times, result.y.T).T
    return result


@dataclasses.dataclass
class Solution:
    """SciPy's `OdeSolution`, with derivatives. It can be rebuilt at other parameters, as a callback is."""

    solve: Captured

    @functools.cached_property
    def interpolant(self) -> Any:
        values = [np.asarray(a) for a in concrete(self.solve.values)]
        with plainly():
            result = self.solve.template.build(values)()
        _read_ivp(result, "scipy.integrate.solve_ivp")
        return result.sol

    def __getattr__(self, name: str) -> Any:
        if name in ("ts", "t_min", "t_max", "interpolants", "n_segments", "ascending"):
            return getattr(self.interpolant, name)
        raise AttributeError(name)

    def __call__(self, t: Any) -> Any:
        if running.trace is None:
            return self.interpolant(t)
        times = inexact(t)
        is_abstract = any(type(a) is Proxy and a.is_abstract for a in (times, *self.solve.values))
        rows = self.at(
            times.reshape(-1), None if is_abstract else self.interpolant(np.ravel(concrete(times))).T
        )
        return rows.T if times.ndim else rows[0]

    def at(self, times: Any, known: Any) -> Any:
        """The states, a row for each of the times. They are `known` unless the function is being compiled."""
        solve = self.solve.build()
        given, y0 = solve.keywords, inexact(solve.keywords["y0"])
        settings = {
            name: given[name] for name in ("method", "rtol", "atol", "max_step", *SPARSITY) if name in given
        }
        if is_complex := y0.dtype.kind == "c":
            y0, known = _real(y0), None if known is None else _real(known)
            settings |= {"atol": np.tile(given["atol"], 2)} if np.ndim(given.get("atol")) else {}
        arguments = {"solve": solve, "times": times, "settings": settings or {"method": "RK45"}}
        call = Call(_interpolated, arguments, _callback(given), "scipy.integrate.solve_ivp")
        rows = known
        if call.is_traced:
            specs, outputs = [Spec((len(times), y0.size), "float64")], None if known is None else [known]
            (rows,) = call.apply(States, [given["t_span"][0], y0, times], reading(None), specs, outputs)
        return rows[:, : y0.size // 2] + 1j * rows[:, y0.size // 2 :] if is_complex else rows


def _interpolated(solve: Any, times: Any, settings: Any) -> Any:
    result = solve()
    _read_ivp(result, "scipy.integrate.solve_ivp")
    rows = result.sol(times).T
    return _real(rows) if np.iscomplexobj(rows) else rows


def _events(solution: Solution, given: dict[str, Any], result: Any) -> Any:
    """Give the events in `result` their derivatives, and return the time of the last. Each is a root in time."""
    events = [given["events"]] if callable(given["events"]) else list(given["events"])
    counts = [len(times) for times in result.t_events]
    if not sum(counts):
        return None
    found = np.concatenate(result.t_events)
    each = [event for event, count in zip(events, counts, strict=True) for _ in range(count)]
    call = Call(
        np.asarray, {"a": found}, functools.partial(_signals, solution, each, _args(given)), "An event"
    )
    times = call.apply(_Event, [], reading(None), [], [found])[0] if call.is_traced else found
    states = solution.at(times, np.concatenate([y for y in result.y_events if len(y)]))
    for i, end in enumerate(np.cumsum(counts).tolist()):
        if counts[i]:
            result.t_events[i], result.y_events[i] = (
                times[end - counts[i] : end],
                states[end - counts[i] : end],
            )
    return times[int(np.argmax(abs(found - concrete(given["t_span"][0]))))]


def _signals(solution: Solution, events: list[Any], args: Any, times: Any) -> Any:
    states = solution(times)
    return np.concatenate(
        [flat(callee(event)(times[i], states[:, i], *args)) for i, event in enumerate(events)]
    )


class _Event(Root):
    answer = "a crossing of zero"
