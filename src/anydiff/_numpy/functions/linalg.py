"""`numpy.linalg`."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from anydiff._numpy.functions.axes import axes_of
from anydiff._numpy.functions.reductions import root_of_squares
from anydiff._numpy.functions.shared import branch, derived, held, peek
from anydiff._numpy.functions.ufuncs import squared_modulus
from anydiff._numpy.memory import Undefined
from anydiff._numpy.proxy import Proxy
from anydiff._numpy.signatures import NO_VALUE
from anydiff._numpy.table import rule
from anydiff._numpy.trace import refuse
from anydiff._numpy.values import array, call, concrete, inexact, raise_if_failed, samples

MODULE = "numpy.linalg"

# Elimination in array operations is slow. Up to these orders it gives the determinant of any matrix that is
# not known yet, and of one that is nearly singular. Beyond them it is kept for those that are exactly so.
_MOST_UNKNOWN, _MOST_NEARLY_SINGULAR = 12, 64
_IS_LOWER = {"L": True, "U": False}


def adjoint(a: Any) -> Any:
    return np.swapaxes(np.conj(a) if a.dtype.kind == "c" else a, -1, -2)


def from_triangle(a: Any, lower: bool) -> Any:
    """The Hermitian matrix that LAPACK sees when it reads one triangle of `a`."""
    a = inexact(a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:  # It would be broadcast to a square.
        raise np.linalg.LinAlgError("the matrix is not square")
    strict = np.tril(a, -1) if lower else np.triu(a, 1)
    return strict + adjoint(strict) + np.where(np.eye(a.shape[-1], dtype=bool), a.real, 0)


def _checked(value: Any, function: Any, *operands: Any) -> Any:
    """JAX gives NaN or infinity where NumPy raises LinAlgError, which the user's code may be waiting for."""
    if type(value) is Proxy:
        trace = value.tracing
        raise_if_failed(value, function, *operands)
        if trace.recording and not trace.may_catch and np.isnan(value.sample()).any():
            function(*samples(operands))  # It ends the recording.
    return value


def _result_class(name: str) -> Any:
    """The named tuple that a function returns."""
    return type(getattr(np.linalg, name)(np.eye(1)))


@rule("solve", MODULE)
def solve(a: Any, b: Any) -> Any:
    a, b = inexact(a), inexact(b)
    if b.ndim == 1:
        return solve(a, b[:, None])[..., 0]
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if batch:
        a, b = np.broadcast_to(a, batch + a.shape[-2:]), np.broadcast_to(b, batch + b.shape[-2:])
    return _checked(call("linalg.solve", a, b), np.linalg.solve, a, b)


@rule("inv", MODULE)
def inv(a: Any) -> Any:
    return _checked(call("linalg.inv", inexact(a)), np.linalg.inv, a)


@rule("det", MODULE)
def det(a: Any) -> Any:
    """A framework's own is faster, but its derivatives may be wrong at a singular matrix, or near one."""
    a = inexact(a)
    if a.shape[-1] <= 3 or _may_be_singular(a):
        return derived.linalg.det(a)[()]
    return call("linalg.det", a)


def _may_be_singular(a: Any) -> bool:
    if type(a) is Proxy and a.is_abstract:
        return a.shape[-1] <= _MOST_UNKNOWN
    limit = np.finfo(a.dtype).eps ** -0.5 if a.shape[-1] <= _MOST_NEARLY_SINGULAR else np.inf
    return not np.all(np.linalg.cond(concrete(a), 1) < limit)


@rule("slogdet", MODULE)
def slogdet(a: Any) -> Any:
    return _result_class("slogdet")(*call("linalg.slogdet", inexact(a)))


@rule("cholesky", MODULE)
def cholesky(a: Any, /, *, upper: bool = False) -> Any:
    a = from_triangle(a, not upper)
    factor = _checked(call("linalg.cholesky", a), np.linalg.cholesky, a)
    return adjoint(factor) if upper else factor


@rule("eigh", MODULE)
def eigh(a: Any, UPLO: Any = "L") -> Any:
    values, vectors = call("linalg.eigh", from_triangle(a, _IS_LOWER[UPLO.upper()]))
    vectors = _like_numpy(vectors, -2, lambda m: np.linalg.eigh(m, UPLO)[1], a)[0]
    return _result_class("eigh")(values, _unless_repeated(vectors, values))


