"""Steering a Van der Pol oscillator to rest with a bounded force, by collocation and `trust-constr`.

The unknowns are a dict of trajectories. The constraints' Jacobian and both Hessians are sparse, and all are
found from the two functions below. Run it with `python examples/optimal_control.py`.
"""

import numpy as np
from scipy.optimize import Bounds

import anydiff as ad

DURATION = 10.0
MAX_FORCE = 0.75


def cost(path):
    """The integral of the squared state and force, by the trapezoidal rule."""
    rate = path["position"] ** 2 + path["velocity"] ** 2 + path["force"] ** 2
    return (rate[1:] + rate[:-1]).sum() / 2 * DURATION / (rate.shape[0] - 1)


def defects(path):
    """Zero if the path starts at position 1 from rest, obeys the dynamics, and ends at rest at 0."""
    q, v, force = path["position"], path["velocity"], path["force"]
    step, a = DURATION / (q.shape[0] - 1), (1 - q**2) * v - q + force
    return (
        q[1:] - q[:-1] - step / 2 * (v[1:] + v[:-1]),
        v[1:] - v[:-1] - step / 2 * (a[1:] + a[:-1]),
        (q[0] - 1, v[0], q[-1], v[-1]),
    )


def main(points=200, backend="jax"):
    guess = {name: np.zeros(points) for name in ("position", "velocity", "force")}
    free = np.full(points, np.inf)
    limit = ad.ravel({"position": free, "velocity": free, "force": np.full(points, MAX_FORCE)})[0]
    sparse = ad.Sparse(backend)
    result = ad.scipy.minimize(
        cost,
        guess,
        method="trust-constr",
        bounds=Bounds(-limit, limit),
        constraints=ad.scipy.constraint(defects, 0, 0, backend=sparse),
        backend=sparse,
    )
    print(f"cost {result.fun:.5f} after {result.nit} iterations; violation {result.constr_violation:.1e}")
    print(f"the force runs from {result.x['force'].min():.3f} to {result.x['force'].max():.3f}")
    return result


if __name__ == "__main__":
    main()
