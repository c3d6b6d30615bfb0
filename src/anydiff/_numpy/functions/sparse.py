"""Products with constant `scipy.sparse` matrices."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anydiff._numpy.functions.indexing import getitem, scatter_add
from anydiff._numpy.table import rule
from anydiff._numpy.trace import refuse
from anydiff._numpy.values import array, find, lift, result, trace_of
from anydiff._protocol.arrays import Array, Arrays, Spec
from anydiff._protocol.framework import NUMPY, Framework
from anydiff._protocol.rule import Indices, Rule
from anydiff._values.arrays import convert, spec_of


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


@dataclasses.dataclass(frozen=True)
class _SolveRule(Rule):
    """A solve with SciPy's factors. It is linear, so its derivatives are solves too."""

    factor: Any
    trans: str
    inputs: tuple[Spec]

    def outputs(self) -> Sequence[Spec]:
        return self.inputs

    def evaluate(self, xs: Arrays, active: Indices = ()) -> Arrays:
        return [_solve(convert(xs[0], NUMPY), self.factor, self.trans)]

    def pushforward(self, host: Framework, xs: Arrays, ys: Arrays, dxs: Arrays) -> Arrays:
        return self._at(host, dxs[0])

    def pullback(self, host: Framework, xs: Arrays, ys: Arrays, dys: Arrays, wanted: Indices) -> Arrays:
        return dataclasses.replace(self, trans="H" if self.trans == "N" else "N")._at(host, dys[0])

    def _at(self, host: Framework, seed: Array | None) -> Arrays:
        return [None] if seed is None else host.primitive(self, [seed])


def solve_factored(factor: Any, rhs: Any, trans: str = "N") -> Any:
    """`SuperLU.solve`."""
    if trans == "T":
        return np.conj(solve_factored(factor, np.conj(rhs), "H"))
    b = array(rhs)
    dtype = np.result_type(b, factor.U.dtype)
    if (trace := trace_of([b])) is None:
        return _solve(b.astype(dtype), factor, trans)
    native = lift(trace, b, dtype)
    return result(
        trace, trace.framework.primitive(_SolveRule(factor, trans, (spec_of(native),)), [native])[0]
    )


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
