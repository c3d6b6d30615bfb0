import autograd
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import anydiff as ad
from support import BACKENDS, EXACT, IN_EACH_MODE, call, close, over

X, V = np.array([0.5, 2.0]), np.array([1.0, -3.0])
JACOBIAN = np.array([[2.0, 0.5], [np.cos(0.5), 0.0], [0.0, 12.0]])
GRADIENT, HESSIAN = np.array([8.0, 3.0]), np.array([[16.0, 12.0], [12.0, 3.0]])


def vector(x):
    xp = ad.namespace(x)
    return xp.stack([x[0] * x[1], xp.sin(x[0]), x[1] ** 3])


def scalar(x):
    return x[0] ** 2 * x[1] ** 3


@over([*BACKENDS, *IN_EACH_MODE])
def test_first_order_operators_give_the_value_and_the_derivative(backend):
    dy = np.array([1.0, 2.0, -1.0])
    for op, f, seed, expected in [
        (ad.value_and_pushforward, vector, (V,), JACOBIAN @ V),
        (ad.value_and_pullback, vector, (dy,), dy @ JACOBIAN),
        (ad.value_and_jacobian, vector, (), JACOBIAN),
        (ad.value_and_gradient, scalar, (), GRADIENT),
    ]:
        y, result = op(f, backend, X, *seed)
        close(y, f(X))
        close(result, expected, backend)
    assert ad.value_and_derivative(lambda t: t**3, backend, 2.0) == pytest.approx((8, 12))


@over(
    [
        *BACKENDS,
        *IN_EACH_MODE,
        ad.SecondOrder("finitediff", "torch"),
        ad.SecondOrder("jax", "autograd"),
        ad.SecondOrder("complexstep", "autograd"),
    ]
)
def test_second_order_operators_give_the_lower_orders_too(backend):
    loose = backend.second_order()[0]
    y, gradient, hessian = ad.value_gradient_and_hessian(scalar, backend, X)
    close(y, 2.0)
    close(gradient, GRADIENT, loose, order=2)
    close(hessian, HESSIAN, loose, order=2)
    gradient, product = ad.gradient_and_hvp(scalar, backend, X, V)
    close(gradient, GRADIENT, loose, order=2)
    close(product, HESSIAN @ V, loose, order=2)
    close(
        ad.value_derivative_and_second_derivative(lambda t: t**4, backend, 2.0), [16, 32, 48], loose, order=2
    )


@over(BACKENDS)
def test_a_tree_has_a_jacobian_like_y_of_trees_like_x(backend, prepared):
    def f(x):
        return {"s": x["b"] * x["a"].sum(), "count": 3, "v": x["a"] ** 2}

    result = call(prepared, ad.jacobian, f, backend, {"b": 3.0, "a": X})
    assert list(result) == ["s", "count", "v"] and list(result["s"]) == ["b", "a"]
    assert result["count"] is None
    close(result["s"]["b"], 2.5, backend)
    close(result["s"]["a"], [3, 3], backend)
    close(result["v"]["b"], [0, 0], backend)
    close(result["v"]["a"], np.diag(2 * X), backend)


@over(BACKENDS)
def test_a_hessian_of_a_tree_has_every_block_in_its_shape(backend):
    weights = np.arange(6.0).reshape(2, 3)
    result = ad.hessian(lambda x: ((x[0] @ weights) * x[1]).sum(), backend, (X, np.ones((1, 3))))
    close(result[0][1], weights[:, None, :], backend, order=2)
    close(result[1][0], weights.T[None], backend, order=2)


@over(BACKENDS)
@pytest.mark.parametrize("op", [ad.gradient, ad.jacobian, ad.hessian])
def test_aux_comes_back_untraced_with_whatever_it_holds(backend, op, prepared):
    note = object()

    def f(x, scale, *, shift):
        return scale * scalar(x) + shift, {
            "root": (x - 0.5) ** 0.5 if backend.exact else x - 0.5,
            "note": note,
        }

    result, aux = call(prepared, op, f, backend, X, 2.0, has_aux=True, kwargs={"shift": 1.0})
    close(result, 2 * (HESSIAN if op is ad.hessian else GRADIENT), backend, order=2)
    assert aux["note"] is note and type(aux["root"]) is np.ndarray and aux["root"][0] == 0


@over(BACKENDS)
def test_arrays_among_the_arguments_mix_with_x(backend, prepared):
    def f(x, data, rows):
        return (data["matrix"][rows] @ x).sum()

    data = {"matrix": np.arange(6.0).reshape(3, 2)}
    result = call(prepared, ad.gradient, f, backend, X.astype("float32"), data, np.array([0, 2]))
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, [4, 6], rtol=1e-4)


@over(BACKENDS, "outer")
@over(BACKENDS, "inner")
def test_operators_nest_across_backends(outer, inner):
    result = ad.jacobian(lambda x: ad.gradient(scalar, inner, x), outer, X)
    close(result, HESSIAN, outer, inner, order=2)


@over(EXACT)
def test_nested_derivatives_do_not_confuse_their_perturbations(backend):
    def f(x):
        return x * ad.derivative(lambda y: x + y, backend, 1.0) + ad.gradient(
            lambda y: x * x * y, backend, 1.0
        )

    close(ad.derivative(f, backend, 3.0), 7.0)
    close(ad.gradient(f, backend, 3.0), 7.0)


