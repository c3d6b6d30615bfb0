"""A sparse result is never silently wrong: the pattern grows, or a given one is refused."""

from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from scipy import optimize, sparse
from sparse_cases import (
    ALL,
    DIFFERENCES,
    EXACT,
    Counted,
    accuracy,
    assert_matches,
    chain,
    chain_jacobian,
    point,
    rosenbrock,
)

import anydiff as ad

KINKED = [*EXACT, *DIFFERENCES]


def hinge(x):
    xp = ad.namespace(x)
    return xp.stack([x[0] + xp.maximum(x[1], 0 * x[1]) ** 2, 3 * x[1]])


@pytest.mark.parametrize("backend", [*KINKED, ad.Torch(mode="reverse")], ids=str)
def test_an_inactive_maximum_joins_the_pattern_and_stays(backend):
    off, on = np.array([1.0, -1.0]), np.array([1.0, 2.0])
    jacobian = ad.prepare(ad.jacobian, hinge, ad.Sparse(backend), off)
    assert jacobian.pattern.nnz == 2
    assert_matches(jacobian(on), [[1.0, 4], [0, 3]], accuracy(backend))
    assert_matches(jacobian(off), [[1.0, 0], [0, 3]], accuracy(backend))
    assert jacobian(off).indices.tolist() == jacobian(on).indices.tolist() == [0, 1, 1]


@pytest.mark.parametrize("backend", [ad.Jax(compile=False), *ALL[1:]], ids=str)
def test_a_branch_not_taken_joins_the_pattern(backend):
    def f(x):
        return x[1:] ** 2 if x[0].real > 0 else x[:-1] ** 2

    x = point(40)
    jacobian = ad.prepare(ad.jacobian, f, ad.Sparse(backend), x)
    assert_matches(jacobian(-x), np.diag(-2 * x)[:-1], accuracy(backend))
    assert jacobian.pattern.nnz == 2 * 39


@pytest.mark.parametrize("backend", ALL, ids=str)
def test_an_argument_that_was_zero_makes_the_hessian_grow(backend):
    x = point(6)
    hessian = ad.prepare(ad.hessian, lambda x, k: (x**3).sum() + k * x[1] * x[4], ad.Sparse(backend), x, 0.0)
    expected = np.diag(6 * x)
    expected[1, 4] = expected[4, 1] = 2
    assert_matches(hessian(x, 2.0), expected, accuracy(backend, 2))


@pytest.mark.parametrize(
    ("backend", "size"), [*((b, 1e-11) for b in EXACT), (ad.FiniteDiff(), 1e-6)], ids=str
)
def test_a_tiny_new_entry_is_noticed(backend, size):
    x = point(40)
    jacobian = ad.prepare(ad.jacobian, lambda x, k: x[1:] ** 2 + k * x[:-1], ad.Sparse(backend), x, 0.0)
    np.testing.assert_allclose(jacobian(x, size).diagonal(), size, rtol=1e-4)


@pytest.mark.parametrize("backend", EXACT, ids=str)
def test_a_new_entry_in_a_dense_row_is_noticed(backend):
    x, weights = point(60), np.r_[np.ones(59), 0]
    jacobian = ad.prepare(
        ad.jacobian, lambda x, w: ((w * x).sum(), x[0] * x[1:]), ad.Sparse(backend), x, weights
    )
    assert jacobian(x, np.ones(60)).toarray()[0].tolist() == [1] * 60


@pytest.mark.parametrize("backend", [*EXACT, ad.FiniteDiff()], ids=str)
def test_an_argument_may_change_the_size_of_the_output(backend):
    x = point(8)
    jacobian = ad.prepare(ad.jacobian, lambda x, n: x[:n] ** 2, ad.Sparse(backend), x, 3)
    assert_matches(jacobian(x, 5), np.diag(2 * x)[:5], accuracy(backend))


@pytest.mark.parametrize("backend", [*ALL, ad.Autograd(mode="reverse")], ids=str)
def test_a_given_pattern_is_the_structure_and_a_gap_names_its_row(backend):
    x = point(50)
    wider = sparse.lil_array(chain_jacobian(x))
    wider[0, 40] = 1
    got = ad.jacobian(chain, ad.Sparse(backend, wider), x)
    assert_matches(got, chain_jacobian(x), accuracy(backend))
    assert got.nnz == wider.nnz
    wider[17, 19] = 0
    with pytest.raises(ad.BackendConfigError, match=r"`chain`: row 17, column 19 \(x\[19\]\)"):
        ad.jacobian(chain, ad.Sparse(backend, wider), x)


