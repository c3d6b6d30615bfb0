"""What holds for every method: directions, bounds, second derivatives, failures."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
import torch
from probed_functions import Watched, coupled, coupled_gradient, coupled_hessian, fails_in_third

import anydiff as ad
from anydiff_finitediff import AccuracyWarning
from anydiff_finitediff._estimates import recording

FIRST = {"adaptive": 1e-10, "central": 1e-8, "forward": 1e-6}
SECOND = {"adaptive": 1e-8, "central": 1e-5, "forward": 1e-3}
X, V = np.array([0.5, 1.0, -1.5]), np.array([1.0, -2.0, 0.5])

pytestmark = pytest.mark.parametrize("method", FIRST)


def assert_close(actual, expected, tolerance):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("scale", [0, 1e-200, 1, 1e200])
def test_a_direction_may_have_any_scale(method, scale):
    result = ad.pushforward(coupled, ad.FiniteDiff(method), X, scale * V)
    assert result == pytest.approx(scale * (coupled_gradient(X) @ V), rel=FIRST[method], abs=0)


def test_a_direction_that_is_not_finite_gives_no_number(method):
    f = Watched(coupled)
    assert np.isnan(ad.pushforward(f, ad.FiniteDiff(method), X, np.array([1, np.nan, 0])))
    assert np.isfinite(f.points).all()


def test_real_and_imaginary_parts_are_separate_directions(method):
    backend, z = ad.FiniteDiff(method), np.array([0.5 + 0.8j, -1j])
    assert_close(
        ad.gradient(lambda z: np.sum(z.real + 3 * z.imag**2), backend, z), 1 + 6j * z.imag, FIRST[method]
    )
    assert_close(ad.pushforward(lambda z: z * z, backend, z, z + 1), 2 * z * (z + 1), FIRST[method])


def test_empty_inputs_and_outputs_give_empty_results(method):
    backend = ad.FiniteDiff(method)
    assert ad.jacobian(lambda x: 2 * x, backend, np.zeros(0)).shape == (0, 0)
    assert ad.jacobian(lambda x: x[:0], backend, X).shape == (0, 3)
    assert ad.hessian(np.sum, backend, np.zeros(0)).shape == (0, 0)
    assert ad.hvp(np.sum, backend, np.zeros(0), np.zeros(0)).shape == (0,)


@pytest.mark.parametrize(
    "f", [lambda x: jnp.sum(jnp.sin(x)), lambda x: torch.sin(x).sum()], ids=["jax", "torch"]
)
def test_framework_functions_get_their_own_arrays_in_float64(method, f):
    assert_close(ad.gradient(f, ad.FiniteDiff(method), X), np.cos(X), FIRST[method])


def test_a_function_may_write_to_its_input_and_reuse_its_output(method):
    buffer = np.empty(3)

    def f(x):
        x *= 3
        return np.square(x, out=buffer)

    assert_close(ad.jacobian(f, ad.FiniteDiff(method), X), np.diag(18 * X), FIRST[method])


BOXES = {
    "lower corner": (X, None),
    "upper corner": (None, X),
    "opposite sides": ([0.5, -9, -9], [9, 1, 9]),
    "just inside": (X - 1e-9, X + 0.3),
    "narrow": (X - 0.01, X + 0.02),
}


@pytest.mark.parametrize("bounds", BOXES.values(), ids=BOXES)
def test_no_operator_evaluates_outside_the_bounds(method, bounds):
    f, backend = Watched(coupled), ad.FiniteDiff(method, bounds=bounds)
    assert_close(ad.gradient(f, backend, X), coupled_gradient(X), FIRST[method])
    assert_close(ad.pushforward(f, backend, X, abs(V)), coupled_gradient(X) @ abs(V), FIRST[method])
    assert_close(ad.pushforward(f, backend, X, V), coupled_gradient(X) @ V, FIRST[method])
    assert_close(ad.hessian(f, backend, X), coupled_hessian(X), 10 * SECOND[method])
    assert_close(ad.hvp(f, backend, X, V), coupled_hessian(X) @ V, 10 * SECOND[method])
    lower, upper = (np.array(b, float) for b in bounds)
    assert not (np.array(f.points) < lower).any()
    assert not (np.array(f.points) > upper).any()


def test_bounds_narrower_than_the_usual_step_shorten_it(method):
    f = Watched(np.exp)
    assert_close(ad.derivative(f, ad.FiniteDiff(method, bounds=(1, 1 + 1e-6)), 1.0), np.e, 1e-6)
    assert 1 <= np.min(f.points) < np.max(f.points) <= 1 + 1e-6


def test_float32_points_are_rounded_into_the_bounds(method):
    f = Watched(np.exp)
    ad.derivative(f, ad.FiniteDiff(method, step=0.1, bounds=(0.7, 0.8)), np.float32(0.75))
    assert 0.7 <= float(np.min(f.points)) < float(np.max(f.points)) <= 0.8
    assert_close(ad.derivative(f, ad.FiniteDiff(method, bounds=(0, 0.1)), np.float32(0.1)), np.exp(0.1), 1e-3)


@dataclasses.dataclass
class Point:
    u: object
    v: object


@pytest.mark.parametrize(
    ("x", "lower", "parts"),
    [
        ({"u": 0.0, "v": np.zeros(2)}, {"v": [None, 0], "u": 0}, lambda x: (x["u"], x["v"])),
        ({1: 0.0, 2: np.zeros(2)}, {1: 0, 2: np.array([-1, 0])}, lambda x: (x[1], x[2])),
        (Point(0.0, np.zeros(2)), Point(0, (None, 0)), lambda x: (x.u, x.v)),
        ((0.0, np.zeros(2), "label"), (0, [-1, 0], None), lambda x: x[:2]),
    ],
)
def test_bounds_may_be_a_tree_like_x_and_survive_a_spec(method, x, lower, parts):
    def f(x):
        u, v = parts(x)
        return abs(u) + 2 * v[0] + 3 * abs(v[1])

    backend = ad.backend(ad.FiniteDiff(method, bounds=(lower, None)).to_dict())
    assert_close(np.hstack(parts(ad.gradient(f, backend, x))), [1, 2, 3], FIRST[method])


def test_scipy_bounds_are_accepted(method):
    backend = ad.FiniteDiff(method, bounds=scipy.optimize.Bounds(-np.inf, 0))
    assert_close(ad.derivative(abs, backend, 0.0), -1, FIRST[method])


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ((0, None), r"x\[2\] = -1.5 is outside"),
        (([0, 1, -2], [1, 1, 0]), r"bounds of x\[1\] are equal"),
        (([0, 0], None), "unlike x"),
        (({"a": 0}, None), "unlike x"),
    ],
)
def test_bounds_that_do_not_suit_x_are_refused(method, bounds, message):
    with pytest.raises(ad.BackendConfigError, match=message):
        ad.gradient(coupled, ad.FiniteDiff(method, bounds=bounds), X)


@pytest.mark.parametrize("x", [X, np.zeros(3), np.array([1e-12, 2, 1e-3])], ids=["plain", "zero", "tiny"])
def test_second_derivatives_are_right(method, x):
    backend, hessian = ad.FiniteDiff(method), coupled_hessian(x)
    _, gradient, result = ad.value_gradient_and_hessian(coupled, backend, x)
    assert_close(gradient, coupled_gradient(x), FIRST[method])
    assert_close(result, hessian, SECOND[method])
    np.testing.assert_array_equal(result, result.T)
    for v in (V, -np.eye(3)[1], np.zeros(3)):
        assert_close(ad.hvp(coupled, backend, x, v), hessian @ v, SECOND[method])


def test_a_second_derivative_may_be_a_complex_tree(method):
    result = ad.second_derivative(lambda t: (np.exp(1j * t * V), t**3), ad.FiniteDiff(method), 0.5)
    assert_close(np.hstack(result), [*(-(V**2) * np.exp(0.5j * V)), 3], SECOND[method])


def test_nesting_is_accurate_though_no_cheaper_than_the_stencils(method):
    backend, direct, nested = ad.FiniteDiff(method), Watched(coupled), Watched(coupled)
    ad.hessian(direct, backend, X)
    result = ad.jacobian(lambda x: ad.gradient(nested, backend, x), backend, X)
    assert_close(result, coupled_hessian(X), SECOND[method])
    assert len(direct.points) <= len(nested.points)


def test_steps_widen_at_each_depth_of_nesting(method):
    def derived(f):
        return lambda t: ad.derivative(f, ad.FiniteDiff(method), t)

    assert_close(derived(derived(derived(np.sin)))(1.0), -np.cos(1), 100 * SECOND[method])


@pytest.mark.parametrize("error", [KeyError, ValueError])
def test_a_failing_evaluation_is_raised_as_itself_and_names_its_coordinate(method, error):
    def f(x):
        if x[2] != 1:
            raise error("no such state")
        return fails_in_third(x)

    f = Watched(f)
    with pytest.raises(error, match="no such state") as caught:
        ad.gradient(f, ad.FiniteDiff(method), np.ones(50))
    assert "x[2]" in caught.value.__notes__[0]
    assert len(f.points) <= 13


def test_only_the_adaptive_method_estimates_its_error(method):
    with recording() as estimates:
        ad.hessian(lambda x: abs(x[0]) + x[1] ** 2, ad.FiniteDiff(method), np.zeros(2))
    shapes = [[a.shape for a in batch] for batch in estimates]
    assert shapes == ([[(1, 2), (1, 2, 2)]] if method == "adaptive" else [])
    assert {type(w) for w in estimates.warnings} == ({AccuracyWarning} if method == "adaptive" else set())


def test_the_progress_bar_counts_the_evaluations(method, capsys):
    f = Watched(coupled)
    ad.gradient(f, ad.FiniteDiff(method, progress=True), X)
    count = len(f.points) - 1
    assert f"{count}/{count}" in capsys.readouterr().err.split("\r")[-1]
