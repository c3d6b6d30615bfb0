"""A loop costs one compilation of its body."""

import functools

import numpy as np
import pytest
from counting import QUICK, Counted, differences
from loop_programs import function_of

import anydiff as ad
from anydiff.extend import Workload
from support import over

WORKLOADS: list[Workload] = []


class Measuring(ad.CasADi):
    def cost(self, workload):
        WORKLOADS.append(workload)
        return super().cost(workload)


def over_data(x, n):
    total = 0.0
    for t, y in enumerate(np.sin(np.arange(n))):
        total = 0.9 * total + (y - x[0]) ** 2 * np.cos(x[1] * t)
    return total


def with_gaps(x, n):
    level, total = 0.0, 0.0
    for y in np.where(np.random.default_rng(0).random(n) < 0.3, np.nan, 1.0):
        level = x[0] * level + 0.1
        if not np.isnan(y):
            total, level = total + (y - level) ** 2, level + x[1] * (y - level)
    return total


def appends(x, n):
    path = [1.0, x[0]]
    while len(path) < n:
        path.append(x[1] * path[-1] - 0.3 * np.sin(path[-2]))
    return np.var(np.array(path)) + sum(path) + functools.reduce(lambda a, b: 0.5 * a + b, path)


def writes_rows(x, n):
    states = np.zeros((n, 2))
    states[0] = x
    for t in range(1, n):
        states[t] = np.tanh(states[t - 1, ::-1] * x) + 0.1
    for t in range(n - 2, -1, -1):
        states[t, 0] += 0.5 * states[t + 1, 1]
    return np.sum(states**2)


def sweeps(x, n):
    u = np.linspace(0, 1, 12) * x[0]
    for _ in range(n):
        for i in range(1, 11):
            u[i] = 0.5 * (u[i - 1] + u[i + 1]) * np.cos(x[1] * u[i])
    return u @ u


