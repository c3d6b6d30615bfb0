"""`compare` and `assert_agree` pass right code untuned, and say where and why wrong code fails."""

import math
import sys

import numpy as np
import pytest
import scipy.optimize
import torch

import anydiff as ad
from anydiff.testing import assert_agree, compare
from support import EXACT

PAIR = [ad.Autograd(), ad.FiniteDiff()]
X = np.array([0.5, -1.25, 2.0])
A = np.array([[1.0, 2.0, 0.5], [-0.5, 1.5, 3.0], [0.25, 0.75, -2.0]])


def field(x):
    return A.astype(x.dtype) @ np.sin(x)


def with_fault(plant):
    g = ad.custom_rule(field)
    g.def_pullback(lambda x, y, dy: dy @ plant(A * np.cos(x)))
    g.def_pushforward(lambda x, y, dx: plant(A * np.cos(x)) @ dx)
    return g


def scaled(index, factor):
    def plant(a):
        a = a.copy()
        a[index] *= factor
        return a

    return plant


def cubes(x):
    return ad.namespace(x).sum(x**3)


def test_a_report_has_a_row_for_each_backend_in_order():
    report = compare(ad.gradient, cubes, ["jax", {"name": "torch"}, *PAIR], X)
    assert report.ok is True and report
    assert [row.backend for row in report.rows] == [*EXACT, ad.FiniteDiff()]
    for row in report.rows:
        assert row.ok is True and row.exception is None and 0 <= row.error < 1e-12 and row.seconds > 0
        assert str(row.backend) in str(report) and str(row.backend) in report._repr_html_()


@pytest.mark.parametrize(
    ("plant", "cause"),
    [
        (np.zeros_like, "all zeros"),
        (np.negative, "a wrong sign"),
        (lambda j: 2.5 * j, "a constant factor of 2.5"),
        (lambda j: 1.0001 * j, "a constant factor of 1.0001"),
        (np.transpose, "a transpose"),
        (scaled((1, 2), 0), "a dropped term"),
        (scaled((1, 2), -1), "a wrong sign"),
        (lambda j: j * np.nan, "NaN"),
        (lambda j: j.astype("float32"), "a step in float32"),
    ],
)
def test_a_plain_cause_is_named(plant, cause):
    report = compare(ad.jacobian, with_fault(plant), PAIR, X)
    assert [row.ok for row in report.rows] == [False, True]
    assert f"Likely cause: {cause}" in str(report)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("referee", ["adaptive", "central", "forward"])
def test_one_part_in_ten_thousand_in_one_entry_fails(referee, dtype):
    backends, x = [*EXACT, ad.FiniteDiff(referee)], X.astype(dtype)
    assert_agree(ad.jacobian, with_fault(np.copy), backends, x)
    report = compare(ad.jacobian, with_fault(scaled((1, 2), 1.0001)), backends, x)
    assert [row.ok for row in report.rows] == [*[False] * len(EXACT), True]
    assert "jacobian[1, 2] is -1.24856" in str(report) and "gives -1.24844" in str(report)
    assert "Likely cause" not in str(report)


@pytest.mark.parametrize(("dtype", "small"), [("float64", 1e-12), ("float32", 1e-5)])
def test_a_fault_in_a_small_entry_is_not_lost_beside_a_large_one(dtype, small):
    c = np.array([1.0, small], dtype)
    g = ad.custom_rule(lambda x: c * np.sin(x))
    g.def_pushforward(lambda x, y, dx: c * np.cos(x) * dx * [1, 1.0001])
    assert "jacobian[1, 1] is" in str(compare(ad.jacobian, g, PAIR, np.ones(2, dtype)))


def test_a_failure_names_the_path_and_a_transposed_leaf():
    g = ad.custom_rule(lambda p: np.sum(A * p["layer"][1]) + p["bias"])
    g.def_pullback(lambda p, y, dy: {"layer": (None, dy * A.T), "bias": dy})
    with pytest.raises(
        AssertionError, match=r"gradient\['layer'\]\[1\]\[\d, \d\] is(.|\n)*transpose"
    ) as caught:
        assert_agree(ad.gradient, g, PAIR, {"bias": 1.0, "layer": ("name", np.ones((3, 3)))})
    assert not caught.value.report.rows[0].ok


@pytest.mark.parametrize(
    ("op", "seeded"),
    [
        *((op, False) for op in (ad.derivative, ad.gradient, ad.jacobian, ad.second_derivative, ad.hessian)),
        *((op, True) for op in (ad.pushforward, ad.pullback, ad.hvp, ad.gradient_and_hvp)),
        *((op, False) for op in (ad.value_and_gradient, ad.value_gradient_and_hessian)),
    ],
)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_every_operator_shows_a_small_fault(op, seeded, dtype):
    for factor in (1.0, 1.0001):
        g = ad.custom_rule(np.sin)
        g.def_pullback(lambda x, y, dy, factor=factor: factor * dy * ad.namespace(x).cos(x))
        assert compare(op, g, PAIR, dtype(0.75), *[1.5] * seeded).ok == (factor == 1.0)


