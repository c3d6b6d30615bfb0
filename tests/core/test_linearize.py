"""`linearize` and `batched=True`: many products at one point."""

import pickle
import types

import jax
import numpy as np
import pytest
import torch

import anydiff as ad
from anydiff.scipy import hessian_operator, jacobian_operator
from support import BACKENDS, EXACT, IN_EACH_MODE, call, close, opaque, over

X = np.array([0.5, -1.0, 2.0])
A = np.array([[1.0, 2.0, 0.0], [0.5, -1.0, 3.0]])
JACOBIAN = A * np.cos(X)
DXS = np.arange(18.0).reshape(6, 3) - 7
DYS = np.arange(12.0).reshape(6, 2) - 4
HESSIAN = np.diag(6 * X) + np.array([[0, 1, 0], [1, 0, 0], [0, 0, 0]])
COMPOSITES = [ad.Auto(), ad.Sparse(ad.Autograd()), ad.SecondOrder(ad.FiniteDiff(), ad.Autograd())]


def wave(x, a):
    return a @ np.sin(x)


def cubic(x):
    return (x**3).sum() + x[0] * x[1]


def pair(p, k):
    return {"u": k * p["a"] * p["b"], "v": p["b"] ** 2, "flat": 1.0}, {"sum": p["a"].sum(), "label": "mine"}


def counting(f):
    runs = []

    def counted(*args):
        runs.append(1)
        return f(*args)

    return counted, runs


@over([*IN_EACH_MODE, ad.FiniteDiff(), ad.ComplexStep(), *COMPOSITES])
def test_products_are_those_of_the_point_even_if_the_caller_refills_its_arrays(backend):
    x, a = X.copy(), A.copy()
    at = ad.linearize(wave, backend, x, a)
    close(at.value, A @ np.sin(X))
    assert at.aux is None
    x[:], a[:], at.value[:] = 9, 9, 9
    for dx, dy in zip(DXS[:2], DYS[:2], strict=True):
        close(at.pushforward(dx), JACOBIAN @ dx, backend)
        close(at.pullback(dy), dy @ JACOBIAN, backend)
    close(at.pushforward(DXS, batched=True), DXS @ JACOBIAN.T, backend)
    close(at.pullback(DYS, batched=True), DYS @ JACOBIAN, backend)


@over(EXACT)
def test_products_do_not_run_the_function(backend):
    f, runs = counting(wave)
    at, operator = ad.linearize(f, backend, X, A), jacobian_operator(f, backend, X, A)
    g, more = counting(cubic)
    hessian = hessian_operator(g, backend, X)
    before = len(runs), len(more)
    for _ in range(35):  # Past the product at which JAX compiles.
        close(at.pullback(DYS[0]), DYS[0] @ JACOBIAN)
    close(at.pushforward(DXS[0]), JACOBIAN @ DXS[0])
    close(operator @ DXS[0], JACOBIAN @ DXS[0])
    close(operator @ DXS.T, JACOBIAN @ DXS.T)
    close(operator.T @ DYS.T, JACOBIAN.T @ DYS.T)
    close(hessian @ DXS.T, HESSIAN @ DXS.T)
    close(hessian @ DXS[:1].T, HESSIAN @ DXS[:1].T)
    assert (len(runs), len(more)) == before


def test_a_matrix_product_is_one_batch():
    batches = []

    class Counting(ad.Autograd):
        def vmap(self, f, batch):
            batches.append(len(batch[0]))

    close(jacobian_operator(wave, Counting(), X, A) @ DXS.T, JACOBIAN @ DXS.T)
    close(hessian_operator(cubic, Counting(), X) @ DXS.T, HESSIAN @ DXS.T)
    assert batches == [6, 6]


def test_the_hessian_operator_of_a_black_box_says_that_it_takes_differences():
    with pytest.warns(UserWarning, match="takes finite differences"):
        hessian = hessian_operator(lambda x: cubic(opaque(x)), ad.Auto(), X)
    close(hessian @ DXS.T, HESSIAN @ DXS.T, ad.FiniteDiff(), order=2)


