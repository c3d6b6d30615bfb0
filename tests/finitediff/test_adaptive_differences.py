"""The default method: its accuracy, its cost, its error estimate and its warnings."""

import math
import subprocess
import sys

import numpy as np
import pytest
import scipy.optimize
from hard_functions import AS_HARD, TWELVE, varied
from probed_functions import Watched, at_edges

import anydiff as ad
from anydiff_finitediff import AccuracyWarning
from anydiff_finitediff._estimates import recording

FD = ad.FiniteDiff()


@pytest.mark.parametrize("case", TWELVE + AS_HARD, ids=str)
def test_hard_functions_are_right_to_eight_digits(case):
    assert ad.derivative(case.function(), FD, case.x) == pytest.approx(case.derivative(), rel=1e-8, abs=0)


def test_hard_functions_take_a_median_of_sixteen_evaluations_at_most():
    watched = [Watched(case.function()) for case in TWELVE]
    for f, case in zip(watched, TWELVE, strict=True):
        ad.derivative(f, FD, case.x)
    assert np.median([len(f.points) for f in watched]) <= 16


def test_the_estimate_covers_the_error_and_is_small():
    covered, relative = [], []
    for case in varied(240, seed=2):
        with recording() as estimates:
            value = ad.derivative(case.function(), FD, case.x)
        truth, estimate = case.derivative(), estimates[0][0].item()
        covered.append(abs(value - truth) <= estimate)
        relative.append(estimate / abs(truth))
    assert np.mean(covered) >= 0.95
    assert np.median(relative) < 1e-10


def test_the_estimate_covers_the_error_under_noise():
    rng, covered = np.random.default_rng(0), []
    for noise in np.logspace(-13, -3, 60):
        x = rng.uniform(0.2, 3)
        with recording() as estimates:
            value = ad.derivative(lambda x, noise=noise: np.exp(x) + noise * rng.normal(), FD, x)
        covered.append(abs(value - np.exp(x)) <= estimates[0][0].item() < 1e4 * noise)
    assert np.mean(covered) >= 0.95


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (np.log, 300, 1 / 300),
        (np.log, 2.0**-20, 2.0**20),
        (np.exp, 1, math.e),
        (np.sin, 1e4, math.cos(1e4)),
        (np.sin, 0, 1),
        (lambda x: x**3, 2.0**30, 3 * 2.0**60),
    ],
)
def test_float32_stays_float32_and_is_right_to_five_digits(f, x, expected):
    f = Watched(f)
    result = ad.derivative(f, FD, np.float32(x))
    assert {result.dtype, *(point.dtype for point in f.points)} == {np.dtype("float32")}
    assert result == pytest.approx(expected, rel=1e-5)


def test_a_float32_output_sets_the_steps_for_a_float64_input():
    assert ad.derivative(lambda x: np.float32(np.exp(x)), FD, 1.0) == pytest.approx(math.e, rel=1e-5)


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: 3.0, 2.0),
        (lambda x: x**2, 0.0),
        (lambda x: x**9, 0.0),
        (lambda x: abs(x) ** 3, 0.0),
        (lambda x: np.maximum(x - 1, 0) ** 2, 1.0),
        (np.cos, 0.0),
        (np.cos, math.pi),
        (np.tanh, 18.0),
        (lambda x: np.cos(x) - 1, 0.0),
        (lambda x: np.sin(x) - x, 0.0),
        (lambda x: np.sin(x) ** 2 + np.cos(x) ** 2 - 1, 0.3),
        (lambda x: (x + 1) ** 2 - x * x - 2 * x, 30.3),
        (np.floor, 0.99),
        (lambda x: np.maximum(x, 0), -1e-9),
    ],
)
def test_a_zero_derivative_is_zero_without_a_warning(f, x):
    assert abs(ad.derivative(f, FD, x)) < 1e-12


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (lambda x: abs(x - 1), 1 + 1e-7, 1),
        (lambda x: np.clip(x, -1e-3, 1e-3), 0.0, 1),
        (lambda x: x - np.floor(x), 100.5, 1),
        (lambda x: np.where(x < 1, np.sin(x), 5.0), 0.99, math.cos(0.99)),
    ],
)
def test_a_kink_or_a_large_jump_nearby_does_no_harm(f, x, expected):
    assert ad.derivative(f, FD, x) == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("x", [1e-300, 1e-20, 1e-16, 1e-14, 1e-12, 1e-8])
def test_a_term_that_rounding_hides_at_a_tiny_x_is_found(x):
    assert ad.derivative(lambda x: np.exp(x) - 1 + x, FD, x) == pytest.approx(np.exp(x) + 1, rel=1e-9)


def test_each_output_and_each_entry_gets_its_own_step():
    def f(x):
        return np.array([np.sin(1e4 * x[0]), np.exp(-x[0] / 1e6), np.log(x[1]), x[2] ** 3])

    x = np.array([1.0, 1e-20, 1e12])
    expected = np.zeros((4, 3))
    expected[[0, 1, 2, 3], [0, 0, 1, 2]] = 1e4 * np.cos(1e4), -np.exp(-1e-6) / 1e6, 1e20, 3e24
    np.testing.assert_allclose(ad.jacobian(f, FD, x), expected, rtol=1e-8)
    dx = np.array([2.0, -3.0, 0.5])
    np.testing.assert_allclose(ad.pushforward(f, FD, x, dx), expected @ dx, rtol=1e-8)