def rosenbrock(x):
    return ad.namespace(x).sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def softmax_total(x):
    xp = ad.namespace(x)
    return xp.sum(xp.exp(x) / xp.sum(xp.exp(x)))


@pytest.mark.parametrize("op", [ad.value_and_gradient, ad.hessian])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    ("f", "x"),
    [
        (rosenbrock, [1, 1, 1]),
        (rosenbrock, [1.0001, 1.0002, 1.0004]),
        (softmax_total, X),
        (lambda x: ad.namespace(x).sum(ad.namespace(x).log(x)), [1e-6, 1, 1e6]),
        (lambda x: ad.namespace(x).sum(ad.namespace(x).sin(1000 * x)), [0.3, 0.1, 0.2]),
        (lambda x: 1e6 + ad.namespace(x).sum(ad.namespace(x).sin(x)), X),
        (lambda x: 1e-20 * cubes(x), X),
        (cubes, [0, 0, 0]),
    ],
)
def test_right_code_passes_untuned(f, x, dtype, op):
    for backends in ([ad.Torch(), *PAIR], [ad.Torch(mode="forward"), ad.Autograd()]):
        assert_agree(op, f, backends, np.array(x, dtype))


@pytest.mark.parametrize("method", ["adaptive", "central", "forward"])
def test_differences_inside_a_wrapper_bring_their_own_tolerance(method):
    g = ad.DifferentiateWith(lambda t: math.exp(3 * t), ad.FiniteDiff(method))
    assert_agree(ad.derivative, g, [*EXACT, ad.FiniteDiff()], 2.0)
    assert_agree(ad.second_derivative, g, PAIR, 2.0, expected=9 * math.exp(6))


def test_the_tolerance_follows_a_noisy_referee_and_the_report_says_so():
    g = ad.custom_rule(lambda t: round(math.exp(t), 4))
    g.def_pullback(lambda t, y, dy: dy * math.exp(t))
    report = assert_agree(ad.derivative, g, PAIR, 0.7)
    assert report.rows[0].error > 1e-8 and "estimated error" in str(report)


def solved(tol):
    def solver(p):
        return scipy.optimize.root(lambda y: y**3 + y - p, np.ones(3), tol=tol).x

    return ad.implicit(solver, lambda y, p: y**3 + y - p)


def test_a_solver_at_its_usual_tolerance_passes_and_a_loose_one_is_named():
    p = np.array([1.0, 3.0, 7.0])
    assert_agree(ad.jacobian, solved(None), PAIR, p)
    assert "loose tolerance" in str(compare(ad.jacobian, solved(1e-5), PAIR, p))
    assert_agree(ad.jacobian, solved(1e-5), PAIR, p, rtol=1e-5)


def test_a_referee_that_cannot_tell_passes_nothing():
    report = compare(ad.derivative, lambda t: t + ad.namespace(t).floor(t), PAIR, 1.0)
    assert not report.ok and "jump" in str(report)


def test_exact_backends_that_differ_at_a_kink_are_not_excused():
    assert not compare(
        ad.derivative, lambda t: ad.namespace(t).abs(t - 1), [ad.Torch()], 1.0, expected=1.0
    ).ok


def test_exact_backends_are_held_to_each_other_under_a_rough_referee():
    g = ad.custom_rule(lambda t: round(math.exp(t), 3))
    g.def_pullback(lambda t, y, dy: dy * math.exp(t))
    g.def_pushforward(lambda t, y, dt: dt * math.exp(t) * 1.00001)
    backends = [ad.Autograd(mode="forward"), ad.Autograd(mode="reverse"), ad.FiniteDiff()]
    assert compare(ad.gradient, g, backends[::2], 0.7).ok
    assert not compare(ad.gradient, g, backends, 0.7).ok


@pytest.mark.parametrize("order", [1, -1])
def test_without_a_referee_the_wrong_backend_is_the_one_blamed(order):
    g = with_fault(np.copy)
    g.def_pushforward(lambda x, y, dx: -dx)
    report = compare(ad.jacobian, g, [ad.Autograd(mode="forward"), ad.Autograd(mode="reverse")][::order], X)
    assert [row.ok for row in report.rows] == [False, True][::order]
    coarse = compare(ad.jacobian, field, [ad.FiniteDiff("forward", step=0.1), ad.Autograd()][::order], X)
    assert [row.ok for row in coarse.rows] == [False, True][::order]


