"""A call that works in SciPy's `least_squares`, `curve_fit`, `root` or `solve_ivp` works in ours."""

import collections
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from differential import assert_close, assert_identical, both
from scipy import integrate, optimize, sparse
from scipy.sparse.linalg import aslinearoperator

import anydiff as ad

AUTOGRAD = ad.Autograd()
TIMES = np.linspace(0, 2, 9)
DATA = 2 * np.exp(-1.5 * TIMES) + 0.01 * np.cos(9 * TIMES)
Point = collections.namedtuple("Point", "a b")


def named(name, cases):
    return pytest.mark.parametrize(name, cases.values(), ids=list(cases))


def decay(t, height, rate):
    return height * np.exp(-rate * t)


def decay_slopes(t, height, rate):
    return np.stack([np.exp(-rate * t), -height * t * np.exp(-rate * t)], axis=1)


def misfit(p, gain=1.0, *, x=0.0):
    return gain * decay(TIMES, *p) - DATA + x


def misfit_slopes(p, gain=1.0, *, x=0.0):
    return gain * decay_slopes(TIMES, *p)


# least_squares


@pytest.mark.parametrize("method", ["trf", "dogbox", "lm"])
@pytest.mark.parametrize("jac", ["2-point", "3-point", "cs", misfit_slopes], ids=["2", "3", "cs", "function"])
def test_least_squares_uses_only_a_given_jacobian(method, jac):
    arguments = {"x0": [1, 1], "method": method, "jac": jac, "args": [2.0], "kwargs": {"x": 0.1}}
    assert_identical(*both("least_squares", misfit, arguments))


LEFT_ALONE = {
    "sparse": {"jac": lambda p: sparse.csr_array(misfit_slopes(p))},
    "operator": {"jac": lambda p: aslinearoperator(misfit_slopes(p))},
    "pattern": {"jac": "3-point", "jac_sparsity": np.ones((9, 2))},
    "step": {"diff_step": 1e-3},
}


@named("arguments", LEFT_ALONE)
def test_least_squares_leaves_these_to_scipy(arguments):
    assert_identical(*both("least_squares", misfit, {"x0": [1, 1], **arguments}))


def copying_map(f, points):
    return list(map(pickle.loads(pickle.dumps(f)), points))


FITS = {
    "named tuple": {"x0": Point(2.0, 0)},
    "Series": {"x0": pd.Series([2.0, 1.0])},
    "dogbox": {"method": "dogbox", "bounds": ([0, 0], [1.5, np.inf])},
    "lm": {"method": "lm", "x_scale": "jac"},
    "Bounds": {"bounds": optimize.Bounds(0, [1.5, 9])},
    "bounds in an array": {"bounds": np.array([[0, 0], [1.5, 9]])},
    "guess on a bound": {"bounds": (1, 3)},
    "loss": {"loss": "soft_l1", "f_scale": 0.01, "x_scale": [1, 2]},
    "own loss": {"loss": lambda z: np.array([z, 1 + 0 * z, 0 * z])},
    "lsmr": {"tr_solver": "lsmr", "tr_options": {"regularize": False}},
    "pattern in lists": {"jac_sparsity": [[1, 1]] * 9},
    "pattern in a matrix": {"jac_sparsity": sparse.lil_matrix(np.ones((9, 2), int))},
    "args in an array": {"args": np.array([2.0]), "kwargs": {"x": 0.1}},
    "tolerances": {"ftol": None, "xtol": None, "max_nfev": 50},
    "callback": {"callback": lambda intermediate_result: None},
    "workers": {"workers": copying_map},
    "workers with a scheme": {"workers": copying_map, "jac": "cs"},
}


@named("arguments", FITS)
@pytest.mark.parametrize("backend", [AUTOGRAD, ad.FiniteDiff("central")], ids=str)
def test_forms_of_the_arguments_of_least_squares(arguments, backend):
    ours, theirs = both("least_squares", misfit, {"x0": [1, 1], **arguments}, backend)
    assert_close(ours, theirs, 1e-5)
    assert sparse.issparse(ours.result.jac) == sparse.issparse(theirs.result.jac)


RESIDUALS = {
    "number": lambda p: p[0] - 3,
    "list": lambda p: [p[0] - 3, p[1], 1],
    "tuple with an integer": lambda p: (1, p[0] - 3, p[1]),
    "integers": lambda p: np.array([1, 2]),
    "Series": lambda p: pd.Series(DATA) - decay(TIMES, *p),
}


@named("f", RESIDUALS)
def test_forms_of_a_residual(f):
    assert_close(*both("least_squares", f, {"x0": [1, 1]}, AUTOGRAD), 1e-5)


