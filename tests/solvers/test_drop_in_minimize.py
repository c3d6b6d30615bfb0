"""A call that works in SciPy's `minimize` works in ours, with the same answer."""

import array
import collections
import math
import multiprocessing
import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from differential import Counted, assert_close, assert_identical, black_box, both
from scipy import optimize, sparse
from scipy.optimize import BFGS, SR1, Bounds, LinearConstraint, NonlinearConstraint
from scipy.sparse.linalg import aslinearoperator

import anydiff as ad

AUTOGRAD = ad.Autograd()
NO_DERIVATIVES = ["Nelder-Mead", "Powell", "COBYLA", "COBYQA"]
GRADIENT = ["CG", "BFGS", "L-BFGS-B", "TNC", "SLSQP", "trust-constr"]
HESSIAN = ["Newton-CG", "dogleg", "trust-ncg", "trust-krylov", "trust-exact", "trust-constr"]
BOUNDED = [*NO_DERIVATIVES, "L-BFGS-B", "TNC", "SLSQP", "trust-constr"]
START = [1.3, 0.7]
CENTRE = np.array([0.5, -1.0])
Point = collections.namedtuple("Point", "a b")


def bowl(x, shift=0.0):
    d = x - CENTRE - shift
    return d @ d + 0.1 * np.sum(d**4)


def slope(x, shift=0.0):
    d = x - CENTRE - shift
    return 2 * d + 0.4 * d**3


def curvature(x, shift=0.0):
    return np.diag(2 + 1.2 * (x - CENTRE - shift) ** 2)


def pair(x, shift=0.0):
    return bowl(x, shift), slope(x, shift)


def disc(x, radius=1.0):
    return radius**2 - x @ x


def disc_slope(x, radius=1.0):
    return -2 * x


def named(name, cases):
    return pytest.mark.parametrize(name, cases.values(), ids=list(cases))


# What the user supplies


@pytest.mark.parametrize("method", NO_DERIVATIVES)
def test_a_method_without_derivatives_is_left_alone(method):
    arguments = {"x0": START, "method": method, "args": 0.25, "tol": 1e-2}
    assert_identical(*both("minimize", bowl, arguments))


@pytest.mark.parametrize("method", GRADIENT)
@pytest.mark.parametrize("jac", ["2-point", "3-point", "cs", slope, True])
def test_a_given_gradient_is_all_that_is_used(jac, method):
    arguments = {"x0": START, "method": method, "jac": jac, "args": (0.25,)}
    assert_identical(*both("minimize", pair if jac is True else bowl, arguments))


HESSIANS = {
    "function": lambda: {"hess": curvature},
    "products": lambda: {"hessp": lambda x, p, shift: curvature(x, shift) @ p},
    "2-point": lambda: {"hess": "2-point"},
    "3-point": lambda: {"hess": "3-point"},
    "cs": lambda: {"hess": "cs"},
    "SR1": lambda: {"hess": SR1()},
    "sparse": lambda: {"hess": lambda *args: sparse.csr_array(curvature(*args))},
    "operator": lambda: {"hess": lambda *args: aslinearoperator(curvature(*args))},
    "none": dict,
}
SECOND_ORDER = [
    *((method, "function") for method in HESSIAN),
    *((m, h) for m in ("trust-ncg", "trust-krylov") for h in ("products", "2-point", "3-point", "cs", "SR1")),
    *((m, h) for m in ("Newton-CG", "trust-constr") for h in HESSIANS if h != "function"),
]


@pytest.mark.parametrize(("method", "hess"), SECOND_ORDER)
@pytest.mark.parametrize("jac", [slope, True], ids=["jac", "pair"])
def test_second_derivatives_come_from_what_is_given(method, hess, jac):
    def arguments():
        return {"x0": START, "method": method, "jac": jac, "args": (0.25,), **HESSIANS[hess]()}

    assert_identical(*both("minimize", pair if jac is True else bowl, arguments))


@pytest.mark.parametrize("method", ["Newton-CG", "trust-ncg", "trust-constr"])
@pytest.mark.parametrize("hess", ["function", "products", "2-point", "cs", "SR1"])
def test_a_given_hessian_is_joined_by_our_gradient(method, hess):
    found = ad.scipy.minimize(bowl, START, (0.25,), method, backend=AUTOGRAD, **HESSIANS[hess]())
    np.testing.assert_allclose(found.x, CENTRE + 0.25, atol=1e-4)


@pytest.mark.parametrize("backend", [None, ad.FiniteDiff(), ad.Jax()], ids=str)
def test_newton_cg_differences_the_users_gradient_of_a_black_box(backend):
    arguments = {"x0": np.linspace(0.8, 1.2, 20), "method": "Newton-CG", "jac": optimize.rosen_der}
    assert_identical(*both("minimize", black_box(optimize.rosen), arguments, backend))


