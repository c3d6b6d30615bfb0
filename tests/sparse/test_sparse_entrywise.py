"""A sparse Hessian by differences alone, which is searched and measured entry by entry."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import optimize

import anydiff as ad
from support import over

METHODS = [ad.FiniteDiff(), ad.FiniteDiff("central"), ad.FiniteDiff("forward")]
TOLERANCE = {"adaptive": 1e-7, "central": 1e-5, "forward": 1e-2}


def assert_close(matrix, expected, backend):
    scale = max(abs(expected).max(), 1)
    np.testing.assert_allclose(matrix.toarray(), expected, rtol=0, atol=TOLERANCE[backend.method] * scale)


def springs(size, count):
    """The sum of fourth powers over random pairs, its Hessian, and the list of the calls."""
    i, j = np.random.default_rng(0).integers(size, size=(2, count))
    incidence, calls = np.eye(size)[i] - np.eye(size)[j], []

    def f(x):
        calls.append(None)
        squares = (x[i] - x[j]) ** 2
        return squares @ squares

    return f, lambda x: incidence.T * (12 * (incidence @ x) ** 2) @ incidence, calls


def test_a_flat_start_takes_fewer_runs_than_the_dense_hessian_has_entries():
    f, exact, calls = springs(400, 800)
    hessian = ad.prepare(ad.hessian, f, ad.Sparse(ad.FiniteDiff()), np.zeros(400))
    assert len(calls) < 400**2 / 2
    x = np.random.default_rng(1).normal(size=400)
    assert np.array_equal(hessian.pattern.toarray(), exact(x) != 0)
    assert_close(hessian(x), exact(x), ad.FiniteDiff())


@over(METHODS)
@pytest.mark.parametrize("size", [1, 2, 3, 33])
def test_the_pattern_is_exact_at_any_size(backend, size):
    f, exact, _ = springs(size, 2 * size)
    x = np.random.default_rng(1).normal(size=size)
    found = ad.hessian(f, ad.Sparse(backend), x)
    assert_close(found, exact(x), backend)
    assert found.nnz == np.count_nonzero(exact(x))


@over(METHODS)
def test_a_part_that_explodes_when_all_entries_move_hides_no_other(backend):
    def f(x):
        return 1e24 * np.prod(x[:4]) + x[5] * x[12] + x @ x

    with pytest.raises(ad.BackendConfigError, match="row 5, column 12"):
        ad.hessian(f, ad.Sparse(backend, np.eye(16)), np.zeros(16))


@over(METHODS[:2])
def test_a_domain_that_many_moves_leave_loses_no_entry(backend):
    def f(x):
        if x.sum() > 0.2:
            raise ValueError("outside")
        return x[:-1] @ x[1:]

    assert_close(ad.hessian(f, ad.Sparse(backend), np.zeros(64)), np.eye(64, k=1) + np.eye(64, k=-1), backend)


@over(METHODS)
def test_bounds_and_an_executor_are_kept_to(backend):
    x = np.tile([0.0, 1.0, 0.5], 4)

    def f(x):
        points.append(x.copy())
        return optimize.rosen(x)

    with ThreadPoolExecutor(2) as pool:
        points, bounded = [], ad.FiniteDiff(backend.method, bounds=(0, 1), executor=pool)
        assert_close(ad.hessian(f, ad.Sparse(bounded), x), optimize.rosen_hess(x), backend)
    assert np.min(points) >= 0 and np.max(points) <= 1


@over(METHODS[:2])
def test_a_given_pattern_is_blamed_for_an_entry_but_not_for_rounding_or_a_kink_nearby(backend):
    def f(x, k):
        return (np.sum(x**3) + 1e3) - 1e3 + max(x[0] + x[5] - 1.003, 0) ** 4 + k * x[2] * x[7]

    x = np.full(9, 0.5)
    hessian = ad.prepare(ad.hessian, f, ad.Sparse(backend, np.eye(9)), x, 0.0)
    np.testing.assert_allclose(hessian(x, 0.0).diagonal(), 3, rtol=1e-4)
    with pytest.raises(ad.BackendConfigError, match="row 2, column 7"):
        hessian(x, 0.1)


@over(METHODS[:2])
def test_the_pattern_grows_by_a_weak_entry(backend):
    x = np.linspace(1, 2, 20)
    hessian = ad.prepare(ad.hessian, lambda x, k: np.sum(x**3) + k * x[3] * x[17], ad.Sparse(backend), x, 0.0)
    assert hessian.pattern.nnz == 20
    weak = 100 * TOLERANCE[backend.method]
    assert hessian(x, weak)[17, 3] == pytest.approx(weak, rel=0.02)


def test_float32_and_trees_keep_their_order():
    x = {"a": np.array([1, 2], np.float32), "b": np.array([3, 4], np.float32)}
    found = ad.hessian(lambda x: x["a"][1] * x["b"][0] ** 2, ad.Sparse(ad.FiniteDiff()), x)
    assert (found.dtype, found.nnz) == (np.float32, 3)
    np.testing.assert_allclose(found.toarray()[1:3, 1:3], [[0, 6], [6, 4]], rtol=1e-3)
