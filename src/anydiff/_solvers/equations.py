"""The derivative of a root, by the implicit function theorem. An optimum is a root of the gradient."""

from __future__ import annotations

from typing import Any

import numpy as np

from anydiff._calls.operators import gradient_and_hvp, value_and_jacobian
from anydiff._numpy.values import concrete
from anydiff._solvers.problem import Problem, flat, joined
from anydiff._solvers.template import Captured
from anydiff.errors import ImplicitSolveError

_NEWTON_STEPS = 6
_TOLERANCES = ("tol", "xtol", "rtol", "ftol", "gtol", "xatol", "fatol", "f_tol", "x_tol")


class Root(Problem):
    """Its callback takes a vector. The second output, if there is one, says whether SciPy was content."""

    answer = "a root"

    def linearized(self, y: Any) -> tuple[Any, Any, Any]:
        """The residual at `y`, with its Jacobians in `y` and in all that moves."""
        residual, matrix = self.derived(value_and_jacobian, _residual)(joined(y, self.callback.p))
        return residual, matrix[:, : y.size], matrix[:, y.size :]

    def clipped(self, y: Any) -> Any:
        return y

    def jacobian(self) -> Any:
        """Newton's method polishes SciPy's answer first, which shows how far that is from a true one."""
        y = start = self.y.reshape(-1)
        before = None
        for _ in range(_NEWTON_STEPS):
            residual, in_y, in_others = self.linearized(y)
            inverse = self._inverse(concrete(in_y) if self.is_traced else in_y)
            known, step = (concrete(y), concrete(residual)) if self.is_traced else (y, residual)
            step = inverse @ step
            if not np.count_nonzero(~(abs(step) <= 1e-10 * abs(known))):
                break
            # Rounding may keep the steps from shrinking. Only at a double root do the slopes go on changing.
            change = 1.0 if before is None else abs(inverse @ before - np.eye(y.size)).max()
            if change <= 1e-9 or abs(step).max() <= 1e-13 * abs(known).max():
                break
            y, before = self.clipped(y - step), concrete(in_y)
            self._check_near(concrete(y), concrete(start))
        else:
            if not change <= 0.1:
                raise self._singular()
        self._polished = y, inverse
        if not self.is_traced:
            return -inverse @ in_others
        square = in_y.shape[0] == in_y.shape[1]
        return -(np.linalg.solve(in_y, in_others) if square else np.linalg.pinv(in_y) @ in_others)

    def precisely(self, *point: Any) -> Any:
        """One Newton step from where the derivative says that the root has gone."""
        (p,) = point
        guess = self.matrix @ (p - self.callback.p) + self._polished[0]
        return guess - self._polished[1] @ flat(self.callback.at(p)(guess.copy()))

    def _inverse(self, matrix: Any) -> Any:
        if matrix.shape == (1, 1) and 0 < abs(matrix[0, 0]) < np.inf:
            return 1 / matrix
        # Rows and columns are scaled first, so that units alone never make a system look singular.
        with np.errstate(all="ignore"):
            rows = abs(matrix).max(axis=1, keepdims=True)
            columns = abs(matrix / rows).max(axis=0, keepdims=True)
            scaled = matrix / rows / columns
        if not np.isfinite(scaled).all() or not np.linalg.cond(scaled, 1 if _is_square(scaled) else 2) < 1e14:
            raise self._singular()
        return (np.linalg.inv if _is_square(scaled) else np.linalg.pinv)(scaled) / columns.T / rows.T

    def reach(self, y: Any) -> Any:
        """How far from SciPy's answer the true one may lie."""
        relative = 1e-4
        if len(self.outputs) == 1 or self.outputs[1]:
            given = {**self.options, **(self.options.get("options") or {})}
            relative = max([1e-2, *[10 * given[name] ** 0.5 for name in _TOLERANCES if given.get(name)]])
        return relative * (abs(y) + 1)

    def _check_near(self, y: Any, start: Any) -> None:
        if not (abs(y - start) <= self.reach(start)).all():
            raise self.failure(
                f"returned a point that is not {self.answer}: Newton's method moves it by {abs(y - start).max():.1e}",
                "Check that it converged: give it a better start, more iterations or a tighter tolerance.",
            )

    def _singular(self) -> ImplicitSolveError:
        return self.failure(
            f"returned a point that is not {self.answer}, or not an isolated one: the system is singular there",
            "Check that it converged, and look for a redundant equation or an unknown that nothing fixes.",
        )


def _is_square(matrix: Any) -> bool:
    return bool(matrix.shape[0] == matrix.shape[1])


def _residual(callback: Captured, both: Any) -> Any:
    size = len(both) - callback.size
    return flat(callback.at(both[size:])(both[:size]))


class Optimum(Root):
    """Its operands are the bounds. An unknown that presses against one obeys `y = bound`."""

    answer = "an optimum"

    def linearized(self, y: Any) -> tuple[Any, Any, Any]:
        both, product, size = joined(y, self.callback.p), self.derived(gradient_and_hvp, _objective), y.size
        pairs = [product(both, unit) for unit in np.eye(size, both.size)]
        slope, rows = pairs[0][0][:size], np.stack([row for _, row in pairs])
        known, gradient, curvature = concrete((y, slope, np.diagonal(rows)))
        pressed = []
        for bound, sign in zip(concrete(self.operands), (1, -1), strict=True):
            # Some methods stay a little inside. From there, a Newton step would cross the bound.
            gap, force = sign * (known - bound), sign * gradient
            with np.errstate(invalid="ignore"):
                crosses = (force > 0) & (gap * curvature <= force) & (gap <= self.reach(known))
            pressed.append(crosses | ((gap <= 0) & (force >= 0)))
        pressed[1] &= ~pressed[0]
        is_free = ~(pressed[0] | pressed[1])
        bound = np.where(pressed[0], self.operands[0], np.where(pressed[1], self.operands[1], 0))
        rows = np.where(is_free[:, None], rows, np.eye(size, both.size))
        in_others = np.concatenate(
            [*[-np.diag(pressed[i] * 1.0) for i in self.moving], rows[:, size:]], axis=1
        )
        return np.where(is_free, slope, y - bound), rows[:, :size], in_others

    def precisely(self, *point: Any) -> Any:
        return None

    def clipped(self, y: Any) -> Any:
        known = concrete(y)
        return y + (np.clip(known, *concrete(self.operands)) - known)


def _objective(callback: Captured, both: Any) -> Any:
    return _residual(callback, both)[0]
