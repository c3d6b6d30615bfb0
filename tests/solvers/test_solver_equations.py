"""`least_squares`, `root`, `curve_fit`, `solve_ivp` and the linear operators."""

import numpy as np
import pytest
import torch
from scipy import integrate, linalg, optimize, sparse
from scipy.sparse.linalg import aslinearoperator, eigsh

import anydiff as ad
from anydiff.scipy import curve_fit, hessian_operator, jacobian_operator, least_squares, root, solve_ivp

BACKENDS = [ad.Jax(), ad.Torch(), ad.Autograd(), ad.FiniteDiff()]
AUTOGRAD = ad.Autograd()
TIMES = np.linspace(0, 2, 9)
STIFF = sparse.diags_array([30.0, -100, 10], offsets=[-1, 0, 1], shape=(6, 6)).toarray()


def residual(x, target, *, weight=1.0):
    return weight * np.array([10 * (x[1] - x[0] ** 2), target - x[0]])


def decay(t, height, rate):
    return height * np.exp(t * np.array([-rate]))


@pytest.mark.parametrize("backend", BACKENDS, ids=str)
@pytest.mark.parametrize("method", ["trf", "lm"])
def test_least_squares_gets_the_jacobian(backend, method):
    found = least_squares(
        residual, [1, 1], method=method, args=(2.0,), kwargs={"weight": 3.0}, backend=backend
    )
    np.testing.assert_allclose(found.x, [2, 4])
    np.testing.assert_allclose(found.jac, [[-120, 30], [-3, 0]], rtol=1e-9)


@pytest.mark.parametrize(
    ("options", "is_sparse"),
    [
        ({"backend": ad.Sparse(AUTOGRAD)}, True),
        ({"backend": AUTOGRAD, "jac_sparsity": np.eye(5), "method": "dogbox"}, True),
        ({"backend": ad.Sparse(AUTOGRAD), "method": "lm"}, False),
        ({"backend": ad.Sparse(AUTOGRAD), "tr_solver": "exact"}, False),
    ],
)
def test_least_squares_is_sparse_where_it_can_be(options, is_sparse):
    found = least_squares(lambda x: x**2 - 4, np.ones(5), **options)
    np.testing.assert_allclose(found.x, 2)
    assert sparse.issparse(found.jac) == is_sparse


def test_a_wrong_jac_sparsity_is_an_error():
    with pytest.raises(ad.BackendConfigError, match="row 0, column 1"):
        least_squares(residual, [1, 1], jac_sparsity=np.eye(2), args=(2.0,), backend=AUTOGRAD)


def test_least_squares_keeps_differences_within_its_bounds():
    seen = []
    found = least_squares(lambda x: seen.append(x[0]) or x + 1, 1, bounds=(0, 2), backend=ad.FiniteDiff())
    assert 0 <= min(seen) <= found.x[0] < 1e-6


@pytest.mark.parametrize("backend", [*BACKENDS, ad.Sparse(AUTOGRAD)], ids=str)
@pytest.mark.parametrize(("method", "options"), [("hybr", None), ("lm", {"col_deriv": True})])
def test_root_takes_the_steps_of_a_hand_written_jacobian(backend, method, options):
    expected = optimize.root(residual, [1, 1], 2.0, method, lambda x, _: [[-20 * x[0], 10], [-1, 0]])
    found = root(residual, [1, 1], 2.0, method, options=options, backend=backend)
    np.testing.assert_allclose(found.x, [2, 4])
    assert found.njev == expected.njev


@pytest.mark.parametrize("method", ["krylov", "broyden1", "df-sane"])
def test_root_gives_no_jacobian_to_a_method_that_has_no_use_for_it(method):
    found = root(lambda x: torch.exp(x) - 2, np.ones((2, 2)), method=method, backend="torch")
    np.testing.assert_allclose(found.x, np.full((2, 2), np.log(2)), rtol=1e-4)


@pytest.mark.parametrize("backend", [*BACKENDS, ad.Sparse(AUTOGRAD)], ids=str)
@pytest.mark.parametrize("bounds", [(-np.inf, np.inf), (0, 10)], ids=["lm", "trf"])
def test_curve_fit_gives_the_covariance_of_a_hand_written_jacobian(backend, bounds):
    def jac(t, height, rate):
        return np.stack([np.exp(-rate * t), -height * t * np.exp(-rate * t)], axis=1)

    data = 2 * np.exp(-1.5 * TIMES) + 0.01 * np.cos(9 * TIMES)
    data[4] = np.nan
    options = {"sigma": 1 + TIMES, "bounds": bounds, "nan_policy": "omit"}
    expected = optimize.curve_fit(decay, TIMES, data, jac=jac, **options)
    for got, wanted in zip(curve_fit(decay, TIMES, data, backend=backend, **options), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-8)


