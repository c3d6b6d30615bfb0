"""`anydiff.scipy.minimize` and `constraint`."""

import inspect

import jax
import numpy as np
import pytest
import torch
from scipy import optimize, sparse

import anydiff as ad
from anydiff.scipy import constraint, minimize

BACKENDS = [ad.Jax(), ad.Torch(), ad.Autograd(), ad.FiniteDiff()]
AUTOGRAD = ad.Autograd()
START = [0.8, 1.2, 0.9]
HESSIAN_METHODS = ["Newton-CG", "dogleg", "trust-ncg", "trust-krylov", "trust-exact", "trust-constr"]


def rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def tilt(x):
    """On the unit circle, it is least at `-(3, 4) / 5`."""
    return 3 * x[0] + 4 * x[1]


@pytest.fixture
def given(monkeypatch):
    """The arguments that SciPy's own `minimize` gets."""
    seen, original = {}, optimize.minimize
    monkeypatch.setattr(optimize, "minimize", lambda **options: seen.update(options) or original(**options))
    return seen


@pytest.mark.parametrize("name", ["minimize", "least_squares", "root", "curve_fit", "solve_ivp"])
def test_the_parameters_are_scipys_own_and_backend(name):
    from scipy import integrate

    ours = inspect.signature(getattr(ad.scipy, name)).parameters
    theirs = inspect.signature(getattr(optimize, name, None) or getattr(integrate, name)).parameters
    assert [p for p in ours if p != "backend"] == list(theirs)
    assert ours["backend"].default == ad.Auto()


@pytest.mark.parametrize("backend", BACKENDS, ids=str)
@pytest.mark.parametrize("method", ["BFGS", "L-BFGS-B", "trust-exact", "trust-constr"])
def test_it_takes_the_steps_of_hand_written_derivatives(backend, method):
    hess = optimize.rosen_hess if method.startswith("trust") else None
    expected = optimize.minimize(optimize.rosen, START, method=method, jac=optimize.rosen_der, hess=hess)
    found = minimize(rosenbrock, START, method=method, backend=backend)
    assert found.nit == expected.nit
    np.testing.assert_allclose(found.x, expected.x, rtol=1e-8)


@pytest.mark.parametrize(
    ("method", "wanted"),
    [
        *((m, set()) for m in ("Nelder-Mead", "Powell", "COBYQA")),
        *((m, {"jac"}) for m in ("CG", "BFGS", "L-BFGS-B", "TNC", "SLSQP")),
        *((m, {"jac", "hessp"}) for m in ("Newton-CG", "trust-ncg", "trust-krylov", "trust-constr")),
        *((m, {"jac", "hess"}) for m in ("dogleg", "trust-exact")),
    ],
)
def test_each_method_gets_just_what_it_uses(method, wanted, given):
    found = minimize(lambda x, c: ((x - c) ** 2 + (x - c) ** 4).sum(), [0, 0], 0.5, method, backend=AUTOGRAD)
    np.testing.assert_allclose(found.x, 0.5, atol=1e-3)
    assert {name for name in ("jac", "hess", "hessp") if given.get(name)} == wanted


@pytest.mark.parametrize("method", HESSIAN_METHODS)
def test_a_sparse_hessian_goes_to_the_methods_that_take_one(method, given):
    found = minimize(rosenbrock, [1.1, 1.2, 1.3], method=method, backend=ad.Sparse(AUTOGRAD))
    np.testing.assert_allclose(found.x, 1, atol=1e-3)
    is_sparse = "hess" in given and sparse.issparse(given["hess"](found.x))
    assert is_sparse == (method in ("Newton-CG", "trust-constr"))


@pytest.mark.parametrize("backend", [ad.Torch(check_cuts=False), ad.Autograd(check_cuts=False)], ids=str)
def test_one_run_gives_a_value_and_its_gradient(backend):
    runs = []
    found = minimize(lambda x: runs.append(1) or rosenbrock(x), START, method="L-BFGS-B", backend=backend)
    assert len(runs) == found.nfev


def test_a_compiled_function_is_traced_once():
    runs = []
    minimize(lambda x: runs.append(1) or rosenbrock(x), START, backend=ad.Jax())
    assert len(runs) == 1


@pytest.mark.parametrize("backend", BACKENDS, ids=str)
@pytest.mark.parametrize("method", ["BFGS", "trust-exact", "trust-constr"])
def test_a_tree_goes_in_and_comes_out(backend, method):
    def f(p):
        return ((p["w"] - p["b"]) ** 2).sum() + (p["b"] - p["target"]) ** 2

    steps = []
    x0 = {"w": np.zeros((2, 2)), "target": 3, "b": 0.0}
    found = minimize(f, x0, method=method, callback=lambda x, *_: steps.append(x), backend=backend)
    assert (list(found.x), found.x["target"]) == (["w", "target", "b"], 3)
    np.testing.assert_allclose(found.x["w"], np.full((2, 2), 3.0), atol=1e-4)
    assert steps[-1]["w"].shape == found.get("grad", found.jac)["w"].shape == (2, 2)


def test_a_callback_may_ask_for_the_result_and_stop():
    def callback(intermediate_result):
        assert set(intermediate_result.x) == {"a"}
        raise StopIteration

    assert (
        minimize(lambda p: rosenbrock(p["a"]), {"a": START}, callback=callback, backend=AUTOGRAD).status == 99
    )


