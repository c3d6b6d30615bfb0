"""A stiff reaction-diffusion system, integrated by BDF with a sparse Jacobian that nobody had to write.

Run it with `python examples/brusselator.py`.
"""

import math

import numpy as np

import anydiff as ad


def brusselator(x):
    """The rates of two species on a periodic square grid. `x` is `u` and then `v`, both flattened."""
    xp = ad.namespace(x)
    side = math.isqrt(x.shape[0] // 2)
    u, v = xp.reshape(x[: side**2], (side, side)), xp.reshape(x[side**2 :], (side, side))

    def laplacian(a):
        return sum(xp.roll(a, shift, axis=axis) for axis in (0, 1) for shift in (1, -1)) - 4 * a

    du = 10 * laplacian(u) + 1 + u**2 * v - 4.4 * u
    dv = 10 * laplacian(v) + 3.4 * u - u**2 * v
    return xp.concat([xp.reshape(du, (-1,)), xp.reshape(dv, (-1,))])


def initial_state(side):
    across, down = np.meshgrid(*[np.linspace(0, 1, side)] * 2)
    u, v = 22 * (down * (1 - down)) ** 1.5, 27 * (across * (1 - across)) ** 1.5
    return np.concatenate([u.ravel(), v.ravel()])


def main(side=48, end=11.5, backend="jax"):
    start, sparse = initial_state(side), ad.Sparse(backend)
    jacobian = ad.prepare(ad.jacobian, brusselator, sparse, start)
    print(f"{start.size:,} unknowns, {jacobian.pattern.nnz:,} entries, {jacobian.colors} passes a Jacobian")

    solution = ad.scipy.solve_ivp(
        lambda t, x: brusselator(x), (0, end), start, "BDF", rtol=1e-6, atol=1e-8, backend=sparse
    )
    u, v = solution.y[:, -1].reshape(2, -1).mean(axis=1)
    print(f"{solution.t.size} steps, {solution.njev} Jacobians; at t = {end}, mean u = {u:.4f}, v = {v:.4f}")
    return solution


if __name__ == "__main__":
    main()
