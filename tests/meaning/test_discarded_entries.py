"""An entry that is thrown away does not spoil the derivative, however it gets to where that happens."""

import numpy as np
import pytest

import anydiff as ad
from support import EXACT, call, close, over

pytestmark = pytest.mark.filterwarnings("ignore::anydiff.PerformanceWarning", "ignore::RuntimeWarning")

SEEN = np.array([[2.0, 1.0], [np.nan, 3.0], [5.0, 0.0]])
LAST_TWO = np.array([False, True, True])

# Each is the sum of the last two of the roots `r`.
SUMS = {
    "a slice": lambda r: r[1:].sum(),
    "a reversed slice": lambda r: r[:0:-1].sum(),
    "entries": lambda r: r[1] + r[2],
    "take": lambda r: r.take([1, 2]).sum(),
    "delete": lambda r: np.delete(r, 0).sum(),
    "compress": lambda r: r.compress(LAST_TWO).sum(),
    "choose": lambda r: np.choose([0, 1, 1], [np.zeros(3), r]).sum(),
    "a copy": lambda r: r.copy().astype(float)[LAST_TWO].sum(),
    "a column": lambda r: r.reshape(1, 3).T[LAST_TWO].sum(),
    "a join": lambda r: np.concatenate([r, r])[[1, 5]].sum(),
    "a broadcast view": lambda r: np.where([[0, 0], [1, 0], [0, 1]], r[:, None] * np.ones(2), 0).sum(),
}


@over(EXACT)
@pytest.mark.parametrize("case", SUMS)
def test_a_root_that_is_left_out_has_no_slope(case, backend, prepared):
    def f(x):
        return SUMS[case](np.sqrt(x))

    for first in (-1.0, 0.0):
        close(call(prepared, ad.gradient, f, backend, np.array([first, 4, 1])), [0, 1 / 4, 1 / 2])
    close(call(prepared, ad.hessian, f, backend, np.array([-1.0, 4, 1])), np.diag([0, -1 / 32, -1 / 4]))


# Each is a sum of `(k - seen) ** 2`, whose slope is twice the sum of `k - seen`.
MISSING = {
    "transposed": (lambda k: np.nansum(((k - SEEN) ** 2).T), -12),
    "flattened": (lambda k: ((k - SEEN) ** 2).ravel()[~np.isnan(SEEN.ravel())].sum(), -12),
    "whole rows": (lambda k: np.nansum(((k - SEEN) ** 2).sum(1)), -8),
    "stacked": (lambda k: np.nansum(np.stack([(k - column) ** 2 for column in SEEN.T])), -12),
    "a list": (lambda k: np.nansum([(k - column) ** 2 for column in SEEN[::2].T]), -8),
    "differences": (lambda k: np.nansum(np.diff((k - SEEN) ** 2)), 12),
}


@over(EXACT)
@pytest.mark.parametrize("case", MISSING)
def test_missing_data_may_be_rearranged_before_it_is_left_out(case, backend, prepared):
    f, slope = MISSING[case]
    close(call(prepared, ad.derivative, f, backend, 1.0), slope)
    close(call(prepared, ad.gradient, f, backend, 1.0), slope)


@over(EXACT)
def test_an_entry_that_is_kept_still_has_no_derivative(backend, prepared):
    gradient = call(prepared, ad.gradient, lambda x: np.sqrt(x)[:2].sum(), backend, np.array([-1.0, 4, -1]))
    np.testing.assert_array_equal(gradient, [np.nan, 0.25, 0])


@over(EXACT)
def test_a_guarded_slice_is_still_a_view(backend, prepared):
    def f(x):
        roots = np.sqrt(x)
        tail = roots[1:]
        tail *= 2
        roots[2] *= 3
        return tail.sum() + roots[1]

    close(call(prepared, ad.gradient, f, backend, np.array([-1.0, 4, 1])), [0, 1, 3])
