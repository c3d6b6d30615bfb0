"""`Sparse` as a config object, beside the other operators, and in its errors."""

import json
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import sparse
from sparse_cases import EXACT, arrowhead, assert_matches, chain, chain_jacobian, point

import anydiff as ad


@pytest.mark.parametrize("pattern", [None, np.eye(3)], ids=["detected", "given"])
def test_it_survives_json_and_pickle(pattern):
    backend = ad.Sparse(ad.Jax(mode="forward"), pattern)
    for copy in (ad.backend(json.loads(json.dumps(backend.to_dict()))), pickle.loads(pickle.dumps(backend))):
        assert (copy, hash(copy)) == (backend, hash(backend))


def test_a_pattern_is_copied_and_compares_by_value():
    given = np.eye(3)
    backend = ad.Sparse("torch", given)
    given[0, 1] = 1
    assert backend == ad.Sparse(ad.Torch(), 5 * sparse.eye_array(3)) != ad.Sparse("torch", given)
    assert backend != ad.Sparse("torch")
    assert str(backend) == "Sparse(Torch(), pattern=<3 x 3, 3 entries>)"


def test_a_stored_zero_is_part_of_a_pattern():
    assert ad.Sparse("jax", sparse.csr_array(([0.0], ([0], [1])), (2, 2))).pattern.nnz == 1


@pytest.mark.parametrize("pattern", ["banded", np.ones(3), {"shape": [1, 1], "rows": [4], "columns": [0]}])
def test_a_malformed_pattern_is_refused(pattern):
    with pytest.raises(ad.BackendConfigError, match="does not accept this pattern"):
        ad.Sparse("jax", pattern)


def test_a_pattern_of_the_wrong_shape_is_refused():
    with pytest.raises(
        ad.BackendConfigError, match=r"shape \(5, 5\), but the Jacobian of `chain` has \(3, 5\)"
    ):
        ad.jacobian(chain, ad.Sparse("autograd", np.eye(5)), point(5))


@pytest.mark.parametrize("backend", [*EXACT, ad.FiniteDiff(), ad.Auto()], ids=str)
def test_other_operators_use_the_inner_backend(backend):
    x, wrapped = point(3), ad.Sparse(backend)
    np.testing.assert_allclose(ad.gradient(lambda x: (x**3).sum(), wrapped, x), 3 * x**2, rtol=1e-9)
    np.testing.assert_allclose(
        ad.prepare(ad.hvp, lambda x: (x**3).sum(), wrapped, x, x)(x, x), 6 * x**2, 1e-8
    )
    g = ad.DifferentiateWith(lambda x: x**3, wrapped)
    np.testing.assert_allclose(ad.jacobian(g, ad.Autograd(), x), np.diag(3 * x**2), rtol=1e-9)


@pytest.mark.parametrize("backend", [*EXACT, ad.FiniteDiff()], ids=str)
def test_the_usual_errors_are_raised(backend):
    wrapped = ad.Sparse(backend)
    with pytest.raises(ad.UnsupportedInputError, match="complex"):
        ad.jacobian(chain, wrapped, point(4) + 1j)
    with pytest.raises(ad.UnsupportedOutputError, match="one real number"):
        ad.hessian(chain, wrapped, point(4))
    with pytest.raises(ad.PreparationMismatchError):
        ad.prepare(ad.jacobian, chain, wrapped, point(4))(point(5))
    with pytest.raises(KeyError, match="own"):
        ad.jacobian(lambda x: {}["own"], wrapped, point(4))


@pytest.mark.parametrize("backend", EXACT, ids=str)
def test_a_sparse_result_cannot_be_differentiated_again(backend):
    with pytest.raises(ad.UntraceableError, match="SciPy matrix"):
        ad.gradient(lambda x: ad.jacobian(chain, ad.Sparse(backend), x).sum(), backend, point(4))
    with pytest.raises(ad.UntraceableError, match="SciPy matrix"):
        ad.derivative(
            lambda k: ad.jacobian(lambda x: k * x, ad.Sparse(backend), point(4)).sum(), backend, 2.0
        )


def test_it_is_refused_under_jit():
    with pytest.raises(ad.UntraceableError, match="SciPy matrix"):
        jax.jit(lambda x: ad.jacobian(chain, ad.Sparse("jax"), x))(point(4))


def test_a_function_that_cannot_be_compiled_warns_once():
    def f(x):
        return chain(x) if jnp.sign(x[0]) > 0 else x[2:]

    with pytest.warns(UserWarning, match="uncompiled") as caught:
        ad.prepare(ad.jacobian, f, ad.Sparse("jax"), point(5))(-point(5))
    assert len(caught) == 1


def test_a_prepared_operator_can_be_pickled():
    x = point(9)
    copy = pickle.loads(pickle.dumps(ad.prepare(ad.jacobian, chain, ad.Sparse("autograd"), x)))
    assert_matches(copy(x), chain_jacobian(x))


def test_plot_shows_each_entry_in_the_colour_of_its_pass():
    jacobian = ad.prepare(ad.jacobian, arrowhead, ad.Sparse("autograd"), point(30))
    ax = jacobian.plot(Figure().subplots())
    image = ax.images[0].get_array()
    np.testing.assert_array_equal(~image.mask, jacobian.pattern.toarray())
    assert len(set(image.compressed())) == jacobian.colors == 3