@pytest.mark.parametrize("method", ["BFGS", "Nelder-Mead"])
@pytest.mark.parametrize("xp", [torch, jax.numpy], ids=["torch", "jax"])
def test_a_frameworks_code_and_arrays_are_taken(xp, method):
    def f(x):
        return xp.sum(xp.square(x - 2))

    backend = xp.__name__.partition(".")[0]
    found = minimize(f, xp.zeros(2), method=method, tol=1e-4, backend=backend)
    assert (type(found.x), found.x.dtype) == (type(xp.zeros(2)), xp.float32)
    np.testing.assert_allclose(np.asarray(found.x), 2, atol=1e-3)
    np.testing.assert_allclose(minimize(f, [1, 1], method=method, backend=backend).x, 2, atol=1e-3)


def test_the_default_backend_takes_plain_numpy_and_black_boxes():
    def plain(x):
        return np.sum(np.array([x[0] - 1, np.exp(x[1]) - 2]) ** 2)

    np.testing.assert_allclose(minimize(plain, [0, 0]).x, [1, np.log(2)], atol=1e-5)
    with pytest.warns(UserWarning, match="finite differences") as caught:
        found = minimize(lambda x: plain(np.frombuffer(x.tobytes())), [0, 0], method="trust-ncg")
    np.testing.assert_allclose(found.x, [1, np.log(2)], atol=1e-4)
    assert len(caught) == 1


@pytest.mark.parametrize("backend", [ad.FiniteDiff(), ad.FiniteDiff("central")], ids=str)
@pytest.mark.parametrize("method", ["L-BFGS-B", "TNC", "SLSQP"])
def test_differences_stay_within_the_bounds(backend, method):
    seen = []

    def f(x):
        seen.append(x[0])
        return ((x + 1) ** 2).sum()

    found = minimize(f, [-5, 0, 2], method=method, bounds=[(0, 1), (None, None), (2, 2)], backend=backend)
    np.testing.assert_allclose(found.x, [0, -1, 2], atol=1e-5)
    assert min(seen) == 0


def test_derivatives_that_are_passed_are_used():
    calls = []

    def pair(x):
        return rosenbrock(x), optimize.rosen_der(x) if type(x) is np.ndarray else None

    def hess(x):
        calls.append("hess")
        return optimize.rosen_hess(x)

    def jac(x):
        calls.append("jac")
        return optimize.rosen_der(x)

    assert minimize(optimize.rosen, START, (), "dogleg", jac, hess, backend=AUTOGRAD).success
    assert set(calls) == {"jac", "hess"}
    assert minimize(pair, START, (), "trust-ncg", True, backend=AUTOGRAD).success
    assert minimize(rosenbrock, START, (), "trust-constr", hess=optimize.SR1(), backend=AUTOGRAD).success


@pytest.mark.parametrize("backend", [*BACKENDS, ad.Sparse("jax"), ad.Sparse("finitediff")], ids=str)
def test_a_constraint_has_its_jacobian_and_lagrangian_hessian(backend):
    made = constraint(lambda x: [x[0] * x[1], np.sin(x[2])], 0, 1, backend=backend)
    x = np.array([1.0, 2.0, 3.0])
    made.hess(x, np.zeros(2, np.int8))
    jacobian, hessian = made.jac(x), made.hess(x, np.array([5.0, 7.0]))
    assert type(made) is optimize.NonlinearConstraint
    assert sparse.issparse(jacobian) == sparse.issparse(hessian) == isinstance(backend, ad.Sparse)
    np.testing.assert_allclose(made.fun(x), [2, np.sin(3)])
    np.testing.assert_allclose(jacobian @ np.eye(3), [[2, 1, 0], [0, 0, np.cos(3)]], atol=1e-9)
    np.testing.assert_allclose(hessian @ np.eye(3), [[0, 5, 0], [5, 0, 0], [0, 0, -7 * np.sin(3)]], atol=1e-7)


@pytest.mark.parametrize("method", ["SLSQP", "trust-constr", "COBYQA"])
@pytest.mark.parametrize(
    "circle",
    [
        {"type": "eq", "fun": lambda x, r: x @ x - r, "args": (1.0,)},
        optimize.NonlinearConstraint(lambda x: x @ x, 1, 1),
        constraint(lambda x: x @ x, 1, 1, backend=ad.Sparse(AUTOGRAD)),
    ],
    ids=["dict", "scipy", "ours"],
)
def test_every_form_of_constraint_suits_every_method(circle, method, given):
    found = minimize(tilt, [-1, -0.5], method=method, constraints=circle, backend=AUTOGRAD)
    np.testing.assert_allclose(found.x, [-0.6, -0.8], atol=1e-4)
    (passed,) = given["constraints"]
    assert callable(passed.get("jac") if isinstance(passed, dict) else passed.jac) == (method != "COBYQA")


def test_sparse_and_dense_constraints_mix():
    constraints = [
        constraint(lambda x: x @ x, 1, 1, backend=ad.Sparse(AUTOGRAD)),
        constraint(lambda x: x[0] * x[1], -5, 5, backend=AUTOGRAD),
        optimize.LinearConstraint([[1, 1]], -5, 5),
    ]
    found = minimize(tilt, [-1, -0.5], method="trust-constr", constraints=constraints, backend=AUTOGRAD)
    np.testing.assert_allclose(found.x, [-0.6, -0.8], atol=1e-4)
    assert all(map(sparse.issparse, found.jac))


def test_a_constraint_works_in_scipys_own_minimize():
    circle = constraint(lambda x: x @ x, 1, 1, backend=ad.Sparse("torch"))
    derivatives = {"jac": lambda x: np.array([3.0, 4.0]), "hess": lambda x: np.zeros((2, 2))}
    found = optimize.minimize(tilt, [-1, -0.5], method="trust-constr", constraints=circle, **derivatives)
    np.testing.assert_allclose(found.x, [-0.6, -0.8], atol=1e-6)
