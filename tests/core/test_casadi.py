"""What is particular to the CasADi backend. `test_installed.py` runs its conformance suite, and each pair of hosts."""

import concurrent.futures
import gc
import pickle

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import anydiff as ad
from anydiff.extend import Workload

COMPILED = ad.CasADi(compile=True)
in_each_mode = pytest.mark.parametrize(
    "backend", [ad.CasADi(m, True) for m in ("forward", "reverse")], ids=str
)
X = np.array([-1.0, 2.0])


def call(prepared, op, f, backend, *args):
    return ad.prepare(op, f, backend)(*args) if prepared else op(f, backend, *args)


def differences(f, x, h=1e-5):
    return np.stack([(f(x + step) - f(x - step)) / (2 * h) for step in h * np.eye(len(x))], -1)


def cubes(x):
    return np.sum(x**3)


@in_each_mode
def test_nan_in_the_operand_not_taken_reaches_no_derivative(backend):
    def f(x):
        xp = ad.namespace(x)
        root = xp.sqrt(xp.where(x > 0, x, 0.625) - 1)
        return xp.sum(xp.where(x > 0, root * x + root, x**3))

    # (x + 1) sqrt(x - 1) at 2, and the cube at -1.
    value, gradient, hessian = ad.prepare(ad.value_gradient_and_hessian, f, backend)(X)
    assert_allclose([value, *gradient, *hessian.ravel()], [2, 3, 2.5, -6, 0, 0, 0.25])


@in_each_mode
def test_stop_gradient_holds_at_both_orders(backend, prepared):
    def f(x):
        return np.sum(x**2 * ad.stop_gradient(x**2))

    _, gradient, hessian = call(prepared, ad.value_gradient_and_hessian, f, backend, X)
    assert_allclose(gradient, 2 * X**3)
    assert_allclose(hessian, np.diag(2 * X**2))


@pytest.mark.parametrize("scale", [1, 2])
def test_a_nested_operator_tells_its_input_from_what_it_closes_over(scale, prepared):
    def f(x):
        return np.sum(ad.gradient(lambda y: np.sum(x * y**3), ad.CasADi(), x if scale == 1 else scale * x))

    assert_allclose(call(prepared, ad.hessian, f, COMPILED, X), np.diag(18 * scale**2 * X))


@in_each_mode
@pytest.mark.parametrize("power", [0.5, 1.0, 2.0])
def test_a_power_has_its_derivatives_at_a_base_of_zero(backend, power):
    slope = ad.prepare(ad.gradient, lambda x: np.sum(np.maximum(X * x[0], 0) ** x[1]), backend)
    assert_allclose(slope(np.array([1, power])), [power * 2**power, np.log(2) * 2**power])
    monomials = ad.prepare(ad.gradient, lambda x, n: np.sum(x**n), backend)
    assert_array_equal(monomials(np.zeros(3), np.arange(3.0)), [0, 1, 0])


EXPRESSIONS = [
    "x != x[:], x == x[:], np.isnan(x), np.isfinite(x)",
    "np.maximum(x, 0.5), np.minimum(x[::-1], x), np.sign(x), abs(x)",
    "x / np.zeros(6), x[:4] % 1.5, x[:4] % -1.5, x[:4] // 0.75, np.round(x), x[:4].astype(int)",
    "n & 5, n | n[::-1], n ^ -3, ~n, n << 2, n >> 1, n // 2, n.astype(np.uint8) * np.uint8(100), (n > 0) + (n > 1)",
    "x[n % 4], np.argsort(x[:4]), np.cumsum(x[:4].reshape(2, 2), 0), x[:4].reshape(2, 2).sum(1)",
]


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_compiled_values_are_numpys(expression):
    f = eval(f"lambda p, x, n: (p, ({expression}))")
    x, n = np.array([-2.5, 0, 0.5, 3, np.nan, -np.inf]), np.array([-7, 0, 2, 13])
    with np.errstate(all="ignore"):
        found = ad.prepare(ad.gradient, f, COMPILED, has_aux=True)(1.0, x, n)[1]
        for a, expected in zip(found, f(1.0, x, n)[1], strict=True):
            assert_array_equal(a, expected, strict=True)


