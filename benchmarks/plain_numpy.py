"""The prepared gradient of Rosenbrock's function in plain NumPy, against each framework's own form of it."""

import autograd
import autograd.numpy as anp
import jax.numpy as jnp
import numpy as np
import scipy.optimize
import torch

import anydiff as ad
from timing import ratio, report


def plain(x):
    x = np.asarray(x)
    return np.sum(100.0 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def native(xp):
    return lambda x: xp.sum(100.0 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def prepared(f, backend, x):
    gradient = ad.prepare(ad.gradient, f, backend, x)
    np.testing.assert_allclose(gradient(x), scipy.optimize.rosen_der(x), rtol=1e-9, atol=1e-9)
    return lambda: gradient(x)


def measure(n):
    x, is_large = np.random.default_rng(0).uniform(size=n), n > 1_000
    ours, scipys, peer = (prepared(f, ad.Jax(), x) for f in (plain, scipy.optimize.rosen, native(jnp)))
    by_autograd = autograd.grad(native(anp))
    report(f"n={n:,}: Jax, against jax.numpy", ratio(ours, peer, rounds=25), 1.1)
    report(f"n={n:,}: SciPy's rosen on Jax, likewise", ratio(scipys, peer, rounds=25), 1.1)
    measured = ratio(ours, lambda: scipy.optimize.rosen_der(x), rounds=25)
    report(f"n={n:,}: Jax, against rosen_der", measured, 1 / 3 if is_large else None)
    report(f"n={n:,}: Jax, against autograd", ratio(ours, lambda: by_autograd(x)), 0.1 if is_large else 0.25)
    for backend, xp in ((ad.Torch(), torch), (ad.Autograd(), anp)):
        # Explicit, so that the front end is what is timed even where the function also runs natively.
        measured = ratio(
            prepared(ad.from_numpy(plain), backend, x), prepared(native(xp), backend, x), rounds=25
        )
        report(f"n={n:,}: {backend}, against {xp.__name__}", measured, 1.1 if is_large else 1.5)


if __name__ == "__main__":
    measure(1_000)
    measure(1_000_000)
