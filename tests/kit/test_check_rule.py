"""`check_rule` tests each rule as it was given."""

import functools
import math
import subprocess
import sys

import numpy as np
import pytest
import torch

import anydiff as ad
from anydiff.testing import check_rule

EXACT = [ad.Jax(), ad.Torch(), ad.Autograd()]
A, B = np.array([[1.0, 2.0], [3.0, 4.0]]), np.array([[1.0, 2.0], [1.0, 2.0]])
X = np.array([0.5, -1.25, 2.0])


def product(rule):
    mul = ad.custom_rule(lambda pair, label: pair[0] @ pair[1])
    mul.def_pullback(lambda pair, y, dy, label: rule(mul, *pair, dy))
    return mul


def sine(pullback=None, pushforward=None):
    g = ad.custom_rule(np.sin)
    if pullback:
        g.def_pullback(lambda x, y, dy: pullback(x, dy))
    if pushforward:
        g.def_pushforward(lambda x, y, dx: pushforward(x, dx))
    return g


def right(x, seed):
    return seed * ad.namespace(x).cos(x)


def failed(g, *args, **options):
    with pytest.raises(AssertionError) as caught:
        check_rule(g, *args, **options)
    return [line.split("  ")[1] for line in str(caught.value).splitlines()[1:] if " FAILED " in line]


@pytest.mark.parametrize("backend", [None, *EXACT], ids=str)
def test_a_right_pullback_passes_at_second_order(backend):
    report = check_rule(product(lambda mul, a, b, dy: (dy @ b.T, a.T @ dy)), (A, B), "first", backend=backend)
    assert report.ok and len(report.rows) == 4
    assert report.rows[0].backend is None and report.rows[-1].backend in ([backend] if backend else EXACT)


def test_a_pullback_may_call_the_function_itself():
    mul = product(lambda mul, a, b, dy: (mul((dy, b.T), "left"), mul((a.T, dy), "right")))
    assert check_rule(mul, (A, B), "first").ok


@pytest.mark.parametrize("order", [1, 2])
def test_a_pullback_without_its_transposes_is_rejected(order):
    mul = product(lambda mul, a, b, dy: (dy @ b, a @ dy))
    assert failed(mul, (A, B), "first", order=order) == ["pullback against the adjoint of differences"]


@pytest.mark.parametrize("x", [X, X.astype("float32"), np.linspace(0, 1, 100), np.linspace(0, 1, 3000)])
def test_each_of_two_rules_is_checked_by_itself(x):
    def wrong(x, seed):
        return right(x, seed) * (1 + 1e-4 * (np.arange(len(x)) == 1))

    assert len(check_rule(sine(right, right), x).rows) == 8
    assert failed(sine(right, wrong), x) == ["pushforward against differences"]
    assert failed(sine(wrong, right), x) == ["pullback against the adjoint of differences"]


@pytest.mark.parametrize("distort", [np.abs, np.square, lambda seed: np.clip(seed, -10, 10)])
def test_a_rule_that_is_right_on_unit_seeds_alone_is_not_linear(distort):
    assert failed(sine(lambda x, dy: np.cos(x) * distort(dy)), X, order=1) == ["pullback is linear"]


def test_a_gradient_that_ignores_its_seed_is_not_linear():
    g = ad.custom_rule(lambda x: np.sum(x**2))
    g.def_pullback(lambda x, y, dy: 2 * x)
    assert failed(g, X) == ["pullback is linear"]


@pytest.mark.parametrize("backend", EXACT, ids=str)
def test_a_rule_that_is_right_only_at_first_order_fails_at_second(backend):
    g = sine(lambda x, dy: right(ad.stop_gradient(x), dy))
    check_rule(g, X, order=1)
    assert [label.startswith("second order") for label in failed(g, X, backend=backend)] == [True, True]


def test_a_rule_that_cannot_be_traced_points_to_first_order():
    g = sine(lambda x, dy: dy * np.frombuffer(np.cos(x).tobytes()))
    check_rule(g, X, order=1)
    with pytest.raises(AssertionError, match="order=1"):
        check_rule(g, X, backend="autograd")


