"""Linear algebra. Factorisations are the derived ones, which pivot; CasADi's own `solve` does not."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff.extend import complete_namespace
from anydiff_casadi._array import constant, derived, namespace, operand, unchanged


@functools.cache
def _general() -> Any:
    """The derived `linalg`, which calls no function of this file."""
    xp = namespace()
    return complete_namespace(
        types.SimpleNamespace(**{name: getattr(xp, name) for name in xp.primitives})
    ).linalg


def _beside_numpy(name: str, formula: Callable[..., Any]) -> Callable[..., Any]:
    """Known values are LAPACK's, and so are the exceptions."""

    def apply(*given: Any, **options: Any) -> Any:
        arrays = [operand(a) for a in given]
        if any(a.value is None for a in arrays):
            return formula(*arrays, **options)
        value = getattr(np.linalg, name)(*[a.value for a in arrays], **options)
        if not any(a.trace for a in arrays):
            return constant(value)
        result = formula(*arrays, **options)
        return derived(value.shape, value.dtype, value, unchanged, result)

    return apply


def _solve(a: Any, b: Any) -> Any:
    if a.shape != (2, 2) or b.ndim > 2 or b.shape[:1] != (2,):
        return _general().solve(a, b)
    # For two unknowns Cramer's rule is as accurate as pivoting, in a fifth of the operations.
    p, q, r, s = a[0, 0], a[0, 1], a[1, 0], a[1, 1]
    return (namespace().stack([s, -q, -r, p]).reshape(2, 2) / (p * s - q * r)) @ b


FUNCTIONS = {
    "solve": _beside_numpy("solve", _solve),
    "cholesky": _beside_numpy("cholesky", lambda a, **options: _general().cholesky(a, **options)),
}
