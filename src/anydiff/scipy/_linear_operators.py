"""The Jacobian and the Hessian at one point, as `LinearOperator`s that never form a matrix."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from anydiff._calls.linearize import product
from anydiff._calls.operator import LINEARIZE, LINEARIZE_GRADIENT
from anydiff._calls.stored import StoredDerivative
from anydiff._protocol.arrays import Array
from anydiff._protocol.registry import BackendSpec
from anydiff._values.layout import read_output
from anydiff.errors import UnsupportedOutputError
from anydiff.scipy._forms import Function
from anydiff.scipy._problem import Problem
from anydiff.scipy._space import Space, rows, vector


def jacobian_operator(
    f: Function, backend: BackendSpec, x: Any, /, *args: Any, kwargs: Mapping[str, Any] | None = None
) -> LinearOperator:
    """The Jacobian at `x`, of shape `(y.size, x.size)`. A product is a pushforward; with `.T`, a pullback.

    >>> import anydiff as ad, numpy as np
    >>> ad.scipy.jacobian_operator(lambda x: x[1:] * x[:-1], ad.Autograd(), np.array([1.0, 2.0])) @ [1, 0]
    array([2.])
    """
    inputs = Space.of(x)
    problem = Problem(f, backend, inputs, kwargs, differences="finitediff")
    y, stored = problem.apply(LINEARIZE, inputs.example, *args)
    layout, ys = read_output(y)
    if any(spec.is_complex for spec in layout.specs):
        raise UnsupportedOutputError(
            f"A LinearOperator needs a real function, but this one returned {layout}.",
            "Return the real and imaginary parts as a pair.",
            output_type=str(layout),
        )
    outputs = Space(layout, ys)
    shape = outputs.example.size, inputs.example.size
    return _operator(shape, _times(stored, "pushforward", inputs), _times(stored, "pullback", outputs))


def hessian_operator(
    f: Function, backend: BackendSpec, x: Any, /, *args: Any, kwargs: Mapping[str, Any] | None = None
) -> LinearOperator:
    """The Hessian at `x`, of shape `(x.size, x.size)`. A product is an `hvp`.

    >>> import anydiff as ad, numpy as np
    >>> ad.scipy.hessian_operator(lambda x: x[0] * x[1], ad.Autograd(), np.array([1.0, 2.0])) @ [1, 0]
    array([0., 1.])
    """
    space = Space.of(x)
    problem = Problem(f, backend, space, kwargs, differences="finitediff")
    _, stored = problem.apply(LINEARIZE_GRADIENT, space.example, *args)
    times = _times(stored, "hvp", space)
    return _operator((space.example.size, space.example.size), times, times)


def _operator(shape: tuple[int, int], times: Function, adjoint: Function) -> LinearOperator:
    return LinearOperator(shape, times, adjoint, times, float, adjoint)


def _times(stored: StoredDerivative, kind: str, seeds: Space) -> Function:
    """The product with a vector, or with the columns of a matrix as one batch."""

    def times(v: Array) -> Array:
        v = np.asarray(v)
        if np.iscomplexobj(v):
            return times(v.real) + 1j * times(v.imag)
        if v.ndim == 2 and v.shape[1] != 1:
            return rows(product(stored, kind, seeds.tangent(v.T), batched=True), v.shape[1]).T
        result = vector(product(stored, kind, seeds.tangent(v.ravel()), batched=False))
        return result[:, None] if v.ndim == 2 else result

    return times
