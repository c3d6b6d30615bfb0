"""The two parts of Newton's step for k-means, whose cost sums each point's least squared distance.

The Hessian in the centroids is diagonal, so its product with ones is all of it.
"""

import jax.numpy as jnp
import numpy as np
import torch

DERIVATIVE = "gradient_and_hvp"
SIZE = {"k": 100, "n": 1000, "d": 16}


def inputs(k, n, d):
    """The centroids, the seed and the points. Each centroid is near a point, so no cluster is empty."""
    rng = np.random.default_rng(0)
    points = rng.standard_normal((n, d))
    return points[:k] + 0.01 * rng.standard_normal((k, d)), np.ones((k, d)), points


def portable(xp, centroids, points):
    excess = xp.sum(centroids**2, axis=1) + points @ (-2 * centroids.T)
    return xp.sum(xp.min(excess, axis=1)) + xp.sum(points**2)


def in_jax(centroids, points):
    excess = (centroids**2).sum(1) + points @ (-2 * centroids.T)
    return jnp.min(excess, 1).sum() + (points**2).sum()


def in_torch(centroids, points):
    excess = torch.addmm(centroids.square().sum(1), points, centroids.T, alpha=-2)
    return excess.min(1).values.sum() + points.square().sum()