@pytest.mark.parametrize("sqrt", [np.sqrt, math.sqrt, np.emath.sqrt], ids=["nan", "raises", "complex"])
@pytest.mark.parametrize("side", [1, -1])
def test_it_goes_one_sided_where_the_domain_ends(sqrt, side):
    def f(x):
        return np.exp(x) + sqrt(side * (x - 1)) ** 7

    assert ad.derivative(f, FD, 1.0) == pytest.approx(math.e, rel=1e-9)


def test_outputs_may_have_different_domains():
    x = np.array([1, 1e-9, 0.9999])
    expected = [[0.5 / (1 - 0.999) ** 0.5, 0, 0], [np.log(1e-9), 1e9, 0], [0, 0, (1 - 0.9999**2) ** -0.5]]
    np.testing.assert_allclose(ad.jacobian(at_edges, FD, x), expected, rtol=1e-9)


def test_an_output_that_is_not_finite_has_a_nan_derivative_and_spares_the_others():
    result = ad.derivative(lambda x: np.array([np.nan, np.inf, x**2]), FD, 3.0)
    np.testing.assert_allclose(result, [np.nan, np.nan, 6])


def test_a_step_is_the_largest_that_it_takes():
    f = Watched(lambda x: np.exp(-x / 100))
    assert ad.derivative(f, ad.FiniteDiff(step=1e-3), 1.0) == pytest.approx(-np.exp(-0.01) / 100, rel=1e-8)
    assert np.max(abs(np.array(f.points) - 1)) == pytest.approx(1e-3)


@pytest.mark.parametrize("x", [0.0, 1.0])
def test_a_step_too_small_to_move_f_warns(x):
    with pytest.warns(AccuracyWarning):
        ad.derivative(np.exp, ad.FiniteDiff(step=1e-20), x)


NOISE = np.random.default_rng(0)
ROUGH = {
    "kink": lambda t: abs(t - 2),
    "slight kink": lambda t: t + 1e-3 * abs(t - 2),
    "jump": np.floor,
    "cusp": lambda t: np.sqrt(t - 2),
    "noise": lambda t: np.sin(t) + 1e-6 * NOISE.normal(),
    "rounded": lambda t: np.round(np.sin(t), 4),
    "coarsely rounded": lambda t: np.round(np.sin(t), 2),
    "bisection": lambda t: scipy.optimize.bisect(lambda y: y * y - t, 0, 9, xtol=1e-4),
    "large constant": lambda t: 1e13 + np.sin(t),
    "isolated point": lambda t: t if t == 2 else np.nan,
}


@pytest.mark.parametrize("rough", ROUGH.values(), ids=ROUGH)
def test_a_poor_estimate_warns_once_with_the_coordinate_and_the_estimate(rough):
    x = {"a": 1.0, "b": np.array([3.0, 2.0])}
    with pytest.warns(AccuracyWarning, match=r"x\['b'\]\[1\] is .* estimated error of") as caught:
        ad.jacobian(lambda x: [x["a"] * x["b"][0], rough(x["b"][1])], FD, x)
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda x: float(np.sin(np.float32(x))) + x * x, math.cos(2) + 4),
        (ROUGH["rounded"], math.cos(2)),
        (ROUGH["bisection"], 0.5 / math.sqrt(2)),
    ],
)
def test_a_staircase_gives_the_slope_of_its_trend(f, expected):
    with recording() as estimates:
        value = ad.derivative(f, FD, 2.0)
    assert abs(value - expected) <= estimates[0][0].item() < 0.02 * abs(expected)


def test_a_small_jump_nearby_gives_away_a_loose_tolerance():
    def series(x, tolerance):
        total, term = 0.0, 1.0
        while term > tolerance:
            total, term = total + term, term * x
        return total

    with pytest.warns(AccuracyWarning, match="tolerance"):
        ad.derivative(series, FD, 0.5, 1e-4)
    assert ad.derivative(series, FD, 0.5, 1e-13) == pytest.approx(4, rel=1e-9)


def test_recording_holds_back_warnings_and_shapes_estimates_like_the_batch():
    with recording() as estimates:
        ad.jacobian(lambda x: (abs(x), np.sum(x**2)), FD, np.array([0.0, 1.0, 2.0]))
    [(first, second)] = estimates
    assert (first.shape, second.shape, len(estimates.warnings)) == ((3, 3), (3,), 1)
    assert np.argwhere(first > 1e-9).tolist() == [[0, 0]]


def test_making_the_backends_loads_none_of_the_numerics():
    code = (
        "import sys, anydiff as ad; ad.FiniteDiff(bounds=(0, 1)), ad.ComplexStep();"
        "assert not {'anydiff_finitediff._site', 'scipy', 'tqdm', 'concurrent.futures'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
