"""Compiled code gives NaN where NumPy would raise, but not if the function catches that error."""

import contextlib
import math
import warnings

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
from counting import Counted

import anydiff as ad


def matrix(x):
    return np.array([[x[0], 1.0], [1.0, 1.0 + x[1] ** 2]])


STEPS = {
    "sqrt": lambda x: math.sqrt(x[0]),
    "log": lambda x: math.log(x[0], 3),
    "overflow": lambda x: 1 / math.exp(-800 * float(x[0] - 1) * (x[0] < 0) + 1),
    "division": lambda x: 1 / max(float(x[0]), 0.0),
    "cholesky": lambda x: np.linalg.cholesky(matrix(x)).sum(),
    "cho_factor": lambda x: scipy.linalg.cho_solve(scipy.linalg.cho_factor(matrix(x)), x)[0],
    "definite": lambda x: scipy.linalg.solve(matrix(x), x, assume_a="pos")[0],
    "singular": lambda x: np.linalg.inv(np.diag([max(x[0], 0.0), 1.0])).sum(),
    "not finite": lambda x: scipy.linalg.solve(np.eye(2), np.where(x > 0, x, np.nan))[0],
    "masked": lambda x: 1.0 if math.sqrt(x[0]) > 10 else x[1],
}
GOOD, BAD = [2.0, 0.5], [-1.0, 0.7]


@pytest.mark.parametrize("points", [(GOOD, BAD), (BAD, GOOD)], ids=["raises later", "raises first"])
@pytest.mark.parametrize("step", STEPS)
def test_an_error_that_is_caught_is_a_path_of_its_own(step, points):
    def f(x):
        try:
            return STEPS[step](x) * x[1]
        except (ValueError, ArithmeticError):
            return 3 * x[0] * x[1]

    counted = Counted(f, points[0])
    for point in (*points, *points):
        counted.check(point)
    assert counted.is_compiled


def test_an_arm_that_is_not_taken_raises_nothing_to_catch():
    def root(y):
        return math.sqrt(y) if y > 0 else y

    def f(x):
        try:
            return x[1] * root(x[0])
        except ValueError:
            return 0.0

    counted = Counted(f, BAD)
    for point in (GOOD, BAD):
        counted.check(point)
    assert not counted.runs


def test_an_error_that_is_not_caught_is_raised_at_the_point_of_preparation():
    def f(x):
        return 1.0 if np.linalg.cholesky(matrix(x))[0, 0] > 0 else x[0]

    with pytest.raises(np.linalg.LinAlgError):
        Counted(f, BAD)


def test_a_bare_except_counts_too():
    def jittered(x):
        try:
            factor = np.linalg.cholesky(matrix(x))
        except:  # noqa: E722
            factor = np.linalg.cholesky(matrix(x) + 5 * np.eye(2))
        return np.log(np.diag(factor)).sum()

    counted = Counted(jittered, GOOD, backend=ad.Jax())
    for point in (BAD, GOOD):
        counted.check(point)


def suppresses(x):
    y = x[1] ** 2
    with contextlib.suppress(ValueError):
        y = math.log(x[0]) * x[1]
    return y


def slope_before_a_branch(x):
    with np.errstate(invalid="ignore"):
        root = np.sqrt(x[0])
    return root * x[1] if x[0] > 0 else x[1] ** 2


def asks_for_success(x):
    found = scipy.optimize.root(lambda y: y * y - x[0], [1.0], tol=1e-10)
    return found.x[0] * x[1] if found.success else x[1] ** 2


@pytest.mark.parametrize("backend", [ad.CasADi(), ad.Jax()], ids=str)
@pytest.mark.parametrize("points", [(GOOD, BAD), (BAD, GOOD)], ids=["fails later", "fails first"])
@pytest.mark.parametrize("f", [suppresses, slope_before_a_branch, asks_for_success])
def test_a_step_that_fails_and_is_not_used_spoils_nothing(f, points, backend):
    counted = Counted(f, points[0], backend=backend)
    for point in points:
        counted.check(point)
    assert counted.is_compiled


def bracket(x):
    return scipy.optimize.brentq(lambda y: y * y - x[0], 0, 3, xtol=1e-15)


def strict(x):
    with np.errstate(all="raise"):
        return np.log(x[0])


def strict_by_warnings(x):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return np.log(x[0])


wrapped = ad.DifferentiateWith(lambda x: math.sqrt(x[0]), ad.FiniteDiff())


@pytest.mark.parametrize("points", [(GOOD, BAD), (BAD, GOOD)], ids=["raises later", "raises first"])
@pytest.mark.parametrize("step", [bracket, strict, strict_by_warnings, wrapped], ids=lambda f: f.__name__)
def test_an_error_that_no_guard_can_foresee_makes_it_run_uncompiled(step, points):
    def f(x):
        try:
            return step(x) * x[1]
        except (ValueError, FloatingPointError, RuntimeWarning):
            return x[1] ** 2

    with pytest.warns(ad.PerformanceWarning, match="catches a ValueError|into errors") as caught:
        counted = Counted(f, points[0])
        for point in (*points, *points):
            counted.check(point)
    assert len(caught) == 1


@pytest.mark.parametrize("points", [(GOOD, BAD), (BAD, GOOD)], ids=["raises later", "raises first"])
def test_a_generator_may_catch_too(points):
    def roots(x):
        try:
            yield math.sqrt(x[0])
        except ValueError:
            yield 3 * x[1]

    counted = Counted(lambda x: sum(max(x[1], root) for root in roots(x)), points[0])
    for point in points:
        counted.check(point)


CHECKED = {
    "solveh_banded": lambda x: scipy.linalg.solveh_banded(np.array([[0, 0.1], [x[0], 1]]), x).sum(),
    "average": lambda x: np.average(x, weights=[max(x[0], 0.0), 0]),
}


@pytest.mark.parametrize("step", CHECKED)
def test_a_check_that_compiled_code_skips_is_made_if_its_error_may_be_caught(step):
    def f(x):
        try:
            return CHECKED[step](x)
        except (ValueError, ZeroDivisionError):
            return x[1] ** 2

    with pytest.warns(ad.PerformanceWarning, match="needs the very value"):
        counted = Counted(f, GOOD)
    for point in (BAD, GOOD):
        counted.check(point)
