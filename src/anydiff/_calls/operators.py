"""The public operators. Each is `op(f, backend, x, [seed,] *args, has_aux=False, kwargs=None)`.

It calls `f(x, *args, **kwargs)` and differentiates in `x` alone. With `has_aux=True`, `f` returns `(y, aux)`
and the operator returns `(its usual result, aux)`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from anydiff._calls.plan import Plan
from anydiff._calls.request import Operator, Request
from anydiff._kernels import first_order, second_order
from anydiff._protocol import registry
from anydiff._protocol.registry import BackendSpec
from anydiff._running.blame import annotate
from anydiff._values.arguments import stand_in
from anydiff._values.describe import a_type
from anydiff.errors import DifferentiationError, UnsupportedInputError

Function: TypeAlias = Callable[..., Any]
Keywords: TypeAlias = Mapping[str, Any] | None


def request_for(op: Function, f: Function, backend: BackendSpec, has_aux: bool = False) -> Request:
    """Check what every entry point is given."""
    if not callable(op) or op not in OPERATORS:
        raise UnsupportedInputError(
            f"Expected one of anydiff's operators, but got {op!r:.80}.",
            "Pass the operator itself first, as in `prepare(anydiff.gradient, f, backend, x)`.",
        )
    if not callable(f):
        raise UnsupportedInputError(
            f"The function is {a_type(f)}, which cannot be called.", "The order is `op(f, backend, x, ...)`."
        )
    return Request(OPERATORS[op], f, registry.backend(backend), has_aux)


def serve(request: Request, x: Any, args: Sequence[Any], kwargs: Keywords) -> Any:
    """One call, of which nothing is kept."""
    try:
        return registry.shielded(_serve)(request, x, args, kwargs)
    except Exception as error:
        failure = request.explain_failure(error)
    try:
        raise failure
    finally:
        del failure


def _serve(request: Request, x: Any, args: Sequence[Any], kwargs: Keywords) -> Any:
    if (leaf := stand_in((x, args, kwargs))) is not None:
        return leaf.__anydiff_call__(lambda *call: serve(request, *call), (x, args, kwargs), {})
    if executor := request.backend._delegate(request):
        return executor(x, args, kwargs)
    arguments, arrays = request.read(x, args, kwargs)
    try:
        return Plan(request, arguments, arrays).run(arguments, arrays)
    except DifferentiationError as error:
        annotate(error, request.f, request.backend, arguments.x)
        raise


def pushforward(
    f: Function,
    backend: BackendSpec,
    x: Any,
    dx: Any,
    /,
    *args: Any,
    has_aux: bool = False,
    kwargs: Keywords = None,
) -> Any:
    """`dy`, shaped like `y`: the derivative of `f` at `x` in the direction `dx`.

    >>> import anydiff as ad, numpy as np
    >>> ad.pushforward(lambda x: x**2, ad.Jax(), np.array([1.0, 2.0]), np.array([1.0, 0.0]))
    array([2., 0.])
    """
    return serve(request_for(pushforward, f, backend, has_aux), x, (dx, *args), kwargs)


def value_and_pushforward(
    f: Function,
    backend: BackendSpec,
    x: Any,
    dx: Any,
    /,
    *args: Any,
    has_aux: bool = False,
    kwargs: Keywords = None,
) -> Any:
    """`(y, dy)`. See `pushforward`."""
    return serve(request_for(value_and_pushforward, f, backend, has_aux), x, (dx, *args), kwargs)


def pullback(
    f: Function,
    backend: BackendSpec,
    x: Any,
    dy: Any,
    /,
    *args: Any,
    has_aux: bool = False,
    kwargs: Keywords = None,
) -> Any:
    """`dx`, shaped like `x`: the adjoint of `pushforward`, applied to `dy`.

    >>> import anydiff as ad, numpy as np
    >>> ad.pullback(lambda x: x**2, ad.Torch(), np.array([1.0, 2.0]), np.array([0.0, 1.0]))
    array([0., 4.])
    """
    return serve(request_for(pullback, f, backend, has_aux), x, (dy, *args), kwargs)


def value_and_pullback(
    f: Function,
    backend: BackendSpec,
    x: Any,
    dy: Any,
    /,
    *args: Any,
    has_aux: bool = False,
    kwargs: Keywords = None,
) -> Any:
    """`(y, dx)`. See `pullback`."""
    return serve(request_for(value_and_pullback, f, backend, has_aux), x, (dy, *args), kwargs)


def derivative(
    f: Function, backend: BackendSpec, x: Any, /, *args: Any, has_aux: bool = False, kwargs: Keywords = None
) -> Any:
    """The derivative in the real scalar `x`, shaped like `y`.

    >>> import anydiff as ad
    >>> float(ad.derivative(lambda t: t**3, ad.Autograd(), 2.0))
    12.0
    """
    return serve(request_for(derivative, f, backend, has_aux), x, args, kwargs)


def value_and_derivative(
    f: Function, backend: BackendSpec, x: Any, /, *args: Any, has_aux: bool = False, kwargs: Keywords = None
) -> Any:
    """`(y, derivative)`. See `derivative`."""
    return serve(request_for(value_and_derivative, f, backend, has_aux), x, args, kwargs)


def gradient(
    f: Function, backend: BackendSpec, x: Any, /, *args: Any, has_aux: bool = False, kwargs: Keywords = None
) -> Any:
    """The gradient, shaped like `x`, of a real `y` of size 1. For complex `x` it is dy/dRe + i dy/dIm.

    >>> import anydiff as ad, numpy as np
    >>> ad.gradient(lambda x: (x**2).sum(), ad.Jax(), np.array([1.0, 2.0]))
    array([2., 4.])
    """
    return serve(request_for(gradient, f, backend, has_aux), x, args, kwargs)


def value_and_gradient(
    f: Function, backend: BackendSpec, x: Any, /, *args: Any, has_aux: bool = False, kwargs: Keywords = None
) -> Any:
    """`(y, gradient)`. See `gradient`."""
    return serve(request_for(value_and_gradient, f, backend, has_aux), x, args, kwargs)


def jacobian(
    f: Function, backend: BackendSpec, x: Any, /, *args: Any, has_aux: bool = False, kwargs: Keywords = None
) -> Any:
    """The Jacobian, of shape `y.shape + x.shape`. For trees, a tree like `y` of trees like `x`.

    >>> import anydiff as ad, numpy as np
    >>> ad.jacobian(lambda x: x[:1] * x[1:], ad.Torch(), np.array([2.0, 5.0]))
    array([[5., 2.]])
    """
    return serve(request_for(jacobian, f, backend, has_aux), x, args, kwargs)


def value_and_jacobian(
    f: Function, backend: BackendSpec, x: Any, /, *args: Any, has_aux: bool = False, kwargs: Keywords = None
) -> Any:
    """`(y, jacobian)`. See `jacobian`."""
    return serve(request_for(value_and_jacobian, f, backend, has_aux), x, args, kwargs)


def second_derivative(
    f: Function, backend: BackendSpec, x: Any, /, *args: Any, has_aux: bool = False, kwargs: Keywords = None
) -> Any:
    """The second derivative in the real scalar `x`, shaped like `y`.

    >>> import anydiff as ad
    >>> float(ad.second_derivative(lambda t: t**3, ad.Jax(), 2.0))
    12.0
    """
    return serve(request_for(second_derivative, f, backend, has_aux), x, args, kwargs)


def value_derivative_and_second_derivative(
    f: Function, backend: BackendSpec, x: Any, /, *args: Any, has_aux: bool = False, kwargs: Keywords = None
) -> Any:
    """`(y, derivative, second derivative)`. See `second_derivative`."""
    return serve(request_for(value_derivative_and_second_derivative, f, backend, has_aux), x, args, kwargs)


def hvp(
    f: Function,
    backend: BackendSpec,
    x: Any,
    v: Any,
    /,
    *args: Any,
    has_aux: bool = False,
    kwargs: Keywords = None,
) -> Any:
    """The Hessian times `v`, shaped like `x`, for a real `y` of size 1. The Hessian is never formed.

    >>> import anydiff as ad, numpy as np
    >>> ad.hvp(lambda x: (x**3).sum(), ad.Torch(), np.array([1.0, 2.0]), np.array([1.0, 1.0]))
    array([ 6., 12.])
    """
    return serve(request_for(hvp, f, backend, has_aux), x, (v, *args), kwargs)


def gradient_and_hvp(
    f: Function,
    backend: BackendSpec,
    x: Any,
    v: Any,
    /,
    *args: Any,
    has_aux: bool = False,
    kwargs: Keywords = None,
) -> Any:
    """`(gradient, hvp)`. See `hvp`."""
    return serve(request_for(gradient_and_hvp, f, backend, has_aux), x, (v, *args), kwargs)


def hessian(
    f: Function, backend: BackendSpec, x: Any, /, *args: Any, has_aux: bool = False, kwargs: Keywords = None
) -> Any:
    """The Hessian, of shape `x.shape + x.shape`, of a real `y` of size 1.

    >>> import anydiff as ad, numpy as np
    >>> ad.hessian(lambda x: x[0] * x[1], ad.Jax(), np.array([2.0, 5.0])).tolist()
    [[0.0, 1.0], [1.0, 0.0]]
    """
    return serve(request_for(hessian, f, backend, has_aux), x, args, kwargs)


def value_gradient_and_hessian(
    f: Function, backend: BackendSpec, x: Any, /, *args: Any, has_aux: bool = False, kwargs: Keywords = None
) -> Any:
    """`(y, gradient, hessian)`. See `hessian`."""
    return serve(request_for(value_gradient_and_hessian, f, backend, has_aux), x, args, kwargs)


OPERATORS: dict[Function, Operator] = {
    pushforward: Operator("pushforward", first_order.pushforward, (1,), seeded=True),
    value_and_pushforward: Operator("value_and_pushforward", first_order.pushforward, (0, 1), seeded=True),
    pullback: Operator("pullback", first_order.pullback, (1,), seeded=True),
    value_and_pullback: Operator("value_and_pullback", first_order.pullback, (0, 1), seeded=True),
    derivative: Operator("derivative", first_order.derivative, (1,)),
    value_and_derivative: Operator("value_and_derivative", first_order.derivative, (0, 1)),
    gradient: Operator("gradient", first_order.gradient, (1,), scalar=True),
    value_and_gradient: Operator("value_and_gradient", first_order.gradient, (0, 1), scalar=True),
    jacobian: Operator("jacobian", first_order.jacobian, (1,)),
    value_and_jacobian: Operator("value_and_jacobian", first_order.jacobian, (0, 1)),
    second_derivative: Operator("second_derivative", second_order.second_derivative, (2,), order=2),
    value_derivative_and_second_derivative: Operator(
        "value_derivative_and_second_derivative", second_order.second_derivative, (0, 1, 2), order=2
    ),
    hvp: Operator("hvp", second_order.hvp, (2,), seeded=True, order=2, scalar=True),
    gradient_and_hvp: Operator(
        "gradient_and_hvp", second_order.hvp, (1, 2), seeded=True, order=2, scalar=True
    ),
    hessian: Operator("hessian", second_order.hessian, (2,), order=2, scalar=True),
    value_gradient_and_hessian: Operator(
        "value_gradient_and_hessian", second_order.hessian, (0, 1, 2), order=2, scalar=True
    ),
}
