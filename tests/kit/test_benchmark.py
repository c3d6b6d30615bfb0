"""`benchmark`. Its times are held only to what a function that sleeps must take."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import anydiff as ad
from anydiff.testing import benchmark, compare
from support import opaque

X = np.array([0.5, -1.0, 2.0])
CENTRAL = ad.FiniteDiff(method="central")


def slow(x, scale):
    time.sleep(0.002)
    return scale * (opaque(x) ** 3).sum()


def test_rows_hold_the_times_and_the_calls_or_the_exception():
    report = benchmark(ad.gradient, slow, [CENTRAL, "autograd"], X, kwargs={"scale": 2.0}, budget=0.02)
    differences, failed = report.rows
    assert (differences.backend, differences.calls, differences.exception) == (CENTRAL, 2 * X.size + 1, None)
    assert min(differences.preparation, differences.seconds) >= 7 * 0.002 and report.plain >= 0.002
    assert differences.multiple == differences.seconds / report.plain
    assert isinstance(failed.exception, ad.UntraceableError) and failed.seconds is failed.multiple is None
    for shown in (str(report), report._repr_html_()):
        assert "gradient of slow" in shown and "UntraceableError" in shown and "FiniteDiff(method=" in shown


def test_compiled_code_does_not_call_the_function_and_a_tape_calls_it_once():
    def f(x):
        x *= 2
        return x**2

    x = X.copy()
    report = benchmark(ad.pullback, f, ["jax", "autograd"], x, np.eye(3), batched=True, budget=0)
    assert [row.calls for row in report.rows] == [0, 1] and report.plain and list(x) == list(X)


def test_the_calls_that_workers_make_count_too():
    with ThreadPoolExecutor(2) as pool:
        backend = ad.FiniteDiff(method="central", executor=pool)
        assert benchmark(ad.gradient, np.sum, [backend], X, budget=0).rows[0].calls == 2 * X.size + 1


def test_the_plot_adds_the_calls_to_the_preparation():
    from matplotlib.figure import Figure

    report = benchmark(ad.derivative, np.sin, [CENTRAL], 1.0, budget=0)
    (row,), (line, plain) = report.rows, report.plot(Figure().subplots()).get_lines()
    assert line.get_ydata()[-1] == pytest.approx(row.preparation + 1e6 * row.seconds)
    assert (line.get_label(), plain.get_label()) == (str(CENTRAL), "f alone")


def test_bad_input_is_refused_and_makes_no_row():
    with pytest.raises(ad.UnsupportedInputError, match="budget"):
        benchmark(ad.gradient, np.sum, ["jax"], X, budget=-1)
    with pytest.raises(ad.UnsupportedInputError, match="seed is missing"):
        benchmark(ad.pullback, np.sum, ["jax"], X)
    with pytest.raises(ad.BackendConfigError, match="Did you mean 'jax'"):
        benchmark(ad.gradient, np.sum, ["jaxx"], X)


def test_compare_can_check_the_compiled_code():
    compiled = []

    class Compiling(ad.Autograd):
        def compiles(self):
            return "always"

        def jit(self, f):
            compiled.append(f)
            return lambda *arrays: tuple(2 * a for a in f(*arrays))

    backends = [Compiling(), "finitediff"]
    assert compare(ad.gradient, np.sum, backends, X).ok and not compiled
    report = compare(ad.gradient, np.sum, backends, X, prepared=True)
    assert [row.ok for row in report.rows] == [False, True]
