"""Rules at the points and with the options that the table's examples do not reach."""

import importlib.util

import numpy as np
import pytest

import anydiff as ad

X = np.array([0.7, -0.4, 1.3, 0.2])
pytestmark = pytest.mark.parametrize(
    "backend", [name for name in ("jax", "torch", "autograd") if importlib.util.find_spec(name)]
)


def check(f, backend, jacobian):
    y, found = ad.value_and_jacobian(ad.from_numpy(f), backend, X)
    np.testing.assert_allclose(y, f(X), rtol=1e-12, strict=True)
    np.testing.assert_allclose(found, jacobian, rtol=1e-12, atol=1e-14)


def test_fmod_has_slope_one_at_zero(backend):
    check(lambda x: np.fmod(x - X[0], -0.5), backend, np.eye(4))


def test_a_median_ignores_an_infinite_neighbour(backend):
    check(lambda x: np.median(np.append(x[:2], np.inf)), backend, [1, 0, 0, 0])


@pytest.mark.parametrize("method", ["lower", "higher", "nearest", "inverted_cdf", "closest_observation"])
def test_a_quantile_that_selects_ignores_an_infinite_neighbour(backend, method):
    def f(x):
        return np.quantile(np.append(x[0], np.inf), 0.0, method=method)

    check(f, backend, [1, 0, 0, 0])


def test_a_hermitian_pseudoinverse_reads_the_lower_triangle(backend):
    inverse = np.linalg.inv([[X[0], X[2]], [X[2], X[3]]])
    changes = np.array([[[1, 0], [0, 0]], [[0, 0], [0, 0]], [[0, 1], [1, 0]], [[0, 0], [0, 1]]])
    jacobian = np.moveaxis(-inverse @ changes @ inverse, 0, -1)
    check(lambda x: np.linalg.pinv(x.reshape(2, 2), hermitian=True), backend, jacobian)


def test_full_like_takes_its_shape_by_position(backend):
    check(lambda x: np.full_like(x, x[0], None, "K", True, (2,)), backend, [[1, 0, 0, 0]] * 2)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("f", [lambda x: np.var(x, ddof=5), lambda x: np.nanvar(x + np.nan, ddof=1)])
def test_a_variance_without_degrees_of_freedom_is_not_finite(backend, f):
    np.testing.assert_equal(ad.value_and_gradient(ad.from_numpy(f), backend, X)[0], f(X))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.mean(x, dtype=int) * x,
        lambda x: np.var(x, dtype=int) * x,
        lambda x: np.add(x, 0.5, signature=(int, int, int), casting="unsafe") * x,
    ],
)
def test_an_option_that_changes_the_value_is_never_ignored(backend, f):
    with pytest.raises(ad.UntraceableError, match="for these arguments"):
        ad.jacobian(ad.from_numpy(f), backend, X)
