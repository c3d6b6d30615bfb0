"""Random plain-NumPy programs, against the plain function and its differences.

For a longer search, set ANYDIFF_SEEDS to a range such as `100:400`.
"""

import os
import warnings

import numpy as np
import pytest
from numpy_programs import SIZE, Program

import anydiff as ad
from support import EXACT

SEEDS = range(*map(int, os.environ.get("ANYDIFF_SEEDS", "0:32").split(":")))
# JAX compiles each program twice, so it gets a quarter of them.
CASES = [(s, b) for b in EXACT for s in (SEEDS[: len(SEEDS) // 4] if b.name == "jax" else SEEDS)]

pytestmark = [
    pytest.mark.filterwarnings("ignore::anydiff.PerformanceWarning"),
    pytest.mark.filterwarnings("ignore:invalid value encountered in sqrt"),
]


def differences(f, x, step):
    """The gradient, by central differences of the fourth order."""
    shifts = step * np.eye(SIZE)
    return np.array([8 * (f(x + h) - f(x - h)) - (f(x + 2 * h) - f(x - 2 * h)) for h in shifts]) / (12 * step)


def smooth_point(f, seed):
    """A point with no kink or jump within reach of the differences, and the gradient there."""
    for x in np.random.default_rng(seed).uniform(-1.5, 1.5, (10, SIZE)):
        coarse, fine = differences(f, x, 1e-4), differences(f, x, 3e-5)
        if np.allclose(coarse, fine, rtol=1e-8, atol=1e-8):
            return x, fine
    raise AssertionError("The program is smooth at none of ten points.")


def prepared_at(start, f, backend):
    # All entries tie there, so a warning about the derivative at that point may be deserved.
    with warnings.catch_warnings(action="ignore", category=ad.AccuracyWarning):
        return ad.prepare(ad.value_and_gradient, f, backend, np.full(SIZE, start))


@pytest.mark.parametrize(("seed", "backend"), CASES, ids=str)
def test_a_random_program_means_what_numpy_says(seed, backend):
    program = Program(seed)
    f = program.function()
    x, expected = smooth_point(f, seed)
    results = {
        "unprepared": ad.value_and_gradient(f, backend, x),
        "prepared at zeros": prepared_at(0.0, f, backend)(x),
        "prepared at ones": prepared_at(1.0, f, backend)(x),
    }
    for how, (value, gradient) in results.items():
        context = f"{how}, called at {x.tolist()}:\n{program.source}"
        np.testing.assert_allclose(value, f(x), rtol=1e-11, atol=1e-11, err_msg=context)
        np.testing.assert_allclose(gradient, expected, rtol=1e-7, atol=1e-7, err_msg=context)
