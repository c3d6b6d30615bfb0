import ctypes
import ctypes.util
import tracemalloc

import autograd
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
import scipy.sparse.linalg
import torch

import anydiff as ad
import steady_state as example
from support import BACKENDS, EXACT, IN_EACH_MODE, call, close, opaque, over

X = np.array([0.5, 2.0])

# From the closed form at 40 digits.
TABLE = np.zeros((7, 9))
TABLE[1:6, :5] = [
    [0, 0, 0, 3.00480192, -0.003206403755076],
    [0, -1.004409735573, 0, 3.00780972973, -0.003209613368445],
    [3.29607464482, 0.4772920969344, -9.943911938015, 0, 0],
    [96.7792641865, 476.8148048374, -475.8616520426, 0, 0],
    [5.483286015435, 11.25330668626, -11.23081132619, 0, 0],
]


@over(BACKENDS)
@pytest.mark.parametrize("way", ["plain", "differences", "implicit"])
def test_the_steady_state_has_the_jacobian_of_its_closed_form(backend, way):
    tolerance = 1e-10 if backend.exact and way != "differences" else 1e-6
    result = ad.jacobian(example.WAYS[way], backend, example.PARAMETERS, example.Model())
    np.testing.assert_allclose(result, TABLE, rtol=tolerance, atol=tolerance)


def test_the_main_job_runs_on_the_backend_that_is_asked_for(capsys):
    errors = example.main(["--backend", "torch"])
    assert "476.81" in capsys.readouterr().out
    assert list(errors) == [ad.Torch()] and max(errors[ad.Torch()]) < 1e-6


@over(EXACT)
def test_scipy_without_a_rule_is_refused_in_a_few_lines_that_name_the_call(backend, prepared):
    def solve(p):
        return scipy.optimize.nnls(np.eye(2), p)[0]

    with pytest.raises(ad.UntraceableError, match="DifferentiateWith") as caught:
        call(prepared, ad.jacobian, solve, backend, X)
    assert f"test_implicit.py:{solve.__code__.co_firstlineno + 1}" in str(caught.value)
    assert len(str(caught.value).splitlines()) <= 12


@over(EXACT)
def test_ctypes_without_a_rule_is_refused_likewise(backend):
    cosine = ctypes.CDLL(ctypes.util.find_library("m")).cos
    cosine.argtypes, cosine.restype = [ctypes.c_double], ctypes.c_double

    def f(x):
        return x + cosine(x)

    with pytest.raises(ad.UntraceableError, match=f"test_implicit.py:{f.__code__.co_firstlineno + 1}"):
        ad.derivative(f, backend, 1.0)


def cube_root(calls=None, **options):
    def solver(p):
        if calls is not None:
            calls.append(1)
        return np.cbrt(opaque(p))

    return ad.implicit(solver, lambda y, p: y**3 - p, **options)


@over(IN_EACH_MODE)
def test_a_root_has_first_and_second_derivatives(backend, prepared):
    root = cube_root()
    close(call(prepared, ad.jacobian, root, backend, X), np.diag(X ** (-2 / 3) / 3))
    close(call(prepared, ad.hessian, lambda p: root(p).sum(), backend, X), np.diag(-2 / 9 * X ** (-5 / 3)))


@over(EXACT)
@over(BACKENDS, "inner")
def test_the_residual_may_have_a_backend_of_its_own(backend, inner):
    root = cube_root(backend=inner)
    close(ad.hessian(lambda p: root(p).sum(), backend, X), np.diag(-2 / 9 * X ** (-5 / 3)), inner, order=2)


@over([*EXACT, *IN_EACH_MODE])
def test_a_whole_jacobian_takes_one_solve(backend):
    calls = []
    x = np.linspace(1, 2, 6)
    ad.jacobian(cube_root(calls), backend, x)
    assert len(calls) == 1
    jacobian = ad.prepare(ad.jacobian, cube_root(calls), backend, x)
    calls.clear()
    close(jacobian(x + 1), np.diag((x + 1) ** (-2 / 3) / 3))
    assert len(calls) == 1


