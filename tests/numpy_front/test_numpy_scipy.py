"""SciPy's sparse matrices, splines, filters and trees, with traced values in them."""

import functools
import inspect
import re
import tracemalloc

import numpy as np
import pytest
import scipy.linalg
import scipy_cases
from scipy import integrate, interpolate, ndimage, signal, sparse
from scipy.sparse import linalg
from scipy_cases import CASES, CONSTANT, KNOTS, POINTS, V, X, regular
from table_entries import IN_PROGRAMS

import anydiff as ad
import topology
from support import EXACT, IN_EACH_MODE, call, close, over

pytestmark = pytest.mark.filterwarnings(
    "ignore::scipy.sparse.SparseEfficiencyWarning", "ignore:the matrix subclass"
)
DIRECTION = np.cos(np.arange(12.0))


@functools.cache
def reference(name):
    """SciPy's value, and central differences along `DIRECTION`."""
    f = CASES[name]
    return f(X), (f(X + 1e-6 * DIRECTION) - f(X - 1e-6 * DIRECTION)) / 2e-6


def test_every_entry_is_in_a_case():
    words = set(re.findall(r"\w+", inspect.getsource(scipy_cases)))
    names = [re.sub(r"\.__\w+", "", name).rpartition(".")[2] for name in IN_PROGRAMS]
    assert [name for name in names if name not in words and not re.match("..._(array|matrix)", name)] == []


@pytest.mark.parametrize("name", CASES)
def test_a_case_has_scipys_value_and_its_slope(name):
    y, dy = ad.value_and_pushforward(ad.from_numpy(CASES[name]), ad.Autograd(), X, DIRECTION)
    np.testing.assert_allclose(y, reference(name)[0], rtol=1e-10, atol=1e-12)
    np.testing.assert_allclose(dy, reference(name)[1], rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "backend"),
    [
        *[(name, EXACT[1]) for name in (*scipy_cases.SPARSE, "banded", "recursive_filters", "neighbours")],
        *[(name, ad.Jax()) for name in ("complex_solves", "iterative_solvers", "lil", "recursive_filters")],
    ],
    ids=str,
)
def test_a_case_has_the_transposed_slope_when_prepared(name, backend):
    slope = reference(name)[1]
    dy = np.sin(np.arange(1.0, slope.size + 1))
    assert call(True, ad.pullback, CASES[name], backend, X, dy) @ DIRECTION == pytest.approx(
        dy @ slope, rel=1e-6
    )


def temperatures(k):
    return linalg.spsolve(sparse.diags([k[1:] + k[:-1], -k[1:-1], -k[1:-1]], [0, 1, -1]), np.ones(len(k) - 1))


def banded_temperatures(k):
    return scipy.linalg.solve_banded((1, 1), np.stack([-k[:-1], k[1:] + k[:-1], -k[1:]]), np.ones(len(k) - 1))


def conductances(size):
    """A point, and the gradient of the sum of the temperatures there."""
    k = np.random.default_rng(0).uniform(1, 2, size + 1)
    return k, -(np.diff(np.r_[0, temperatures(k), 0]) ** 2)


def imbalance(u, k):
    return -np.diff(k * np.diff(np.r_[0, u, 0])) - 1


@pytest.mark.parametrize("solve", [temperatures, banded_temperatures, ad.implicit(temperatures, imbalance)])
def test_a_large_tridiagonal_solve_forms_no_matrix(solve):
    k, expected = conductances(20_000)
    tracemalloc.start()
    found = ad.gradient(lambda k: solve(k).sum(), ad.Autograd(), k)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(found, expected, atol=1e-7 * abs(expected).max())
    assert peak < 400 * k.nbytes


@over(IN_EACH_MODE)
def test_a_solve_has_the_hessian_of_its_closed_form(backend):
    # The sum is -sum(q**2 / k) at its best, for fluxes q = c - i. Eliminating c gives this.
    k, i = np.array([1.0, 1.3, 1.9, 1.2]), np.arange(4.0)
    q = np.sum(i / k) / np.sum(1 / k) - i
    expected = 2 * np.diag(q**2 / k**3) - 2 * np.outer(q / k**2, q / k**2) / np.sum(1 / k)
    close(call(True, ad.hessian, lambda k: temperatures(k).sum(), backend, k), expected)


