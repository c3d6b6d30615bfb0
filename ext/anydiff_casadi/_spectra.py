"""`eigh` and `svd`, which iterate and so have no formula in scalars. LAPACK computes them, in a rule."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from anydiff.extend import Array, Arrays, Framework, Rule, Spec, errors
from anydiff_casadi._array import SXArray, constant, namespace, operand
from anydiff_casadi._backend import CasADi


class _Eigh(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class _SVD(NamedTuple):
    U: Array
    S: Array
    Vh: Array


def _inverses(a: Array) -> Array:
    """Zero for zero, so that a repeated value spoils only the derivatives of its own vectors."""
    xp = namespace()
    return xp.where(a == 0, 0.0, 1 / xp.where(a == 0, 1.0, a))


def _inverse_gaps(values: Array) -> Array:
    return _inverses(values[..., None, :] - values[..., :, None])


def _diagonal(values: Array) -> Array:
    return values[..., None, :] * np.eye(values.shape[-1], dtype=values.dtype)


class _Decomposition(Rule):
    reads_outputs = True

    def __init__(self, a: SXArray, *shapes: tuple[int, ...]) -> None:
        super().__init__([Spec(a.shape, a.dtype.name)])
        self._outputs = [Spec((*a.shape[:-2], *shape), a.dtype.name) for shape in shapes]

    def outputs(self) -> Sequence[Spec]:
        return self._outputs


class _EighRule(_Decomposition):
    """For a symmetric matrix."""

    def evaluate(self, xs: Arrays, active: tuple[int, ...] = ()) -> Arrays:
        return list(np.linalg.eigh(xs[0]))

    def pushforward(self, host: Framework, xs: Arrays, ys: Arrays, dxs: Arrays) -> Arrays:
        w, v = ys
        rotated = v.mT @ dxs[0] @ v
        return [namespace().linalg.diagonal(rotated), v @ (_inverse_gaps(w) * rotated)]

    def pullback(
        self, host: Framework, xs: Arrays, ys: Arrays, dys: Arrays, wanted: tuple[int, ...]
    ) -> Arrays:
        (w, v), (dw, dv) = ys, dys
        return [v @ (_diagonal(dw) + _inverse_gaps(w) * (v.mT @ dv)) @ v.mT]


class _SVDRule(_Decomposition):
    """The thin decomposition. The longer vectors also move out of their own span."""

    def evaluate(self, xs: Arrays, active: tuple[int, ...] = ()) -> Arrays:
        return list(np.linalg.svd(xs[0], full_matrices=False))

    def pushforward(self, host: Framework, xs: Arrays, ys: Arrays, dxs: Arrays) -> Arrays:
        u, s, vh = ys
        moved = dxs[0] @ vh.mT
        within, gaps = u.mT @ moved, _inverse_gaps(s * s)
        left, right = within * s[..., None, :], within * s[..., :, None]
        du, dvh = u @ (gaps * (left + left.mT)), (gaps * (right + right.mT)).mT @ vh
        if u.shape[-2] > s.shape[-1]:
            du = du + (moved - u @ within) * _inverses(s)[..., None, :]
        if vh.shape[-1] > s.shape[-1]:
            dvh = dvh + (u.mT @ dxs[0] - within @ vh) * _inverses(s)[..., :, None]
        return [du, namespace().linalg.diagonal(within), dvh]

    def pullback(
        self, host: Framework, xs: Arrays, ys: Arrays, dys: Arrays, wanted: tuple[int, ...]
    ) -> Arrays:
        (u, s, vh), (du, ds, dvh) = ys, dys
        gaps = _inverse_gaps(s * s)
        left, right = gaps * (u.mT @ du), gaps * (vh @ dvh.mT)
        within = _diagonal(ds) + (left + left.mT) * s[..., None, :] + (right + right.mT) * s[..., :, None]
        dx = u @ within @ vh
        if u.shape[-2] > s.shape[-1]:
            dx = dx + (du - u @ (u.mT @ du)) * _inverses(s)[..., None, :] @ vh
        if vh.shape[-1] > s.shape[-1]:
            dx = dx + u * _inverses(s)[..., None, :] @ (dvh - dvh @ vh.mT @ vh)
        return [dx]


def _eigh(x: Any, /) -> _Eigh:
    xp, x = namespace(), operand(x)
    if x.trace is None:
        return _Eigh(*map(constant, np.linalg.eigh(x.value)))
    x, n = xp.tril(x) + xp.tril(x, k=-1).mT, x.shape[-1]  # NumPy reads the lower triangle.
    return _Eigh(*CasADi.load_framework().primitive(_EighRule(x, (n,), (n, n)), [x]))


def _svd(x: Any, /, *, full_matrices: bool = True) -> _SVD:
    x = operand(x)
    if x.trace is None:
        return _SVD(*map(constant, np.linalg.svd(x.value, full_matrices)))
    m, n = x.shape[-2:]
    if full_matrices and m != n:
        raise errors.UntraceableError(
            "`<f>` takes the full `svd` of a matrix that is not square, which has no derivative.",
            "Pass full_matrices=False.",
        )
    k = min(m, n)
    return _SVD(*CasADi.load_framework().primitive(_SVDRule(x, (m, k), (k,), (k, n)), [x]))


FUNCTIONS = {"eigh": _eigh, "svd": _svd}
