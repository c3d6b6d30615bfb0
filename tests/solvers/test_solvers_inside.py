"""SciPy's solvers, called from the function that is differentiated."""

import ctypes
import subprocess
import sys
import types

import numpy as np
import pytest
from inside_cases import CASES, POINT, TIGHT
from scipy import integrate, interpolate, linalg, optimize

import anydiff as ad
from anydiff._solvers.derived import _operator
from support import EXACT, over

AUTOGRAD = ad.Autograd()
EACH_KIND = ["ivp_by_args", "quad_in_rate_and_limit", "systems", "active_bound"]
RATE = 1.0


def close(found, expected, tolerance=1e-7):
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def complex_step(g, p):
    return np.stack([np.imag(g(p + 1e-30j * step)) / 1e-30 for step in np.eye(len(p))], axis=-1)


def central(g, p, step=1e-5):
    return np.stack([(g(p + h) - g(p - h)) / (2 * h.sum()) for h in np.diag(step * p)], axis=-1)


def summed(f):
    return lambda p: np.sum(f(p))


@pytest.mark.parametrize("name", CASES)
def test_the_value_is_scipys_and_both_modes_give_the_closed_forms_derivative(name):
    f, closed_form = CASES[name]
    expected = complex_step(closed_form, POINT)
    value, product = ad.value_and_pushforward(f, AUTOGRAD, POINT, np.array([1.0, -2.0]))
    np.testing.assert_array_equal(value, f(POINT))
    close(product, expected @ [1, -2])
    close(ad.gradient(summed(f), AUTOGRAD, POINT), expected.reshape(-1, 2).sum(0))


@pytest.mark.parametrize("name", [*EACH_KIND, "terminal_event", "root_of_an_integral"])
def test_second_derivatives(name):
    f, closed_form = map(summed, CASES[name])
    close(ad.hessian(f, AUTOGRAD, POINT), central(lambda p: complex_step(closed_form, p), POINT), 1e-6)


@over(EXACT)
@pytest.mark.parametrize("name", [*EACH_KIND, "attribute_that_moves_on"])
def test_every_backend_hosts_them_prepared_and_not(backend, name):
    f, closed_form = CASES[name]
    close(ad.jacobian(f, backend, POINT), complex_step(closed_form, POINT))
    close(ad.prepare(ad.jacobian, f, backend, POINT)(1.1 * POINT), complex_step(closed_form, 1.1 * POINT))


@over(EXACT)
def test_a_cube_root_at_first_and_second_order(backend):
    def root(p):
        return optimize.brentq(lambda y: y**3 - p, 0, 4)

    close(ad.value_derivative_and_second_derivative(root, backend, 8.0), [2, 1 / 12, -1 / 144], 1e-10)


@pytest.mark.parametrize("method", ["RK23", "Radau", "BDF", "LSODA"])
def test_a_system_too_large_for_the_quick_integrator(method):
    laplacian = np.diag(np.ones(39), 1) + np.diag(np.ones(39), -1) - 2 * np.eye(40)
    start = np.sin(np.arange(40.0))

    def f(k):
        found = integrate.solve_ivp(
            lambda t, y: k * laplacian @ y, (0, 1), start, method, rtol=1e-6, atol=1e-9
        )
        return found.y[:, -1]

    close(ad.derivative(f, AUTOGRAD, 3.0), laplacian @ linalg.expm(3 * laplacian) @ start, 2e-5)


def test_robertsons_reactions():
    def slope(t, y, a, b, c):
        return [c * y[1] * y[2] - a * y[0], a * y[0] - c * y[1] * y[2] - b * y[1] ** 2, b * y[1] ** 2]

    def final(p, method="BDF", rtol=1e-6):
        found = integrate.solve_ivp(
            slope, (0, 40), [1, 0, 0], method, args=tuple(p), rtol=rtol, atol=rtol * 1e-5
        )
        return found.y[:, -1]

    p = np.array([0.04, 3e7, 1e4])
    expected = central(lambda p: final(p, "LSODA", 1e-12), p, 1e-4)
    np.testing.assert_allclose(ad.jacobian(final, AUTOGRAD, p), expected, rtol=1e-4)


