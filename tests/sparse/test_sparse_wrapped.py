"""A pattern given to `Sparse` inside `DifferentiateWith`."""

import numpy as np
import pytest

import anydiff as ad
from support import EXACT, call, close, opaque, over

N = 64
X = np.linspace(0.5, 2, N)
PATTERN = np.eye(N) + np.eye(N, k=1)
JACOBIAN = np.diag(np.r_[X[1:], 1]) + np.diag(X[:-1], 1)
CENTRAL = ad.FiniteDiff(method="central")


def wrapped(inner, pattern=PATTERN):
    runs = []

    def chain(x, scale=1.0):
        runs.append(1)
        x = opaque(x)
        return opaque(scale) * x * np.append(x[1:], 1)

    return ad.DifferentiateWith(chain, ad.Sparse(inner, pattern)), runs


@over(EXACT, "host")
def test_differences_take_a_pass_for_each_colour(host, prepared):
    g, runs = wrapped(CENTRAL)
    close(call(prepared, ad.gradient, lambda x: np.sum(g(x)), host, X), JACOBIAN.sum(0), CENTRAL)
    assert len(runs) < N / 2
    runs.clear()
    close(ad.jacobian(g, host, X), JACOBIAN, CENTRAL)
    assert len(runs) < N / 2


def test_one_pushforward_takes_one_pass():
    g, runs = wrapped(CENTRAL)
    close(ad.pushforward(g, "autograd", X, X), JACOBIAN @ X, CENTRAL)
    assert len(runs) <= 4


@over([ad.FiniteDiff(), ad.ComplexStep()], "inner")
def test_another_traced_argument_gets_a_full_column(inner):
    g, _ = wrapped(inner)
    dx, dscale = ad.gradient(lambda p: np.sum(g(*p)), "autograd", (X, 2.0))
    close(dx, 2 * JACOBIAN.sum(0), inner)
    close(dscale, X @ np.append(X[1:], 1), inner)


@pytest.mark.parametrize(("pattern", "text"), [(np.eye(N), "misses an entry"), (np.eye(3), "has the shape")])
def test_a_wrong_pattern_is_an_error(pattern, text):
    g, _ = wrapped(CENTRAL, pattern)
    with pytest.raises(ad.BackendConfigError, match=text) as caught:
        ad.gradient(lambda x: np.sum(g(x)), "autograd", X)
    assert "chain" in caught.value.function
