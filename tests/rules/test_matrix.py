"""`DifferentiateWith` for every host, every inner backend and every transformation."""

import autograd
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import anydiff as ad
from support import BACKENDS, EXACT, close, only_on, over

X, V = np.array([0.5, 2.0]), np.array([1.0, -3.0])


def wrapped(inner):
    return ad.DifferentiateWith(
        only_on(inner, lambda xp, x: xp.sin(x) * x[0]), inner, output_like=lambda x: x
    )


def loss_of(g):
    """`x` reaches it by three ways."""
    return lambda x: g(x).sum() + (x**2).sum() + g(2 * x).sum()


def exact_gradient(x):
    def part(z):
        return np.cos(z) * z[0] + np.array([np.sin(z).sum(), 0])

    return part(x) + 2 * x + 2 * part(2 * x)


def exact_hessian(x):
    def part(z):
        return np.diag(-np.sin(z) * z[0]) + np.outer(np.cos(z), [1, 0]) + np.outer([1, 0], np.cos(z))

    return part(x) + 2 * np.eye(2) + 4 * part(2 * x)


GRADIENT, HESSIAN = exact_gradient(X), exact_hessian(X)
BATCH = np.stack([X, X + 1, X - 1])
GRADIENTS = np.stack([exact_gradient(x) for x in BATCH])


def backward(loss, twice=False):
    x = torch.tensor(X, requires_grad=True)
    if twice:
        (torch.autograd.grad(loss(x), x, create_graph=True)[0] @ torch.tensor(V)).backward()
    else:
        loss(x).backward()
    return x.grad


def dual(loss):
    with torch.autograd.forward_ad.dual_level():
        y = loss(torch.autograd.forward_ad.make_dual(torch.tensor(X), torch.tensor(V)))
        return torch.autograd.forward_ad.unpack_dual(y).tangent


def scanned(loss):
    return lambda xs: jax.lax.scan(lambda total, x: (total + loss(x), None), jnp.zeros(()), xs)[0]


def by_anydiff(host):
    name, cells = host.name, {}
    for mode in ("forward", "reverse"):
        b = type(host)(mode=mode)
        cells[f"{name} {mode}"] = (lambda f, b=b: ad.gradient(f, b, X), GRADIENT)
        for outer in ("forward", "reverse"):
            both = ad.SecondOrder(type(host)(mode=outer), b)
            cells[f"{name} {outer}-over-{mode}"] = (lambda f, both=both: ad.hessian(f, both, X), HESSIAN)
    cells[f"{name} prepared"] = (lambda f: ad.prepare(ad.hvp, f, host, V, V)(X, V), HESSIAN @ V)
    return cells


func = torch.func
CELLS = {
    **by_anydiff(ad.Jax()),
    **by_anydiff(ad.Torch()),
    **by_anydiff(ad.Autograd()),
    "finitediff": (lambda f: ad.gradient(f, ad.FiniteDiff(), X), GRADIENT),
    "jax.grad": (lambda f: jax.grad(f)(jnp.asarray(X)), GRADIENT),
    "jax.jit": (lambda f: jax.jit(jax.grad(f))(X), GRADIENT),
    "jax.jit hessian": (lambda f: jax.jit(jax.hessian(f))(X), HESSIAN),
    "jax.vmap of grad": (lambda f: jax.jit(jax.vmap(jax.grad(f)))(BATCH), GRADIENTS),
    "jax.grad of vmap": (lambda f: jax.grad(lambda xs: jax.vmap(f)(xs).sum())(jnp.asarray(BATCH)), GRADIENTS),
    "jax.scan": (lambda f: jax.grad(scanned(f))(BATCH), GRADIENTS),
    "jax.checkpoint": (lambda f: jax.jit(jax.grad(jax.checkpoint(f)))(X), GRADIENT),
    "torch backward": (backward, GRADIENT),
    "torch create_graph": (lambda f: backward(f, twice=True), HESSIAN @ V),
    "torch forward_ad": (dual, GRADIENT @ V),
    "torch.func.jacfwd": (lambda f: func.jacfwd(f)(torch.tensor(X)), GRADIENT),
    "torch.func.hessian": (lambda f: func.hessian(f)(torch.tensor(X)), HESSIAN),
    "torch.func.jacfwd twice": (lambda f: func.jacfwd(func.jacfwd(f))(torch.tensor(X)), HESSIAN),
    "torch.func.jacrev of jacfwd": (lambda f: func.jacrev(func.jacfwd(f))(torch.tensor(X)), HESSIAN),
    "torch.func.vmap of grad": (lambda f: func.vmap(func.grad(f))(torch.tensor(BATCH)), GRADIENTS),
    "torch.func.grad of vmap": (
        lambda f: func.grad(lambda xs: func.vmap(f)(xs).sum())(torch.tensor(BATCH)),
        GRADIENTS,
    ),
    "torch.compile": (lambda f: backward(torch.compile(f, backend="aot_eager")), GRADIENT),
    "autograd.grad": (lambda f: autograd.grad(f)(X), GRADIENT),
    "autograd.hessian": (lambda f: autograd.hessian(f)(X), HESSIAN),
    "autograd.make_jvp": (lambda f: autograd.make_jvp(f)(X)(V)[1], GRADIENT @ V),
}