def _unless_repeated(vectors: Any, values: Any) -> Any:
    """Columns for a repeated value have no derivative: using them is refused, or if compiled gives NaN."""
    if type(vectors) is not Proxy or not vectors.is_traced or not values.size:
        return vectors
    tolerance = 100 * np.finfo(values.dtype).eps * np.max(abs(values), -1)[..., None, None]
    is_repeated: Any = (
        np.sum(abs(values[..., None] - values[..., None, :]) <= tolerance, -2, keepdims=True) > 1
    )
    further = np.zeros((*is_repeated.shape[:-1], vectors.shape[-1] - values.shape[-1]), bool)
    is_repeated = np.concatenate([is_repeated, further], -1)
    if type(is_repeated) is Proxy:
        return vectors * np.where(is_repeated, np.nan, 1).astype(values.dtype)
    if is_repeated.any():
        return undefined(vectors, is_repeated, "the vector of a repeated eigenvalue or singular value")
    return vectors


def undefined(a: Proxy, where: Any, what: str) -> Proxy:
    """A copy of `a` in which some entries may be carried along, but not used."""
    copy: Proxy = a.copy()
    copy.shared().write(
        copy.locate(), np.broadcast_to(where, a.shape), Undefined((), what, "has no derivative")
    )
    return copy


def _like_numpy(vectors: Any, axis: int, function: Any, a: Any) -> tuple[Any, Any]:
    """Vectors with the signs that NumPy's LAPACK picks, if their values are known, and those signs."""
    known = peek(vectors) if type(vectors) is Proxy else None
    if known is None or known.dtype.kind == "c":
        return vectors, np.ones((1, 1), np.finfo(vectors.dtype).dtype)
    signs = np.where(np.sum(known * function(concrete(a)), axis, keepdims=True) < 0, -1, 1).astype(
        known.dtype
    )
    return vectors * signs, signs


@rule("eigvalsh", MODULE)
def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return call("linalg.eigvalsh", from_triangle(a, _IS_LOWER[UPLO.upper()]))


def eigenpairs(a: Any, b: Any, values: Any, start: Any) -> tuple[Any, Any]:
    """The solutions of `a @ v = value * b @ v`, by Newton's method from LAPACK's `values` and vectors.

    Three steps make the first seven derivatives exact. A `b` that is `None` is the identity.
    """
    eye, vectors, is_real = np.eye(a.shape[-1], dtype=values.dtype), start, values.imag == 0
    tolerance = np.sqrt(np.finfo(values.dtype).eps) * np.max(abs(values), -1, keepdims=True)
    if not np.isfinite(values).all() or np.any(
        abs(values[..., None] - values[..., None, :])[..., eye == 0] <= tolerance
    ):
        refuse("numpy.linalg.eig", "has no derivative at a repeated eigenvalue, or an infinite one")

    def in_basis(vectors: Any) -> Any:
        return np.linalg.solve(vectors if b is None else b @ vectors, a @ vectors)

    for _ in range(3):
        near = in_basis(vectors)
        values = np.diagonal(near, 0, -2, -1)
        vectors = vectors + vectors @ (near * (1 - eye) / (values[..., None, :] - values[..., None] + eye))
    values = np.diagonal(in_basis(vectors), 0, -2, -1).copy()
    if values.dtype.kind == "c" and all(m is None or m.dtype.kind != "c" for m in (a, b)):
        values = np.where(is_real, values.real, values)  # Code picks real roots by `imag == 0`.
    # LAPACK's vectors have length 1, and their largest entry is real.
    largest = np.argmax(np.where(start.imag == 0, abs(start), 0), -2, keepdims=True)
    phase = np.sign(np.take_along_axis(vectors, largest, -2) / np.take_along_axis(start, largest, -2))
    return values, vectors / (phase * norm(vectors, axis=-2, keepdims=True))


@rule("eig", MODULE, compiles=False)
def eig(a: Any) -> Any:
    a = inexact(a)
    return _result_class("eig")(*eigenpairs(a, None, *np.linalg.eig(concrete(a))))


@rule("eigvals", MODULE, compiles=False)
def eigvals(a: Any) -> Any:
    return eig(a).eigenvalues


@rule("svd", MODULE)
def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    a = inexact(a)
    return svd_like(np.linalg.svd, a, full_matrices) if compute_uv else call("linalg.svdvals", a)


def svd_like(plain_svd: Any, a: Any, full_matrices: bool) -> Any:
    """The decomposition with the signs that `plain_svd` picks."""
    u, s, vh = call("linalg.svd", a, full_matrices=False)
    u, signs = _like_numpy(u, -2, lambda m: plain_svd(m, full_matrices=False)[0], a)
    vh = vh * np.swapaxes(signs, -1, -2)
    if full_matrices and a.shape[-2] != a.shape[-1]:
        plain = plain_svd(concrete(a))
        u, vh = _completed(u, plain[0]), adjoint(_completed(adjoint(vh), adjoint(plain[2])))
    return _result_class("svd")(
        _unless_repeated(u, s), s, _transposed_unread(_unless_repeated(_transposed_unread(vh), s))
    )