@over(IN_EACH_MODE)
def test_a_fixed_point_over_trees_with_a_traced_argument(backend):
    def update(y, p, rate):
        return {"u": p["a"] + rate * y["v"], "v": y["u"].sum() / 4}

    def solver(p, rate):
        y = {"u": np.zeros(2), "v": 0.0}
        for _ in range(60):
            y = update(y, p, rate)
        return y

    def residual(y, p, rate):
        new = update(y, p, rate)
        return new["v"] - y["v"], new["u"] - y["u"]

    # v = sum(a) / (4 - 2 rate)
    da, drate = ad.gradient(
        lambda x: ad.implicit(solver, residual)({"a": x[0]}, x[1])["v"], backend, (X, 0.5)
    )
    close(da, [1 / 3, 1 / 3])
    close(drate, 2 * 2.5 / 9)


@over(IN_EACH_MODE)
def test_a_complex_root(backend):
    root, z, dz = ad.implicit(np.sqrt, lambda y, p: y * y - p), 3 + 4j, 1 - 2j
    close(ad.pushforward(root, backend, z, dz), dz / (4 + 2j))
    close(ad.pullback(root, backend, z, dz), dz / (4 - 2j))


def test_a_root_works_under_the_frameworks_own_transformations():
    root, expected = cube_root(output_like=lambda p: p), X ** (-2 / 3) / 3
    np.testing.assert_allclose(jax.jit(jax.vmap(jax.grad(root)))(jnp.array(X)), expected, rtol=1e-5)
    close(torch.func.vmap(torch.func.grad(root))(torch.tensor(X)), expected)
    close(autograd.elementwise_grad(root)(X), expected)


@over(EXACT)
def test_a_gradient_through_100_000_unknowns_forms_no_matrix(backend):
    def coupled(y):
        xp = ad.namespace(y)
        return 4 * y - xp.roll(y, 1) - 2 * xp.roll(y, -1)

    size = 100_000
    phase = np.exp(2j * np.pi * np.arange(size) / size)
    symbol = 4 - 1 / phase - 2 * phase
    root = ad.implicit(lambda p: np.fft.ifft(np.fft.fft(p) / symbol).real, lambda y, p: coupled(y) - p)
    p, weights = np.random.default_rng(0).normal(size=(2, size))
    tracemalloc.start()
    result = ad.gradient(lambda p, w: (w * root(p)).sum(), backend, p, weights)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(result, np.fft.ifft(np.fft.fft(weights) / symbol.conj()).real, atol=1e-9)
    assert peak < 500 * p.nbytes


@over(IN_EACH_MODE)
def test_a_point_that_is_no_root_and_a_singular_system_are_errors(backend, prepared):
    for scale in (1.0, 1e-12):
        with pytest.raises(ad.ImplicitSolveError, match="not a root"):
            call(
                prepared,
                ad.jacobian,
                ad.implicit(lambda p: p, lambda y, p, s=scale: s * (y**3 - p)),
                backend,
                X,
            )
    redundant = ad.implicit(
        lambda p: p * np.ones(2) / 2, lambda y, p: [y[0] + y[1] - p, 3 * (y[0] + y[1] - p)]
    )
    with pytest.raises(ad.ImplicitSolveError, match="singular"):
        call(prepared, ad.derivative, redundant, backend, 1.0)
    with pytest.raises(ad.UnsupportedOutputError, match="1 equations for the 2 unknowns"):
        call(prepared, ad.jacobian, ad.implicit(lambda p: p, lambda y, p: y[0] - p[0]), backend, X)


@over(EXACT)
def test_a_residual_that_closes_over_a_traced_value_is_an_error(backend):
    def f(x):
        return ad.implicit(lambda p: 2.0 * p, lambda y, p: y - x * p)(x)

    with pytest.raises(ad.UntraceableError):
        ad.gradient(f, backend, 2.0)


