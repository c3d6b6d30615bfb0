"""Solving with the Jacobian of a residual, on real NumPy vectors: densely when small, matrix-free when large."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from anydiff._protocol.arrays import Array
from anydiff.errors import BackendUnavailableError, ImplicitSolveError

DENSE = 2000
"""Up to this many unknowns the matrix is formed."""
DENSE_AS_A_LAST_RESORT = 6000
_RESTARTS = 200

Product: TypeAlias = Callable[[Array, bool], Array]
"""`(columns, transposed) -> matrix @ columns`."""


class System:
    """A square matrix that is known by its products. `eps` is their precision."""

    def __init__(self, product: Product, matrix: Callable[[], Array], size: int, eps: float) -> None:
        self._product, self._matrix, self._size, self._eps = product, matrix, size, eps
        self._inverse: Array | None = None
        if size <= DENSE:
            self._invert()

    def _invert(self) -> None:
        matrix = self._matrix()
        if not np.isfinite(matrix).all():
            raise _failure("is not finite")
        # Rows and columns are scaled first, so that units alone never make a system look singular.
        rows = np.abs(matrix).max(axis=1, initial=0.0, keepdims=True)
        columns = np.abs(matrix / np.where(rows, rows, 1)).max(axis=0, initial=0.0, keepdims=True)
        if not (rows.all() and columns.all()):
            raise _failure("is singular")
        scaled = matrix / rows / columns
        try:
            inverse = np.linalg.inv(scaled)
        except np.linalg.LinAlgError as error:
            raise _failure("is singular") from error
        condition = np.abs(scaled).sum(0).max(initial=0.0) * np.abs(inverse).sum(0).max(initial=0.0)
        if not condition * self._eps < 0.25:
            raise _failure(f"is singular to working precision (condition number {condition:.1e})")
        self._inverse = inverse / columns.T / rows.T

    def solve(self, columns: Array, transposed: bool = False, rtol: float | None = None) -> Array:
        if self._inverse is None:
            solutions = [self._iterate(column, transposed, rtol) for column in columns.T]
            if all(solution is not None for solution in solutions):
                return np.stack(solutions, axis=1)  # type: ignore[arg-type]
            if self._size > DENSE_AS_A_LAST_RESORT:
                raise _failure("is singular, or too ill-conditioned for a matrix-free solve")
            self._invert()
        assert self._inverse is not None
        return (self._inverse.T if transposed else self._inverse) @ columns

    def _iterate(self, b: Array, transposed: bool, rtol: float | None) -> Array | None:
        try:
            from scipy.sparse.linalg import LinearOperator, lgmres
        except ImportError as error:
            raise BackendUnavailableError(
                f"`<f>` has more than {DENSE} unknowns, which takes SciPy's matrix-free solver.",
                "Install it with: pip install scipy",
            ) from error

        def times(v: Array) -> Array:
            return self._product(v.reshape(-1, 1), transposed)[:, 0]

        if not np.isfinite(b).all():
            return np.full_like(b, np.nan)
        goal = rtol or max(1e-12, 30 * self._eps)
        operator = LinearOperator((self._size, self._size), times, dtype=float)
        x, previous = np.zeros_like(b), float(np.linalg.norm(b))
        for _ in range(_RESTARTS // 10):
            with np.errstate(all="ignore"):
                x, failed = lgmres(operator, b, x, rtol=goal, atol=0.0, maxiter=10)
            remainder = float(np.linalg.norm(times(x) - b)) if failed else 0.0
            if not 0 < remainder < 0.9 * previous:
                break
            previous = remainder
        # Rounding keeps an ill-conditioned system a little short of the goal.
        return x if remainder <= max(goal, self._eps**0.55) * np.linalg.norm(b) else None


def _failure(state: str) -> ImplicitSolveError:
    return ImplicitSolveError(
        f"The Jacobian of the residual in the unknowns {state} at the point that `<f>` returned.",
        "The root must be isolated for it to have a derivative. Check for a redundant equation, an unknown that "
        "no equation fixes, or a double root; for a large system, precondition the residual.",
    )