@pytest.mark.parametrize("method", ["dogleg", "trust-krylov"])
@pytest.mark.parametrize("jac", [black_box(slope), True], ids=["jac", "pair"])
def test_a_hessian_that_scipy_lacks_is_differenced_from_the_users_gradient(method, jac):
    f = Counted(black_box(pair if jac is True else bowl))
    with pytest.warns(UserWarning, match="finite differences") as caught:
        found = ad.scipy.minimize(f, START, (0.25,), method, jac)
    np.testing.assert_allclose(found.x, CENTRE + 0.25, atol=1e-4)
    assert len(caught) == 1
    assert jac is True or f.runs <= 4 * found.nfev  # That includes the failed tries of exact backends.


@pytest.mark.parametrize("options", [{"eps": 0.25}, {"finite_diff_rel_step": 0.25}], ids=str)
def test_a_step_asks_for_scipys_differences(options):
    def stairs(x):
        return bowl(np.round(x, 3))

    assert_identical(*both("minimize", stairs, {"x0": START, "method": "L-BFGS-B", "options": options}))


def test_the_complex_step_reaches_the_leaves_of_a_tree():
    found = ad.scipy.minimize(lambda p: bowl(p["x"]), {"x": START}, jac="cs")
    np.testing.assert_allclose(found.x["x"], CENTRE, atol=1e-5)


def copying_map(f, points):
    """As a pool of processes does."""
    return list(map(pickle.loads(pickle.dumps(f)), points))


@pytest.mark.parametrize("method", ["BFGS", "L-BFGS-B", "SLSQP", "trust-constr"])
@pytest.mark.parametrize("jac", [None, "3-point"])
def test_workers_can_be_sent_the_function(method, jac):
    arguments = {"x0": START, "method": method, "jac": jac, "options": {"workers": copying_map}}
    assert_close(*both("minimize", bowl, arguments, AUTOGRAD), 1e-4)


def test_a_pool_of_processes_takes_the_differences():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        arguments = {"jac": "2-point", "options": {"workers": pool.map, "maxiter": 3}}
        found = ad.scipy.minimize(optimize.rosen, START, **arguments)
        np.testing.assert_array_equal(found.x, optimize.minimize(optimize.rosen, START, **arguments).x)


def test_a_method_of_ones_own_gets_the_arguments_as_they_were_given():
    def method(fun, x0, args, **given):
        return optimize.OptimizeResult(given, x=x0, args=args, other=fun(x0, 2.0))

    circle, bounds = {"type": "ineq", "fun": disc, "jac": disc_slope}, Bounds(0, 1)
    found = ad.scipy.minimize(bowl, START, (0.25,), method, slope, bounds=bounds, constraints=circle)
    assert (found.args, found.other) == ((0.25,), bowl(np.array(START), 2.0))
    assert (found.jac, found.hess, found.hessp, found.bounds) == (slope, None, None, bounds)
    assert found.constraints["jac"] is disc_slope


def test_a_method_of_ones_own_is_offered_derivatives():
    def newton_step(fun, x0, args, jac, hess, **_):
        return optimize.OptimizeResult(x=x0 - np.linalg.solve(hess(x0, *args), jac(x0, *args)))

    found = ad.scipy.minimize(lambda x, c: (x - c) @ (x - c), START, 3.0, newton_step, backend=AUTOGRAD)
    np.testing.assert_allclose(found.x, 3)


# The forms of each argument


@pytest.mark.parametrize("method", [None, *GRADIENT, "l-bfgs-b"])
@pytest.mark.parametrize("jac", [None, False])
def test_our_gradient_leads_to_scipys_answer(method, jac):
    assert_close(*both("minimize", bowl, {"x0": START, "method": method, "jac": jac}, AUTOGRAD), 1e-4)


GUESSES = {
    "tuple": (2.0, 0),
    "named tuple": Point(2.0, 0),
    "named tuple of integers": Point(2, 0),
    "range": range(2),
    "integers": np.array([2, 0], np.uint8),
    "big-endian": np.array([2, 0], ">f8"),
    "read-only": np.broadcast_to(2.0, 2),
    "scalar arrays": [np.array(2.0), np.int64(0)],
    "Series": pd.Series([2.0, 0.0], ["a", "b"]),
    "deque": collections.deque([2.0, 0]),
    "array module": array.array("d", [2, 0]),
    "masked": np.ma.array([2.0, 0]),
}


@named("x0", GUESSES)
@pytest.mark.parametrize("method", ["BFGS", "Nelder-Mead"])
def test_forms_of_the_guess(x0, method):
    assert_close(*both("minimize", bowl, {"x0": x0, "method": method}, AUTOGRAD), 1e-3)