def test_a_complex_pullback_must_conjugate():
    z = X * (1 + 0.5j)
    check_rule(sine(lambda z, dy: dy * ad.namespace(z).conj(ad.namespace(z).cos(z)), right), z)
    assert failed(sine(right, right), z) == ["pullback against the adjoint of differences"]


def test_trees_integers_keywords_partials_and_methods():
    class Model:
        gain = 3.0

        @ad.custom_rule
        def run(self, p, *, power):
            return {"y": self.gain * p["a"] ** power, "steps": 4}

        @run.def_pullback
        def _(self, p, y, dy, *, power):
            return {"a": dy["y"] * self.gain * power * p["a"] ** (power - 1)}

    p = {"a": X, "unused": 1.0, "index": np.arange(2), "name": "p"}
    check_rule(Model().run, p, kwargs={"power": 3})
    check_rule(functools.partial(Model().run, power=2), p)


def test_a_portable_rule_gets_the_arrays_of_x():
    g = ad.custom_rule(torch.sin, portable=True)
    g.def_pullback(lambda x, y, dy: dy * torch.cos(x))
    assert check_rule(g, torch.tensor([0.5, 1.0])).rows[-1].backend == ad.Torch()


@pytest.mark.parametrize("backend", [None, "torch"])
def test_implicit_is_held_to_its_solver(backend):
    check_rule(ad.implicit(np.cbrt, lambda y, p: y**3 - p, backend=backend), X)
    touching = ad.implicit(math.sqrt, lambda y, p: y - p, backend=backend)
    assert len(failed(touching, 1.0)) == 2


@pytest.mark.parametrize("inner", [ad.Torch(), ad.FiniteDiff(), ad.FiniteDiff("central")], ids=str)
def test_differentiate_with_passes(inner):
    check_rule(ad.DifferentiateWith(lambda x, k: k * x[0] * x**2, inner), X, 2.0)


def test_a_rule_that_is_missing_misshapen_or_raises_fails_with_its_error():
    for g, error in (
        (sine(), ad.UntraceableError),
        (sine(lambda x, dy: dy[:2]), ad.TangentMismatchError),
        (sine(lambda x, dy: 1 / 0), ZeroDivisionError),
    ):
        with pytest.raises(AssertionError, match=error.__name__) as caught:
            check_rule(g, X)
        assert isinstance(caught.value.__cause__, error)


def test_misuse_is_an_error_and_not_a_failed_check():
    with pytest.raises(ad.UnsupportedInputError, match="assert_agree"):
        check_rule(np.sin, X)
    with pytest.raises(ad.UnsupportedInputError, match="order=3"):
        check_rule(sine(right), X, order=3)
    with pytest.raises(ad.BackendConfigError, match="exact backend"):
        check_rule(sine(right), X, backend="finitediff")


def test_a_check_can_be_plotted():
    from matplotlib.figure import Figure

    *curves, _ = check_rule(sine(right), X).plot(Figure().subplots()).get_lines()
    assert len(curves) == 3
    for curve in curves:
        assert curve.get_ydata()[4] / curve.get_ydata()[6] == pytest.approx(100, rel=0.05)


def test_first_order_needs_no_framework():
    code = """if True:
        import sys
        sys.modules.update(jax=None, torch=None, autograd=None, scipy=None, matplotlib=None, pytest=None)
        import math, anydiff as ad
        from anydiff.testing import check_rule
        g = ad.custom_rule(math.exp)
        g.def_pullback(lambda x, y, dy: y * dy)
        check_rule(g, 0.5, order=1)
        check_rule(ad.implicit(math.sqrt, lambda y, p: y * y - p), 2.0, order=1)
        try:
            check_rule(g, 0.5)
        except ad.BackendUnavailableError as error:
            print(error)
    """
    done = subprocess.run([sys.executable, "-W", "error", "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "order=1" in done.stdout
