"""`scipy.linalg`, in terms of `numpy.linalg`."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._numpy.functions.indexing import getitem, move
from anydiff._numpy.functions.linalg import adjoint, eigenpairs, from_triangle, norm, svd_like, undefined
from anydiff._numpy.functions.shared import finite, held, holds, peek, peek_to_check
from anydiff._numpy.functions.systems import FEW_UNKNOWNS, Solver, solve_in_bands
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
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError("there is no such transposition")
    return a if trans in (0, "N") else np.swapaxes(a, -1, -2) if trans in (1, "T") else adjoint(a)


def _operand(a: Any, check_finite: Any) -> Any:
    return finite(inexact(a), check_finite)


def _over_batches(function: Callable[..., Any], *operands: tuple[Any, int]) -> Any:
    """`function` of single problems, over any leading axes. Each operand comes with the most axes of one."""
    batch = np.broadcast_shapes(*[a.shape[:-ndim] for a, ndim in operands])
    if not batch:
        return function(*[a for a, _ in operands])
    arrays = [np.broadcast_to(a, batch + a.shape[-ndim:]) for a, ndim in operands]
    results = [function(*[a[index] for a in arrays]) for index in np.ndindex(batch)]

    def stacked(parts: Any) -> Any:
        return None if parts[0] is None else np.stack(parts).reshape(batch + np.shape(parts[0]))

    return (
        tuple(map(stacked, zip(*results, strict=True))) if isinstance(results[0], tuple) else stacked(results)
    )


add(MODULE, "block_diag", lambda *arrs: move(_scipy("block_diag"), *arrs))
add(MODULE, "circulant", lambda c: move(_scipy("circulant"), c))
add(MODULE, "hankel", lambda c, r=None: move(_scipy("hankel"), c, *([] if r is None else [r])))
add(MODULE, "toeplitz", lambda c, r=None: move(_scipy("toeplitz"), c, np.conj(array(c)) if r is None else r))

_STRUCTURES: dict[Any, Callable[[Any, bool], Any]] = {
    **dict.fromkeys((None, "gen", "general", "banded"), lambda a, lower: a),
    **dict.fromkeys(("her", "hermitian"), from_triangle),
    **dict.fromkeys(("pos", "positive definite"), lambda a, lower: _definite(from_triangle(a, lower))),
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


def _definite(a: Any) -> Any:
    if (known := peek(a)) is not None:
        np.linalg.cholesky(known)  # Raises if it is not.
    elif a.tracing.may_catch:
        np.linalg.cholesky(a)
    return a


@rule("solve", MODULE)
def solve(
    a: Any,
    b: Any,
    lower: bool = False,
    check_finite: Any = True,
    assume_a: Any = None,
    transposed: bool = False,
) -> Any:
    matrix = _STRUCTURES[assume_a](_operand(a, check_finite), lower)
    return np.linalg.solve(_transposed(matrix, int(transposed)), _operand(b, check_finite))


@rule("inv", MODULE)
def inv(a: Any, check_finite: Any = True, *, assume_a: Any = None, lower: bool = False) -> Any:
    return np.linalg.inv(_STRUCTURES[assume_a](_operand(a, check_finite), lower))


@rule("solve_triangular", MODULE)
def solve_triangular(
    a: Any, b: Any, trans: Any = 0, lower: bool = False, unit_diagonal: bool = False, check_finite: Any = True
) -> Any:
    a, skipped = _operand(a, check_finite), int(bool(unit_diagonal))
    a = np.tril(a, -skipped) if lower else np.triu(a, skipped)
    a = a + np.eye(a.shape[-1], dtype=a.dtype) if unit_diagonal else a
    return np.linalg.solve(_transposed(a, trans), _operand(b, check_finite))


@rule("solve_banded", MODULE)
def solve_banded(l_and_u: Any, ab: Any, b: Any, check_finite: Any = True) -> Any:
    ab, (below, above) = _operand(ab, check_finite), l_and_u
    count, n = ab.shape[-2:]
    if count != below + above + 1:
        raise ValueError("the number of diagonals does not fit")
    b = _operand(b, check_finite)
    if n <= FEW_UNKNOWNS:
        i, j = np.indices((n, n))
        band = above + i - j
        return np.linalg.solve(
            np.where((band >= 0) & (band < count), getitem(ab, (..., band % count, j)), 0), b
        )
    if b.shape[-min(b.ndim, 2)] != n:
        raise ValueError("the shapes do not fit")
    return _over_batches(lambda ab, b: solve_in_bands(below, above, ab, b, _banded_lu), (ab, 2), (b, 2))


def _banded_lu(below: int, above: int, bands: Any) -> Solver:
    factorize, substitute = _scipy("get_lapack_funcs")(("gbtrf", "gbtrs"), (bands,))
    padded = np.zeros((below + len(bands), bands.shape[1]), bands.dtype, order="F")  # Pivoting fills it.
    padded[below:] = bands
    factors, pivots, info = factorize(padded, below, above, overwrite_ab=True)
    if info:
        raise np.linalg.LinAlgError("singular matrix")
    return lambda b, adjoint: substitute(factors, below, above, b, pivots, trans=2 * adjoint)[0]


@rule("solveh_banded", MODULE)
def solveh_banded(ab: Any, b: Any, lower: bool = False, check_finite: Any = True) -> Any:
    ab = _operand(ab, check_finite)
    if (known := peek_to_check(ab)) is not None:
        _scipy("cholesky_banded")(known, lower=lower, check_finite=False)  # Raises unless it is definite.
    width = ab.shape[-2] - 1
    given = [ab[..., k if lower else width - k, :] for k in range(width + 1)]
    mirrored = [np.roll(np.conj(band), k if lower else -k, -1) for k, band in enumerate(given)]
    upper, under = (mirrored, given) if lower else (given, mirrored)
    bands = np.stack([*upper[:0:-1], np.real(given[0]), *under[1:]], -2)
    return solve_banded((width, width), bands, b, check_finite)


@rule("cholesky", MODULE)
def cholesky(a: Any, lower: bool = False, check_finite: Any = True) -> Any:
    return np.linalg.cholesky(_operand(a, check_finite), upper=not lower)


@rule("cho_factor", MODULE)
def cho_factor(a: Any, lower: bool = False, check_finite: Any = True) -> Any:
    a = inexact(a)
    # SciPy's versions differ in what they leave in the other triangle, and in the flag for a batch.
    sample, flag = _scipy("cho_factor")(np.broadcast_to([[2.0, 1], [1, 2]], (*a.shape[:-2], 2, 2)), lower)
    rest = (np.triu(a, 1) if lower else np.tril(a, -1)) if sample.all() else 0
    return cholesky(a, lower, check_finite) + rest, flag


@rule("cho_solve", MODULE)
def cho_solve(c_and_lower: Any, b: Any, check_finite: Any = True) -> Any:
    c, b = _operand(c_and_lower[0], check_finite), _operand(b, check_finite)
    (lower,) = np.unique(c_and_lower[1])
    factor = np.tril(c) if lower else adjoint(np.triu(c))
    x = np.linalg.solve(adjoint(factor), np.linalg.solve(factor, b[:, None] if b.ndim == 1 else b))
    return x[..., 0] if b.ndim == 1 else x


def _row_order(pivots: Any) -> Any:
    order = np.arange(len(pivots))
    for i, j in enumerate(concrete(pivots)):
        order[[i, j]] = order[[j, i]]
    return order


@rule("lu_factor", MODULE, compiles=False)
def lu_factor(a: Any, check_finite: Any = True) -> Any:
    def factor(a: Any) -> Any:
        pivots = _scipy("lu_factor")(concrete(a), check_finite=check_finite)[1]
        lu = a[_row_order(pivots)]
        if lu.shape != a.shape:
            raise TypeError("a tall matrix")
        for k in range(len(lu) - 1):
            lu[k + 1 :, k] /= lu[k, k]
            lu[k + 1 :, k + 1 :] -= np.outer(lu[k + 1 :, k], lu[k, k + 1 :])
        return lu, pivots

    return _over_batches(factor, (inexact(a), 2))


@rule("lu_solve", MODULE)
def lu_solve(lu_and_piv: Any, b: Any, trans: Any = 0, check_finite: Any = True) -> Any:
    def solve(lu: Any, pivots: Any, b: Any) -> Any:
        product = (np.tril(lu, -1) + np.eye(len(lu), dtype=lu.dtype)) @ np.triu(lu)
        return np.linalg.solve(_transposed(product[np.argsort(_row_order(pivots))], int(trans)), b)

    lu, pivots = lu_and_piv
    return _over_batches(solve, (inexact(lu), 2), (array(pivots), 1), (_operand(b, check_finite), 2))


@rule("eigh", MODULE, compiles=False)
def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    check_finite: Any = True,
    subset_by_index: Any = None,
    driver: Any = None,
) -> Any:
    options = {"lower": lower, "subset_by_index": subset_by_index, "driver": driver}
    matrix = from_triangle(_operand(a, check_finite), lower)
    if subset_by_index is not None or driver is not None:
        eye = np.eye(matrix.shape[-1])
        _scipy("eigvalsh")(eye, None if b is None else eye, **options)  # Raises if they are not allowed.
    if b is not None:
        whitening = np.linalg.inv(np.linalg.cholesky(from_triangle(_operand(b, check_finite), lower)))
        matrix = whitening @ matrix @ adjoint(whitening)
    chosen = slice(None) if subset_by_index is None else slice(subset_by_index[0], subset_by_index[1] + 1)
    if eigvals_only:
        return np.linalg.eigvalsh(matrix)[..., chosen]
    values, vectors = np.linalg.eigh(matrix)
    vectors = (vectors if b is None else adjoint(whitening) @ vectors)[..., chosen]
    # SciPy's driver is not NumPy's, and picks other signs.
    plain = _scipy("eigh")(*concrete((a, b)), **options)[1]
    ratio = np.sum(np.conj(concrete(vectors)) * plain, -2, keepdims=True)
    return values[..., chosen], vectors * np.sign(ratio)


@rule("eigvalsh", MODULE)
def eigvalsh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    check_finite: Any = True,
    subset_by_index: Any = None,
    driver: Any = None,
) -> Any:
    options = {"check_finite": check_finite, "subset_by_index": subset_by_index, "driver": driver}
    return eigh(a, b, lower=lower, eigvals_only=True, **options)


@rule("eig", MODULE, compiles=False)
def eig(a: Any, b: Any = None, right: bool = True, check_finite: Any = True) -> Any:
    a, b = inexact(a), None if b is None else inexact(b)
    plain, start = _scipy("eig")(*concrete((a, b)), check_finite=check_finite)
    is_real = start.dtype.kind != "c"
    values, vectors = eigenpairs(a, b, plain.real if is_real else plain, start)
    if not right:
        return values.astype(plain.dtype)
    if b is not None and not is_real:
        # Its phase is whatever the steps of LAPACK's iteration left.
        is_complex = np.any(start.imag != 0, -2, keepdims=True)
        vectors = undefined(vectors, is_complex, "a complex eigenvector of a generalised problem")
    return values.astype(plain.dtype), vectors


@rule("eigvals", MODULE, compiles=False)
def eigvals(a: Any, b: Any = None, check_finite: Any = True) -> Any:
    return eig(a, b, False, check_finite)


@rule("det", MODULE)
def det(a: Any, check_finite: Any = True) -> Any:
    return np.linalg.det(_operand(a, check_finite))


@rule("svdvals", MODULE)
def svdvals(a: Any, check_finite: Any = True) -> Any:
    return np.linalg.svd(_operand(a, check_finite), compute_uv=False)


@rule("svd", MODULE)
def svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    check_finite: Any = True,
    lapack_driver: Any = "gesdd",
) -> Any:
    if lapack_driver not in ("gesdd", "gesvd"):
        raise ValueError("there is no such driver")
    if not compute_uv:
        return svdvals(a, check_finite)
    plain_svd = functools.partial(_scipy("svd"), lapack_driver=lapack_driver)
    return tuple(svd_like(plain_svd, _operand(a, check_finite), full_matrices))


@rule("pinv", MODULE)
def pinv(a: Any, *, rtol: Any = None, check_finite: Any = True) -> Any:
    return np.linalg.pinv(_operand(a, check_finite), rtol=rtol)


def length(v: Any) -> Any:
    """The Euclidean norm of a vector, which neither overflows nor underflows on the way."""
    limit = float(np.finfo(v.dtype).max) ** 0.25
    with np.errstate(over="ignore"):
        plain = norm(v)
    is_ordinary = (plain > 1 / limit) & (plain < limit)
    if holds(is_ordinary):
        return plain
    largest = np.max(abs(held(v)), initial=0)
    scale = np.where(is_ordinary | (largest == 0) | ~np.isfinite(largest), 1, largest)
    if holds(scale == 1):
        return plain
    value = norm(v / scale) * scale
    if type(is_ordinary) is Proxy:
        value.step = plain.step  # So that its square is still smooth at zero.
    return value


@rule("norm", MODULE)
def norm_(a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: Any = True) -> Any:
    a = _operand(a, check_finite)
    # Only for a plain vector does SciPy call BLAS, which scales it.
    if a.ndim == 1 and ord in (None, 2) and axis is None and not keepdims:
        return length(a)
    return np.linalg.norm(a, ord, axis, keepdims)


@rule("qr", MODULE)
def qr(a: Any, mode: str = "full", check_finite: Any = True) -> Any:
    q, r = np.linalg.qr(_operand(a, check_finite), "reduced" if mode == "economic" else "complete")
    return {"full": (q, r), "economic": (q, r), "r": (r,)}[mode]


@rule("lstsq", MODULE)
def lstsq(a: Any, b: Any, cond: Any = None, check_finite: Any = True, lapack_driver: Any = None) -> Any:
    def solve(a: Any, b: Any) -> Any:
        x, residuals, rank, s = np.linalg.lstsq(a, b, -1 if cond is None else cond)
        if lapack_driver == "gelsy" or not residuals.size:
            # SciPy's versions differ in how they say that there are none.
            residuals = _scipy("lstsq")(np.zeros(a.shape), np.zeros(b.shape), lapack_driver=lapack_driver)[1]
        elif b.ndim == 1:
            residuals = residuals[0]
        return x, residuals, rank.astype(int), None if lapack_driver == "gelsy" else s

    if lapack_driver not in (None, "gelsd", "gelss", "gelsy"):
        raise ValueError("there is no such driver")
    return _over_batches(solve, (_operand(a, check_finite), 2), (_operand(b, check_finite), 2))


@rule("solve_sylvester", MODULE)
def solve_sylvester(a: Any, b: Any, q: Any) -> Any:
    def solve(a: Any, b: Any, q: Any) -> Any:
        if q.shape != (len(a), len(b)):
            raise ValueError("the shapes do not fit")
        system = np.kron(a, np.eye(len(b), dtype=a.dtype)) + np.kron(np.eye(len(a), dtype=a.dtype), b.T)
        return np.linalg.solve(system, q.reshape(-1)).reshape(q.shape)

    return _over_batches(solve, (inexact(a), 2), (inexact(b), 2), (inexact(q), 2))


@rule("solve_continuous_lyapunov", MODULE)
def solve_continuous_lyapunov(a: Any, q: Any) -> Any:
    return solve_sylvester(a, adjoint(array(a)), q)


@rule("solve_discrete_lyapunov", MODULE)
def solve_discrete_lyapunov(a: Any, q: Any, method: Any = None) -> Any:
    def solve(a: Any, q: Any) -> Any:
        system = np.eye(a.size, dtype=a.dtype) - np.kron(a, np.conj(a))
        return np.linalg.solve(system, q.reshape(-1)).reshape(q.shape)

    if method is not None and method.lower() not in ("direct", "bilinear"):
        raise ValueError("there is no such method")
    return _over_batches(solve, (inexact(a), 2), (inexact(q), 2))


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


for _package in ("scipy._lib", "scipy._external"):  # SciPy's portable code calls LAPACK by this copy.
    add(f"{_package}.array_api_compat.numpy.linalg", "solve", lambda x1, x2: np.linalg.solve(x1, x2))
