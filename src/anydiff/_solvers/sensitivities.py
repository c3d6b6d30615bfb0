"""The derivative of an ODE's solution: forward sensitivities for few directions, and the adjoint for many."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from anydiff._calls.operators import jacobian, pullback
from anydiff._numpy.trace import running
from anydiff._numpy.values import array, concrete
from anydiff._solvers import integration
from anydiff._solvers.call import Call, reading
from anydiff._solvers.derived import Derived
from anydiff._solvers.integration import Settings, System
from anydiff._solvers.problem import Problem, flat, joined
from anydiff._solvers.template import Captured

SPARSITY = ("jac_sparsity", "ml", "mu", "lband", "uband")
"""The options that say that the Jacobian is sparse."""
_FEW = 8
"""So many directions cost little more than one, and serve any further product at the same point."""
_ADJOINT_COST = 2000
"""One adjoint costs about as much as so many entries of forward sensitivities."""


class States(Problem):
    """The solution of `y' = callback(t, y)`, with a row for each time. Its operands are `t0`, `y0` and the times.

    The sensitivities start from a move of `y0`. Moving `t0` is the same as moving `y0` back along its slope.
    """

    _spent = 0
    """How many products have been taken one by one."""

    @functools.cached_property
    def _settings(self) -> Settings:
        given = self.options.get("settings") or self.options
        if isinstance(given, Settings):
            return given
        given = {name: value for name, value in given.items() if value is not None}
        is_odeint, size = "func" in given, self.y.shape[1]
        is_sparse = size > integration.MOST_BANDED and not given.keys().isdisjoint(SPARSITY)
        rtol, atol = (1.49012e-8, 1.49012e-8) if is_odeint else (1e-3, 1e-6)
        return Settings(
            method="BDF"
            if is_odeint and is_sparse
            else "odeint"
            if is_odeint
            else given.get("method", "RK45"),
            rtol=max(np.min(given.get("rtol", rtol)), 1e-13),
            atol=np.broadcast_to(given.get("atol", atol), size),
            max_step=given.get("max_step") or given.get("hmax") or np.inf,
            tcrit=np.ravel(given.get("tcrit", ())).tolist(),
            is_sparse=is_sparse,
        )

    @functools.cached_property
    def _starts(self) -> Any:
        """How `y0` moves, a row for each entry of `t0` and `y0` that does."""
        t0, y0, _ = self.operands
        rows = [-flat(self.callback.build()(t0.item(), y0.copy()))[None]] if 0 in self.moving else []
        return np.concatenate(
            [np.zeros((0, y0.size)), *rows, *([np.eye(y0.size)] if 1 in self.moving else [])]
        )

    @functools.cached_property
    def _slopes(self) -> Any:
        f, times = self.callback.build(), self.operands[2]
        return np.stack([flat(f(times[i].item(), self.y[i].copy())) for i in range(len(times))])

    def _sizes(self) -> tuple[int, int, int]:
        """How many columns belong to the start, to the times and to the parameters."""
        starts = sum(self.operands[i].size for i in self.moving if i < 2)
        return starts, self.operands[2].size if 2 in self.moving else 0, self.callback.size

    @functools.cached_property
    def matrix(self) -> Any:
        """The sensitivities in the parameters, and then in the start, a row for each."""
        size = self.callback.size
        scales = np.append(abs(concrete(self.callback.p)), np.ones(len(self._starts)))
        return self._forward(np.concatenate([np.zeros((size, self.y.shape[1])), self._starts]), None, scales)

    def pushforward(self, seeds: Any) -> Any:
        starts, times, size = self._sizes()
        count, total = len(seeds), starts + size
        self._spent += count
        if not total:
            products = np.zeros((count, self.y.size))
        elif total <= max(self._spent, _FEW) or "matrix" in vars(self):
            products = np.concatenate([seeds[:, starts + times :], seeds[:, :starts]], axis=1) @ self.matrix
        else:
            moves, directions = seeds[:, :starts] @ self._starts, seeds[:, starts + times :]
            # The tolerances should not depend on the length of a seed.
            relative = concrete(directions) / np.maximum(abs(concrete(self.callback.p)), 1)
            lengths = abs(np.hstack([relative, concrete(moves)])).max(axis=1, keepdims=True)
            lengths = np.where(lengths, lengths, 1)
            products = lengths * self._forward(moves / lengths, directions / lengths, np.ones(count))
        if times:
            products = products + (seeds[:, starts : starts + times, None] * self._slopes).reshape(count, -1)
        return products

    def pullback(self, seeds: Any) -> Any:
        starts, times, size = self._sizes()
        count, total, weights = len(seeds), starts + size, seeds.reshape(len(seeds), *self.y.shape)
        self._spent += count
        is_few = total <= _FEW * self._spent or total * self.y.shape[1] <= _ADJOINT_COST * self._spent
        if not total:
            products = np.zeros((count, 0))
        elif is_few or self.is_traced or "matrix" in vars(self):
            products = seeds @ self.matrix.T
        else:
            products = np.stack([self._adjoint(each) for each in weights])
        in_times = [np.sum(weights * self._slopes, axis=2)] if times else []
        return np.concatenate([products[:, size:], *in_times, products[:, :size]], axis=1)

    def _forward(self, moves: Any, directions: Any, scales: Any) -> Any:
        """The sensitivities to these moves of `y0` and `directions` of `p`, or else to each entry of `p` first."""
        (t0, y0, times), p, size = self.operands, self.callback.p, self.y.shape[1]
        extra = (p,) if directions is None else (p, directions)
        fun = functools.partial(_augmented, self.derived(jacobian, _along), np.zeros(len(moves) + 1), extra)
        tolerances = self._settings.atol / np.append(1, np.maximum(scales, 1))[:, None]
        given = {
            "system": System(self.where, fun, self._block, size, len(moves) + 1),
            **{"t0": t0, "y0": joined(y0, moves), "times": times, "known": concrete(self.y)},
            "settings": self._settings._replace(atol=tolerances.ravel()),
        }
        if not self.is_traced:
            rows = _solve(**given)
        elif (call := Call(_solve, given, fun, self.where)).is_traced:
            rows = call.apply(States, [t0, given["y0"], times], reading(None), [])[0]
        else:
            rows = call.result
        return rows.reshape(len(times), -1, size).transpose(1, 0, 2)[1:].reshape(len(moves), -1)

    @functools.cached_property
    def _block(self) -> Any:
        """The Jacobian in the state, which has no derivative of its own: it only steers implicit methods."""
        plain = self.callback._replace(values=[np.asarray(a) for a in concrete(self.callback.values)])
        slope = Derived(jacobian, _in_state, plain, self._settings.is_sparse)
        return functools.partial(_at_state, slope, plain.p, self.y.shape[1])

    @functools.cached_property
    def _paths(self) -> dict[float, Any]:
        """The solution as a function of time, for each side of `t0` that has any times."""
        t0, y0, times = self.operands
        system = System(self.where, self.callback.build(), self._block, y0.size)
        ends = {sign: sign * np.max(sign * times) for sign in np.unique(np.sign(times - t0)) if sign}
        return {
            sign: integration.by_solve_ivp(system, float(t0), y0, end, self._settings, dense_output=True).sol
            for sign, end in ends.items()
        }

    def _adjoint(self, weights: Any) -> Any:
        """The products with the parameters and with the start. The adjoint jumps by a weight at each of the times."""
        (t0, _, times), p, size = self.operands, self.callback.p, self.y.shape[1]
        product, length = self.derived(pullback, _in_both).repeated, abs(weights).max() or 1.0
        scales = np.append(np.ones(size), abs(self.y).max(initial=1e-100) / np.maximum(abs(p), 1))
        settings = self._settings._replace(atol=1e-2 * self._settings.rtol * scales)
        total = np.append(weights[times == t0].sum(axis=0), np.zeros(p.size)) / length
        for sign, path in self._paths.items():
            system = System(
                self.where,
                lambda t, adjoint, y=path: -product(np.concatenate([y(t), p]), adjoint[:size], float(t)),
                lambda t, _, y=path: -self._block(t, y(t)).T,
                size,
            )
            stops = sign * np.unique(sign * times[(sign * (times - t0) > 0) & weights.any(axis=1)])[::-1]
            adjoint, step = np.zeros(size + p.size), None
            for here, there in zip(stops, [*stops[1:], t0], strict=False):
                adjoint[:size] += weights[times == here].sum(axis=0) / length
                adjoint, step = integration.advance(system, here, adjoint, there, settings, step)
            total += adjoint
        return length * np.append(total[size:], self._starts @ total[:size])

    def precisely(self, *point: Any) -> Any:
        (t0, y0, times, p), settings = point, self._settings
        settings = settings._replace(rtol=min(settings.rtol, 1e-8), atol=np.minimum(settings.atol, 1e-10))
        if y0.size <= integration.MOST_BANDED:
            settings = settings._replace(method="odeint")
        return integration.states(System(self.where, self.callback.at(p)), t0, y0, times, settings)


def _solve(system: System, t0: Any, y0: Any, times: Any, settings: Settings, known: Any) -> Any:
    """The solution with its sensitivities: by `odeint` if it is small, unless that strays from the `known` one."""
    if settings.method != "odeint" and system.size <= integration.MOST_BANDED:
        margin = 1 if settings.method == "LSODA" else 3  # The other methods keep a wider one than `odeint`.
        quick = settings._replace(
            method="odeint", rtol=max(settings.rtol / margin, 1e-13), atol=settings.atol / margin
        )
        rows = integration.states(system, t0, y0, times, quick)
        allowed = 100 * (settings.rtol * abs(known).max(axis=0, initial=0) + settings.atol[: system.size])
        if (abs(rows[:, : system.size] - known) <= allowed).all():
            return rows
    return integration.states(system, t0, y0, times, settings)


def _augmented(linearized: Derived, zeros: Any, extra: tuple[Any, ...], t: Any, state: Any) -> Any:
    if running.trace is None:
        return linearized.repeated(zeros, float(t), state, *extra).ravel("F")
    return linearized(zeros, t, state, *extra).T.reshape(-1)


def _along(callback: Captured, steps: Any, t: Any, state: Any, p: Any, directions: Any = None) -> Any:
    """The slope, moved by `steps` along the sensitivities. The first step scales it, so its Jacobian has it too."""
    rows = array(state).reshape(len(steps), -1)
    moved = p + (steps[1 : len(p) + 1] if directions is None else steps[1:] @ directions)
    return (1 + steps[0]) * flat(callback.at(moved)(t, rows[0] + steps[1:] @ rows[1:]))


def _at_state(slope: Derived, p: Any, size: int, t: float, state: Any) -> Any:
    return slope.repeated(state[:size], float(t), p)


def _in_state(callback: Captured, y: Any, t: Any, p: Any) -> Any:
    return flat(callback.at(p)(t, y))


def _in_both(callback: Captured, both: Any, t: Any) -> Any:
    size = len(both) - callback.size
    return flat(callback.at(both[size:])(t, both[:size]))