@pytest.mark.parametrize("others", [[ad.FiniteDiff()], [ad.Torch(mode="reverse")]], ids=str)
@pytest.mark.parametrize("cls", [ad.Jax, ad.Torch, ad.Autograd])
def test_nan_from_an_unused_branch_is_named(cls, others):
    def f(x):
        return ad.namespace(x).where(x < 3, ad.namespace(x).sqrt(3 - x), 2 * x)

    report = compare(ad.gradient, f, [cls(mode="reverse"), *others], torch.tensor(7.0).double())
    assert not report.rows[0].ok
    assert "gradient is NaN, but FiniteDiff() gives 2" in str(report) and "unused branch" in str(report)


def test_nan_everywhere_is_no_agreement_unless_it_is_expected():
    def root(t):
        return ad.namespace(t).sqrt(t)

    assert "function itself is NaN" in str(compare(ad.value_and_derivative, root, EXACT[1:], -1.0))
    assert_agree(ad.derivative, root, EXACT[1:], -1.0, expected=math.nan)
    assert_agree(ad.derivative, root, EXACT[1:], 0.0, expected=math.inf)
    assert not compare(ad.derivative, root, EXACT[1:], 0.0, expected=1.0).ok


def test_a_backend_that_raises_is_a_failed_row():
    report = compare(ad.gradient, lambda x: torch.sin(x).sum(), [ad.Torch(), *PAIR], X)
    assert [row.ok for row in report.rows] == [True, False, True] and not report.ok
    assert isinstance(report.rows[1].exception, ad.UntraceableError) and report.rows[1].error is None
    assert "UntraceableError" in str(report)


def test_a_function_that_raises_fails_every_row_and_is_the_cause():
    def f(x):
        raise KeyError("<b>")

    with pytest.raises(AssertionError) as caught:
        assert_agree(ad.jacobian, f, PAIR, X)
    assert isinstance(caught.value.__cause__, KeyError)
    assert "&lt;b&gt;" in caught.value.report._repr_html_()


@pytest.mark.parametrize("backends", [[], ["autograd"], "autograd", ad.FiniteDiff()])
def test_fewer_than_two_results_is_never_ok(backends):
    report = compare(ad.gradient, cubes, backends, X)
    assert not report.ok and not report and "Fewer than two" in str(report)


def test_an_expected_answer_is_the_referee():
    def f(p, k, *, shift):
        return k * p["a"] * p["b"].sum() + shift, object()

    call, x = {"has_aux": True, "kwargs": {"shift": 1}}, {"a": 2.0, "b": [1.0, 2.0], "n": 3}
    for expected in ({"b": [4, 4], "a": 6}, ({"a": 6, "b": [4, 4], "n": None}, "aux")):
        assert_agree(ad.gradient, f, ["autograd"], x, 2, expected=expected, **call)
    report = compare(ad.gradient, f, PAIR, x, 2, expected={"a": 6, "b": [4, 4.0004]}, **call)
    assert not any(row.ok for row in report.rows) and "gradient['b'][1] is 4, but" in str(report)
    assert_agree(ad.gradient, f, PAIR, x, 2, expected={"a": 6, "b": [4, 4.0004]}, rtol=1e-3, **call)
    for misfit in ({"a": 6}, {"a": 6, "b": 4}, {"a": 6, "b": [4, 4], "c": 0}):
        assert "does not fit" in str(compare(ad.gradient, f, PAIR, x, 2, expected=misfit, **call))


def test_misuse_is_an_error_and_not_a_report():
    with pytest.raises(ad.UnsupportedInputError, match="operators"):
        compare(cubes, cubes, PAIR, X)
    with pytest.raises(ad.UnsupportedInputError, match="seed is missing"):
        compare(ad.hvp, cubes, PAIR, X)
    with pytest.raises(ad.UnsupportedInputError, match="rtol"):
        compare(ad.gradient, cubes, PAIR, X, rtol=math.nan)
    with pytest.raises(ad.BackendConfigError, match="torch"):
        compare(ad.gradient, cubes, ["troch"], X)


def test_a_frameworks_own_arrays_and_models_are_compared():
    import jax.numpy as jnp

    for x in (torch.tensor([0.5, 1.0, 2.0]), jnp.array([0.5, 1.0, 2.0])):
        assert_agree(ad.gradient, cubes, [ad.Torch(), ad.FiniteDiff()], x)
    assert_agree(ad.gradient, cubes, ["torch"], torch.tensor([1.1], dtype=torch.bfloat16), expected=[3.63])
    torch.manual_seed(0)
    model, data = torch.nn.Linear(2, 2), torch.randn(4, 2)
    assert_agree(ad.gradient, lambda m, d: m(d).tanh().sum(), ["torch", "finitediff"], model, data)
    assert model.weight.dtype == torch.float32 and model.weight.grad is None