@pytest.mark.parametrize("backend", KINKED, ids=str)
def test_a_given_pattern_is_refused_when_its_gap_first_matters(backend):
    jacobian = ad.prepare(ad.jacobian, hinge, ad.Sparse(backend, np.eye(2)), np.array([1.0, -1.0]))
    with pytest.raises(ad.BackendConfigError, match="row 0, column 1"):
        jacobian(np.array([1.0, 2.0]))


@pytest.mark.parametrize("backend", ALL, ids=str)
def test_one_triangle_serves_as_a_hessian_pattern_but_a_diagonal_does_not(backend):
    x = point(5)
    expected = optimize.rosen_hess(x)
    got = ad.hessian(rosenbrock, ad.Sparse(backend, np.triu(expected)), x)
    assert_matches(got, expected, accuracy(backend, 2))
    with pytest.raises(ad.BackendConfigError, match="row 0, column 1"):
        ad.hessian(rosenbrock, ad.Sparse(backend, np.eye(5)), x)


@pytest.mark.parametrize("backend", [ad.Torch(), ad.Autograd(), *DIFFERENCES], ids=str)
def test_rounding_that_reaches_every_row_is_not_blamed_on_a_given_pattern(backend):
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(40, 40)))[0]

    def f(x):
        return rotation.T @ (rotation @ (100 + x**2))

    jacobian = ad.prepare(ad.jacobian, f, ad.Sparse(backend, np.eye(40)), point(40))
    for seed in range(5):
        assert_matches(jacobian(point(40, seed)), np.diag(2 * point(40, seed)), accuracy(backend))


@pytest.mark.parametrize(("method", "each"), [("central", 2), ("forward", 1)])
def test_a_difference_takes_the_colours_and_the_check_and_no_more(method, each):
    f = Counted(chain)
    jacobian = ad.prepare(ad.jacobian, f, ad.Sparse(ad.FiniteDiff(method)), point(300))
    f.runs = 0
    for seed in range(10):
        jacobian(point(300, seed))
    assert f.runs == 10 * (1 + each * (3 + 1))


def test_a_kink_does_not_blunt_the_check():
    def f(x, k):
        return np.maximum(x[:1], x[1:2]) + k * x[2:]

    jacobian = ad.prepare(ad.jacobian, f, ad.Sparse(ad.FiniteDiff("forward")), np.ones(3), 0.0)
    assert_matches(jacobian(np.array([2.0, 1, 1]), 1e-3), [[1, 0, 1e-3]], 1e-6)


@pytest.mark.parametrize("backend", [ad.Torch(), ad.Autograd()], ids=str)
def test_a_function_that_refuses_other_points_still_works(backend):
    def f(x):
        if x[0] != 1:
            raise ValueError("not normalised")
        return chain(x)

    x = np.r_[1, point(39)]
    assert_matches(ad.jacobian(f, ad.Sparse(backend), x), chain_jacobian(x))


def test_bounds_hold_during_detection():
    seen = []

    def f(x):
        seen.append(x.min())
        return chain(x)

    got = ad.jacobian(f, ad.Sparse(ad.FiniteDiff(bounds=(1, None))), np.ones(40))
    assert_matches(got, chain_jacobian(np.ones(40)), 1e-9)
    assert min(seen) == 1


@pytest.mark.parametrize("backend", [ad.Jax(), ad.Torch()], ids=str)
def test_infinity_and_nan_stay_in_their_own_rows(backend):
    x = point(40)
    jacobian = ad.prepare(ad.jacobian, lambda x: x**0.5, ad.Sparse(backend), x)
    x[3], x[7] = 0, np.nan
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(jacobian(x).toarray(), np.diag(0.5 / x**0.5), rtol=1e-14)
    assert jacobian.pattern.nnz == 40


def test_every_run_of_one_call_sees_the_same_random_numbers():
    def f(x):
        return torch.nn.functional.dropout(x**2, 0.5)

    x = torch.tensor(point(60))
    jacobian = ad.prepare(ad.value_and_jacobian, f, ad.Sparse(ad.Torch()), x)
    (first, _), (y, got) = jacobian(x), jacobian(x)
    assert_matches(got, np.diag(2 * y / x))
    assert not torch.equal(first, y)


@pytest.mark.parametrize("backend", [ad.Torch(), ad.Autograd()], ids=str)
def test_threads_grow_one_pattern_together(backend):
    x = point(16)
    jacobian = ad.prepare(ad.jacobian, lambda x, w: x**2 + w * x[0], ad.Sparse(backend), x, np.zeros(16))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda w: jacobian(x, w), np.eye(16)))
    for w, got in zip(np.eye(16), results, strict=True):
        assert_matches(got, np.diag(2 * x) + np.outer(w, np.eye(16)[0]))
    assert jacobian.pattern.nnz == 31


