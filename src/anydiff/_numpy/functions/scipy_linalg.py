"""`scipy.linalg`, in terms of `numpy.linalg`."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._numpy.functions.indexing import getitem, move
from anydiff._numpy.functions.linalg import adjoint, from_triangle
from anydiff._numpy.proxy import Proxy
from anydiff._numpy.table import add, rule
from anydiff._numpy.values import array, concrete, inexact

MODULE = "scipy.linalg"

# The Padé approximant of order 13 is exact to double precision up to this norm (Higham, 2005).
_PADE_NORM = 5.37
_PADE = [math.comb(13, k) / math.perm(26, k) for k in range(14)]
_MOST_SQUARINGS = 20


def _scipy(name: str) -> Any:
    return getattr(sys.modules[MODULE], name)


def _transposed(a: Any, trans: Any) -> Any:
    return a if trans in (0, "N") else np.swapaxes(a, -1, -2) if trans in (1, "T") else adjoint(a)


def _moving(name: str) -> Callable[..., Any]:
    def moved(*args: Any, **kwargs: Any) -> Any:
        return move(_scipy(name), *[a for a in (*args, *map(kwargs.pop, sorted(kwargs))) if a is not None])

    return moved


for _name in ("block_diag", "circulant", "hankel"):
    add(MODULE, _name, _moving(_name))


@rule("toeplitz", MODULE)
def toeplitz(c: Any, r: Any = None) -> Any:
    return move(_scipy("toeplitz"), c, np.conj(c) if r is None else r)


_STRUCTURES: dict[Any, Callable[[Any, bool], Any]] = {
    **dict.fromkeys((None, "gen", "general", "banded"), lambda a, lower: a),
    **dict.fromkeys(("her", "hermitian", "pos", "positive definite"), from_triangle),
    **dict.fromkeys(
        ("sym", "symmetric"), lambda a, lower: _symmetric(a if lower else np.swapaxes(a, -1, -2))
    ),
    "diagonal": lambda a, lower: np.tril(np.triu(a)),
    "tridiagonal": lambda a, lower: np.tril(np.triu(a, -1), 1),
    "lower triangular": lambda a, lower: np.tril(a),
    "upper triangular": lambda a, lower: np.triu(a),
}


def _symmetric(a: Any) -> Any:
    return np.tril(a) + np.swapaxes(np.tril(a, -1), -1, -2)


@rule("solve", MODULE)
def solve(
    a: Any, b: Any, lower: bool = False, overwrite_a: Any = False, overwrite_b: Any = False,
    check_finite: Any = True, assume_a: Any = None, transposed: bool = False,
) -> Any:  # fmt: skip
    return np.linalg.solve(_transposed(_STRUCTURES[assume_a](inexact(a), lower), int(transposed)), b)


@rule("solve_triangular", MODULE)
def solve_triangular(
    a: Any, b: Any, trans: Any = 0, lower: bool = False, unit_diagonal: bool = False, **speed: Any
) -> Any:
    a = inexact(a)
    a = np.tril(a, -unit_diagonal) if lower else np.triu(a, +unit_diagonal)
    return np.linalg.solve(
        _transposed(a + np.eye(a.shape[-1], dtype=a.dtype) if unit_diagonal else a, trans), b
    )


@rule("solve_banded", MODULE)
def solve_banded(l_and_u: Any, ab: Any, b: Any, **speed: Any) -> Any:
    ab, (below, above) = inexact(ab), l_and_u
    if len(ab) != below + above + 1:
        raise ValueError("the number of diagonals does not fit")
    i, j = np.indices((ab.shape[1],) * 2)
    band = above + i - j
    return np.linalg.solve(np.where((band >= 0) & (band < len(ab)), getitem(ab, (band % len(ab), j)), 0), b)


@rule("cholesky", MODULE)
def cholesky(a: Any, lower: bool = False, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    return np.linalg.cholesky(a, upper=not lower)


@rule("cho_factor", MODULE)
def cho_factor(a: Any, lower: bool = False, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    return cholesky(a, lower) + (np.triu(a, 1) if lower else np.tril(a, -1)), lower


@rule("cho_solve", MODULE)
def cho_solve(c_and_lower: Any, b: Any, overwrite_b: Any = False, check_finite: Any = True) -> Any:
    c, lower = c_and_lower
    return solve_triangular(c, solve_triangular(c, b, 0 if lower else 2, lower), 2 if lower else 0, lower)


def _row_order(pivots: Any) -> Any:
    order = np.arange(len(pivots))
    for i, j in enumerate(concrete(pivots)):
        order[[i, j]] = order[[j, i]]
    return order


@rule("lu_factor", MODULE, compiles=False)
def lu_factor(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    pivots = _scipy("lu_factor")(concrete(a))[1]
    lu = inexact(a)[_row_order(pivots)]
    if lu.shape != np.shape(a):
        raise TypeError("a tall matrix")
    for k in range(len(lu) - 1):
        lu[k + 1 :, k] /= lu[k, k]
        lu[k + 1 :, k + 1 :] -= np.outer(lu[k + 1 :, k], lu[k, k + 1 :])
    return lu, pivots


@rule("lu_solve", MODULE)
def lu_solve(
    lu_and_piv: Any, b: Any, trans: Any = 0, overwrite_b: Any = False, check_finite: Any = True
) -> Any:
    lu, pivots = lu_and_piv
    product = (np.tril(lu, -1) + np.eye(len(lu), dtype=lu.dtype)) @ np.triu(lu)
    return np.linalg.solve(_transposed(product[np.argsort(_row_order(pivots))], trans), b)


@rule("eigh", MODULE, compiles=False)
def eigh(
    a: Any, b: Any = None, *, lower: bool = True, eigvals_only: bool = False, subset_by_index: Any = None,
    check_finite: Any = True, overwrite_a: Any = False, overwrite_b: Any = False, driver: Any = None,
) -> Any:  # fmt: skip
    whitening = None if b is None else np.linalg.inv(np.linalg.cholesky(from_triangle(b, lower)))
    matrix = (
        from_triangle(a, lower)
        if whitening is None
        else whitening @ from_triangle(a, lower) @ adjoint(whitening)
    )
    chosen = slice(None) if subset_by_index is None else slice(subset_by_index[0], subset_by_index[1] + 1)
    if eigvals_only:
        return np.linalg.eigvalsh(matrix)[..., chosen]
    values, vectors = np.linalg.eigh(matrix)
    vectors = (vectors if whitening is None else adjoint(whitening) @ vectors)[..., chosen]
    # SciPy's driver is not NumPy's, and picks other signs.
    plain = _scipy("eigh")(*concrete((a, b)), lower=lower, subset_by_index=subset_by_index, driver=driver)[1]
    ratio = np.sum(np.conj(concrete(vectors)) * plain, -2, keepdims=True)
    return values[..., chosen], vectors * np.sign(ratio)


add(MODULE, "eigvalsh", lambda a, b=None, **options: eigh(a, b, eigvals_only=True, **options))
add(MODULE, "eigvals", lambda a, check_finite=True: np.linalg.eigvals(a) + 0j, compiles=False)
add(MODULE, "det", lambda a, overwrite_a=False, check_finite=True: np.linalg.det(a))
add(MODULE, "inv", lambda a, overwrite_a=False, check_finite=True: np.linalg.inv(a))
add(MODULE, "svdvals", lambda a, overwrite_a=False, check_finite=True: np.linalg.svd(a, compute_uv=False))
add(
    MODULE,
    "svd",
    lambda a, full_matrices=True, compute_uv=True, **speed: np.linalg.svd(a, full_matrices, compute_uv),
)
add(MODULE, "pinv", lambda a, *, rtol=None, check_finite=True: np.linalg.pinv(a, rtol=rtol))


@rule("eig", MODULE, compiles=False)
def eig(a: Any, check_finite: Any = True) -> Any:
    values, vectors = np.linalg.eig(a)
    return values + 0j, vectors.astype(_scipy("eig")(concrete(a))[1].dtype)


@rule("norm", MODULE)
def norm(a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: Any = True) -> Any:
    return np.linalg.norm(a, ord, axis, keepdims)


@rule("qr", MODULE)
def qr(a: Any, *, mode: str = "full", overwrite_a: Any = False, check_finite: Any = True) -> Any:
    q, r = np.linalg.qr(a, "reduced" if mode == "economic" else "complete")
    return {"full": (q, r), "economic": (q, r), "r": (r,)}[mode]


@rule("lstsq", MODULE)
def lstsq(a: Any, b: Any, cond: Any = None, **speed: Any) -> Any:
    x, residuals, rank, s = np.linalg.lstsq(a, b, -1 if cond is None else cond)
    return x, residuals[0] if np.ndim(b) == 1 and residuals.size else residuals, rank, s


@rule("solve_sylvester", MODULE)
def solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    a, b, q = array(a), array(b), array(q)
    system = np.kron(a, np.eye(len(b), dtype=a.dtype)) + np.kron(np.eye(len(a), dtype=a.dtype), b.T)
    return np.linalg.solve(system, q.reshape(-1)).reshape(q.shape)


@rule("solve_continuous_lyapunov", MODULE)
def solve_continuous_lyapunov(a: Any, q: Any) -> Any:
    return solve_sylvester(a, adjoint(array(a)), q)


@rule("solve_discrete_lyapunov", MODULE)
def solve_discrete_lyapunov(a: Any, q: Any, method: Any = None) -> Any:
    a, q = array(a), array(q)
    return np.linalg.solve(np.eye(a.size, dtype=a.dtype) - np.kron(a, np.conj(a)), q.reshape(-1)).reshape(
        q.shape
    )


@rule("expm", MODULE)
def expm(A: Any) -> Any:
    a = inexact(A)
    size = np.max(np.sum(abs(a), -2), -1)[..., None, None]
    needed = np.ceil(np.log2(np.maximum(size / _PADE_NORM, 1))).astype(int)
    a = a / (2.0**needed).astype(size.dtype)
    eye, square = np.eye(a.shape[-1], dtype=a.dtype), a @ a
    even, odd = _PADE[12] * eye, _PADE[13] * eye
    for k in range(10, -1, -2):
        even, odd = even @ square + _PADE[k] * eye, odd @ square + _PADE[k + 1] * eye
    value = np.linalg.solve(even - a @ odd, even + a @ odd)
    # While compiling, the number of squarings is not known: do the most, and keep those that are needed.
    for k in range(_MOST_SQUARINGS if type(needed) is Proxy else needed.max()):
        factor = np.where(k < needed, value, eye)
        value = value @ factor
    return (
        value * np.where(needed > _MOST_SQUARINGS, np.nan, 1).astype(a.dtype)
        if type(needed) is Proxy
        else value
    )