def test_the_referee_stays_inside_its_bounds():
    def f(x):
        assert not isinstance(x, np.ndarray) or (x >= 0).all()
        return cubes(x + 1)

    for size in (3, 300):
        assert_agree(ad.hvp, f, ["torch", ad.FiniteDiff(bounds=(0, None))], np.zeros(size), np.ones(size))


def test_sparse_results_stand_beside_dense_ones():
    def f(p):
        return {"a": p[0] * p[1], "b": p[1] ** 2}

    assert_agree(ad.value_and_jacobian, f, [ad.Sparse("autograd"), *PAIR], (X, 2.0))
    report = compare(
        ad.jacobian, with_fault(scaled((1, 2), 1.0001)), [ad.Sparse("autograd"), "finitediff"], X
    )
    assert "jacobian[1, 2] is" in str(report)


class Counted:
    def __init__(self, f):
        self.f, self.calls = f, 0

    def __call__(self, x):
        self.calls += 1
        return self.f(x)


def large(size, dtype="float64"):
    return np.random.default_rng(0).uniform(0.5, 1.2, size).astype(dtype)


@pytest.mark.parametrize(
    ("op", "size", "entry", "dtype"),
    [
        (ad.value_and_gradient, 20_000, "gradient[23]", "float64"),
        (ad.value_and_gradient, 20_000, "gradient[23]", "float32"),
        (ad.pullback, 5_000, "pullback[23]", "float64"),
        (ad.jacobian, 300, "jacobian[23, 23]", "float32"),
        (ad.jacobian, 5_000, "jacobian[23, 23]", "float64"),
        (ad.hvp, 250, "hvp[23]", "float64"),
        (ad.hessian, 40, "hessian[23, 23]", "float64"),
    ],
)
def test_large_inputs_take_directions_and_still_name_the_entry(op, size, entry, dtype):
    x = large(size, dtype)
    seed = [x[::-1]] * (op in (ad.pullback, ad.hvp))
    for factor in (1.0, 1.0001):
        sine, weights = Counted(np.sin), scaled(23, factor)(np.ones(size))
        g = ad.custom_rule(sine)
        g.def_pullback(lambda x, y, dy, w=weights: dy * ad.namespace(x).cos(x) * w)
        g.def_pushforward(lambda x, y, dx, w=weights: dx * ad.namespace(x).cos(x) * w)
        f = g if op in (ad.pullback, ad.jacobian) else lambda x, g=g: ad.namespace(x).sum(g(x))
        report = compare(op, f, PAIR, x, *seed)
        assert "random directions" in str(report)
        if factor == 1:
            assert report.ok, report
            assert sine.calls < (size if op not in (ad.hvp, ad.hessian) else 10_000)
        else:
            assert [row.ok for row in report.rows] == [False, True], report
            assert f"{entry} is" in str(report)


def test_a_large_input_keeps_the_plain_causes_and_complex_entries():
    z = large(500) * (1 + 2j)
    for plant, text in ((np.negative, "a wrong sign"), (scaled(7, 1 + 1e-3j), "gradient[7] is")):
        g = ad.custom_rule(lambda z: np.sum(abs(z) ** 2))
        g.def_pullback(lambda z, y, dy, plant=plant: plant(2 * z * dy))
        assert text in str(compare(ad.gradient, g, PAIR, z))


def test_a_large_sparse_jacobian_is_never_made_dense():
    backends = [ad.Sparse("autograd"), ad.Torch(), ad.FiniteDiff()]
    assert_agree(ad.jacobian, lambda x: x[1:] * x[:-1] ** 2, backends, large(20_000))


def slope(line):
    (h, k), (a, b) = line.get_xdata()[[2, 4]], line.get_ydata()[[2, 4]]
    return math.log(a / b) / math.log(h / k)


@pytest.mark.parametrize(
    ("op", "wrong"), [(ad.gradient, 1), (ad.pullback, 1), (ad.jacobian, 1), (ad.hessian, 0)]
)
def test_the_plot_falls_with_slope_two_only_for_a_right_derivative(op, wrong):
    from matplotlib.figure import Figure

    g = ad.custom_rule(lambda x: np.sum(x**4))
    g.def_pullback(lambda x, y, dy: dy * 5 * x**3)
    lines = compare(op, g, PAIR, X, *[2.0] * (op is ad.pullback)).plot(Figure().subplots()).get_lines()
    assert [line.get_label() for line in lines] == ["Autograd()", "FiniteDiff()", "slope 2"]
    assert [slope(line) for line in lines] == pytest.approx([wrong, 2, 2], abs=0.1)


def test_the_plot_says_how_to_get_matplotlib(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ad.BackendUnavailableError, match="pip install matplotlib"):
        compare(ad.gradient, cubes, PAIR, X).plot()