def test_curve_fit_takes_a_constant_model():
    (mean,), _ = curve_fit(lambda t, level: level, [0, 1, 2], [1, 2, 6], backend=AUTOGRAD)
    assert mean == pytest.approx(3)


def linear(t, y, gain):
    return gain * (STIFF @ y)


@pytest.mark.parametrize("backend", [*BACKENDS, ad.Sparse("jax")], ids=str)
@pytest.mark.parametrize("method", ["BDF", "Radau", "LSODA"])
def test_solve_ivp_takes_the_steps_of_a_hand_written_jacobian(backend, method):
    options = {"method": method, "args": (2.0,), "events": lambda t, y, gain: y[0] - 0.5}
    expected = integrate.solve_ivp(linear, (0, 5), np.ones(6), jac=lambda t, y, gain: gain * STIFF, **options)
    found = solve_ivp(linear, (0, 5), np.ones(6), backend=backend, **options)
    assert (found.nfev, found.njev) == (expected.nfev, expected.njev)
    np.testing.assert_allclose(found.y, expected.y, atol=1e-9)
    np.testing.assert_allclose(found.t_events, expected.t_events)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "RK45"},
        {"method": integrate.BDF, "vectorized": True},
        {"method": "Radau", "jac_sparsity": STIFF},
        {"method": "BDF", "jac": STIFF},
    ],
)
def test_solve_ivp_options(options):
    def f(t, y):
        assert y.ndim == 1 + options.get("vectorized", False)
        return STIFF @ y

    found = solve_ivp(f, (0, 0.05), np.ones(6), rtol=1e-7, atol=1e-9, backend=AUTOGRAD, **options)
    np.testing.assert_allclose(found.y[:, -1], linalg.expm(0.05 * STIFF).sum(axis=1), rtol=1e-5)


def test_lsoda_gets_its_band():
    packed = np.array([[0] + [10.0] * 5, [-100] * 6, [30] * 5 + [0]])
    options = {"method": "LSODA", "lband": 1, "uband": 1, "args": (1.0,)}
    expected = integrate.solve_ivp(linear, (0, 50), np.ones(6), jac=lambda *_: packed, **options)
    found = solve_ivp(linear, (0, 50), np.ones(6), backend=AUTOGRAD, **options)
    assert found.njev == expected.njev > 0
    np.testing.assert_allclose(found.y, expected.y, atol=1e-12)


@pytest.mark.parametrize("backend", [AUTOGRAD, ad.Sparse("jax")], ids=str)
def test_solve_ivp_takes_a_complex_state(backend):
    found = solve_ivp(lambda t, y: 1j * y**2, (0, 1), [1 + 0j], "BDF", rtol=1e-8, atol=1e-10, backend=backend)
    np.testing.assert_allclose(found.y[0, -1], 1 / (1 - 1j), rtol=1e-5)


def test_the_default_backend_takes_an_ordinary_right_hand_side():
    def robertson(t, y):
        a, b, c = y
        source = 0.0 if t < 1e9 else 1.0
        return np.array([-0.04 * a + 1e4 * b * c + source, 0.04 * a - 1e4 * b * c - 3e7 * b**2, 3e7 * b**2])

    found = solve_ivp(robertson, (0, 40), [1, 0, 0], "Radau", rtol=1e-7, atol=1e-11)
    expected = integrate.solve_ivp(robertson, (0, 40), [1, 0, 0], "LSODA", rtol=1e-10, atol=1e-13)
    np.testing.assert_allclose(found.y[:, -1], expected.y[:, -1], rtol=1e-6)


@pytest.mark.parametrize("backend", BACKENDS, ids=str)
def test_the_jacobian_operator_multiplies_from_both_sides(backend):
    x = {"a": np.array([1.0, 2.0]), "b": 3.0}
    operator = jacobian_operator(lambda p, k: (k * p["a"] * p["b"], p["b"] ** 2, 7), backend, x, 2.0)
    x["a"][:] = 0
    expected = aslinearoperator(np.array([[6.0, 0, 2], [0, 6, 4], [0, 0, 6]]))
    for v in (np.array([1, 2, 3], np.int8), np.array([1j, 2, 3]), np.eye(3)):
        np.testing.assert_allclose(operator @ v, expected @ v, atol=1e-9)
        np.testing.assert_allclose(operator.H @ v, expected.H @ v, atol=1e-9)


@pytest.mark.parametrize("backend", BACKENDS[:3], ids=str)
def test_the_hessian_operator_serves_an_eigensolver(backend):
    x = np.linspace(0, 1, 12)
    operator = hessian_operator(
        lambda x: (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum(), backend, x
    )
    largest = eigsh(operator, 1, v0=np.ones(12))[0][0]
    assert largest == pytest.approx(np.linalg.eigvalsh(optimize.rosen_hess(x))[-1], rel=1e-12)
