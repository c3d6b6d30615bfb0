"""The density of `scipy.stats.multivariate_normal`.

SciPy's own code takes the eigenvectors of the covariance, which have no derivative at one such as `s * I`.
"""

from __future__ import annotations

import functools
import math
import types
from typing import Any

import numpy as np

from anydiff._numpy.functions.linalg import adjoint, from_triangle
from anydiff._numpy.functions.shared import finite, held, peek
from anydiff._numpy.table import add
from anydiff._numpy.values import call, inexact

MODULE = "scipy.stats"


def _cutoff(eigenvalues: Any) -> Any:
    """SciPy takes those up to this for zeros."""
    return 1e6 * np.finfo(float).eps * np.max(abs(eigenvalues))


def _check(cov: Any, allow_singular: bool) -> None:
    if (known := peek(finite(cov))) is not None:
        eigenvalues = np.linalg.eigvalsh(known)
        if eigenvalues[0] <= (-1 if allow_singular else 1) * _cutoff(eigenvalues) and eigenvalues.any():
            raise np.linalg.LinAlgError("the covariance is not positive definite")


def _log_density(deviations: Any, cov: Any) -> Any:
    """For deviations as columns, less the constant of each dimension."""
    factor = np.linalg.cholesky(cov)
    white = np.linalg.solve(factor, deviations)
    return -np.sum(white * white, 0) / 2 - np.sum(np.log(np.diagonal(factor)))


def _log_density_on_range(deviations: Any, cov: Any) -> tuple[Any, Any]:
    """The same on the range of a covariance that may be singular, and the rank.

    For constant vectors V that span the range, `cov @ V` goes on spanning it as `cov` moves at its rank. The
    other columns are zeroed and not dropped, so that no shape depends on the rank.
    """
    eigenvalues, vectors = call("linalg.eigh", held(cov))
    cutoff = _cutoff(eigenvalues)
    is_kept = eigenvalues > cutoff
    span = cov @ (vectors * np.where(is_kept, 1 / np.where(is_kept, eigenvalues, 1), 0))
    padding = np.diag(np.where(is_kept, 0, 1).astype(cov.dtype))
    basis = np.linalg.solve(np.linalg.cholesky(adjoint(span) @ span + padding), adjoint(span))
    value = _log_density(basis @ deviations, basis @ cov @ adjoint(basis) + padding)
    outside = np.where(is_kept, 0, vectors).T @ held(deviations)
    is_outside = (np.linalg.norm(outside, axis=0) >= 1e3 * cutoff) & ~np.all(is_kept)
    return np.where(is_outside, -np.inf, value), np.sum(is_kept).astype(cov.dtype)


def _logpdf(x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Any:
    x, cov = inexact(x), inexact(1 if cov is None else cov)
    n = np.size(mean) if mean is not None else len(cov) if cov.ndim else 1
    cov = from_triangle(cov if cov.ndim == 2 else cov * np.eye(n, dtype=cov.dtype), True)
    if cov.shape != (n, n):
        raise ValueError("the mean and the covariance do not fit")
    _check(cov, allow_singular)
    x = x.reshape(-1, 1) if n == 1 and x.ndim < 2 else x
    deviation = x - (np.zeros(n, x.dtype) if mean is None else np.ravel(inexact(mean)))
    columns = deviation.reshape(-1, n).T
    value, rank = _log_density_on_range(columns, cov) if allow_singular else (_log_density(columns, cov), n)
    return np.squeeze((value - rank / 2 * math.log(2 * math.pi)).reshape(deviation.shape[:-1]))[()]


def _logpdf_method(self: Any, x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Any:
    return _logpdf(x, mean, cov, allow_singular)


def _pdf_method(self: Any, x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Any:
    return np.exp(_logpdf(x, mean, cov, allow_singular))


def _frozen(mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Any:
    parameters = {"mean": mean, "cov": cov, "allow_singular": allow_singular}
    logpdf, pdf = (functools.partial(method, None, **parameters) for method in (_logpdf_method, _pdf_method))
    return types.SimpleNamespace(logpdf=logpdf, pdf=pdf, **parameters)


add(MODULE, "multivariate_normal", _frozen)
add(MODULE, "multivariate_normal.logpdf", _logpdf_method)
add(MODULE, "multivariate_normal.pdf", _pdf_method)