MATRIX = np.array([[0.0, 2, 1], [1, 0, 3], [4, 1, 0]])
LINEAR_ALGEBRA = {
    "solve with a zero pivot": lambda x: np.linalg.solve(
        MATRIX * x[1] + np.eye(3, k=1) * x[0], MATRIX[0] + x[0]
    ),
    "solve for two": lambda x: np.linalg.solve(
        MATRIX[:2, :2] + np.eye(2, k=1) * x[0], np.outer(x, x)
    ).ravel(),
    "eigh": lambda x: (np.linalg.eigh(MATRIX + np.diag([x[0], x[1], x[0] * x[1]]))[1] ** 2)[0],
    "svd": lambda x: (
        np.linalg.pinv(MATRIX[:2] + x[:, None] ** 2)[0] + np.linalg.pinv(MATRIX[:, :2] * x + 1)[:, 0]
    ),
    "special": lambda x: scipy.special.gammaln(x * x + 1) * scipy.special.erf(x[::-1]),
}


@in_each_mode
@pytest.mark.parametrize("name", LINEAR_ALGEBRA)
def test_functions_beyond_the_scalars_agree_with_differences(backend, name, prepared):
    def f(x):
        y = LINEAR_ALGEBRA[name](x)
        return y @ np.cos(np.arange(len(y)))

    value, gradient, hessian = call(prepared, ad.value_gradient_and_hessian, f, backend, X)
    assert_allclose(value, f(X))
    assert_allclose(gradient, differences(f, X), 1e-6)
    assert_allclose(hessian, differences(lambda x: differences(f, x, 1e-4), X, 1e-4), 1e-4, 1e-6)


def test_a_loop_is_traced_once_however_it_nests():
    framework, bodies = COMPILED.load_framework(), []

    def inner(carried, scanned, fixed):
        bodies.append("inner")
        return [carried[0] * fixed[0]], []

    def outer(carried, scanned, fixed):
        bodies.append("outer")
        xp, (index, is_kept) = ad.namespace(fixed[0]), scanned
        (product,), _ = framework.scan(inner, carried, [], [xp.take(fixed[0], index, axis=0)], 2)
        return [xp.where(is_kept, product, carried[0])], [product * fixed[1]]

    def f(x):
        scanned = [framework.adopt(np.array(a)) for a in ([0, -1, 1], [True, False, True])]
        (last,), (products,) = framework.scan(outer, [framework.adopt(np.array(1.0))], scanned, [x, 0.5], 3)
        return last + products[0]  # (a b)² + a² / 2

    x = framework.adopt(X)
    assert_allclose(
        ad.prepare(ad.hessian, f, ad.CasADi(compile=True, check_cuts=False))(x), [[9, -8], [-8, 2]]
    )
    assert bodies == ["outer", "inner"]


def test_a_quotient_by_a_zero_in_a_loops_data_keeps_its_sign():
    times = np.array([1.0, 0, 2, 4] * 5)

    def f(p):
        total = 0.0
        for time in times:
            total += p * np.exp(-ad.stop_gradient(p) / time)
        return total

    with np.errstate(divide="ignore"):
        assert_allclose(ad.prepare(ad.gradient, f, ad.CasADi())(1.0), np.sum(np.exp(-1 / times)))


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_each_output_of_a_wrapped_function_gets_its_own_pass(mode, prepared):
    g = ad.DifferentiateWith(lambda x: (x**2, x**3), ad.CasADi())
    found = call(prepared, ad.jacobian, lambda x: [2 * y for y in g(x)], ad.CasADi(mode), X)
    assert_allclose(found, [np.diag(4 * X), np.diag(6 * X**2)])


def test_a_wrapped_function_runs_once_and_its_unused_output_gets_no_cotangent():
    runs = []

    def both(x):
        runs.append(x)
        return x**3, np.sqrt(x - 2)

    g = ad.DifferentiateWith(both, ad.CasADi(check_cuts=False))
    assert ad.gradient(lambda x: g(x)[0], ad.CasADi(check_cuts=False), 2.0) == 12
    assert len(runs) == 1


