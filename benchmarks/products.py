"""Products from `linearize`, and batches of seeds, against hand-written code. `python benchmarks/products.py`"""

import functools

import autograd
import autograd.numpy as anp
import jax
import jax.numpy as jnp
import numpy as np
import torch

import anydiff as ad
from timing import ratio

TARGET, SEEDS, ROUNDS = 1.15, 100, 25
random = np.random.default_rng(0).random


def residuals(xp):
    return lambda x: xp.tanh(10 * (x[1:] - x[:-1] ** 2)) + xp.sin(1 - x[:-1])


def loss(xp):
    return lambda x: xp.sum(residuals(xp)(x) ** 2)


def stored_pullbacks(n):
    """`(backend, ours, the peers)`."""
    x, dy = random(n), random(n - 1)
    own, seed = jnp.asarray(x), jnp.asarray(dy)
    pull = jax.vjp(residuals(jnp), own)[1]
    for backend in (ad.Jax(compile=False), ad.Jax()):
        at = ad.linearize(residuals(jnp), backend, own)
        for _ in range(40):  # Past the product at which it compiles.
            at.pullback(seed)
        yield backend, waiting(at.pullback, seed), [waiting(pull, seed)]

    leaf, cotangent = torch.tensor(x, requires_grad=True), torch.tensor(dy)
    y, at = residuals(torch)(leaf), ad.linearize(residuals(torch), ad.Torch(), leaf.detach())
    peers = [
        functools.partial(torch.autograd.grad, y, leaf, cotangent, retain_graph=True),
        functools.partial(torch.func.vjp(residuals(torch), leaf.detach())[1], cotangent),
    ]
    yield ad.Torch(), functools.partial(at.pullback, cotangent), peers

    at, vjp = ad.linearize(residuals(anp), ad.Autograd(), x), autograd.make_vjp(residuals(anp))(x)[0]
    yield ad.Autograd(), functools.partial(at.pullback, dy), [functools.partial(vjp, dy)]


def by_hand(op, transforms, f):
    """`transforms` is `jax` or `torch.func`."""

    def pushforward(g, x, dxs):
        return transforms.vmap(lambda dx: transforms.jvp(g, (x,), (dx,))[1])(dxs)

    if op is ad.pullback:
        return lambda x, dys: transforms.vmap(transforms.vjp(f, x)[1])(dys)[0]
    return functools.partial(pushforward, transforms.grad(f) if op is ad.hvp else f)


def batches(op, n):
    make = loss if op is ad.hvp else residuals
    arrays = random(n), random((SEEDS, n - (op is ad.pullback)))
    own = [jnp.asarray(a) for a in arrays]
    ours = ad.prepare(op, make(jnp), ad.Jax(), *own, batched=True)
    yield ad.Jax(), waiting(ours, *own), [waiting(jax.jit(by_hand(op, jax, make(jnp))), *own)]
    own = [torch.tensor(a) for a in arrays]
    ours = ad.prepare(op, make(torch), ad.Torch(), *own, batched=True)
    yield (
        ad.Torch(),
        functools.partial(ours, *own),
        [functools.partial(by_hand(op, torch.func, make(torch)), *own)],
    )


def waiting(f, *args):
    return lambda: jax.block_until_ready(f(*args))


def show(label, cases):
    for backend, ours, peers in cases:
        value, mine, _ = ratio(ours, *peers, rounds=ROUNDS)
        cell = f"**{value:.2f}**" if value > TARGET else f"{value:.2f}"
        print(f"| {label} | `{backend}` | {cell} | {mine * 1e6:,.0f} |", flush=True)


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    print(f"| Product | Backend | Ratio (target {TARGET}) | µs |\n|---|---|---|---|")
    for n in (10, 1_000, 1_000_000):
        show(f"a stored pullback, n = {n:,}", stored_pullbacks(n))
    for op in (ad.pushforward, ad.pullback, ad.hvp):
        for n in (10, 1_000):
            show(f"{op.__name__} of {SEEDS} seeds, n = {n:,}", batches(op, n))
