"""Every entry of the table gives NumPy's value, and the derivative that central differences give."""

import functools
import importlib.util
import re

import autograd
import jax
import numpy as np
import pytest
from quick_jit import quick_jit
from table_entries import ENTRIES
from table_examples import EXAMPLES, X, example

import anydiff as ad
from bare_framework import Bare

pytestmark = pytest.mark.filterwarnings("ignore:the matrix subclass")
DIRECTION = np.cos(np.arange(1.0, 13.0))


def test_every_entry_has_an_example():
    assert sorted(EXAMPLES) == sorted(ENTRIES)


@functools.cache
def case(name):
    """The example as a function from a vector to a vector, its value, and a cotangent."""
    f = example(name)
    expected = [(a.shape, a.dtype.kind) for a in f(X)]

    def vector(x):
        arrays = f(x)
        assert [(a.shape, a.dtype.kind) for a in arrays] == expected
        parts = [part for a in arrays for part in ((a.real, a.imag) if a.dtype.kind == "c" else (a,))]
        return np.concatenate([np.ravel(part) for part in parts], dtype=float)

    return vector, vector(X), np.sin(np.arange(1.0, vector(X).size + 1))


def check(name, y, slope):
    """`slope` is the derivative in `DIRECTION`, times the cotangent."""
    vector, expected, dy = case(name)
    np.testing.assert_allclose(y, expected, rtol=1e-11, atol=1e-13, err_msg=name)
    difference = (vector(X + 1e-6 * DIRECTION) - vector(X - 1e-6 * DIRECTION)) / 2e-6
    np.testing.assert_allclose(slope, dy @ difference, rtol=1e-6, atol=1e-8, err_msg=name)


@pytest.mark.parametrize("name", ENTRIES)
@pytest.mark.parametrize(
    "backend", [name for name in ("torch", "autograd") if importlib.util.find_spec(name)]
)
def test_entry_has_numpys_value_and_derivative(backend, name):
    vector, _, dy = case(name)
    y, dx = ad.value_and_pullback(ad.from_numpy(vector), backend, X, dy)
    check(name, y, dx @ DIRECTION)


COMPILING = [name for name, entry in ENTRIES.items() if entry.compiles]


@pytest.mark.parametrize(
    "names", [COMPILING[i : i + 40] for i in range(0, len(COMPILING), 40)], ids=lambda n: n[0]
)
def test_entries_compile_on_jax(names):
    """Many to a program, which is quicker."""

    def all_of_them(x):
        return [jax.jvp(ad.from_numpy(case(name)[0]), (x,), (DIRECTION,)) for name in names]

    with jax.enable_x64(True):
        results = quick_jit(all_of_them)(X)
    for name, (y, dy) in zip(names, results, strict=True):
        check(name, y, np.asarray(dy) @ case(name)[2])


# The others may need more: `nextafter`, or a framework that hosts the wrapped functions of SciPy.
@pytest.mark.parametrize(
    "name",
    [name for name in COMPILING if not re.search("special|stats|i0|erf|gamma|spsolve|nextafter", name)],
)
def test_entry_runs_on_a_backend_with_only_the_primitives(name):
    vector, _, dy = case(name)
    y, slope = autograd.make_jvp(lambda x: ad.from_numpy(vector)(Bare(x)).value + 0 * x[0])(X)(DIRECTION)
    check(name, y, slope @ dy)