@pytest.mark.parametrize("where", ["value", "rule"])
def test_an_exception_beneath_casadi_comes_back_as_itself(where, capfd):
    error = KeyError("out of range")

    def check(x, here):
        if x > 5 and here == where:
            raise error

    g = ad.custom_rule(lambda x: check(x, "value") or x * x)
    g.def_pullback(lambda x, y, dy: check(x, "rule") or 2 * x * dy)
    slope = ad.prepare(ad.gradient, lambda x: g(x) ** 2, COMPILED, 1.0)
    gc.collect()  # CasADi itself does not keep a callback alive.
    with pytest.raises(KeyError) as caught:
        slope(6.0)
    assert caught.value is error and capfd.readouterr() == ("", "")
    assert slope(2.0) == 32


def test_threads_share_a_prepared_operator_even_while_it_calls_back():
    g = ad.DifferentiateWith(np.sin, ad.CasADi())
    slope = ad.prepare(ad.gradient, lambda x: np.sum(x * g(x)), COMPILED, X)
    points = [X + k for k in range(40)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert_allclose(list(pool.map(slope, points)), [np.sin(x) + x * np.cos(x) for x in points])


def test_it_pickles_and_its_results_share_no_memory():
    slope = pickle.loads(pickle.dumps(ad.prepare(ad.gradient, cubes, ad.backend("CasADi"), X)))
    first, second = slope(X), slope(2 * X)
    assert_array_equal([first, second], [3 * X**2, 12 * X**2])


@pytest.mark.parametrize("has_aux", [False, True])
def test_sparse_gets_the_structure_with_both_operands_and_no_steps(has_aux):
    def f(x, weights):
        y = np.where(x[:-1] > 0, x[:-1] ** 2, x[1:]) + np.floor(x[0]) + ad.stop_gradient(x[-1]) + weights @ x
        return (y, x[0]) if has_aux else y

    x, weights = np.arange(1.5, 6), np.eye(4, 5)
    jacobian = ad.prepare(ad.jacobian, f, ad.Sparse(ad.CasADi()), x, weights, has_aux=has_aux)
    assert_array_equal(jacobian.pattern.toarray(), np.eye(4, 5) + np.eye(4, 5, 1))
    found = jacobian(-x, weights)
    assert_array_equal((found[0] if has_aux else found).toarray(), np.eye(4, 5) + np.eye(4, 5, 1))


def test_sparse_hessians_follow_a_branch_and_see_through_a_callback():
    def branching(x):
        return np.sum(x[1:] * x[:-1]) if x[0] > 0 else 0.0

    x = np.arange(1.0, 6)
    found = ad.hessian(branching, ad.Sparse(ad.CasADi()), x)
    assert found.nnz == 8 and (found.toarray() == np.eye(5, k=1) + np.eye(5, k=-1)).all()
    found = ad.hessian(lambda x: np.sum(scipy.special.gammaln(x)), ad.Sparse(ad.CasADi()), x)
    assert found.nnz == 5 and np.allclose(found.diagonal(), scipy.special.polygamma(1, x))


def squared_often(x):
    a = np.ones((200, 200)) * x[0]
    return np.sum(a @ a)


@pytest.mark.parametrize(
    ("f", "x", "error"),
    [
        (lambda z: abs(z) ** 2, 1j, ad.UnsupportedInputError),
        (lambda x: np.sum(abs(np.fft.fft(x))), X, ad.UnsupportedOutputError),
        (squared_often, X, ad.TooLargeError),
    ],
)
def test_what_it_cannot_do_names_a_backend_that_can(f, x, error, prepared):
    with pytest.raises(error, match=r"Jax\(\)"):
        call(prepared, ad.gradient, f, ad.CasADi(), x)


def test_its_cost_grows_with_the_scalars_until_it_declines():
    small = Workload(10, 1000, 1000, 0, frozenset({"+"}), False)
    cost = ad.CasADi().cost
    assert cost(small).call < cost(small._replace(scalars=10**6)).call
    large_root = small._replace(callbacks=1, wrapped=10**5)
    assert cost(large_root).call > ad.Jax().cost(large_root).call
    assert "complex" in cost(small._replace(is_complex=True))
    assert "100,000,000" in cost(small._replace(scalars=10**8))
    assert "nextafter" in cost(small._replace(names=frozenset({"nextafter"})))
