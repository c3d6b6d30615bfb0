"""What a solve does by default when there is no exact derivative, and how it gets values."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from differential import Counted, answer, assert_close, black_box, both
from scipy import optimize

import anydiff as ad
import solver_runs

CASES = solver_runs.cases()
CENTRE = np.array([0.5, -1.0, 2.0])


def ours(caught):
    """SciPy 1.18's trust-exact calls a function that NumPy 2.6 deprecates."""
    return [warning for warning in caught if "numpy.isfortran" not in str(warning.message)]


def misfit(x):
    return np.sinh(x - CENTRE)


def bowl(x):
    return np.sum(misfit(x) ** 2)


def assert_scipys_answer_with_one_warning(ours, theirs):
    np.testing.assert_array_equal(answer(ours), answer(theirs))
    assert ours.runs <= 4 * theirs.runs
    assert ours.warnings[0].startswith("Auto() takes finite differences")
    assert ours.warnings[1:] == theirs.warnings


@pytest.mark.parametrize(("name", "f", "arguments"), CASES.values(), ids=list(CASES))
def test_a_black_box_is_left_to_scipys_differences(name, f, arguments):
    assert_scipys_answer_with_one_warning(*both(name, f, arguments))


@pytest.mark.parametrize(
    ("name", "f", "arguments"),
    [
        *(("minimize", bowl, {"method": method}) for method in ("CG", "BFGS", "TNC", "trust-constr")),
        ("least_squares", misfit, {"jac_sparsity": np.eye(3), "bounds": (0, 3), "method": "dogbox"}),
        ("root", misfit, {"method": "hybr", "options": {"band": (0, 0)}}),
    ],
)
def test_scipys_differences_get_their_options(name, f, arguments):
    assert_scipys_answer_with_one_warning(*both(name, black_box(f), {"x0": np.ones(3), **arguments}))


def test_a_masked_residual_is_left_to_scipy():
    data = np.ma.array([1.0, 2, 50], mask=[0, 0, 1])
    found = both("curve_fit", lambda t, level: level * data, {"xdata": None, "ydata": [2, 4, 0]})
    assert_scipys_answer_with_one_warning(*found)


@pytest.mark.parametrize("method", ["SLSQP", "trust-constr"])
def test_an_objective_and_its_constraints_share_one_warning(method):
    ball = black_box(lambda x: 4 - x @ x)
    constraints = [{"type": "ineq", "fun": ball}, optimize.NonlinearConstraint(black_box(np.sum), -9, 9)]
    arguments = {"x0": np.ones(3), "method": method, "constraints": constraints}
    assert_scipys_answer_with_one_warning(*both("minimize", black_box(bowl), arguments))


def test_lsoda_does_not_warn_of_a_jacobian_that_it_never_needs():
    arguments = {"t_span": (0, 1), "y0": [1.0], "method": "LSODA"}
    assert_close(*both("solve_ivp", black_box(lambda t, y: -y, at=1), arguments), 0)


@pytest.mark.parametrize("method", ["Newton-CG", "trust-exact"])
def test_a_method_without_differences_of_its_own_gets_central_ones(method):
    f = Counted(black_box(bowl))
    with pytest.warns(UserWarning, match="finite differences") as caught:
        found = ad.scipy.minimize(f, np.ones(3), method=method)
    np.testing.assert_allclose(found.x, CENTRE, atol=1e-4)
    assert len(ours(caught)) == 1
    assert f.runs <= 30 * (found.nfev + 1)  # A central gradient takes 7 runs, and a Hessian 19.


def test_a_tree_of_float32_is_not_left_to_steps_that_it_would_lose():
    with pytest.warns(UserWarning, match="finite differences"):
        found = ad.scipy.minimize(lambda p: black_box(bowl)(p["x"]), {"x": np.ones(3, np.float32)})
    np.testing.assert_allclose(found.x["x"], CENTRE, atol=1e-3)


def test_a_sparse_backend_stays_sparse_for_a_black_box():
    with pytest.warns(UserWarning, match="finite differences") as caught:
        found = ad.scipy.least_squares(black_box(misfit), np.ones(3), backend=ad.Sparse(ad.Auto()))
    np.testing.assert_allclose(found.jac.toarray(), np.eye(3), atol=1e-6)
    assert len(caught) == 1


