"""Sparse Jacobians and Hessians have the right entries, in few passes."""

import tracemalloc

import jax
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
    arrowhead,
    arrowhead_jacobian,
    assert_matches,
    brusselator_jacobian,
    chain,
    chain_jacobian,
    point,
    rosenbrock,
)

import anydiff as ad
from brusselator import brusselator

AUTOGRAD = ad.Sparse(ad.Autograd())


@pytest.mark.parametrize("backend", [*ALL, ad.Jax(mode="reverse"), ad.Torch(mode="reverse")], ids=str)
def test_brusselator_prepared_at_zero_has_its_whole_pattern(backend):
    x = point(2 * 12**2)
    jacobian = ad.prepare(ad.jacobian, brusselator, ad.Sparse(backend), np.zeros_like(x))
    assert_matches(jacobian(x), brusselator_jacobian(x), accuracy(backend))
    assert jacobian.pattern.nnz == 12 * 12**2


@pytest.mark.parametrize("side", [24, 25, 96])
def test_brusselator_takes_at_most_ten_colours(side):
    assert ad.prepare(ad.jacobian, brusselator, AUTOGRAD, point(2 * side**2)).colors <= 10


@pytest.mark.parametrize("backend", ALL, ids=str)
def test_three_diagonals_take_three_passes_without_prepare(backend):
    x = point(50)
    assert_matches(ad.jacobian(chain, ad.Sparse(backend), x), chain_jacobian(x), accuracy(backend))
    report = ad.explain(ad.jacobian, chain, ad.Sparse(backend), x)
    assert (report.passes, report.mode, report.compiled) == (3, "forward", backend == ad.Jax())


@pytest.mark.parametrize("backend", EXACT, ids=str)
def test_arrowhead_jacobian_takes_three_passes(backend):
    jacobian = ad.prepare(ad.jacobian, arrowhead, ad.Sparse(backend), point(500))
    assert_matches(jacobian(point(500, 1)), arrowhead_jacobian(point(500, 1)))
    assert jacobian.colors == 3


@pytest.mark.parametrize("backend", [ad.FiniteDiff("central"), ad.Jax(mode="reverse")], ids=str)
def test_arrowhead_is_right_with_one_mode_only(backend):
    jacobian = ad.prepare(ad.jacobian, arrowhead, ad.Sparse(backend), point(40))
    assert_matches(jacobian(point(40, 1)), arrowhead_jacobian(point(40, 1)), accuracy(backend))