@over(EXACT)
def test_a_pullback_takes_the_factors_of_the_solve_and_never_older_ones(backend, monkeypatch):
    factorized, splu = [], linalg.splu
    monkeypatch.setattr(linalg, "splu", lambda *args, **kwargs: factorized.append(1) or splu(*args, **kwargs))
    k, expected = conductances(5)
    gradient = ad.prepare(
        ad.gradient, lambda k: temperatures(k).sum() + temperatures(2 * k).sum(), backend, k
    )
    for scale in (3.0, 5.0):
        factorized.clear()
        close(gradient(scale * k), 1.5 * expected / scale**2)
        assert len(factorized) == 2


@over(EXACT)
def test_compliance_has_the_adjoint_gradient(backend):
    beam, x = topology.Beam(6, 3), np.linspace(0.3, 0.9, 18)
    u = beam.displacements(x)[beam.element_dofs]
    expected = -3 * x**2 * (1 - beam.VOID) * np.sum(u @ beam.element * u, 1)
    np.testing.assert_allclose(call(True, ad.gradient, beam.compliance, backend, x), expected, rtol=1e-9)


def test_the_topology_example_stiffens_its_beam(tmp_path, capsys):
    density, history = topology.main(tmp_path / "beam.png", width=20, height=8, steps=12)
    assert history[-1] < history[0] / 2 and density.mean() == pytest.approx(0.4)
    assert (tmp_path / "beam.png").read_bytes().startswith(b"\x89PNG") and "#" in capsys.readouterr().out


def test_an_entry_that_is_zero_keeps_its_derivative():
    def f(x):
        a = sparse.lil_array((2, 2))
        a[0, 1] = x[0]
        b = (
            sparse.csr_array(np.diag(x))
            + sparse.diags_array(x)
            - sparse.coo_array(([x[1]], ([1], [0])), (2, 2))
        )
        b.eliminate_zeros()
        return (a + b) @ np.array([1.0, 10.0])

    close(ad.jacobian(f, ad.Autograd(), np.zeros(2)), [[12, 0], [0, 19]])


@over(EXACT[1:])
def test_a_matrix_that_outlives_the_call_holds_plain_values(backend):
    kept, stored = CONSTANT.copy(), {}

    def f(x):
        kept.data[:] = x[:8]
        filled = stored["filled"] = sparse.lil_array((4, 4))
        filled[0, 3] = x[0] ** 2
        stored["sum"] = kept + filled
        return stored["sum"].sum()

    close(call(True, ad.gradient, f, backend, X), np.r_[1 + 2 * X[0], np.ones(7), np.zeros(4)])
    close(kept.data, X[:8])
    assert stored["filled"].toarray()[0, 3] == X[0] ** 2 and type(stored["sum"].data) is np.ndarray


def test_a_prepared_call_notices_that_a_constant_matrix_has_changed():
    matrix = CONSTANT.copy()
    gradient = ad.prepare(ad.gradient, lambda x: linalg.spsolve(matrix, x).sum(), ad.Jax(), V)
    matrix.data *= 2
    close(gradient(V), np.linalg.solve(matrix.toarray().T, np.ones(4)))


def test_an_iterative_solver_gives_its_own_result_and_the_exact_derivative():
    size = 30
    laplacian, b = sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], (size, size)), np.cos(np.arange(size))

    def f(shift):
        return linalg.cg(laplacian + shift * sparse.eye(size), b, rtol=1e-2)[0]

    inverse = np.linalg.inv(laplacian.toarray() + np.eye(size) / 2)
    y, dy = ad.value_and_derivative(f, ad.Autograd(), 0.5)
    assert abs(y - inverse @ b).max() > 1e-4
    close(y, f(0.5))
    np.testing.assert_allclose(dy, -inverse @ inverse @ b, atol=1e-10)


def test_a_failed_solve_has_no_derivative():
    def singular(x):
        return sparse.csc_array(np.outer([1.0, 2.0], [1.0, 1.0]) * x[0])

    for f, error, text in [
        (lambda x: linalg.spsolve(singular(x), x[:2]), ad.ImplicitSolveError, "singular"),
        (lambda x: linalg.splu(singular(x)).solve(x[:2]), RuntimeError, "singular"),
        (lambda x: linalg.gmres(regular(x), V, restart=1, maxiter=1)[0], ad.ImplicitSolveError, "converge"),
        (lambda x: regular(x) @ x, ValueError, "mismatch"),
        (lambda x: interpolate.CubicSpline(x, x)(0.5), ValueError, "increasing"),
        (lambda x: interpolate.interp1d(KNOTS, x[:6])(-x[0]), ValueError, "below"),
    ]:
        with pytest.raises(error, match=text):
            ad.jacobian(f, ad.Autograd(), X)