@pytest.mark.parametrize("backend", EXACT, ids=str)
def test_editing_a_result_or_the_pattern_changes_no_later_result(backend):
    x = point(10)
    jacobian = ad.prepare(ad.jacobian, chain, ad.Sparse(backend), x)
    for matrix in (jacobian(x), jacobian.pattern):
        matrix.data[::2] = 0
        matrix.eliminate_zeros()
    assert_matches(jacobian(x), chain_jacobian(x))


def test_a_noisy_black_box_is_not_taken_for_dense():
    def f(x):
        return chain(x) + 1e-11 * np.random.default_rng(x.view(np.uint64)).normal(size=len(x) - 2)

    jacobian = ad.prepare(ad.jacobian, f, ad.Sparse(ad.FiniteDiff("central")), point(60))
    assert_matches(jacobian(point(60, 1)), chain_jacobian(point(60, 1)), 1e-5)
    assert jacobian.colors == 3


def test_nan_at_the_point_of_preparation_leaves_the_pattern_as_it_should_be():
    x = point(60)
    x[5] = np.nan
    assert ad.prepare(ad.jacobian, chain, ad.Sparse("torch"), x).pattern.nnz == 3 * 58


@pytest.mark.parametrize(
    ("backend", "size", "lag"), [(ad.Autograd(), 27_000, 96), (ad.FiniteDiff("forward"), 3_000, 1)], ids=str
)
def test_a_row_whose_entries_cancel_under_one_seed_is_still_found(backend, size, lag):
    # At these sizes, the first search's seeds are equal to rounding at both entries of some row.
    got = ad.jacobian(lambda x: x[lag:] - x[:-lag], ad.Sparse(backend), point(size).astype(np.float32))
    expected = sparse.diags_array([-1.0, 1.0], offsets=[0, lag], shape=(size - lag, size))
    assert_matches(got, expected, 1e-6 if backend.exact else 1e-3)


@pytest.mark.parametrize(("op", "f"), [(ad.jacobian, chain), (ad.hessian, rosenbrock)])
@pytest.mark.parametrize(
    ("backend", "make"),
    [
        (ad.Torch(), lambda x: torch.tensor(x).bfloat16()),
        (ad.Torch(), lambda x: torch.tensor(x).half()),
        (ad.Jax(), lambda x: jnp.asarray(x, jnp.bfloat16)),
        (ad.Jax(), lambda x: jnp.asarray(x, jnp.float16)),
        (ad.FiniteDiff(), np.float16),
        (ad.Auto(), np.float16),
    ],
)
def test_half_precision_in_x_is_refused(backend, make, op, f):
    with pytest.raises(ad.UnsupportedInputError, match="float16") as caught:
        op(lambda x: f(x["w"]), ad.Sparse(backend), {"count": 3, "w": make(point(8))})
    assert caught.value.path == ("w",)


@pytest.mark.parametrize(
    ("backend", "narrow"),
    [(ad.Torch(), lambda y: y.bfloat16()), (ad.Jax(), lambda y: y.astype(jnp.float16))],
    ids=["torch", "jax"],
)
def test_half_precision_in_the_output_is_refused(backend, narrow):
    # The pattern lacks the first column, whose entries are lost in the rounding of the check.
    x = (torch.tensor if backend == ad.Torch() else jnp.asarray)(point(8).astype(np.float32))
    with pytest.raises(ad.UnsupportedOutputError, match="half precision"):
        ad.jacobian(lambda x: narrow(200 * x + x[0]), ad.Sparse(backend, np.eye(8)), x)


@pytest.mark.parametrize("backend", [*EXACT, ad.FiniteDiff()], ids=str)
@pytest.mark.parametrize("op", [ad.jacobian, ad.hessian])
def test_a_half_precision_output_is_refused_whatever_the_precision_of_x(backend, op):
    def f(x):
        xp = ad.namespace(x)
        return xp.astype(xp.sum(x * x), xp.float16)

    with pytest.raises(ad.UnsupportedOutputError, match="half precision"):
        op(f, ad.Sparse(backend), point(8))


def test_a_large_matrix_whose_rows_cancel_is_still_checked():
    """From 100,000 entries on, most rows are cleared by a bound on their size."""

    def f(x, coupling):
        y = np.roll(x, 1) - 2 * x + np.roll(x, -1) + 3 * x**2
        y[0] += coupling * x[100]
        return y

    x = np.linspace(0, 1, 40_000)
    jacobian = ad.prepare(ad.jacobian, f, ad.Sparse(ad.Autograd()), x, 0.0)
    assert jacobian.pattern.nnz == 3 * len(x)
    assert jacobian(x, 1e-9)[0, 100] == 1e-9