@over(BACKENDS, "inner")
@pytest.mark.parametrize("cell", CELLS)
@pytest.mark.filterwarnings("ignore:The .grad attribute of a Tensor")  # Dynamo reads it at every graph break.
def test_every_transformation_of_every_host_gets_the_inner_derivative(cell, inner):
    run, expected = CELLS[cell]
    with jax.enable_x64(cell.startswith("jax.")):
        result = run(loss_of(wrapped(inner)))
    close(result, expected, inner, *([ad.FiniteDiff()] if cell == "finitediff" else []), order=2)


@over(BACKENDS, "host")
@over(BACKENDS, "inner")
def test_scalars_and_arrays_go_in_and_out(host, inner):
    for body, x, expected in [
        (lambda xp, t: xp.sin(t), 0.5, np.cos(0.5)),
        (lambda xp, t: xp.stack([t, t**2]), 0.5, [1, 1]),
        (lambda xp, x: xp.sum(x**2), X, 2 * X),
        (lambda xp, x: x**2, X, np.diag(2 * X)),
    ]:
        close(ad.jacobian(ad.DifferentiateWith(only_on(inner, body), inner), host, x), expected, host, inner)


@over(EXACT, "host")
@over(BACKENDS, "inner")
def test_trees_arguments_and_keywords_are_all_differentiated(host, inner, prepared):
    def body(xp, p, scale, rows, *, shift, label):
        assert label == "first"
        return {"y": (scale * p["u"][rows] * p["v"] + shift**2,), "steps": 3}

    g = ad.DifferentiateWith(only_on(inner, body), inner)

    def f(x):
        result = g({"u": x[0], "v": 2.0}, x[1], np.array([1, 1]), shift=x[2], label="first")
        return result["y"][0].sum() * result["steps"]

    x = (X, 5.0, 3.0)
    du, dscale, dshift = ad.prepare(ad.gradient, f, host, x)(x) if prepared else ad.gradient(f, host, x)
    close(du, [0, 60], inner)
    close([dscale, dshift], [24, 36], inner)


@over([*EXACT, ad.Jax(mode="forward"), ad.Torch(mode="forward"), ad.Autograd(mode="forward")], "host")
@over(BACKENDS, "inner")
def test_complex_values_cross_under_one_convention(host, inner):
    g = ad.DifferentiateWith(lambda z: (1 + 2j) * z * z + 1, inner)
    z = 0.5 + 0.8j
    expected = 2 * ((1 + 2j) * z * z + 1) * np.conj(2 * (1 + 2j) * z)
    assert expected == pytest.approx(4.5 + 7.04j, abs=0.01)
    close(ad.gradient(lambda z: abs(g(z)) ** 2, host, z), expected, inner)


@over(EXACT, "host")
@over(EXACT, "inner")
def test_third_order(host, inner):
    g = ad.DifferentiateWith(lambda t: t**5, inner)
    close(ad.derivative(lambda t: ad.second_derivative(g, host, t), host, 2.0), 240)


@over(BACKENDS, "host")
@over([ad.Jax(), ad.Jax(compile=True)], "core")
def test_jax_inside_torch_inside_any_host(host, core, prepared):
    inner = ad.DifferentiateWith(jnp.sin, core)
    middle = ad.DifferentiateWith(lambda x: torch.exp(inner(x)).sum(), ad.Torch())
    result = ad.prepare(ad.hessian, middle, host, V)(X) if prepared else ad.hessian(middle, host, X)
    close(result, np.diag(np.exp(np.sin(X)) * (np.cos(X) ** 2 - np.sin(X))), host, order=2)


def test_the_inner_mode_is_forced_within_one_framework(prepared):
    def cube(x):
        return jax.lax.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, s[1] * x), (0, jnp.ones_like(x)))[
            1
        ]

    def f(x):
        return ad.DifferentiateWith(cube, ad.Jax(mode="forward"))(x).sum()

    host = ad.Jax(mode="reverse")
    close(ad.prepare(ad.gradient, f, host, X)(X) if prepared else ad.gradient(f, host, X), 3 * X**2)
    with pytest.raises(ad.UntraceableError):
        ad.gradient(lambda x: ad.DifferentiateWith(cube, host)(x).sum(), ad.Jax(mode="forward"), X)
