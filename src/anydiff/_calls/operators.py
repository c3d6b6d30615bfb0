"""The public operators. Each is `op(f, backend, x, [seed,] *args, has_aux=False, kwargs=None)`.

It calls `f(x, *args, **kwargs)` and differentiates in `x` alone. With `has_aux=True`, `f` returns `(y, aux)`
and the operator returns `(its usual result, aux)`. With `batched=True`, each array of a seed, and of its
product, has one more leading axis.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

from anydiff._calls.operation import Keywords
from anydiff._calls.prepare import Prepared, operation_of
from anydiff._calls.typed import Gradient, Product, ValueAndGradient, ValueAndProduct, typed_as
from anydiff._protocol.names import public
from anydiff._protocol.registry import BackendSpec

Function: TypeAlias = Callable[..., Any]


def _once(
    op: Function, f: Function, backend: BackendSpec, has_aux: bool, kwargs: Keywords, batched: bool = False
) -> Prepared:
    """An unprepared call goes the way of a prepared one, but is not compiled, and nothing is kept."""
    return Prepared(operation_of(op, f, backend, has_aux, batched), kwargs)


@public
def pushforward(
    f: Function,
    backend: BackendSpec,
    x: Any,
    dx: Any,
    /,
    *args: Any,
    has_aux: bool = False,
    kwargs: Keywords = None,
    batched: bool = False,
) -> Any:
    """`dy`, shaped like `y`: the derivative of `f` at `x` in the direction `dx`.

    With `batched=True`, each array of `dx` and of the result has one more leading axis.

    >>> import anydiff as ad, numpy as np
    >>> ad.pushforward(lambda x: x**2, ad.Jax(), np.array([1.0, 2.0]), np.array([1.0, 0.0]))
    array([2., 0.])
    """
    return _once(pushforward, f, backend, has_aux, kwargs, batched)(x, dx, *args)


@public
def value_and_pushforward(
    f: Function,
    backend: BackendSpec,
    x: Any,
    dx: Any,
    /,
    *args: Any,
    has_aux: bool = False,
    kwargs: Keywords = None,
    batched: bool = False,
) -> Any:
    """`(y, dy)`. See `pushforward`."""
    return _once(value_and_pushforward, f, backend, has_aux, kwargs, batched)(x, dx, *args)


@typed_as(Product)
@public
def pullback(
    f: Function,
    backend: BackendSpec,
    x: Any,
    dy: Any,
    /,
    *args: Any,
    has_aux: bool = False,
    kwargs: Keywords = None,
    batched: bool = False,
) -> Any:
    """`dx`, shaped like `x`: the adjoint of `pushforward`, applied to `dy`.

    With `batched=True`, each array of `dy` and of the result has one more leading axis.

    >>> import anydiff as ad, numpy as np
    >>> ad.pullback(lambda x: x**2, ad.Torch(), np.array([1.0, 2.0]), np.array([0.0, 1.0]))
    array([0., 4.])
    """
    return _once(pullback, f, backend, has_aux, kwargs, batched)(x, dy, *args)


@typed_as(ValueAndProduct)
@public
def value_and_pullback(
    f: Function,
    backend: BackendSpec,
    x: Any,
    dy: Any,
    /,
    *args: Any,
    has_aux: bool = False,
    kwargs: Keywords = None,
    batched: bool = False,
) -> Any:
    """`(y, dx)`. See `pullback`."""
    return _once(value_and_pullback, f, backend, has_aux, kwargs, batched)(x, dy, *args)


@public
def derivative(
    f: Function, backend: BackendSpec, x: Any, /, *args: Any, has_aux: bool = False, kwargs: Keywords = None
) -> Any:
    """The derivative in the real scalar `x`, shaped like `y`.

    >>> import anydiff as ad
    >>> float(ad.derivative(lambda t: t**3, ad.Autograd(), 2.0))
    12.0
    """
    return _once(derivative, f, backend, has_aux, kwargs)(x, *args)


@public
def value_and_derivative(
    f: Function, backend: BackendSpec, x: Any, /, *args: Any, has_aux: bool = False, kwargs: Keywords = None
) -> Any:
    """`(y, derivative)`. See `derivative`."""
    return _once(value_and_derivative, f, backend, has_aux, kwargs)(x, *args)


@typed_as(Gradient)
@public
def gradient(
    f: Function, backend: BackendSpec, x: Any, /, *args: Any, has_aux: bool = False, kwargs: Keywords = None
) -> Any:
    """The gradient, shaped like `x`, of a real `y` of size 1. For complex `x` it is dy/dRe + i dy/dIm.

    >>> import anydiff as ad, numpy as np
    >>> ad.gradient(lambda x: (x**2).sum(), ad.Jax(), np.array([1.0, 2.0]))
    array([2., 4.])
    """
    return _once(gradient, f, backend, has_aux, kwargs)(x, *args)


@typed_as(ValueAndGradient)
@public
def value_and_gradient(
    f: Function, backend: BackendSpec, x: Any, /, *args: Any, has_aux: bool = False, kwargs: Keywords = None
) -> Any:
    """`(y, gradient)`. See `gradient`."""
    return _once(value_and_gradient, f, backend, has_aux, kwargs)(x, *args)


@public
def jacobian(
    f: Function, backend: BackendSpec, x: Any, /, *args: Any, has_aux: bool = False, kwargs: Keywords = None
) -> Any:
    """The Jacobian, of shape `y.shape + x.shape`. For trees, a tree like `y` of trees like `x`.

    >>> import anydiff as ad, numpy as np
    >>> ad.jacobian(lambda x: x[:1] * x[1:], ad.Torch(), np.array([2.0, 5.0]))
    array([[5., 2.]])
    """
    return _once(jacobian, f, backend, has_aux, kwargs)(x, *args)


@public
def value_and_jacobian(
    f: Function, backend: BackendSpec, x: Any, /, *args: Any, has_aux: bool = False, kwargs: Keywords = None
) -> Any:
    """`(y, jacobian)`. See `jacobian`."""
    return _once(value_and_jacobian, f, backend, has_aux, kwargs)(x, *args)


@public
def second_derivative(
    f: Function, backend: BackendSpec, x: Any, /, *args: Any, has_aux: bool = False, kwargs: Keywords = None
) -> Any:
    """The second derivative in the real scalar `x`, shaped like `y`.

    >>> import anydiff as ad
    >>> float(ad.second_derivative(lambda t: t**3, ad.Jax(), 2.0))
    12.0
    """
    return _once(second_derivative, f, backend, has_aux, kwargs)(x, *args)


@public
def value_derivative_and_second_derivative(
    f: Function, backend: BackendSpec, x: Any, /, *args: Any, has_aux: bool = False, kwargs: Keywords = None
) -> Any:
    """`(y, derivative, second derivative)`. See `second_derivative`."""
    return _once(value_derivative_and_second_derivative, f, backend, has_aux, kwargs)(x, *args)


@typed_as(Product)
@public
def hvp(
    f: Function,
    backend: BackendSpec,
    x: Any,
    v: Any,
    /,
    *args: Any,
    has_aux: bool = False,
    kwargs: Keywords = None,
    batched: bool = False,
) -> Any:
    """The Hessian times `v`, shaped like `x`, for a real `y` of size 1. The Hessian is never formed.

    With `batched=True`, each array of `v` and of the result has one more leading axis.

    >>> import anydiff as ad, numpy as np
    >>> ad.hvp(lambda x: (x**3).sum(), ad.Torch(), np.array([1.0, 2.0]), np.array([1.0, 1.0]))
    array([ 6., 12.])
    """
    return _once(hvp, f, backend, has_aux, kwargs, batched)(x, v, *args)


@typed_as(ValueAndProduct)
@public
def gradient_and_hvp(
    f: Function,
    backend: BackendSpec,
    x: Any,
    v: Any,
    /,
    *args: Any,
    has_aux: bool = False,
    kwargs: Keywords = None,
    batched: bool = False,
) -> Any:
    """`(gradient, hvp)`. See `hvp`."""
    return _once(gradient_and_hvp, f, backend, has_aux, kwargs, batched)(x, v, *args)


@public
def hessian(
    f: Function, backend: BackendSpec, x: Any, /, *args: Any, has_aux: bool = False, kwargs: Keywords = None
) -> Any:
    """The Hessian, of shape `x.shape + x.shape`, of a real `y` of size 1.

    >>> import anydiff as ad, numpy as np
    >>> ad.hessian(lambda x: x[0] * x[1], ad.Jax(), np.array([2.0, 5.0])).tolist()
    [[0.0, 1.0], [1.0, 0.0]]
    """
    return _once(hessian, f, backend, has_aux, kwargs)(x, *args)


@public
def value_gradient_and_hessian(
    f: Function, backend: BackendSpec, x: Any, /, *args: Any, has_aux: bool = False, kwargs: Keywords = None
) -> Any:
    """`(y, gradient, hessian)`. See `hessian`."""
    return _once(value_gradient_and_hessian, f, backend, has_aux, kwargs)(x, *args)
