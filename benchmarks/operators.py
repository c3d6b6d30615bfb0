"""Prepared operators against the fastest hand-written native code. `python benchmarks/operators.py [backend ...]`"""

import sys

import autograd
import autograd.numpy as anp
import jax
import jax.numpy as jnp
import numpy as np
import torch

import anydiff as ad
from timing import ratio, report


def rosenbrock(xp):
    return lambda x: xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def chain(xp):
    return lambda x: xp.sum(xp.tanh(x[1:] * x[:-1]) + x[1:] ** 2)


def layer(xp):
    return lambda x, weights: xp.tanh(weights @ x)


def over_leaves(xp):
    return lambda tree: sum(xp.sum(xp.sin(leaf)) for leaf in tree.values())


def cases():
    """`(label, n, operator, function of a namespace, NumPy arguments)`."""
    random = np.random.default_rng(0).random
    for n in (10, 1_000, 1_000_000):
        yield f"gradient, n = {n:,}", n, ad.gradient, rosenbrock, (random(n),)
        yield f"hvp, n = {n:,}", n, ad.hvp, rosenbrock, (random(n), random(n))
    yield "gradient of a tanh chain, n = 10", 10, ad.gradient, chain, (random(10),)
    for m, n in ((300, 300), (2000, 3), (3, 2000)):
        yield f"jacobian, {m} x {n}", n, ad.jacobian, layer, (random(n), random((m, n)) / n)
    yield "hessian, n = 300", 300, ad.hessian, rosenbrock, (random(300),)
    yield "gradient, 100 leaves", 1000, ad.gradient, over_leaves, ({f"w{i}": random(10) for i in range(100)},)


def jax_peers(op, f):
    if op is ad.hvp:
        return [lambda x, v: jax.jvp(jax.grad(f), (x,), (v,))[1]]
    return {
        ad.gradient: [jax.grad(f)],
        ad.jacobian: [jax.jacfwd(f), jax.jacrev(f)],
        ad.hessian: [jax.hessian(f)],
    }[op]


def torch_peers(op, f):
    func, functional = torch.func, torch.autograd.functional

    def gradient(x):
        if isinstance(x, dict):
            leaves = {name: leaf.detach().requires_grad_() for name, leaf in x.items()}
            return dict(zip(leaves, torch.autograd.grad(f(leaves), list(leaves.values())), strict=True))
        x = x.detach().requires_grad_()
        return torch.autograd.grad(f(x), x)[0]

    def hvp(x, v):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(torch.autograd.grad(f(x), x, create_graph=True)[0], x, v)[0]

    def jacobian(x, w):
        return functional.jacobian(lambda x: f(x, w), x, vectorize=len(w) > 3)

    return {
        ad.gradient: [gradient, func.grad(f)],
        ad.hvp: [hvp, lambda x, v: func.jvp(func.grad(f), (x,), (v,))[1]],
        ad.jacobian: [func.jacfwd(f), func.jacrev(f), jacobian],
        ad.hessian: [
            func.hessian(f),
            func.jacrev(func.grad(f)),
            lambda x: functional.hessian(f, x, vectorize=True),
        ],
    }[op]


def autograd_peers(op, f):
    def by_columns(x, w):
        jvp = autograd.make_jvp(f)(x, w)
        return np.stack([jvp(column)[1] for column in np.eye(len(x))], axis=1)

    return {
        ad.gradient: [autograd.grad(f)],
        ad.hvp: [lambda x, v: autograd.make_hvp(f)(x)[0](v)],
        ad.jacobian: [lambda x, w: (by_columns if len(x) < len(w) else autograd.jacobian(f))(x, w)],
        ad.hessian: [autograd.hessian(f)],
    }[op]


def with_the_same_guarantees(compiled):
    """float64 without the global flag, and a NumPy result that the caller may write to."""

    def wrapper(*args):
        with jax.enable_x64(True):
            result = compiled(*args)
            return (
                {k: np.array(a) for k, a in result.items()} if isinstance(result, dict) else np.array(result)
            )

    return wrapper


def waiting(f):
    def call(*args):
        result = f(*args)
        (result["w99"] if isinstance(result, dict) else result).block_until_ready()
        return result

    return call


def compare(label, ours, peers, args, target):
    for peer in peers:
        for a, b in zip(jax.tree.leaves(ours(*args)), jax.tree.leaves(peer(*args)), strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-9, atol=1e-9)
    report(label, ratio(*(lambda f=f: f(*args) for f in (ours, *peers))), target)


def main(names):
    for name in names:
        for label, n, op, make, args in cases():
            if name == "jax":
                with jax.enable_x64(True):
                    args = jax.tree.map(jnp.asarray, args)
                    ours, peers = ad.prepare(op, make(jnp), ad.Jax(), *args), jax_peers(op, make(jnp))
                    target = 1.05 if n == 1_000_000 else 1.25
                    compare(
                        f"JAX arrays: {label}",
                        waiting(ours),
                        [waiting(jax.jit(p)) for p in peers],
                        args,
                        target,
                    )
            elif name == "numpy":
                peers = [with_the_same_guarantees(jax.jit(p)) for p in jax_peers(op, make(jnp))]
                compare(
                    f"NumPy on JAX: {label}", ad.prepare(op, make(jnp), ad.Jax(), *args), peers, args, 1.15
                )
            elif name == "torch":
                args = jax.tree.map(torch.from_numpy, args)
                ours = ad.prepare(op, make(torch), ad.Torch(), *args)
                compare(f"torch: {label}", ours, torch_peers(op, make(torch)), args, 1.15)
            else:
                ours = ad.prepare(op, make(anp), ad.Autograd(), *args)
                compare(f"autograd: {label}", ours, autograd_peers(op, make(anp)), args, 1.10)


if __name__ == "__main__":
    main(sys.argv[1:] or ["jax", "numpy", "torch", "autograd"])