def triangle(x, n):
    points, total = np.sin(np.arange(n // 2) * x[0]), 0.0
    for i in range(len(points)):
        own = points[i] * x[1]
        for j in range(i):
            total += np.exp(-((own - points[j]) ** 2))
    return total


def all_pairs(x, n):
    points, total = np.sin(np.arange(n // 2) * x[0]), 0.0
    for i in range(len(points)):
        own = points[i]
        for j in range(i + 1, len(points)):
            total = 0.99 * total + np.exp(-x[1] * (own - points[j]) ** 2)
    return total


def stencil(x, n):
    u = np.zeros((7, 8))
    u[...] = np.outer(np.arange(7), np.cos(np.arange(8) * x[0]))
    for _ in range(n):
        u[1:-1, 1:-1] += 0.1 * x[1] * (u[2:, 1:-1] + u[1:-1, :-2] - 2 * u[1:-1, 1:-1])
        u[0], u[:, -1] = 0.5, u[:, -2]
    return np.sum(u**2)


LOOPS = [over_data, with_gaps, appends, writes_rows, sweeps, triangle, all_pairs, stencil]


@pytest.mark.parametrize("f", LOOPS)
def test_the_program_does_not_grow_with_the_turns(f):
    lengths = []
    for n in (40, 80):
        Counted(f, [0.6, 0.5], n, backend=Measuring()).check([0.5, 0.7], n)
        lengths.append(WORKLOADS[-1].length)
    assert lengths[1] <= lengths[0] + 12 < 200


@pytest.mark.parametrize("f", [with_gaps, writes_rows, triangle, stencil])
def test_jax_scans_it(f):
    counted = Counted(f, [0.6, 0.5], 30, backend=ad.Jax())
    counted.check([0.5, 0.7], 30)
    assert counted.is_compiled and not counted.runs


@pytest.mark.parametrize("most_bytes", [20_000, 100])
def test_jax_checkpoints_a_loop_that_would_not_fit(monkeypatch, most_bytes):
    monkeypatch.setattr("anydiff_jax._scan._MOST_BYTES", most_bytes)
    Counted(stencil, [0.6, 0.5], 30, backend=ad.Jax()).check([0.5, 0.7], 30)


@over([QUICK, ad.Jax()])
def test_a_wrapped_function_in_a_loop_at_second_order(backend):
    wrapped = ad.DifferentiateWith(lambda z, t: np.sin(z + t), ad.Autograd())

    def f(x, g=wrapped):
        for t in range(20):
            x = 0.5 * g(x, 0.1 * t) + 0.1 * x[::-1]
        return x @ x

    plain, x = functools.partial(f, g=lambda z, t: np.sin(z + t)), np.array([0.3, 0.8])
    hessian = ad.prepare(ad.hessian, f, backend, np.ones(2))
    np.testing.assert_allclose(hessian(x), ad.hessian(plain, ad.Autograd(), x), rtol=1e-9)
    assert repr(hessian).endswith(", compiled>")


def test_a_sparse_jacobian_of_a_loop():
    def residual(u):
        r = np.zeros(len(u))
        for i in range(1, len(u)):
            r[i] = u[i] * u[i - 1] if u[i] > 0 else u[i] ** 2
        return r

    u = np.cos(np.arange(30.0))
    jacobian = ad.prepare(ad.jacobian, residual, ad.Sparse(QUICK), -u)
    np.testing.assert_allclose(jacobian(u).toarray(), differences(residual, u).T, atol=1e-8)
    assert repr(jacobian).endswith(", compiled>")


def test_float32_trees_and_aux_keep_their_forms():
    def f(p, n):
        y = p["a"]
        for _ in range(n):
            y = y * p["b"] + 1
        return y.sum(), {"last": y, "n": n}

    p = {"a": np.ones(2, np.float32), "b": np.float32(0.5)}
    gradient, aux = ad.prepare(ad.gradient, f, QUICK, p, 40, has_aux=True)(p, 40)
    assert gradient["b"].dtype == aux["last"].dtype == np.float32 and aux["n"] == 40
    np.testing.assert_allclose([gradient["b"], *aux["last"]], [8, 2, 2], rtol=1e-6)


def test_a_program_that_xla_would_take_minutes_over_runs_uncompiled(monkeypatch):
    monkeypatch.setattr("anydiff_jax._backend._LONGEST", 5)
    with pytest.warns(ad.PerformanceWarning, match="XLA would take minutes"):
        counted = Counted(
            lambda x: sum(np.sum(np.sin(k * x[0] * np.ones(k))) for k in range(4)), [1.0], backend="jax"
        )
    counted.check([0.5])


@pytest.mark.filterwarnings("ignore:.*its path keeps changing:anydiff.PerformanceWarning")
@pytest.mark.parametrize(
    ("seed", "backend"), [*((seed, QUICK) for seed in range(100, 112)), (128, ad.Jax())], ids=str
)
def test_a_random_program_is_right_wherever_it_is_called(seed, backend):
    f, generator = function_of(seed), np.random.default_rng(seed)
    prepared = ad.prepare(ad.value_and_gradient, f, backend)
    for call in range(6):
        x, data = generator.uniform(-1, 1, 4), generator.uniform(-1, 1, 24)
        value, gradient = prepared(x, data)
        np.testing.assert_allclose(value, f(x, data), rtol=1e-10)
        np.testing.assert_allclose(
            gradient, differences(f, x, data, step=1e-7), atol=1e-5 * (1 + abs(gradient).max())
        )
        if call == 5:
            np.testing.assert_allclose(
                gradient, ad.gradient(f, ad.Autograd(), x, data), rtol=1e-8, atol=1e-10
            )


def test_an_object_that_an_operator_returns_is_not_frozen():
    counted = Counted(lambda x: ad.linearize(np.sin, QUICK, x).pullback(np.ones(2)) @ x, [0.3, 0.8])
    counted.check([0.5, 0.1])
