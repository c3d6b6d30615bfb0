"""What must hold in every environment, whichever frameworks it has. tox says which to expect."""

import importlib.util
import os

import numpy as np
import pytest

import anydiff as ad
from anydiff.testing import check_backend, check_rule

EXPECTED = os.environ.get("ANYDIFF_EXPECTED", "jax torch autograd casadi finitediff complexstep").split()
REAL = [name for name in EXPECTED if name != "complexstep"]
X = np.array([0.5, 2.0])


def test_exactly_the_expected_backends_are_installed():
    assert sorted(backend.name for backend in ad.available_backends()) == sorted(EXPECTED)
    for name in {"jax", "torch", "autograd", "casadi"} - set(EXPECTED):
        assert importlib.util.find_spec(name) is None
        with pytest.raises(ad.BackendUnavailableError, match="pip install"):
            ad.gradient(abs, name, 1.0)


@pytest.mark.parametrize("name", EXPECTED)
def test_each_backend_conforms(name):
    check_backend(name)


@pytest.mark.parametrize("host", REAL)
@pytest.mark.parametrize("inner", REAL)
def test_plain_numpy_and_wrappers_work_in_each_pair(host, inner):
    def cubes(x):
        out = np.zeros(2)
        out[:] = np.asarray(x) ** 3
        return out

    g, root = ad.DifferentiateWith(cubes, inner), ad.implicit(np.sqrt, lambda y, p: y**2 - p)
    hessian = ad.prepare(ad.hessian, lambda x: np.sum(g(root(x)) ** 2), host, X)
    np.testing.assert_allclose(hessian(X), np.diag(6 * X), atol=1e-5)


def test_a_rule_can_be_checked():
    g = ad.custom_rule(np.sin)
    g.def_pullback(lambda x, y, dy: np.sin(x) * dy)
    with pytest.raises(AssertionError):
        check_rule(g, X, order=1)