def test_a_black_box_on_a_later_branch_does_not_end_the_solve():
    def f(x):
        return bowl(x) if x[1] > 0 else black_box(bowl)(x)

    with pytest.warns(UserWarning, match="finite differences") as caught:
        found = ad.scipy.minimize(f, np.ones(3), bounds=[(-5, 5)] * 3)
    np.testing.assert_allclose(found.x, CENTRE, atol=1e-4)
    assert len(caught) == 1


def test_a_guess_at_which_the_slope_is_undefined_is_left_to_scipy():
    def f(x):
        return bowl(x) + np.sqrt(x @ x)

    with np.errstate(all="ignore"):
        assert_scipys_answer_with_one_warning(*both("minimize", f, {"x0": np.zeros(3)}))


def test_an_infinite_slope_on_a_bound_does_not_end_the_solve():
    def f(x):
        return np.sum((x - 0.1) ** 2 * 10 - 0.1 * np.sqrt(x))

    with np.errstate(all="ignore"):
        ours, theirs = both("minimize", f, {"x0": [0.9, 0.8], "bounds": [(0, 1)] * 2})
    assert ["not finite" in warning for warning in ours.warnings] == [True]
    assert ours.result.success
    np.testing.assert_allclose(answer(ours), answer(theirs), atol=1e-5)


def test_a_wrong_hessian_at_a_tie_is_differenced_from_the_exact_gradient():
    features, labels = np.array([[1.0, 2], [3, -1], [1, 2.5], [2, 0]]), np.array([1, 0, 0, 1])

    def loss(w):
        z = features @ w
        return np.sum(np.maximum(z, 0) - z * labels + np.log1p(np.exp(-abs(z))))

    with pytest.warns(ad.AccuracyWarning, match="finite differences") as caught:
        found = ad.scipy.minimize(loss, np.zeros(2), method="trust-exact", tol=1e-8)
    chance = 1 / (1 + np.exp(-features @ found.x))
    np.testing.assert_allclose(features.T @ (chance - labels), 0, atol=1e-8)
    np.testing.assert_allclose(found.hess, features.T * chance * (1 - chance) @ features, rtol=1e-7)
    assert len(ours(caught)) == 1


def test_a_named_backend_refuses_a_black_box():
    with pytest.raises(ad.UntraceableError):
        ad.scipy.least_squares(black_box(misfit), np.ones(3), backend=ad.Autograd())


@pytest.mark.parametrize("method", ["BFGS", "Powell"])
def test_the_functions_own_error_reaches_the_user(method):
    with pytest.raises(KeyError, match="missing"):
        ad.scipy.minimize(lambda x: bowl(x) + {}["missing"], np.ones(3), method=method)


def test_values_are_plain_calls_with_the_users_own_arguments():
    def f(x, log):
        log["points"].append(x)
        return misfit(x * log["gain"])

    log = {"points": [], "gain": np.ones(3)}
    found = ad.scipy.least_squares(f, np.ones(3), jac=lambda x, _: np.diag(np.cosh(x - CENTRE)), args=(log,))
    assert [type(x) for x in log["points"]] == [np.ndarray] * found.nfev


@pytest.mark.parametrize("jac", [None, "2-point", "cs"])
@pytest.mark.parametrize("f", [jnp.sinh, lambda x: x.at[0].multiply(2)], ids=["takes NumPy", "only JAX"])
def test_a_frameworks_code_runs_in_float64(f, jac):
    found = ad.scipy.least_squares(lambda x: f(x - CENTRE / 3), np.ones(3), jac, gtol=1e-14, backend=ad.Jax())
    np.testing.assert_allclose(found.x, CENTRE / 3, atol=1e-12)


def test_a_solve_refuses_a_traced_value_from_a_closure():
    def optimum(c):
        return ad.scipy.minimize(lambda x: jnp.sum((x - c) ** 2), [0.0], method="Powell").fun

    with pytest.raises(ad.UntraceableError, match="closure"):
        jax.grad(optimum)(1.0)