@pytest.mark.parametrize("x0", [2, 2.0, np.float64(2), np.array(2.0), [Fraction(3, 2)]], ids=repr)
def test_one_number_is_a_vector(x0):
    found = ad.scipy.minimize(lambda x: (x - 1) ** 2, x0, backend=AUTOGRAD)
    np.testing.assert_allclose(found.x, [1.0], atol=1e-6, strict=True)


def test_a_guess_of_float32_is_widened_only_for_our_gradient():
    x0 = np.array(START, np.float32)
    assert_identical(*both("minimize", bowl, {"x0": x0, "jac": slope}))
    np.testing.assert_allclose(ad.scipy.minimize(bowl, x0, tol=1e-10, backend=AUTOGRAD).x, CENTRE, atol=1e-9)


def test_a_named_tuple_is_a_tree_if_its_fields_are_read():
    found = ad.scipy.minimize(lambda p: (p.a - 1) ** 2 + (p.b - 2) ** 2, Point(0.0, 0.0), backend=AUTOGRAD)
    assert (found.x.a, found.x.b) == pytest.approx((1, 2), abs=1e-6)


OUTPUTS = {
    "float": lambda x: float(bowl(x)),
    "list": lambda x: [bowl(x)],
    "vector": lambda x: np.array([bowl(x)]),
    "matrix": lambda x: np.array([[bowl(x)]]),
    "integer penalty": lambda x: 1000 if x[1] < -1.05 else bowl(x),
    "written to x": lambda x: bowl(np.subtract(x, 1, out=x)),
}


@named("f", OUTPUTS)
@pytest.mark.parametrize("method", ["BFGS", "SLSQP", "Powell"])
def test_forms_of_the_objective(f, method):
    assert_close(*both("minimize", f, {"x0": START, "method": method}, AUTOGRAD), 1e-3)


ARGS = {
    "number": (0.25, lambda shift: shift),
    "list": ([0.25, 0.5], np.array),
    "array": (np.array([0.25, 0.5]), lambda shift: shift),
    "dict": ({"shift": 0.25}, lambda given: given["shift"]),
    "string": ("abc", len),
    "None": (None, lambda _: 0),
    "function": ((np.cos,), lambda cos: cos(0)),
    "DataFrame": ((pd.DataFrame({"s": [0.25, 0.5]}),), lambda frame: frame["s"].to_numpy()),
}


@named(("args", "read"), ARGS)
def test_forms_of_args(args, read):
    arguments = {"x0": START, "args": args}
    assert_close(*both("minimize", lambda x, given: bowl(x, read(given)), arguments, AUTOGRAD), 1e-5)


BOUNDS = {
    "zip": lambda: zip([0.75, -3], [2, 3], strict=True),
    "generator": lambda: (pair for pair in [(0.75, None), (None, None)]),
    "array": lambda: np.array([[0.75, np.inf], [-3, 3]]),
    "arrays of one": lambda: [(np.array([0.75]), None), (-3, np.array(3))],
    "fixed": lambda: [(0.75, 0.75), (-3, 3)],
    "all fixed": lambda: [(0.75, 0.75), (1, 1)],
    "Bounds": lambda: Bounds([0.75, -3], 3),
    "feasible Bounds": lambda: Bounds(0.6, 3, keep_feasible=True),
}


@named("bounds", BOUNDS)
@pytest.mark.parametrize("method", [None, "TNC", "SLSQP"])
@pytest.mark.parametrize("backend", [AUTOGRAD, ad.FiniteDiff("central")], ids=str)
def test_forms_of_bounds(bounds, method, backend):
    found = both("minimize", bowl, lambda: {"x0": START, "method": method, "bounds": bounds()}, backend)
    assert_close(*found, 1e-3)


@pytest.mark.parametrize("method", BOUNDED)
def test_every_method_that_takes_bounds_takes_an_iterator(method):
    def arguments():
        return {"x0": START, "method": method, "bounds": BOUNDS["zip"](), "tol": 1e-4}

    assert_close(*both("minimize", bowl, arguments, AUTOGRAD), 1e-2)


@pytest.mark.parametrize("method", ["L-BFGS-B", "SLSQP"])
def test_the_function_is_not_run_at_a_guess_outside_the_bounds(method):
    arguments = {"x0": [-1.0], "method": method, "bounds": [(0.5, 3)]}
    assert_close(*both("minimize", lambda x: x[0] - math.log(x[0]), arguments), 1e-3)


def test_differences_keep_feasible():
    seen = []
    bounds, backend = Bounds(0.6999999, 3, keep_feasible=True), ad.FiniteDiff("central")
    arguments = {"method": "trust-constr", "bounds": bounds, "options": {"maxiter": 3}, "backend": backend}
    ad.scipy.minimize(lambda x: seen.append(x.min()) or bowl(x), START, **arguments)
    assert min(seen) >= 0.6999999


