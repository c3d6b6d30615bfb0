"""The nonzero blocks of the Jacobian of bundle adjustment's residuals.

An observation has a camera, a point, a weight w and a measured feature. Its residuals are w times the error
of the projected point, and 1 - w². A camera is a rotation vector (3), a centre (3), a focal length, a
principal point (2) and two coefficients of radial distortion.

Each observation gets a copy of its camera and its point. The Jacobian of the three residuals, each summed
over the observations, then holds every block, and takes three reverse passes.
"""

import jax
import jax.numpy as jnp
import numpy as np
import torch

DERIVATIVE = "jacobian"
SIZE = {"cameras": 49, "points": 7776, "observations": 31843}


def inputs(cameras, points, observations):
    rng = np.random.default_rng(0)
    camera = np.array([0.3, -0.2, 0.1, 0, 0, -8, 2, 0, 0, 0, 0]) + 0.05 * rng.standard_normal((cameras, 11))
    point, seen = rng.standard_normal((points, 3)), np.arange(observations)
    x = camera[seen % cameras].T.copy(), point[seen % points].T.copy(), rng.random(observations)
    return x, rng.standard_normal((2, observations))


def portable(xp, x, features):
    camera, point, w = x
    rx, ry, rz, cx, cy, cz, focal, u0, v0, k1, k2 = xp.unstack(camera)
    px, py, pz = xp.unstack(point)
    px, py, pz = px - cx, py - cy, pz - cz
    angle = xp.sqrt(rx**2 + ry**2 + rz**2)
    cos, sin = xp.cos(angle), xp.sin(angle) / angle
    along = (rx * px + ry * py + rz * pz) * (1 - cos) / angle**2
    depth = pz * cos + (rx * py - ry * px) * sin + rz * along
    u = (px * cos + (ry * pz - rz * py) * sin + rx * along) / depth
    v = (py * cos + (rz * px - rx * pz) * sin + ry * along) / depth
    r2 = u**2 + v**2
    scale = focal * (1 + r2 * (k1 + k2 * r2))
    errors = u * scale + u0 - features[0], v * scale + v0 - features[1]
    return xp.sum(w * errors[0]), xp.sum(w * errors[1]), xp.sum(1 - w**2)


def _observe(camera, point, w, feature):
    r, p = camera[:3], point - camera[3:6]
    angle = jnp.linalg.norm(r)
    axis, cos = r / angle, jnp.cos(angle)
    p = p * cos + jnp.cross(axis, p) * jnp.sin(angle) + axis * (axis * p).sum() * (1 - cos)
    flat = p[:2] / p[2]
    r2 = (flat**2).sum()
    error = w * (flat * camera[6] * (1 + r2 * (camera[9] + camera[10] * r2)) + camera[7:9] - feature)
    return error[0], error[1], 1 - w**2


def in_jax(x, features):
    return tuple(map(jnp.sum, jax.vmap(_observe, in_axes=-1)(*x, features)))


def in_torch(x, features):
    camera, point, w = x
    r, centre, focal, principal, k1, k2 = camera.split([3, 3, 1, 2, 1, 1])
    p, angle = point - centre, r.square().sum(0).sqrt()
    axis, cos = r / angle, angle.cos()
    p = p * cos + torch.linalg.cross(axis, p, dim=0) * angle.sin() + axis * ((axis * p).sum(0) * (1 - cos))
    flat, depth = p.split([2, 1])
    flat = flat / depth
    r2 = flat.square().sum(0)
    error = flat * (focal * (1 + r2 * (k1 + k2 * r2))) + principal - features
    return *(error @ w), (1 - w.square()).sum()
