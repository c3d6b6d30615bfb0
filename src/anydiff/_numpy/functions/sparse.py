"""Products with constant `scipy.sparse` matrices."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._numpy.functions.callbacks import call_wrapped
from anydiff._numpy.functions.indexing import getitem, scatter_add
from anydiff._numpy.table import rule
from anydiff._numpy.trace import refuse
from anydiff._numpy.values import array, find
from anydiff._protocol import upward


def is_sparse(value: object) -> bool:
    module = sys.modules.get("scipy.sparse")
    return module is not None and isinstance(value, (module.sparray, module.spmatrix))


def _product(matrix: Any, b: Any) -> Any:
    if matrix.ndim != 2 or b.ndim not in (1, 2) or matrix.shape[1] != len(b):
        raise ValueError("matmul: dimension mismatch")
    entries = matrix.tocoo()
    terms = entries.data.reshape(-1, *[1] * (b.ndim - 1)) * getitem(b, entries.col)
    return scatter_add(matrix.shape[0], entries.row.astype(np.intp), terms)


def sparse_operator(name: str, a: Any, b: Any) -> Any:
    matrix, other = (a, array(b)) if is_sparse(a) else (b, array(a))
    is_matrix = isinstance(matrix, sys.modules["scipy.sparse"].spmatrix)
    if name != "matmul" and not (name == "mul" and is_matrix and other.ndim):
        refuse(
            "a sparse matrix",
            "cannot hold traced entries",
            "Multiply by the constant matrix first, as in c * (A @ x), or make it dense with .toarray().",
        )
    return _product(matrix, other) if matrix is a else _product(matrix.T, other.T).T


def _solve(b: Any, factor: Any, trans: str) -> Any:
    if b.dtype.kind == "c" and factor.U.dtype.kind != "c":
        return _solve(b.real, factor, trans) + 1j * _solve(b.imag, factor, trans)
    return factor.solve(b.astype(factor.U.dtype), trans).astype(b.dtype)


@functools.cache
def _ruled_solve() -> Any:
    solve = upward.custom_rule(_solve, output_like=lambda b, *_: b)
    solve.def_pushforward(lambda b, y, db, factor, trans: solve(db, factor, trans))
    solve.def_pullback(lambda b, y, dy, factor, trans: solve(dy, factor, "H" if trans == "N" else "N"))
    return solve


def solve_factored(factor: Any, rhs: Any, trans: str = "N") -> Any:
    """`SuperLU.solve`."""
    if trans == "T":
        return np.conj(solve_factored(factor, np.conj(rhs), "H"))
    b = array(rhs)
    return call_wrapped(_ruled_solve(), b.astype(np.result_type(b, factor.U.dtype)), factor, trans)


@rule("spsolve", "scipy.sparse.linalg")
def spsolve(A: Any, b: Any) -> Any:
    if not is_sparse(A):
        return np.linalg.solve(A, b)
    x = solve_factored(
        sys.modules["scipy.sparse.linalg"].splu(A.tocsc().astype(np.result_type(A.dtype, 1.0))), b
    )
    return x[:, 0] if x.shape[1:] == (1,) else x


def method(bound: Any) -> Callable[..., Any] | None:
    if bound.__name__ not in ("dot", "__matmul__"):
        return None
    return lambda b: bound(b) if find(b) is None else sparse_operator("matmul", bound.__self__, b)