@pytest.mark.parametrize("method", ["RK45", "BDF"])
def test_the_adjoint_for_many_parameters(method):
    size, times = 14, np.array([0, 0.4, 1.0])
    rng = np.random.default_rng(0)
    point, weights = rng.normal(size=(size + 1, size)) * 0.3, rng.normal(size=(size, 3))

    def f(x):
        options = {"rtol": 1e-7, "atol": 1e-9}
        return np.sum(
            weights * integrate.solve_ivp(lambda t, y: x[1:] @ y, (0, 1), x[0], method, times, **options).y
        )

    direction = rng.normal(size=point.shape)
    x = point + 1e-30j * direction
    expected = (
        sum(w @ linalg.expm(t * x[1:]) @ x[0] for w, t in zip(weights.T, times, strict=True)).imag / 1e-30
    )
    close(np.vdot(ad.gradient(f, AUTOGRAD, point), direction), expected, 1e-5)
    close(ad.pushforward(f, AUTOGRAD, point, direction), expected, 1e-5)


def test_many_unknowns():
    p = np.linspace(1, 2, 600)
    close(
        ad.gradient(lambda p: optimize.newton(lambda y: y * y - p, np.ones(600)).sum(), AUTOGRAD, p),
        0.5 / p**0.5,
    )


def test_a_loop_of_solves_compiles_its_callback_once():
    def f(a):
        return sum(integrate.quad(lambda t: np.exp(-a * x * t), 0, np.inf)[0] for x in range(1, 31))  # noqa: B023

    before = _operator.cache_info().misses
    close(ad.derivative(f, AUTOGRAD, 2.0), -np.sum(1 / np.arange(1, 31)) / 4)
    assert _operator.cache_info().misses == before + 1


def test_a_prepared_call_notices_what_only_the_callback_reads(monkeypatch):
    settings, table = types.SimpleNamespace(gain=1.0), interpolate.PPoly(np.ones((1, 1)), [0, 1])

    def f(a):
        return integrate.quad(lambda t: a * RATE * settings.gain * table(t), 0, 1)[0]

    slope = ad.prepare(ad.derivative, f, ad.Auto(), 1.0)
    assert [slope(1.0) for _ in range(5)] == pytest.approx([1] * 5)
    monkeypatch.setitem(globals(), "RATE", 2.0)
    close(slope(1.0), 2)
    settings.gain = 3.0
    close(slope(1.0), 6)
    table.c *= 5
    close(slope(1.0), 30)


class Counting:
    def __init__(self):
        self.seen, self.calls = [], 0

    def residual(self, y):
        self.calls += 1
        self.seen.append(y)
        self.square = y * y
        return self.square - self.target

    def root(self, p):
        self.target = p
        return optimize.brentq(self.residual, 0, 3)


def test_what_a_callback_stores_is_stored_once_and_has_no_silent_derivative():
    model, plain = Counting(), Counting()
    plain.root(4.0)
    close(ad.derivative(model.root, AUTOGRAD, 4.0), 0.25)
    assert vars(model) == vars(plain)
    with pytest.raises(ad.UntraceableError, match="stores"):
        ad.gradient(lambda p: model.root(p) + model.square, ad.Autograd(mode="reverse"), 4.0)


def test_a_field_without_a_derivative_may_be_read_but_not_differentiated():
    def inverse_hessian(p):
        found = optimize.minimize(lambda x: p * (x[0] - p) ** 2, [0.0])
        assert found.success and found.message and found.hess_inv.shape == (1, 1)
        return found.x[0], found.hess_inv[0, 0]

    close(ad.gradient(inverse_hessian, AUTOGRAD, 2.0, has_aux=True)[0], 1)
    with pytest.raises(ad.UntraceableError, match="hess_inv"):
        ad.gradient(lambda p: inverse_hessian(p)[1], ad.Autograd(mode="reverse"), 2.0)