def test_the_function_is_not_run_on_a_bound_that_scipy_keeps_off():
    def f(p):
        return [math.log(p[0]) + 21]

    assert_close(*both("least_squares", f, {"x0": 0, "bounds": (0, 1)}), 1e-12)


# curve_fit


@pytest.mark.parametrize(
    "arguments",
    [
        *({"method": m, "jac": jac} for m in ("trf", "dogbox") for jac in ("2-point", "3-point", "cs")),
        *({"method": m, "jac": decay_slopes} for m in ("lm", "trf")),
        {"jac": lambda *args: decay_slopes(*args).T, "col_deriv": True},
        {"epsfcn": 1e-6},
        {"method": "trf", "diff_step": 1e-3},
    ],
)
def test_curve_fit_uses_only_a_given_jacobian(arguments):
    ours, theirs = both("curve_fit", decay, {"xdata": TIMES, "ydata": DATA, **arguments})
    assert_identical(ours, theirs)
    np.testing.assert_array_equal(ours.result[1], theirs.result[1])


CURVES = {
    "lists": (decay, {"xdata": list(TIMES), "ydata": tuple(DATA), "p0": Point(2.0, 1)}),
    "integers": (decay, {"xdata": np.arange(9), "p0": (2, 1)}),
    "Series": (decay, {"xdata": pd.Series(TIMES), "ydata": pd.Series(DATA)}),
    "DataFrame": (lambda d, a, b: decay(d["t"], a, b), {"xdata": pd.DataFrame({"t": TIMES})}),
    "dict": (lambda d, a, b: decay(d["t"], a, b), {"xdata": {"t": TIMES}}),
    "no xdata": (lambda _, a, b: decay(TIMES, a, b), {"xdata": None}),
    "two predictors": (lambda x, a, b: decay(x[0], a, b) * x[1], {"xdata": (TIMES, np.ones(9))}),
    "starred": (lambda t, *p: decay(t, *p), {"p0": [1, 1]}),
    "one parameter": (lambda t, rate: decay(t, 2, rate), {"p0": 1}),
    "list out": (lambda t, a, b: [decay(each, a, b) for each in t], {}),
    "constant": (lambda t, level: level, {"sigma": 1 + TIMES}),
    "one sigma": (decay, {"sigma": 0.1, "absolute_sigma": True}),
    "covariance": (decay, {"sigma": np.eye(9) + 0.1}),
    "omit": (decay, {"xdata": np.where(TIMES == 1, np.nan, TIMES), "nan_policy": "omit"}),
    "bounds": (decay, {"bounds": ([1.5, -np.inf], [3, 4]), "maxfev": 99}),
    "Bounds": (decay, {"bounds": optimize.Bounds([0, 0], [3, 4]), "method": "dogbox", "loss": "huber"}),
    "scale": (decay, {"method": "trf", "x_scale": "jac", "check_finite": False}),
    "full output": (decay, {"full_output": True, "col_deriv": True, "maxfev": 99}),
}


@named(("f", "arguments"), CURVES)
def test_forms_of_the_arguments_of_curve_fit(f, arguments):
    ours, theirs = both("curve_fit", f, {"xdata": TIMES, "ydata": DATA, **arguments}, AUTOGRAD)
    assert_close(ours, theirs, 1e-5)
    assert len(ours.result) == len(theirs.result)
    np.testing.assert_allclose(ours.result[1], theirs.result[1], rtol=1e-3)


# root


def cubic(x, target=1.0):
    return target - x - 0.1 * x[::-1] ** 3


def cubic_slopes(x, target=1.0):
    return -np.eye(2) - 0.3 * np.diag(x**2)[::-1]


@pytest.mark.parametrize(
    "method",
    [
        "broyden1",
        "broyden2",
        "anderson",
        "linearmixing",
        "diagbroyden",
        "excitingmixing",
        "krylov",
        "df-sane",
    ],
)
@pytest.mark.parametrize("x0", [[1, 0], np.ones((2, 2))], ids=["list", "matrix"])
def test_root_leaves_a_method_without_a_jacobian_alone(method, x0):
    options = {"maxfev": 20} if method == "df-sane" else {"maxiter": 5}
    assert_identical(*both("root", cubic, {"x0": x0, "method": method, "args": 0.5, "options": options}))


@pytest.mark.parametrize("method", ["hybr", "lm"])
@pytest.mark.parametrize(
    ("f", "arguments"),
    [
        (cubic, {"jac": cubic_slopes}),
        (lambda x: (cubic(x), cubic_slopes(x)), {"jac": True}),
        (cubic, {"options": {"eps": 1e-6}}),
    ],
    ids=["function", "pair", "step"],
)
def test_root_uses_only_a_given_jacobian(method, f, arguments):
    assert_identical(*both("root", f, {"x0": [1, 0], "method": method, **arguments}))


