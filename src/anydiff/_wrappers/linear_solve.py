"""Solving with the Jacobian of a residual, on real NumPy vectors: dense, sparse or matrix-free."""

from __future__ import annotations

import dataclasses
import importlib.util
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from anydiff._protocol.arrays import Array
from anydiff.errors import BackendUnavailableError, ImplicitSolveError

if TYPE_CHECKING:
    from anydiff._wrappers.sparse_jacobian import Product, Structure

SMALL = 200
"""Up to this many unknowns no sparsity is looked for."""
DENSE = 2000
"""Up to this many unknowns a dense matrix is formed."""
DENSE_AS_A_LAST_RESORT = 6000
_RESTARTS = 200
_LOOSEST = 1e-3
"""The largest relative residual that a user's solver may leave."""
_WIDEST_BAND = 1000
"""The factors of a sparse matrix whose band cannot be made as narrow may be huge, so iterating comes first."""


@dataclasses.dataclass
class Method:
    """What all the calls of one wrapper share."""

    linear_solver: Callable[..., Any] | None = None
    structures: dict[int, Structure | None] = dataclasses.field(default_factory=dict)
    """By size, what was last found, or `None` for a dense matrix. It is checked at each use."""


class System:
    """A square matrix that is known by its products. `eps` is their precision."""

    def __init__(
        self, product: Product, matrix: Callable[[], Array], size: int, eps: float, method: Method
    ) -> None:
        self._product, self._matrix, self._size, self._eps = product, matrix, size, eps
        self._own = method.linear_solver
        self._sparse: Any = None
        self._direct: Product | None = None
        """Multiplies by the inverse."""
        if (self._own or size > SMALL) and size and _has_scipy():
            from anydiff._wrappers.sparse_jacobian import assemble

            self._sparse, structure = assemble(product, size, eps, method.structures)
            if structure and not self._own and structure.band <= _WIDEST_BAND:
                self._factorize()
        if self._sparse is None and size <= DENSE and not (self._own and size):
            self._invert()

    def _factorize(self) -> None:
        from scipy.sparse.linalg import splu

        scaled = self._sparse.tocsr(copy=True)
        if not np.isfinite(scaled.data).all():
            raise _failure("is not finite")
        rows, columns, places = np.zeros(self._size), np.zeros(self._size), scaled.tocoo().row
        np.maximum.at(rows, places, abs(scaled.data))
        scaled.data /= np.where(rows, rows, 1)[places]
        np.maximum.at(columns, scaled.indices, abs(scaled.data))
        scaled.data /= np.where(columns, columns, 1)[scaled.indices]
        try:
            factors = splu(scaled.tocsc())
        except RuntimeError as error:
            raise _failure("is singular") from error
        # One step of inverse iteration estimates the norm of the inverse. That of the scaled matrix is about one.
        first = factors.solve(np.random.default_rng(0).normal(size=self._size))
        self._check_condition(float(np.linalg.norm(factors.solve(first / np.linalg.norm(first), "T"))))

        def direct(b: Array, transposed: bool) -> Array:
            before, after = (columns, rows) if transposed else (rows, columns)
            return factors.solve(b / before[:, None], "T" if transposed else "N") / after[:, None]

        self._direct = direct

    def _check_condition(self, condition: float) -> None:
        if not condition * self._eps < 0.25:
            raise _failure(f"is singular to working precision (condition number {condition:.1e})")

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
        self._check_condition(
            np.abs(scaled).sum(0).max(initial=0.0) * np.abs(inverse).sum(0).max(initial=0.0)
        )
        inverse = inverse / columns.T / rows.T
        self._direct = lambda b, transposed: (inverse.T if transposed else inverse) @ b

    def solve(self, columns: Array, transposed: bool = False, rtol: float | None = None) -> Array:
        if self._direct is None:
            each = self._by_own if self._own else self._iterate
            solutions = [each(column, transposed, rtol) for column in columns.T]
            if all(solution is not None for solution in solutions):
                return np.stack(solutions, axis=1)  # type: ignore[arg-type]
            if self._sparse is not None:
                self._factorize()
            elif self._size <= DENSE_AS_A_LAST_RESORT:
                self._invert()
            else:
                raise _failure("is singular, or too ill-conditioned for a matrix-free solve")
        assert self._direct is not None
        return self._direct(columns, transposed)

    def _operator(self, transposed: bool) -> Any:
        if not _has_scipy():
            raise BackendUnavailableError(
                f"`<f>` has a linear solver or more than {DENSE} unknowns, which takes SciPy.",
                "Install it with: pip install scipy",
            )
        from scipy.sparse.linalg import LinearOperator

        if self._sparse is not None:
            return (self._sparse.T if transposed else self._sparse).tocsc(copy=True)

        def times(is_transposed: bool) -> Callable[[Array], Array]:
            return lambda v: self._product(v.reshape(-1, 1), is_transposed)[:, 0]

        return LinearOperator((self._size,) * 2, times(transposed), times(not transposed), dtype=float)

    def _by_own(self, b: Array, transposed: bool, rtol: float | None) -> Array:
        """By the user's solver, whose precision is theirs to choose."""
        if not 0 < (size := np.linalg.norm(b)) < np.inf:
            return b * 0
        assert self._own is not None
        found = self._own(
            self._operator(transposed), b / size
        )  # An absolute tolerance is then a relative one.
        x, info = found if isinstance(found, tuple) and len(found) == 2 else (found, 0)
        x = np.asarray(x, float).ravel()
        remainder = (
            np.linalg.norm(self._operator(transposed) @ x - b / size) if x.shape == b.shape else np.inf
        )
        if info or not remainder <= _LOOSEST:
            raise ImplicitSolveError(
                f"The linear solver of `<f>` left a relative residual of {remainder:.1e}, with info = {info}.",
                f"It must return the {b.size} entries of x with A @ x = b. Tighten its tolerance, or precondition it.",
            )
        return x * size

    def _iterate(self, b: Array, transposed: bool, rtol: float | None) -> Array | None:
        operator = self._operator(transposed)
        from scipy.sparse.linalg import lgmres

        if not np.isfinite(b).all():
            return np.full_like(b, np.nan)
        goal = rtol or max(1e-12, 30 * self._eps)
        x, previous = np.zeros_like(b), float(np.linalg.norm(b))
        for _ in range(_RESTARTS // 10):
            with np.errstate(all="ignore"):
                x, failed = lgmres(operator, b, x, rtol=goal, atol=0.0, maxiter=10)
            remainder = float(np.linalg.norm(operator @ x - b)) if failed else 0.0
            if not 0 < remainder < 0.9 * previous:
                break
            previous = remainder
        # Rounding keeps an ill-conditioned system a little short of the goal.
        return x if remainder <= max(goal, self._eps**0.55) * np.linalg.norm(b) else None


def _has_scipy() -> bool:
    return importlib.util.find_spec("scipy") is not None


def _failure(state: str) -> ImplicitSolveError:
    return ImplicitSolveError(
        f"The Jacobian of the residual in the unknowns {state} at the point that `<f>` returned.",
        "The root must be isolated for it to have a derivative. Check for a redundant equation, an unknown that "
        "no equation fixes, or a double root; for a large system, pass a `linear_solver`.",
    )
