"""Wrapped functions against the bridges that one would write by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import torch

import anydiff as ad
from timing import ratio, report


def body(xp):
    return lambda x: xp.sin(x) * x


def torch_inside_jax(n):
    """Both sides return the value too, so that neither has its forward call compiled away."""
    f = body(torch)

    def forward(x):
        return f(torch.from_numpy(np.array(x))).numpy()

    def backward(x, dy):
        x = torch.from_numpy(np.array(x)).requires_grad_()
        return torch.autograd.grad(f(x), x, torch.from_numpy(np.array(dy)))[0].numpy()

    @jax.custom_vjp
    def by_hand(x):
        return jax.pure_callback(forward, x, x)

    by_hand.defvjp(lambda x: (by_hand(x), x), lambda x, dy: (jax.pure_callback(backward, x, x, dy),))
    g, x = ad.DifferentiateWith(f, ad.Torch()), jnp.linspace(0, 1, n)
    ours = ad.prepare(ad.gradient, lambda x: (g(x) ** 2).sum(), ad.Jax(), x)
    theirs = jax.jit(jax.grad(lambda x: (by_hand(x) ** 2).sum()))
    np.testing.assert_allclose(ours(x), theirs(x), rtol=1e-5)
    return ratio(lambda: ours(x).block_until_ready(), lambda: theirs(x).block_until_ready())


def jax_inside_torch(n):
    f = body(jnp)
    forward, backward = jax.jit(f), jax.jit(lambda x, dy: jax.vjp(f, x)[1](dy)[0])

    class ByHand(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return torch.from_dlpack(forward(x.detach().numpy()))

        @staticmethod
        def backward(ctx, dy):
            return torch.from_dlpack(backward(ctx.saved_tensors[0].detach().numpy(), dy.numpy()))

    def theirs(x):
        x = x.detach().requires_grad_()
        return torch.autograd.grad((ByHand.apply(x) ** 2).sum(), x)[0]

    g, x = ad.DifferentiateWith(f, ad.Jax(compile=True)), torch.linspace(0, 1, n)
    ours = ad.prepare(ad.gradient, lambda x: (g(x) ** 2).sum(), ad.Torch(), x)
    np.testing.assert_allclose(ours(x), theirs(x), rtol=1e-5)
    return ratio(lambda: ours(x), lambda: theirs(x))


def portable_rule(n):
    f = body(jnp)

    def pullback(x, y, dy):
        return dy * (jnp.cos(x) * x + jnp.sin(x))

    g, by_hand = ad.custom_rule(f, portable=True), jax.custom_vjp(f)
    g.def_pullback(pullback)
    by_hand.defvjp(lambda x: (f(x), x), lambda x, dy: (pullback(x, None, dy),))
    ours, theirs = (jax.jit(jax.grad(lambda x, h=h: (h(x) ** 2).sum())) for h in (g, by_hand))
    x = jnp.linspace(0, 1, n)
    np.testing.assert_allclose(ours(x), theirs(x), rtol=1e-5)
    return ratio(lambda: ours(x).block_until_ready(), lambda: theirs(x).block_until_ready())


def counts():
    runs, solves, x = [], [], np.linspace(1, 2, 10)
    hosts = [ad.Jax(), ad.Torch(), ad.Autograd()]
    for host in hosts:
        for inner in hosts:
            ad.gradient(ad.DifferentiateWith(lambda x: runs.append(1) or (x**2).sum(), inner), host, x)
        ad.jacobian(ad.implicit(lambda p: solves.append(1) or np.sqrt(p), lambda y, p: y**2 - p), host, x)
    print(f"runs of the body for a gradient, over 9 pairs: {len(runs) / 9:g}  target 1")
    print(f"solver calls for a Jacobian, over 3 hosts: {len(solves) / 3:g}  target 1")


if __name__ == "__main__":
    for label, measure, targets in [
        ("torch inside compiled JAX", torch_inside_jax, (0.7, 1.1)),
        ("compiled JAX inside torch", jax_inside_torch, (1.5, 1.1)),
        ("a portable rule under jit", portable_rule, (1.1, 1.1)),
    ]:
        for n, target in zip((10, 1_000_000), targets, strict=True):
            report(f"{label}, n = {n:,}", measure(n), target)
    counts()
