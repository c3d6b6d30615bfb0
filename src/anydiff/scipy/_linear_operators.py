"""The Jacobian and the Hessian at one point, as `LinearOperator`s that never form a matrix."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from anydiff._protocol.arrays import Array
from anydiff._protocol.registry import BackendSpec
from anydiff._values.layout import read_output
from anydiff.errors import UnsupportedOutputError
from anydiff.scipy._forms import Function
from anydiff.scipy._problem import PULLBACK, PUSHFORWARD, Problem
from anydiff.scipy._space import Space, vector


def jacobian_operator(
    f: Function, backend: BackendSpec, x: Any, /, *args: Any, kwargs: Mapping[str, Any] | None = None
) -> LinearOperator:
    """The Jacobian at `x`, of shape `(y.size, x.size)`. A product is a pushforward; with `.T`, a pullback.

    >>> import anydiff as ad, numpy as np
    >>> ad.scipy.jacobian_operator(lambda x: x[1:] * x[:-1], ad.Autograd(), np.array([1.0, 2.0])) @ [1, 0]
    array([2.])
    """
    inputs = Space.of(x)
    problem, at = Problem(f, backend, inputs, kwargs, differences="finitediff"), inputs.example
    y, _ = problem.apply(PUSHFORWARD, at, inputs.tangent(np.zeros(at.size)), *args)
    layout, ys = read_output(y)
    if any(spec.is_complex for spec in layout.specs):
        raise UnsupportedOutputError(
            f"A LinearOperator needs a real function, but this one returned {layout}.",
            "Return the real and imaginary parts as a pair.",
            output_type=str(layout),
        )
    outputs = Space(layout, ys)

    def push(dx: Array) -> Array:
        return problem.pushforward(at, dx, *args)

    def pull(dy: Array) -> Array:
        return vector(problem.apply(PULLBACK, at, outputs.tangent(dy), *args))

    return LinearOperator((outputs.example.size, at.size), _linear(push), _linear(pull), dtype=float)


def hessian_operator(
    f: Function, backend: BackendSpec, x: Any, /, *args: Any, kwargs: Mapping[str, Any] | None = None
) -> LinearOperator:
    """The Hessian at `x`, of shape `(x.size, x.size)`. A product is an `hvp`.

    >>> import anydiff as ad, numpy as np
    >>> ad.scipy.hessian_operator(lambda x: x[0] * x[1], ad.Autograd(), np.array([1.0, 2.0])) @ [1, 0]
    array([0., 1.])
    """
    space = Space.of(x)
    problem, at = Problem(f, backend, space, kwargs, differences="finitediff"), space.example
    problem.hvp(at, np.zeros(at.size), *args)
    product = _linear(lambda v: problem.hvp(at, v, *args))
    return LinearOperator((at.size, at.size), product, product, dtype=float)


def _linear(product: Function) -> Function:
    """`product`, which takes real vectors, for the columns and complex vectors that SciPy may also pass."""

    def matvec(v: Array) -> Array:
        v = np.asarray(v).ravel()
        return product(v.real) + 1j * product(v.imag) if np.iscomplexobj(v) else product(v)

    return matvec