FAILURES = {
    "no root": lambda p: optimize.root(lambda y: y * y + p, 1.0).x[0],
    "a jump for a root": lambda p: optimize.brentq(lambda y: np.sign(y - p) + 1e-3 * y, 0, 3),
    "a free unknown": lambda p: optimize.least_squares(lambda y: [y[0] + y[1] - p] * 2, [0, 0]).x[0],
    "too few steps": lambda p: optimize.minimize(
        lambda x: p * optimize.rosen(x), [-1, 2], options={"maxiter": 2}
    ).x[0],
    "a blow-up": lambda p: integrate.solve_ivp(lambda t, y: p * y * y, (0, 2), [1.0]).y[0, -1],
    "too much work": lambda p: integrate.odeint(lambda y, t: p * np.sin(99 * t), 0, [0, 9], mxstep=5)[1, 0],
    "a divergent integral": lambda p: integrate.quad(lambda t: p / t**2, 0, 1, full_output=True)[0],
}


@pytest.mark.parametrize("name", FAILURES)
def test_a_failed_solve_has_no_derivative(name):
    with pytest.raises(ad.ImplicitSolveError, match=r"test_solvers_inside\.py"):
        ad.derivative(FAILURES[name], AUTOGRAD, 1.0)


def test_a_jump_that_moves_is_told_and_a_kink_is_right():
    def dosed(stop):
        return integrate.solve_ivp(lambda t, y: (1.0 if t < stop else 0.0) - y, (0, 2), [0.0], **TIGHT).y[
            0, -1
        ]

    def switched(start):
        return integrate.odeint(lambda y, t: 1.0 if y[0] < 1 else 3.0, start, [0, 2])[1, 0]

    for f in (dosed, switched, lambda a: integrate.quad(lambda t: np.where(t < a, t, 0), 0, 2)[0]):
        with pytest.warns(ad.AccuracyWarning, match="jump"):
            ad.derivative(f, AUTOGRAD, 0.7)
    close(ad.derivative(lambda a: integrate.quad(lambda t: max(t - a, 0), 0, 2)[0], AUTOGRAD, 0.7), -1.3)


def test_a_bisection_inside_a_residual_is_told():
    def square_root(a, low=0.0, high=2.0):
        for _ in range(40):
            middle = (low + high) / 2
            low, high = (middle, high) if middle**2 < a else (low, middle)
        return middle

    with pytest.warns(ad.AccuracyWarning, match="hide"):
        ad.derivative(lambda a: optimize.brentq(lambda y: y - a - square_root(a), 0, 9), AUTOGRAD, 2.0)


class Table:
    scale = 1.0

    @staticmethod
    def at(t):
        return Table.scale * t


def test_a_class_attribute_that_moves_on_is_refused():
    def f(a):
        Table.scale = 2.0
        value = integrate.quad(lambda t: a * Table.at(t), 0, 1)[0]
        Table.scale = 1.0
        return value

    with pytest.raises(ad.UntraceableError, match="static"):
        ad.gradient(f, ad.Autograd(mode="reverse"), 1.0)


def test_what_has_no_rule_is_refused_with_the_reason():
    def constrained(p):
        return optimize.minimize(
            lambda x: x @ x, [1, 1], constraints={"type": "eq", "fun": lambda x: x[0] - p}
        ).fun

    with pytest.raises(ad.UntraceableError, match="constraints"):
        ad.derivative(constrained, AUTOGRAD, 1.0)
    with pytest.raises(ad.UntraceableError, match="c_double"):
        ad.derivative(lambda p: optimize.brentq(lambda y: ctypes.c_double(y).value - p, 0, 2), AUTOGRAD, 1.0)


def test_the_front_end_does_not_import_scipy():
    code = "import sys, anydiff._numpy; assert 'scipy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
