"""The log posterior of a Gaussian mixture with a Wishart prior on its precisions, up to a constant.

Component k has the weight softmax(alpha)[k], the mean mu[k] and the precision Q'Q, where Q is lower
triangular with exp(q[k]) on its diagonal and lower[k] below it, column by column.
"""

import jax
import jax.numpy as jnp
import numpy as np
import torch

import anydiff as ad

DERIVATIVE = "gradient"
SIZE = {"d": 10, "k": 25, "n": 1000}
GAMMA, M = 1.0, 2.0
"""The prior's scale, and its degrees of freedom beyond d + 1."""


def inputs(d, k, n):
    rng = np.random.default_rng(0)
    columns, rows = np.triu_indices(d, 1)
    places = np.full((d, d), d + len(rows))  # Of each entry of Q in (diagonal, lower, 0).
    places[range(d), range(d)], places[rows, columns] = range(d), d + np.arange(len(rows))
    alpha, q, lower = (0.3 * rng.standard_normal(shape) for shape in (k, (k, d), (k, len(rows))))
    return (alpha, rng.random((k, d)), q, lower), rng.standard_normal((n, d)), places.ravel()


def _logsumexp(xp, a):
    top = xp.max(ad.stop_gradient(a), axis=0)
    return top + xp.log(xp.sum(xp.exp(a - top), axis=0))


def portable(xp, x, points, places):
    alpha, mu, q, lower = x
    k, d = mu.shape
    entries = xp.concat([xp.exp(q), lower, xp.zeros((k, 1), dtype=q.dtype)], axis=1)
    factors = xp.reshape(xp.take(entries, places, axis=1), (k, d, d))
    whitened = (points - mu[:, None]) @ xp.swapaxes(factors, -1, -2)
    log_det = xp.sum(q, axis=1)
    joint = (alpha + log_det)[:, None] - 0.5 * xp.sum(whitened**2, axis=2)
    prior = M * xp.sum(log_det) - 0.5 * GAMMA**2 * xp.sum(entries**2)
    return xp.sum(_logsumexp(xp, joint)) - len(points) * _logsumexp(xp, alpha) + prior


def in_jax(x, points, places):
    alpha, mu, q, lower = x
    columns, rows = np.triu_indices(mu.shape[1], 1)
    factors = jax.vmap(jnp.diag)(jnp.exp(q)).at[:, rows, columns].set(lower)
    whitened = jnp.einsum("knj,kij->kni", points - mu[:, None], factors)
    joint = (jax.nn.log_softmax(alpha) + q.sum(1))[:, None] - 0.5 * (whitened**2).sum(2)
    return jax.nn.logsumexp(joint, 0).sum() + M * q.sum() - 0.5 * GAMMA**2 * (factors**2).sum()


def in_torch(x, points, places):
    alpha, mu, q, lower = x
    columns, rows = torch.triu_indices(mu.shape[1], mu.shape[1], 1)
    factors = torch.diag_embed(q.exp())
    factors[:, rows, columns] = lower
    whitened = torch.bmm(points - mu[:, None], factors.mT)
    joint = (alpha.log_softmax(0) + q.sum(1))[:, None] - 0.5 * whitened.square().sum(2)
    return joint.logsumexp(0).sum() + M * q.sum() - 0.5 * GAMMA**2 * factors.square().sum()
