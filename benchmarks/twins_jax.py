"""The eight programs as a user of JAX would write them by hand, with a `scan` for each loop.

`TWINS[name](n)` returns `gradient(x, *args)`, from NumPy arrays to one, which compiles on its first call.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax


def _gradient(f):
    compiled = jax.jit(jax.grad(f))

    def gradient(*arrays):
        with jax.enable_x64(True):
            return np.array(compiled(*arrays))

    return gradient


def garch(n=2000):
    def f(p, r):
        mu, omega, alpha, beta = p

        def turn(state, datum):
            variance, total = state
            e = datum - mu
            total += 0.5 * (jnp.log(variance) + e * e / variance)
            return (omega + alpha * e * e + beta * variance, total), None

        return lax.scan(turn, (r.var(), 0.0), r)[0][1]

    return _gradient(f)


def kalman(n=500):
    def f(p, ys):
        A = jnp.eye(4).at[0, 2].set(p[0]).at[1, 3].set(p[0])
        H, Q, R = jnp.eye(2, 4), jnp.diag(jnp.exp(p[1:5])), jnp.diag(jnp.exp(p[5:7]))

        def turn(state, y):
            m, P, total = state
            m, P = A @ m, A @ P @ A.T + Q
            S, v = H @ P @ H.T + R, y - H @ m
            K = jnp.linalg.solve(S, H @ P).T
            total += 0.5 * (jnp.log(jnp.linalg.det(S)) + v @ jnp.linalg.solve(S, v))
            return (m + K @ v, P - K @ S @ K.T, total), None

        return lax.scan(turn, (jnp.zeros(4), jnp.eye(4), 0.0), ys)[0][2]

    return _gradient(f)


def predator_prey(n=1000):
    def f(p):
        h = 10 / n

        def rhs(u):
            return jnp.array([p[0] * u[0] - p[1] * u[0] * u[1], p[2] * u[0] * u[1] - p[3] * u[1]])

        def turn(state, _):
            u, total = state
            k1 = rhs(u)
            k2 = rhs(u + h / 2 * k1)
            k3 = rhs(u + h / 2 * k2)
            u = u + h / 6 * (k1 + 2 * k2 + 2 * k3 + rhs(u + h * k3))
            return (u, total + h * (u[0] - 2) ** 2), None

        return lax.scan(turn, (jnp.ones(2), 0.0), length=n)[0][1]

    return _gradient(f)


def heat(n=300):
    def turn(u, _):
        return u.at[1:-1].add(0.2 * (u[2:] - 2 * u[1:-1] + u[:-2]) - 0.01 * u[1:-1] ** 3), None

    return _gradient(lambda u: jnp.sum(lax.scan(turn, u, length=n)[0] ** 2))


def pairs(n=40):
    def f(x):
        def turn(energy, difference):
            d = jnp.linalg.norm(difference)
            return energy + jnp.where(d < 2.5, 4 * (d**-12 - d**-6), 0), None

        r, (i, j) = x.reshape(-1, 3), np.tril_indices(n, -1)
        return lax.scan(turn, 0.0, r[i] - r[j])[0]

    return _gradient(f)


def reservoir(n=1500):
    def f(p, rain):
        capacity, leak, power = p

        def turn(store, fall):
            spill, store = jnp.maximum(store + fall - capacity, 0), jnp.minimum(store + fall, capacity)
            out = leak * store**power
            return jnp.maximum(store - out, 0.1), out + spill

        return jnp.mean((lax.scan(turn, 10.0, rain)[1] - rain.mean()) ** 2)

    return _gradient(f)


def tridiagonal(n=500):
    def eliminate(state, row):
        (diagonal, b), (beside, own) = state, row
        w = beside / diagonal
        return (own - w * beside, 1 - w * b), (diagonal, b)

    def substitute(u, row):
        diagonal, b, beside = row
        u = (b - beside * u) / diagonal
        return u, u

    def f(k):
        beside, diagonal = -k[1:-1], k[:-1] + k[1:]
        (pivot, b), rows = lax.scan(eliminate, (diagonal[0], 1.0), (beside, diagonal[1:]))
        u = lax.scan(substitute, b / pivot, (*rows, beside), reverse=True)[1]
        return (u.sum() + b / pivot) / len(diagonal) ** 3

    return _gradient(f)


def piecewise(n=20):
    def f(x):
        y = jnp.where(x[0] > 0, jnp.sum(jnp.sin(x) ** 2), jnp.sum(x**4))
        return y + jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2)

    return _gradient(f)


TWINS = {
    twin.__name__: twin
    for twin in (garch, kalman, predator_prey, heat, pairs, reservoir, tridiagonal, piecewise)
}