DISC = {"type": "ineq", "fun": disc}
CONSTRAINTS = {
    "dict": lambda: DISC,
    "tuple": lambda: (DISC, {"type": "INEQ", "fun": lambda x: [x[0] + 5, 1]}),
    "array": lambda: np.array([DISC, {"type": "ineq", "fun": lambda x: (1, x[0] + 5)}]),
    "generator": lambda: iter([DISC]),
    "values of a dict": lambda: {"disc": DISC}.values(),
    "args in a list": lambda: {"type": "eq", "fun": disc, "args": [0.9]},
    "Nonlinear": lambda: NonlinearConstraint(disc, 0, np.inf),
    "mixed": lambda: [NonlinearConstraint(lambda x: [disc(x), x[0]], 0, 5), LinearConstraint([1, 1], -5, 5)],
    "pattern": lambda: NonlinearConstraint(lambda x: x**2, -1, 0.5, finite_diff_jac_sparsity=np.eye(2)),
    "None": lambda: None,
    "empty": list,
}


@named("constraints", CONSTRAINTS)
@pytest.mark.parametrize("method", ["SLSQP", "trust-constr"])
def test_forms_of_constraints(constraints, method):
    def arguments():
        return {"x0": [0.4, -0.7], "method": method, "constraints": constraints()}

    assert_close(*both("minimize", bowl, arguments, AUTOGRAD), 2e-3)


@pytest.mark.parametrize("method", ["COBYLA", "COBYQA"])
@pytest.mark.parametrize("form", ["array", "args in a list", "mixed"])
def test_constraints_of_a_method_without_derivatives_are_left_alone(method, form):
    arguments = {"x0": START, "method": method, "constraints": CONSTRAINTS[form](), "options": {"maxiter": 8}}
    assert_identical(*both("minimize", bowl, arguments))


SUPPLIED = {
    "dict": lambda c: {"type": "ineq", "fun": c, "jac": disc_slope, "args": (0.9,)},
    "function": lambda c: NonlinearConstraint(c, 0, np.inf, disc_slope),
    "2-point": lambda c: NonlinearConstraint(c, 0, np.inf, "2-point"),
    "3-point": lambda c: NonlinearConstraint(c, 0, np.inf, "3-point"),
    "cs": lambda c: NonlinearConstraint(c, 0, np.inf, "cs"),
    "hess": lambda c: NonlinearConstraint(c, 0, np.inf, disc_slope, lambda x, v: -2 * v[0] * np.eye(2)),
    "hess by cs": lambda c: NonlinearConstraint(c, 0, np.inf, disc_slope, "cs"),
    "step": lambda c: NonlinearConstraint(c, 0, np.inf, finite_diff_rel_step=1e-6),
}


@named("make", SUPPLIED)
@pytest.mark.parametrize("method", ["SLSQP", "trust-constr"])
def test_a_constraints_own_derivatives_are_all_that_is_used(make, method):
    counted = []

    def arguments():
        counted.append(Counted(disc))
        return {"x0": START, "method": method, "jac": slope, "constraints": make(counted[-1])}

    assert_identical(*both("minimize", bowl, arguments))
    assert counted[0].runs == counted[1].runs


@pytest.mark.parametrize("strategy", [SR1, lambda: BFGS("damp_update")], ids=["SR1", "BFGS"])
def test_a_constraints_own_strategy_is_joined_by_our_jacobian(strategy):
    circle = NonlinearConstraint(disc, 0, 0, hess=strategy())
    found = ad.scipy.minimize(bowl, START, method="trust-constr", constraints=circle, backend=AUTOGRAD)
    assert found.success
    assert not circle.hess.first_iteration


@pytest.mark.parametrize("method", ["BFGS", "L-BFGS-B", "trust-constr"])
def test_callbacks_and_options_reach_scipy(method):
    def stop(intermediate_result):
        raise StopIteration

    ours, theirs = both("minimize", bowl, {"x0": START, "method": method, "callback": stop}, AUTOGRAD)
    assert (ours.result.status, ours.result.nit) == (theirs.result.status, theirs.result.nit)
    assert ours.result.keys() == theirs.result.keys()


@pytest.mark.parametrize(
    "arguments",
    [
        {"method": "simplex"},
        {"bounds": [(1, 0), (0, 1)]},
        {"bounds": [(0, 1)] * 3},
        {"method": "Newton-CG", "jac": "2-point"},
        {"constraints": {"type": "less", "fun": disc}},
        {"constraints": {"type": "eq"}},
    ],
)
def test_a_bad_argument_gets_scipys_error(arguments):
    with pytest.raises(ValueError) as theirs:
        optimize.minimize(bowl, START, **arguments)
    with pytest.raises(ValueError) as ours:
        ad.scipy.minimize(bowl, START, backend=AUTOGRAD, **arguments)
    assert str(ours.value) == str(theirs.value)
