"""`scipy.sparse` with traced entries.

A traced matrix is SciPy's own object, with a proxy where its values would be. Its indices are constants, so the
structure of each result is worked out in NumPy, and the framework sees only gathers, products and sums.
A method that has no rule here runs from SciPy's source.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._numpy.functions.sparse import arithmetic, filling, moves, solvers
from anydiff._numpy.native import reaches_proxy
from anydiff._numpy.values import is_sparse

binary, solve_factored = arithmetic.binary, solvers.solve_factored
_OPERANDS = (np.ndarray, np.number, int, float, complex, list, tuple)
_METHODS = moves.METHODS | arithmetic.METHODS


def takes(a: Any, b: Any) -> bool:
    """Whether an operator on these is one for `binary`."""
    is_special = [is_sparse(v) or isinstance(v, np.matrix) for v in (a, b)]
    return all(is_special) or (any(is_special) and isinstance(b if is_special[0] else a, _OPERANDS))


def method(bound: Any) -> Callable[..., Any] | None:
    """What to call in place of a method of a sparse matrix, if it has a rule."""
    matrix, name = bound.__self__, bound.__name__
    if not bound.__module__.startswith("scipy."):
        return None
    if (own := filling.METHODS.get((matrix.format, name))) is not None:
        return functools.partial(own, matrix)
    if (rule := _METHODS.get(name)) is None:
        return None

    def extended(*args: Any, **kwargs: Any) -> Any:
        is_traced = reaches_proxy((matrix, args, kwargs))
        return rule(matrix, *args, **kwargs) if is_traced else bound(*args, **kwargs)

    return extended