def _transposed_unread(a: Any) -> Any:
    """Without reading the entries, some of which may be undefined."""
    if type(a) is not Proxy:
        return a.mT
    view = a.window(a.tracing.xp.matrix_transpose(a._native), lambda ids: ids.mT)
    view.seen = a.seen
    return view


def _completed(q: Any, plain: Any) -> Any:
    """`q` with the further columns of `plain`. Any basis would do; this one stays orthonormal nearby."""
    rest = plain[..., q.shape[-1] :]
    if not rest.size:
        return q
    rest = rest - q @ (adjoint(q) @ rest)
    return np.concatenate([q, rest @ np.linalg.inv(adjoint(np.linalg.cholesky(adjoint(rest) @ rest)))], -1)


@rule("qr", MODULE)
def qr(a: Any, mode: str = "reduced") -> Any:
    a = inexact(a)
    q, r = call("linalg.qr", a[..., : a.shape[-2]], mode="reduced")
    r = r if a.shape[-1] <= a.shape[-2] else np.concatenate([r, adjoint(q) @ a[..., a.shape[-2] :]], -1)
    if mode == "complete" and a.shape[-2] > a.shape[-1]:
        q = _completed(q, np.linalg.qr(concrete(a), "complete")[0])
        r = np.concatenate([r, np.zeros_like(a)[..., a.shape[-1] :, :]], -2)
    return {"r": r, "reduced": _result_class("qr")(q, r), "complete": _result_class("qr")(q, r)}[mode]


@rule("pinv", MODULE)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = NO_VALUE) -> Any:
    a = from_triangle(a, True) if hermitian else inexact(a)
    if rtol is not NO_VALUE:
        if rcond is not None:
            raise ValueError("both `rtol` and `rcond`")
        rcond = max(a.shape[-2:]) * np.finfo(a.dtype).eps if rtol is None else rtol
    cutoff = np.asarray(1e-15 if rcond is None else concrete(rcond), np.finfo(a.dtype).dtype)
    return _pseudoinverse(a, cutoff)


def _pseudoinverse(a: Any, cutoff: Any) -> Any:
    """A framework's derivative takes the singular values that are cut off for zeros, so it serves only if they are."""

    def own(a: Any) -> Any:
        return call("linalg.pinv", a, rtol=cutoff if cutoff.ndim else float(cutoff))

    noise = np.finfo(a.dtype).eps * 1000 * max(a.shape[-2:])
    if np.all(cutoff <= noise):
        return own(a)
    s = np.linalg.svdvals(held(a))
    is_cut = np.any((s > noise * s[..., :1]) & (s <= cutoff[..., None] * s[..., :1]), -1)[..., None, None]
    distinct = np.eye(*a.shape[-2:], dtype=a.dtype) * np.linspace(1, 0.5, a.shape[-1], dtype=cutoff.dtype)
    return branch(is_cut, [a], (functools.partial(derived.linalg.pinv, rtol=cutoff), distinct), (own, None))


@rule("lstsq", MODULE)
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    a, b = inexact(a), inexact(b)
    (m, n), eps = a.shape, np.finfo(a.dtype).eps
    rcond = eps * max(m, n) if rcond is None else rcond if rcond >= 0 else eps
    x, s = np.linalg.pinv(a, rcond) @ b, np.linalg.svd(a, compute_uv=False)
    rank = np.sum(s > rcond * s[0]).astype(np.int32)
    residuals = np.sum(squared_modulus(b - a @ x).reshape(m, -1), 0)
    # NumPy gives none below full rank. While compiling, the shape cannot depend on the rank.
    return x, residuals if m > n and (type(rank) is Proxy or rank == n) else residuals[:0], rank, s


@rule("norm", MODULE)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    a = inexact(x)
    axes = axes_of(a, axis)
    is_euclidean = (ord, len(axes)) in ((2, 1), (None, 1), (None, 2), ("fro", 2), ("f", 2))
    if not (is_euclidean or (ord is None and axis is None)):
        return derived.linalg.norm(a, ord, axis, keepdims)[()]
    return root_of_squares(np.sum(squared_modulus(a), axes, keepdims=keepdims))


@rule("cond", MODULE)
def cond(x: Any, p: Any = None) -> Any:
    if p in (None, 2, -2):
        s = np.linalg.svd(x, compute_uv=False)
        return s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    return norm(x, p, (-2, -1)) * norm(inv(array(x)), p, (-2, -1))
