"""Functions whose sparse derivatives are known in closed form, and the backends to take them with."""

import numpy as np
from scipy import sparse

import anydiff as ad

EXACT = [ad.Jax(), ad.Torch(), ad.Autograd()]
DIFFERENCES = [ad.FiniteDiff(), ad.FiniteDiff("central"), ad.FiniteDiff("forward")]
ALL = [*EXACT, *DIFFERENCES, ad.ComplexStep()]


def accuracy(backend, order=1):
    """What the method can give, relative to the largest entry."""
    method = getattr(backend, "method", None)
    if method is None and (backend.exact or order == 1):
        return 1e-13
    return {"central": (1e-8, 1e-5), "forward": (1e-5, 1e-3)}.get(method, (1e-9, 1e-8))[order - 1]


def assert_matches(got, expected, accuracy=1e-13):
    expected = sparse.csr_array(expected)
    assert type(got) is sparse.csr_array
    assert got.shape == expected.shape
    assert abs(got - expected).max() <= accuracy * abs(expected).max()


def point(size, seed=0):
    return np.random.default_rng(seed).uniform(1, 2, size)


def brusselator_jacobian(x):
    u, v = x.reshape(2, -1)
    side = round(len(u) ** 0.5)
    ring = sparse.diags_array([1.0, 1, -2, 1, 1], offsets=[1 - side, -1, 0, 1, side - 1], shape=(side, side))
    spread, d = 10 * sparse.kronsum(ring, ring), sparse.diags_array
    return sparse.block_array(
        [[spread + d(2 * u * v - 4.4), d(u**2)], [d(3.4 - 2 * u * v), spread - d(u**2)]]
    )


def chain(x):
    return x[:-2] * x[1:-1] + x[2:] ** 3


def chain_jacobian(x):
    return sparse.diags_array(
        [x[1:-1], x[:-2], 3 * x[2:] ** 2], offsets=[0, 1, 2], shape=(len(x) - 2, len(x))
    )


def arrowhead(x):
    return (x**2).sum(), x[0] * x[1:] ** 2


def arrowhead_jacobian(x):
    rest = sparse.diags_array(2 * x[0] * x[1:])
    return sparse.block_array([[[[2 * x[0]]], 2 * x[None, 1:]], [x[1:, None] ** 2, rest]])


def rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


class Counted:
    """A function that counts its runs."""

    def __init__(self, f):
        self.f, self.runs = f, 0

    def __call__(self, *args):
        self.runs += 1
        return self.f(*args)
