"""Products with constant `scipy.sparse` matrices."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._numpy.rules.indexing import getitem, scatter_add
from anydiff._numpy.trace import refuse
from anydiff._numpy.values import array, find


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
    if name == "matmul" or (name == "mul" and is_matrix and other.ndim):
        return _product(matrix, other) if matrix is a else _product(matrix.T, other.T).T
    refuse(
        "a sparse matrix",
        "cannot hold traced entries",
        "Multiply by the constant matrix first, as in c * (A @ x), or make it dense with .toarray().",
    )


def method(bound: Any) -> Callable[..., Any] | None:
    if bound.__name__ not in ("dot", "__matmul__"):
        return None
    return lambda b: bound(b) if find(b) is None else sparse_operator("matmul", bound.__self__, b)