@over(BACKENDS)
def test_trees_and_aux(backend):
    x = {"a": np.array([1.0, 2.0]), "b": 3.0, "n": 4}
    at = ad.linearize(pair, backend, x, has_aux=True, kwargs={"k": 2.0})
    assert at.aux == {"sum": 3, "label": "mine"} and at.value["v"] == 9
    dx = at.pullback({"u": [1.0, 0.0], "v": 1.0, "flat": None})
    close(np.r_[dx["a"], dx["b"]], [6, 0, 8], backend)
    assert dx["n"] is None
    seeds = {"a": None, "b": np.array([1.0, 2.0, 3.0])}
    dy, aux = ad.pushforward(pair, backend, x, seeds, 2.0, has_aux=True, batched=True)
    for found in (dy, at.pushforward(seeds, batched=True)):
        close(found["u"], [[2, 4], [4, 8], [6, 12]], backend)
        close(found["v"], [6, 12, 18], backend)
        close(found["flat"], [0, 0, 0])
    assert aux == at.aux


@over([*BACKENDS, *COMPOSITES[1:]])
def test_a_batch_of_seeds_gives_a_batch_of_products(backend, prepared):
    y, dys = call(prepared, ad.value_and_pushforward, wave, backend, X, DXS, A, batched=True)
    close(y, A @ np.sin(X))
    close(dys, DXS @ JACOBIAN.T, backend)
    close(call(prepared, ad.pullback, wave, backend, X, DYS, A, batched=True), DYS @ JACOBIAN, backend)
    gradient, products = call(prepared, ad.gradient_and_hvp, cubic, backend, X, DXS, batched=True)
    close(gradient, 3 * X**2 + [X[1], X[0], 0], backend, order=2)
    close(products, DXS @ HESSIAN, *backend.second_order(), order=2)


@over([ad.Jax(), ad.Auto()])
def test_a_prepared_batch_may_change_its_length_and_be_pickled(backend):
    product = pickle.loads(pickle.dumps(ad.prepare(ad.pullback, wave, backend, batched=True)))
    for count in (1, 0):
        close(product(X, DYS[:count], A), DYS[:count] @ JACOBIAN)
    assert "batched pullback" in repr(product)


@over(BACKENDS)
def test_a_later_seed_of_another_kind_is_converted_and_no_product_shares_its_memory(backend):
    at = ad.linearize(lambda x: x, backend, X)
    for seed in (X, X, X.astype(np.float32), X.tolist(), X):
        dx = at.pullback(seed)
        assert dx.dtype == np.float64 and not np.shares_memory(dx, X)
        close(dx, X, backend)
    with pytest.raises(ad.TangentMismatchError):
        at.pullback(X[:1])


@over(BACKENDS)
def test_results_have_the_type_and_precision_of_x(backend):
    at = ad.linearize(wave, backend, X.astype(np.float32), A)
    assert at.pullback(DYS[0]).dtype == at.pushforward(DXS, batched=True).dtype == np.float32
    np.testing.assert_allclose(at.pullback(DYS[0]), DYS[0] @ JACOBIAN, rtol=1e-4)
    z = ad.linearize(lambda z: z * z, backend, np.array([1 + 2j]))
    close(z.pullback(np.array([[1j], [1]]), batched=True), [[4 + 2j], [2 - 4j]], backend)


@pytest.mark.torch
@over(BACKENDS)
def test_tensors_may_be_refilled_too(backend):
    x = torch.tensor(X)
    at = ad.linearize(lambda x: ad.namespace(x).exp(x) * x, backend, x)
    x.zero_(), at.value.zero_()
    dx = at.pullback(torch.ones(3))
    assert dx.dtype == torch.float64
    close(dx, np.exp(X) * (1 + X), backend)


@pytest.mark.torch
def test_a_tape_that_was_overwritten_is_recorded_again():
    def f(x):
        y = x.exp()
        y *= 2
        return y

    close(ad.linearize(f, ad.Torch(), torch.tensor(X)).pullback(np.ones(3)), 2 * np.exp(X))


@pytest.mark.torch
def test_differences_leave_the_callers_random_numbers_alone():
    at = ad.linearize(lambda x: x * torch.rand(3), ad.FiniteDiff(), torch.tensor(X))
    torch.rand(5)
    state = torch.get_rng_state()
    close(at.pushforward(X), at.value, ad.FiniteDiff())
    assert torch.equal(torch.get_rng_state(), state)


def test_differences_keep_a_list_and_refuse_an_object_that_has_changed():
    scales, model = [2.0], types.SimpleNamespace(scale=3.0)
    at = ad.linearize(lambda x, s, m: s[0] * m.scale * x, ad.FiniteDiff(), X, scales, model)
    scales[0] = 5.0
    close(at.pushforward(DXS[0]), 6 * DXS[0], ad.FiniteDiff())
    model.scale = 4.0
    with pytest.raises(ad.UntraceableError, match="two results for one input"):
        at.pushforward(DXS[0])


