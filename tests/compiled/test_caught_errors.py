"""Compiled code gives NaN where NumPy would raise, but not if the function catches that error."""

import math

import numpy as np
import pytest
import scipy.linalg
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
    def f(x):
        try:
            return x[1] * (math.sqrt(x[0]) if x[0] > 0 else x[0])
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