@over(EXACT)
def test_a_spline_is_linear_in_its_values_and_smooth_in_its_points(backend):
    units, z = interpolate.CubicSpline(KNOTS, np.eye(6)), POINTS[0]
    close(call(True, ad.jacobian, lambda v: interpolate.CubicSpline(KNOTS, v)(z), backend, X[:6]), units(z))
    # It is exact for a cubic.
    curve = ad.prepare(
        ad.second_derivative, lambda t: interpolate.CubicSpline(KNOTS, t * KNOTS**3)(t), backend, 0.5
    )
    close(curve(2.2), 12 * 2.2**2)


@over(EXACT)
def test_a_recursive_filter_has_second_derivatives(backend):
    n, impulse = np.arange(6), np.eye(6)[0]
    found = call(
        True, ad.second_derivative, lambda r: signal.lfilter([1.0], [1.0, -r], impulse), backend, 0.7
    )
    close(found, n * (n - 1) * 0.7 ** (n - 2.0))


class Quantity(np.ndarray):
    def __new__(cls, values):
        return np.asarray(values).view(cls)


@pytest.mark.parametrize(
    ("f", "size", "fitting", "unfitting"),
    [
        (lambda x: Quantity(x).sum(), 2, "subclass of ndarray", "compiled code"),
        (lambda x: x.view(Quantity).sum(), 2, "subclass of ndarray", "compiled code"),
        (lambda x: integrate.tanhsinh(np.exp, 0, x[0]).integral, 2, "`quad`", "root"),
        (lambda x: ndimage.shift(x, 0.3).sum(), 5, "FiniteDiff", "custom_rule"),
        (lambda x: ndimage.shift(x, 0.3).sum(), 2400, "custom_rule", "FiniteDiff"),
        (lambda x: linalg.splu(regular(x)).U.diagonal().sum(), 12, "SuperLU.U", "compiled code"),
    ],
)
def test_a_refusal_has_advice_that_fits(f, size, fitting, unfitting):
    with pytest.raises(ad.UntraceableError) as caught:
        ad.gradient(f, ad.Autograd(), np.linspace(0.2, 0.9, size))
    cause, _quoted, *advice = str(caught.value).splitlines()
    text = " ".join([cause, *advice])
    assert fitting in text and unfitting not in text


def test_vectorize_takes_an_empty_array():
    close(
        ad.gradient(lambda x: np.vectorize(np.sin, [float])(x[:0]).sum() + x[1], ad.Autograd(), V),
        np.eye(4)[1],
    )
    with pytest.raises(ValueError, match="size 0"):
        ad.gradient(lambda x: np.vectorize(np.sin)(x[:0]).sum(), ad.Autograd(), V)


@over(EXACT[1:])
def test_complex_numbers_can_be_close(backend):
    close(ad.gradient(lambda x: x @ np.isclose(x * 1j, V[0] * 1j), backend, V), np.eye(4)[0])


def test_a_real_root_has_no_imaginary_part():
    def root(c):
        roots = np.roots([1, 0.3, 1.1, -c])
        return roots[roots.imag == 0].real.sum()

    assert ad.derivative(root, ad.Autograd(), 2.4) == pytest.approx(1 / 4.7)  # The root is 1.


def test_setattr_runs_a_setter_on_traced_values():
    class Model:
        weights = property(
            lambda self: self.held, lambda self, value: setattr(self, "held", np.asarray(value))
        )

    def f(x):
        setattr(model := Model(), "weights", [x, x**2])  # noqa: B010
        return model.weights

    close(ad.derivative(f, ad.Autograd(), 3.0), [1, 6])


def test_a_comparison_sees_the_values_that_were_written_into_a_matrix():
    def f(x):
        matrix = sparse.csr_array(np.eye(3))
        matrix.data[:] = x
        return (matrix > 0).sum() * x[0]

    value, gradient = ad.value_and_gradient(f, ad.Autograd(), np.array([1.0, 2.0, -1.0]))
    assert value == 2 and gradient.tolist() == [2, 0, 0]