@over(EXACT)
def test_float32_roots_pass_and_a_small_unknown_cannot_hide_behind_a_large_one(backend):
    x = np.array([1.3, 2.1], "float32")
    root = ad.implicit(lambda p: scipy.optimize.brentq(lambda y: y**3 - p, 0, 1e3), lambda y, p: y**3 - p)
    assert ad.second_derivative(root, backend, x[0]) == pytest.approx(-2 / 9 * 1.3 ** (-5 / 3), rel=1e-4)
    wrong = ad.implicit(
        lambda p: np.array([1e6 * p[0], 1]), lambda y, p: [y[0] - 1e6 * p[0], y[1] ** 2 - p[1]]
    )
    with pytest.raises(ad.ImplicitSolveError, match="not a root"):
        ad.jacobian(wrong, backend, x.astype(float))


def ring(y, p):
    """Each unknown is tied to its neighbours, and by `p[0]` to the one opposite. The last equation fixes their sum."""
    ties = 3 * y - np.roll(y, 1) - 0.5 * np.roll(y, -1) + p[0] * np.roll(y, len(y) // 2)
    return np.append(ties[:-1], y.sum()) - p


def ring_matrix(p):
    return np.stack([ring(unit, p) + p for unit in np.eye(len(p))], 1)


def ring_root(p):
    return np.linalg.solve(ring_matrix(p), p)


def ring_gradient(p):
    """Of the root's second entry."""
    adjoint = np.linalg.solve(ring_matrix(p).T, np.eye(len(p))[1])
    return adjoint - np.eye(len(p))[0] * (adjoint[:-1] @ np.roll(ring_root(p), len(p) // 2)[:-1])


@over(EXACT[1:])  # JAX would compile each operation of the residual for each size of batch.
def test_a_sparse_system_may_have_a_full_row_and_gain_entries(backend):
    root, p = ad.implicit(ring_root, ring), np.sin(np.arange(300.0))
    gradient = ad.prepare(ad.gradient, lambda p: root(p)[1], backend, p)
    for point in (p, p + 0.4):  # At first p[0] is zero.
        close(gradient(point), ring_gradient(point))


def test_a_large_singular_system_is_an_error():
    periodic = ad.implicit(np.zeros_like, lambda y, p: p * (2 * y - np.roll(y, 1) - np.roll(y, -1)))
    with pytest.raises(ad.ImplicitSolveError, match="singular"):
        ad.pushforward(periodic, ad.Autograd(), np.linspace(1, 2, 3000), np.ones(3000))


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_a_linear_solver_of_the_users_gets_a_sparse_matrix(mode):
    given, p = [], np.cos(np.arange(8.0))

    def solve(matrix, b):
        given.append(scipy.sparse.issparse(matrix))
        return scipy.sparse.linalg.gmres(matrix, b, rtol=1e-14)

    root = ad.implicit(ring_root, ring, linear_solver=solve)
    close(ad.gradient(lambda p: root(p)[1], ad.Autograd(mode=mode), p), ring_gradient(p))
    assert given and all(given)
    with pytest.raises(ad.ImplicitSolveError, match="linear solver"):
        ad.jacobian(
            ad.implicit(ring_root, ring, linear_solver=lambda matrix, b: b), ad.Autograd(mode=mode), p
        )
    with pytest.raises(ad.UnsupportedInputError, match="linear solver"):
        ad.implicit(ring_root, ring, linear_solver="lu")


def test_a_large_dense_system_is_solved_by_its_products():
    size, given = 2500, []

    def solve(operator, b):
        given.append(operator)
        return scipy.sparse.linalg.cg(operator, b, rtol=1e-13)

    for options in ({}, {"linear_solver": solve}):
        root = ad.implicit(lambda p: p - p.mean() / 2, lambda y, p: y + y.mean() - p, **options)
        found = ad.gradient(lambda p, root=root: root(p)[0], ad.Autograd(), np.linspace(1, 2, size))
        close(found, np.eye(1, size)[0] - 0.5 / size)
    assert isinstance(given[0], scipy.sparse.linalg.LinearOperator)