@over(BACKENDS)
def test_operators_work_inside_each_frameworks_own_transformations(backend):
    def loss(x):
        return (ad.gradient(scalar, backend, x) * 2).sum()

    expected = 2 * HESSIAN.sum(0)
    with jax.enable_x64(True):
        close(jax.jit(jax.grad(loss))(jnp.asarray(X)), expected, backend, order=2)
        close(jax.vmap(loss)(jnp.stack([X, X])), [22, 22], backend)
    x = torch.tensor(X, requires_grad=True)
    loss(x).backward()
    close(x.grad, expected, backend, order=2)
    close(torch.func.grad(loss)(torch.tensor(X)), expected, backend, order=2)
    close(autograd.grad(loss)(X), expected, backend, order=2)


def test_torch_results_stay_on_the_graph_only_if_something_requires_grad():
    weight, x = torch.tensor(3.0, dtype=torch.float64, requires_grad=True), torch.tensor(X)
    y, gradient = ad.value_and_gradient(scalar, ad.Torch(), x)
    assert not y.requires_grad and not gradient.requires_grad
    for op, seed in [(ad.gradient, ()), (ad.pushforward, (torch.ones(2),))]:
        result = op(lambda x: weight * scalar(x), ad.Torch(), x, *seed)
        assert weight.grad is None
        close(torch.autograd.grad(result.sum(), weight)[0], 11.0)
    with torch.no_grad():
        assert not ad.gradient(lambda x: weight * scalar(x), ad.Torch(), x).requires_grad


def test_differences_of_a_torch_closure_refuse_to_be_differentiated_in_it():
    weight = torch.tensor(3.0, dtype=torch.float64, requires_grad=True)
    result = ad.gradient(lambda x: weight * scalar(x), ad.FiniteDiff(), torch.tensor(X))
    close(result, 3 * GRADIENT, ad.FiniteDiff())
    with pytest.raises(ad.UntraceableError, match="closure"):
        result.sum().backward()


@over(BACKENDS)
@pytest.mark.parametrize(("n", "m", "mode"), [(2, 7, "forward"), (7, 2, "reverse")])
def test_auto_mode_takes_the_fewer_passes(backend, n, m, mode):
    matrix = np.arange(14.0).reshape(m, n)
    report = ad.explain(ad.jacobian, lambda x, a: a @ x, backend, np.ones(n), matrix)
    assert (report.mode, report.passes) == ((mode, 2) if backend.exact else ("forward", n))
    close(ad.jacobian(lambda x, a: a @ x, backend, np.ones(n), matrix), matrix, backend)


def test_jax_falls_back_to_the_mode_that_an_operation_has(prepared):
    @jax.custom_vjp
    def reverse_only(x):
        return x**2

    reverse_only.defvjp(lambda x: (x**2, x), lambda x, dy: (2 * x * dy,))

    def forward_only(x):
        return jax.lax.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, s[1] * x), (0, jnp.ones_like(x)))[
            1
        ]

    for f in (reverse_only, forward_only):
        close(call(prepared, ad.jacobian, f, ad.Jax(), X), np.diag(2 * X))
        close(call(prepared, ad.pushforward, f, ad.Jax(), X, V), 2 * X * V)
        close(call(prepared, ad.pullback, f, ad.Jax(), X, V), 2 * X * V)
    with pytest.raises(ad.UntraceableError, match="mode"):
        call(prepared, ad.jacobian, reverse_only, ad.Jax(mode="forward"), X)


def test_a_torch_function_with_an_opaque_backward_has_its_pushforward():
    class Square(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x**2

        @staticmethod
        def backward(ctx, dy):
            return torch.from_numpy((2 * ctx.saved_tensors[0] * dy).detach().numpy())

    close(ad.pushforward(lambda x: Square.apply(x) + x, ad.Torch(), X, V), (2 * X + 1) * V)
    close(
        ad.jacobian(lambda x: Square.apply(x).repeat(5), ad.Torch(), torch.tensor(X)),
        np.tile(np.diag(2 * X), (5, 1)),
    )


@over(IN_EACH_MODE)
def test_stop_gradient_cuts_alike_in_both_modes(backend):
    close(ad.jacobian(lambda x: x * ad.stop_gradient(x), backend, X), np.diag(X))


@over(IN_EACH_MODE[1::2])
def test_an_unused_output_with_an_infinite_slope_spoils_nothing(backend):
    result = ad.pullback(lambda x: (x**2, (x - 0.5) ** 0.5), backend, X, (V, None))
    close(result, 2 * X * V)


def test_a_compiled_torch_call_is_right_and_stays_on_the_graph_when_asked():
    grad = ad.prepare(
        ad.gradient, lambda x, a: a * scalar(x), ad.Torch(compile=True), torch.ones(2).double(), 1.0
    )
    close(grad(torch.tensor(X), 2.0), 2 * GRADIENT)
    x = torch.tensor(X, requires_grad=True)
    close(torch.autograd.grad(grad(x, 1.0).sum(), x)[0], HESSIAN.sum(0))
