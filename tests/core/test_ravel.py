"""`f(unravel(v))` has the derivative of `f` on every backend."""

import numpy as np
import pytest

import anydiff as ad
from support import BACKENDS, call, close, over


@over([*BACKENDS, ad.ComplexStep()])
def test_a_function_of_the_unravelled_tree_is_differentiated(backend, prepared):
    vector, unravel = ad.ravel({"w": np.array([[1.0, 2.0]]), "b": 3.0, "n": 2})

    def f(tree):
        return np.sum(tree["w"] ** tree["n"]) * tree["b"] + ad.ravel(tree)[0][0]

    close(call(prepared, ad.gradient, lambda v: f(unravel(v)), backend, vector), [7, 12, 5], backend)


def test_a_complex_vector_makes_real_leaves_complex_at_their_own_precision():
    _, unravel = ad.ravel((np.zeros(1, np.float32), 0.0))
    single, double = unravel(np.array([1 + 2j, 3 + 4j]))
    assert (single.dtype, double.dtype, single[0], double) == (np.complex64, np.complex128, 1 + 2j, 3 + 4j)


@pytest.mark.parametrize("real", [1.0, np.float32(1)])
def test_beside_a_complex_leaf_a_real_one_stays_real(real):
    vector, unravel = ad.ravel((real, 2j))
    assert [np.iscomplexobj(leaf) for leaf in unravel(vector)] == [False, True]