def test_a_large_arrowhead_is_found_in_few_runs_and_little_memory():
    f, x = Counted(arrowhead), point(20_000)
    tracemalloc.start()
    try:
        got = ad.jacobian(f, AUTOGRAD, x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert_matches(got, arrowhead_jacobian(x))
    assert f.runs < 20
    assert peak < 50e6  # The dense matrix takes 3.2e9.


@pytest.mark.parametrize("backend", EXACT, ids=str)
def test_rows_are_coloured_when_that_is_cheaper(backend):
    x = point(200)
    jacobian = ad.prepare(ad.jacobian, lambda x: (x.reshape(10, 20) ** 2).sum(1), ad.Sparse(backend), x)
    assert_matches(jacobian(x), sparse.block_diag([*map(sparse.coo_array, 2 * x.reshape(10, 1, 20))]))
    assert jacobian.colors == 1


@pytest.mark.parametrize(
    "backend", [*ALL, ad.SecondOrder(ad.FiniteDiff(), ad.Torch()), ad.Jax(mode="reverse")], ids=str
)
def test_rosenbrock_hessian_is_tridiagonal_and_symmetric(backend):
    x = point(10)
    prepared = ad.prepare(ad.value_gradient_and_hessian, rosenbrock, ad.Sparse(backend), np.zeros(10))
    y, gradient, hessian = prepared(x)
    outer = backend.second_order()[0]
    assert_matches(hessian, optimize.rosen_hess(x), accuracy(outer, 2))
    np.testing.assert_allclose(y, optimize.rosen(x), rtol=1e-14)
    np.testing.assert_allclose(gradient, optimize.rosen_der(x), rtol=accuracy(outer, 2))
    assert (hessian.nnz, prepared.colors, (hessian != hessian.T).nnz) == (28, 3, 0)


@pytest.mark.parametrize("backend", EXACT, ids=str)
def test_arrowhead_hessian_takes_two_passes(backend):
    x = point(300)
    hessian = ad.prepare(ad.hessian, lambda x: (x[0] * x[1:] ** 2).sum(), ad.Sparse(backend), x)
    expected = np.diag(np.r_[0, np.full(299, 2 * x[0])])
    expected[0, 1:] = expected[1:, 0] = 2 * x[1:]
    assert_matches(hessian(x), expected)
    assert hessian.colors == 2


@pytest.mark.parametrize("seed", range(24))
def test_random_patterns_with_dense_lines_are_found_exactly(seed):
    rng = np.random.default_rng(seed)
    rows, columns = rng.integers(1, 300, 2)
    a = sparse.random_array((rows, columns), density=rng.uniform(0, 0.03), rng=rng).toarray()
    a[rng.integers(rows, size=seed % 3)] = 1.5
    a[:, rng.integers(columns, size=seed % 4)] = -0.5
    x, backend = (
        point(columns),
        ad.Sparse(ad.Autograd(mode=["auto", "auto", "forward", "reverse"][seed // 6])),
    )
    got = ad.jacobian(lambda x: a @ x**2, backend, x)
    assert_matches(got, 2 * a * x)
    assert got.nnz == np.count_nonzero(a)


@pytest.mark.parametrize("seed", range(12))
def test_random_symmetric_patterns_are_found_exactly(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(2, 200)
    a = sparse.random_array((size, size), density=rng.uniform(0.005, 0.03), rng=rng).toarray()
    a[rng.integers(size, size=seed % 3)] = rng.uniform(1, 2, size)
    got = ad.hessian(lambda x: x @ (a @ x), AUTOGRAD, point(size))
    assert_matches(got, a + a.T)
    assert got.nnz == np.count_nonzero(a + a.T)


@pytest.mark.parametrize("backend", ALL, ids=str)
def test_trees_are_in_ravel_order_and_aux_comes_back(backend):
    def f(p, scale, *, shift):
        return {"z": scale * p["w"] ** 2 + shift, "count": 3, "a": p["b"] * p["w"][0]}, {"label": "fine"}

    x = {"w": np.array([1.0, 2.0]), "steps": 4, "b": 3.0}
    options = {"has_aux": True, "kwargs": {"shift": 1.0}}
    prepared = ad.prepare(ad.value_and_jacobian, f, ad.Sparse(backend), x, 1.0, **options)
    (y, jacobian), aux = prepared(x, 5.0)
    assert_matches(jacobian, [[10.0, 0, 0], [0, 20, 0], [3, 0, 1]], accuracy(backend))
    assert (y["z"].tolist(), y["count"], y["a"], aux) == ([6, 21], 3, 3, {"label": "fine"})


@pytest.mark.parametrize("backend", [*EXACT, ad.FiniteDiff()], ids=str)
@pytest.mark.parametrize("make", [np.float32, torch.tensor, jax.numpy.asarray], ids=["numpy", "torch", "jax"])
def test_single_precision_stays_single(backend, make):
    x = point(40).astype(np.float32)
    y, got = ad.prepare(ad.value_and_jacobian, chain, ad.Sparse(backend), make(x))(make(x))
    assert_matches(got, chain_jacobian(x.astype(float)), 1e-6 if backend.exact else 1e-3)
    assert (got.dtype, got.nnz, type(y)) == (np.float32, 3 * 38, type(make(x)))


@pytest.mark.parametrize("backend", [*EXACT, ad.FiniteDiff()], ids=str)
def test_degenerate_shapes(backend, prepared):
    def take(op, f, x):
        return ad.prepare(op, f, ad.Sparse(backend), x)(x) if prepared else op(f, ad.Sparse(backend), x)

    assert take(ad.jacobian, lambda x: 2 * x, np.zeros(0)).shape == (0, 0)
    assert take(ad.jacobian, lambda x: x[:0], np.ones(3)).shape == (0, 3)
    assert take(ad.jacobian, lambda x: np.ones(2), np.ones(3)).toarray().tolist() == [[0] * 3] * 2
    assert_matches(take(ad.jacobian, lambda t: t**2, 3), [[6.0]], accuracy(backend))
    assert abs(take(ad.hessian, lambda x: 5 * x[0] - x[1], np.ones(2)).toarray()).max() <= 1e-9 * (
        not backend.exact
    )


@pytest.mark.parametrize("backend", [*EXACT, ad.FiniteDiff(), ad.Autograd(mode="reverse")], ids=str)
def test_a_complex_output_gives_a_complex_matrix(backend):
    x = point(5)
    got = ad.jacobian(lambda x: (1 + 2j) * x**2, ad.Sparse(backend), x)
    assert_matches(got, np.diag((2 + 4j) * x), accuracy(backend))


@pytest.mark.parametrize("backend", DIFFERENCES, ids=str)
def test_differences_suit_each_entry_of_a_badly_scaled_point(backend):
    x = 10.0 ** np.linspace(0, 9, 40)
    got = ad.jacobian(np.log, ad.Sparse(backend), x)
    assert_matches(got @ sparse.diags_array(x).tocsr(), np.eye(40), accuracy(backend))


@pytest.mark.parametrize("host", EXACT, ids=str)
def test_a_black_box_inside_is_run_far_less_often_than_it_has_inputs(host):
    box, x = Counted(lambda x: np.asarray(chain(np.array(x.tolist())))), point(400)
    g = ad.DifferentiateWith(box, ad.FiniteDiff("central"))
    jacobian = ad.prepare(ad.jacobian, lambda x: 2 * g(x), ad.Sparse(host), x)
    box.runs = 0
    assert_matches(jacobian(x), 2 * chain_jacobian(x), 1e-8)
    assert box.runs < 100


@pytest.mark.parametrize("host", EXACT, ids=str)
def test_a_rule_is_used(host):
    @ad.custom_rule
    def cube(x):
        return np.array([value**3 for value in x.tolist()])

    cube.def_pullback(lambda x, y, dy: 3 * x**2 * dy)
    x = point(12)
    assert_matches(ad.jacobian(lambda x: cube(x[1:]), ad.Sparse(host), x), np.diag(3 * x**2)[1:])
    assert_matches(ad.hessian(lambda x: cube(x).sum(), ad.Sparse(host), x), np.diag(6 * x))


def test_a_function_without_forward_mode_is_coloured_by_rows():
    square = jax.custom_vjp(lambda x: x**2)
    square.defvjp(lambda x: (x**2, x), lambda x, dy: (2 * x * dy,))
    x = point(300)
    assert_matches(ad.prepare(ad.jacobian, square, ad.Sparse(ad.Jax()), x)(x), np.diag(2 * x))
    report = ad.explain(ad.jacobian, square, ad.Sparse(ad.Jax()), x)
    assert (report.mode, report.passes) == ("reverse", 1)


@pytest.mark.parametrize("backend", EXACT, ids=str)
def test_plain_numpy_runs_on_exact_backends(backend):
    def f(x):
        y = np.zeros(len(x))
        y[1:] = np.diff(np.sin(x))
        return y

    x = point(40)
    expected = np.diag(np.cos(x)) - np.diag(np.cos(x[:-1]), -1)
    expected[0] = 0
    assert_matches(ad.prepare(ad.jacobian, f, ad.Sparse(backend), x)(x), expected)


def test_auto_chooses_once(prepared):
    def take(f, x):
        backend = ad.Sparse(ad.Auto())
        return ad.prepare(ad.jacobian, f, backend, x)(x) if prepared else ad.jacobian(f, backend, x)

    x = point(40)
    assert_matches(take(lambda x: torch.sin(x), x), np.diag(np.cos(x)))
    with pytest.warns(UserWarning, match="finite differences") as caught:
        got = take(lambda x: np.frombuffer(x.tobytes()) ** 2, x)
    assert_matches(got, np.diag(2 * x), 1e-9)
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("module", "limit"),
    [("anydiff._composite.sparse.evaluation", "_CONSTANT_SEEDS"), ("anydiff._kernels.basis", "CHUNK")],
)
def test_the_ways_of_very_large_compiled_problems_give_the_same(module, limit, monkeypatch):
    monkeypatch.setattr(f"{module}.{limit}", 100)
    jacobian = ad.prepare(ad.jacobian, arrowhead, ad.Sparse(ad.Jax(compile=True)), point(60))
    assert_matches(jacobian(point(60, 1)), arrowhead_jacobian(point(60, 1)))