ROOTS = {
    "named tuple": {"x0": Point(2.0, 0)},
    "number": {"x0": 2},
    "matrix": {"x0": np.ones((2, 2))},
    "nested lists": {"x0": [[1, 2], [0, 1]]},
    "tuple of arrays": {"x0": (np.ones(2), np.zeros(2))},
    "args": {"args": np.array([1.0, 2.0]), "tol": 1e-10},
    "no jac": {"jac": False},
    "options": {"options": {"col_deriv": 1, "diag": [1, 2], "factor": 10}},
}


@named("arguments", ROOTS)
@pytest.mark.parametrize("method", ["hybr", "LM"])
def test_forms_of_the_arguments_of_root(arguments, method):
    assert_close(*both("root", cubic, {"x0": [1, 0], "method": method, **arguments}, AUTOGRAD), 1e-7)


@pytest.mark.parametrize(("name", "method"), [("root", "lm"), ("least_squares", "trf")])
def test_a_guess_at_which_the_slope_is_zero_is_left_as_scipy_leaves_it(name, method):
    ours, theirs = both(name, lambda x: [x[0] ** 2 - 2, x[1] - 1], {"x0": [0, 1], "method": method})
    assert_close(ours, theirs, 1e-7)
    assert ours.result.x[0] ** 2 == pytest.approx(2)


# solve_ivp

STIFF = np.array([[-50.0, 1], [1, -2]])
IMPLICIT = ["BDF", "Radau", "LSODA"]
IVP = {"t_span": (0, 1), "y0": [1, 2]}


def linear(t, y, gain=1.0):
    return gain * STIFF @ y


@pytest.mark.parametrize("method", ["RK45", "RK23", "DOP853", integrate.RK45])
@pytest.mark.parametrize("arguments", [{}, {"vectorized": True, "args": [0.5]}, {"y0": [1j, 2]}], ids=str)
def test_an_explicit_method_is_left_alone(method, arguments):
    assert_identical(*both("solve_ivp", linear, {**IVP, "method": method, **arguments}))


@pytest.mark.parametrize(
    ("method", "jac"),
    [
        *((method, lambda t, y, gain: gain * STIFF) for method in IMPLICIT),
        *((method, jac) for method in IMPLICIT[:2] for jac in (STIFF.tolist(), sparse.csc_array(STIFF))),
    ],
)
def test_solve_ivp_uses_only_a_given_jacobian(method, jac):
    assert_identical(*both("solve_ivp", linear, {**IVP, "method": method, "jac": jac, "args": (1.0,)}))


INTEGRATIONS = {
    "integers": (lambda t, y: [1, 0], {}),
    "array of integers": (lambda t, y: np.array([1, -2]), {}),
    "tuple with an integer": (lambda t, y: (1, -500 * y[1] + y[0]), {}),
    "comparison": (lambda t, y: y > -5, {}),
    "integer": (lambda t, y: [3], {"y0": [1]}),
    "named tuple": (linear, {"y0": Point(2.0, 0), "jac": None}),
    "backwards": (linear, {"t_span": np.array([1, 0]), "args": [-10.0], "t_eval": [0.5, 0]}),
    "vectorized": (lambda t, y: STIFF @ y[:, :], {"vectorized": True, "dense_output": True}),
    "events": (linear, {"args": np.array([9.0]), "events": [lambda t, y, gain: y[1] - 1]}),
    "pattern": (linear, {"jac_sparsity": sparse.coo_matrix(STIFF), "first_step": 1e-4}),
    "band": (linear, {"lband": 1, "uband": 1, "args": (20.0,), "max_step": 0.5}),
}


@named(("f", "arguments"), INTEGRATIONS)
@pytest.mark.parametrize("method", IMPLICIT)
def test_forms_of_the_arguments_of_solve_ivp(f, arguments, method):
    assert_close(*both("solve_ivp", f, {**IVP, "method": method, **arguments}, AUTOGRAD), 1e-4)


@pytest.mark.parametrize(("f", "y0"), [(lambda t, y: [-500 * y[0]], [1, 2]), (lambda t, y: y, [])])
def test_bdf_takes_one_slope_for_all_entries_or_no_entries(f, y0):
    assert_close(*both("solve_ivp", f, {"t_span": (0, 1), "y0": y0, "method": "BDF"}, AUTOGRAD), 1e-4)


def test_root_keeps_a_pair_of_arrays_that_the_function_takes_apart():
    def f(pair):
        a, b = pair
        return np.concatenate([a**3 - 8, b - a])

    a, b = ad.scipy.root(f, (np.ones(2), np.ones(2)), backend=AUTOGRAD).x
    np.testing.assert_allclose([a, b], 2)
