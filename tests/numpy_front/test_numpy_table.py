"""Every entry of the table gives NumPy's value, and the derivative that central differences give."""

import pkgutil
import re

import numpy as np
import pytest
import table_examples
from table_examples import ARRAYS, EXAMPLES, X

import anydiff as ad
from anydiff._numpy.table import ENTRIES

DIRECTION = np.cos(np.arange(1.0, 13.0))


def leaves(value):
    if isinstance(value, (tuple, list)):
        return [leaf for item in value for leaf in leaves(item)]
    return [np.asarray(value)]


def example(name):
    """A function of `X` that gives a list of arrays."""
    text = ", ".join(f"({expression})" for expression in EXAMPLES[name])
    text = re.sub(r"(?<![\w.'])[a-z](?![\w='])", lambda found: ARRAYS.get(found[0], found[0]), text)
    return eval(
        f"lambda x: leaves([{text}])",
        {**vars(table_examples), "leaves": leaves, "f": pkgutil.resolve_name(name)},
    )


def test_every_entry_has_an_example():
    assert sorted(EXAMPLES) == sorted(ENTRIES)


@pytest.mark.parametrize("name", ENTRIES)
@pytest.mark.parametrize("backend", [ad.Jax(compile=True), ad.Torch(), ad.Autograd()], ids=lambda b: b.name)
def test_entry_has_numpys_value_and_derivative(backend, name):
    f = example(name)
    expected = f(X)

    def vector(x):
        arrays = f(x)
        assert [(a.shape, a.dtype.kind) for a in arrays] == [(a.shape, a.dtype.kind) for a in expected]
        return np.concatenate(
            [np.ravel(part) for a in arrays for part in (a.real, a.imag)[: 1 + (a.dtype.kind == "c")]],
            dtype=float,
        )

    seed = np.sin(np.arange(1.0, vector(X).size + 1))
    if backend.name == "jax" and not ENTRIES[name].compiles:
        backend = ad.Jax(compile=False)
    y, dx = ad.prepare(ad.value_and_pullback, ad.from_numpy(vector), backend, X, seed)(X, seed)
    np.testing.assert_allclose(y, vector(X), rtol=1e-11, atol=1e-13)
    difference = (vector(X + 1e-6 * DIRECTION) - vector(X - 1e-6 * DIRECTION)) / 2e-6
    np.testing.assert_allclose(dx @ DIRECTION, seed @ difference, rtol=1e-6, atol=1e-8)
