"""The last entry of y(2), where y(0) = 0, y[0]' = x[0] and y[i]' = x[i] y[i-1], by classical Runge-Kutta.

The exact value is prod(x) 2^n / n!. A step reaches four entries further, so fewer than n / 4 steps give zero.
"""

import jax
import jax.numpy as jnp
import numpy as np
import torch

DERIVATIVE = "gradient"
SIZE = {"n": 32, "steps": 100}
LONG_LOOP = True


def inputs(n, steps):
    return (np.arange(1, n + 1) / 2 * np.random.default_rng(0).uniform(0.9, 1.1, n), steps)


def _step(slope, y, h):
    k1 = slope(y)
    k2 = slope(y + h / 2 * k1)
    k3 = slope(y + h / 2 * k2)
    return y + h / 6 * (k1 + 2 * (k2 + k3) + slope(y + h * k3))


def portable(xp, x, steps):
    one, y = xp.ones(1, dtype=x.dtype), xp.zeros(x.shape, dtype=x.dtype)
    for _ in range(steps):
        y = _step(lambda y: x * xp.concat([one, y[:-1]]), y, 2 / steps)
    return y[-1]


def in_jax(x, steps):
    def advance(_, y):
        return _step(lambda y: x * jnp.concatenate([jnp.ones(1), y[:-1]]), y, 2 / steps)

    return jax.lax.fori_loop(0, steps, advance, jnp.zeros_like(x))[-1]


def in_torch(x, steps):
    one, y, h = x.new_ones(1), torch.zeros_like(x), 2 / steps

    def slope(y):
        return x * torch.cat([one, y[:-1]])

    for _ in range(steps):
        k1 = slope(y)
        k2 = slope(y.add(k1, alpha=h / 2))
        k3 = slope(y.add(k2, alpha=h / 2))
        k4 = slope(y.add(k3, alpha=h))
        y = y.add((k1 + k4).add(k2 + k3, alpha=2), alpha=h / 6)
    return y[-1]