@over(EXACT, "outer")
@over(BACKENDS, "inner")
def test_products_can_be_differentiated_in_the_point_and_in_the_seed(outer, inner):
    def in_point(x):
        at = ad.linearize(np.sin, inner, x)
        return np.sum(at.pullback(np.ones(3))) + np.sum(at.value)

    close(ad.gradient(in_point, outer, X), np.cos(X) - np.sin(X), inner, order=2)
    at = ad.linearize(wave, inner, X, A)
    close(ad.gradient(lambda dx: np.sum(at.pushforward(dx)), outer, X), JACOBIAN.sum(0), inner)


def test_a_prepared_function_linearizes_anew_at_each_point():
    def f(x):
        return np.sum(ad.linearize(np.sin, ad.Autograd(), x).pullback(X))

    close(ad.prepare(ad.gradient, f, ad.Jax(), X)(2 * X), -X * np.sin(2 * X))


def test_a_product_may_be_compiled_by_another_framework():
    at = ad.linearize(wave, ad.Autograd(), X, A)
    np.testing.assert_allclose(jax.jit(jax.vmap(at.pullback))(DYS), DYS @ JACOBIAN, rtol=1e-5, atol=1e-6)


def cube_root(p):
    low, high = 0 * p, 1 + p
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if middle**3 < p else (low, middle)
    return low


@over([ad.Autograd(), ad.Autograd(mode="reverse")])
def test_a_hidden_dependence_and_an_infinite_slope_are_told(backend):
    with pytest.warns(ad.AccuracyWarning, match="branch at"):
        ad.linearize(cube_root, backend, 8.0)
    with pytest.warns(ad.AccuracyWarning, match="branch at"):
        ad.pushforward(cube_root, backend, 8.0, [0.0, 1.0], batched=True)
    with pytest.warns(ad.AccuracyWarning, match="branch at"):
        ad.pullback(cube_root, backend, 8.0, [0.0, 1.0], batched=True)
    with pytest.warns(ad.AccuracyWarning, match="not finite"):
        ad.linearize(lambda x: np.sqrt(x), backend, np.zeros(2))


def test_a_branch_that_hides_nothing_is_no_cause_for_a_warning():
    def f(x):
        return cubic(x) if x[0] > 0 else 0.0

    gradient = 3 * X**2 + [X[1], X[0], 0]
    close(ad.linearize(f, "autograd", X).pullback(1.0), gradient)
    close(ad.pushforward(f, "autograd", X, DXS, batched=True), DXS @ gradient)
    close(ad.hvp(f, "autograd", X, DXS, batched=True), DXS @ HESSIAN)
    close(hessian_operator(f, "autograd", X) @ DXS.T, HESSIAN @ DXS.T)


def test_auto_turns_to_differences_for_a_hidden_dependence():
    with pytest.warns(ad.AccuracyWarning, match="takes finite differences"):
        at = ad.linearize(cube_root, ad.Auto(), 8.0)
    close(at.pullback(1.0), 1 / 12, ad.FiniteDiff())


def test_bad_input_gets_the_errors_of_the_operators():
    at = ad.linearize(wave, "autograd", X, A)
    with pytest.raises(ad.TangentMismatchError, match=r"shape \(6, 3\) where \(3,\)") as caught:
        at.pushforward(DXS)
    assert "wave" in caught.value.function and caught.value.backend == ad.Autograd()
    with pytest.raises(ad.TangentMismatchError, match=r"shape \(2,\) where \(2, 2\)"):
        at.pullback(DYS[0], batched=True)
    with pytest.raises(ad.TangentMismatchError, match="no leading axis"):
        ad.pushforward(np.sin, "autograd", 1.0, 1.0, batched=True)
    with pytest.raises(ad.TangentMismatchError, match=r"shape \(3,\) where \(2,\)"):
        ad.pushforward(sum, "autograd", (1.0, 2.0), (np.ones(2), np.ones(3)), batched=True)
    with pytest.raises(ad.UnsupportedInputError, match="takes no seed"):
        ad.prepare(ad.gradient, cubic, "autograd", batched=True)
    with pytest.raises(ad.UntraceableError):
        ad.linearize(opaque, "autograd", X)
