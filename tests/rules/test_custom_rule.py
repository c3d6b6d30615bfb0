import dataclasses
import functools
import math

import autograd
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import anydiff as ad
from support import EXACT, IN_EACH_MODE, call, close, opaque, over

X = np.array([0.5, 2.0])
A, B = np.array([[1.0, 2.0], [3.0, 4.0]]), np.array([[1.0, 2.0], [1.0, 2.0]])


def cube(kinds, **options):
    g = ad.custom_rule(**options)(lambda x: x**3 if options else opaque(x) ** 3)
    if "pullback" in kinds:
        g.def_pullback(lambda x, y, dy: 3 * y / x * dy)
    if "pushforward" in kinds:
        g.def_pushforward(lambda x, y, dx: 3 * x**2 * dx)
    return g


@over(IN_EACH_MODE)
@pytest.mark.parametrize("kinds", ["pullback", "pushforward", "pullback pushforward"])
@pytest.mark.parametrize("options", [{}, {"portable": True}], ids=["numpy", "portable"])
def test_either_rule_gives_both_modes_and_second_order(backend, kinds, options, prepared):
    g = cube(kinds, **options)
    close(call(prepared, ad.jacobian, g, backend, X), np.diag(3 * X**2))
    close(call(prepared, ad.hessian, lambda x: g(x).sum(), backend, X), np.diag(6 * X))


@pytest.mark.parametrize("options", [{}, {"portable": True}], ids=["numpy", "portable"])
def test_a_rule_works_under_the_frameworks_own_transformations(options):
    g = cube("pullback", **options, output_like=lambda x: x) if options else cube("pullback")
    with jax.enable_x64(True):
        close(jax.vmap(jax.grad(g))(jnp.asarray(X)), 3 * X**2)
    close(torch.func.vmap(torch.func.grad(g))(torch.tensor(X)), 3 * X**2)
    close(autograd.grad(autograd.grad(g))(2.0), 12)


@over(EXACT)
def test_the_function_and_its_rule_get_numpy_unless_portable(backend):
    seen = []
    g = ad.custom_rule(lambda x, c: seen.extend([x, c]) or x * c)
    g.def_pullback(lambda x, y, dy, c: seen.extend([x, y, dy, c]) or dy * c)
    close(ad.prepare(ad.gradient, lambda x, c: (g(x, c) ** 2).sum(), backend, X, X)(X, X), 2 * X**3)
    assert {type(a) for a in seen} == {np.ndarray}


def test_a_portable_rule_is_compiled_with_its_host():
    g = cube("pullback", portable=True)
    assert "callback" not in jax.jit(jax.grad(g)).lower(2.0).as_text()


@over(EXACT)
def test_a_missing_rule_for_a_long_vector_takes_few_calls(backend):
    calls = []
    g = ad.custom_rule(lambda x: opaque(x) ** 2)
    g.def_pushforward(lambda x, y, dx: calls.append(1) or 2 * x * dx)
    x = np.linspace(0, 1, 5000)
    close(ad.gradient(lambda x: g(x).sum(), backend, x), 2 * x)
    assert len(calls) < 5


@over(IN_EACH_MODE)
def test_a_pullback_that_calls_the_function_uses_the_rule_again(backend, prepared):
    @ad.custom_rule
    def mul(pair, label):
        assert isinstance(label, str)
        return opaque(pair[0]) @ opaque(pair[1])

    @mul.def_pullback
    def _(pair, y, dy, label):
        return mul((dy, pair[1].T), "left"), mul((pair[0].T, dy), "right")

    def f(x):
        return mul((A * x**2, B), "first")[0, 0]

    close(call(prepared, ad.value_derivative_and_second_derivative, f, backend, 1.0), [3, 6, 6])


@over(EXACT)
def test_a_rule_that_cannot_be_traced_is_refused_at_second_order(backend, prepared):
    g = ad.custom_rule(lambda x: x**3)
    g.def_pullback(lambda x, y, dy: 3 * opaque(x) ** 2 * dy)
    close(call(prepared, ad.derivative, g, backend, 2.0), 12)
    with pytest.raises(ad.UntraceableError, match="itself traced"):
        call(prepared, ad.second_derivative, g, backend, 2.0)


@ad.custom_rule
def marked(x, *, slope=7.0):
    return x


@marked.def_pullback
def _(x, y, dy, *, slope=7.0):
    return slope * dy


class Holder:
    slope = 7.0

    def plain(self, x):
        return marked(x)

    @ad.custom_rule
    def ruled(self, x):
        return x

    @ruled.def_pushforward
    def _(self, x, y, dx):
        return self.slope * dx


@over(EXACT)
@pytest.mark.parametrize(
    "f",
    [
        lambda x: marked(x),
        functools.partial(marked, slope=7.0),
        Holder().plain,
        Holder().ruled,
        lambda x: {"f": marked}["f"](x, slope=3.5) * 2,
    ],
    ids=["lambda", "partial", "method", "ruled method", "dict and keyword"],
)
def test_a_rule_is_used_however_it_is_reached(backend, f, prepared):
    close(call(prepared, ad.gradient, f, backend, 1.0), 7)


def test_differences_only_evaluate_and_explain_says_so():
    close(ad.gradient(marked, ad.FiniteDiff(), 1.0), 1, ad.FiniteDiff())
    assert ad.explain(ad.gradient, marked, ad.FiniteDiff(), 1.0).rules == {"marked": 0}


@over(IN_EACH_MODE)
def test_explain_counts_the_uses_of_each_rule(backend):
    report = ad.explain(ad.gradient, lambda x: marked(x) * marked(2 * x), backend, 1.0)
    assert (report.backend, report.mode, report.passes, report.rules) == (
        backend,
        backend.mode,
        1,
        {"marked": 2},
    )
    assert report.compiled == (backend.name == "jax") and "marked used 2 times" in str(report)


def field(name, result):
    g = ad.custom_rule(lambda p: p[name] ** 2)
    g.def_pullback(lambda p, y, dy: result(2 * p[name] * dy))
    return g


@over(IN_EACH_MODE)
def test_partial_cotangents_add_up(backend, prepared):
    first, second = field("a", lambda d: {"a": d}), field("b", lambda d: {"a": None, "b": d})
    nothing = field("a", lambda d: None)
    result = call(
        prepared, ad.gradient, lambda p: first(p) + second(p) + nothing(p), backend, {"a": 2.0, "b": 3.0}
    )
    assert result == {"a": 4, "b": 6}


@over(EXACT)
def test_a_mutable_dataclass_and_a_repeated_array_are_accumulated_once(backend):
    @dataclasses.dataclass
    class Box:
        f: object

    total = ad.custom_rule(lambda s: s.f.sum())
    total.def_pullback(lambda s, y, dy: Box(dy * np.ones(3)))
    close(ad.gradient(total, backend, Box(np.arange(3.0))).f, [1, 1, 1])
    product = ad.custom_rule(lambda pair: pair[0] @ pair[1])
    product.def_pullback(lambda pair, y, dy: (dy * pair[1], dy * pair[0]))
    close(ad.gradient(lambda x: product((x, x)), backend, X), 2 * X)


@over(IN_EACH_MODE)
def test_a_result_that_does_not_fit_names_the_rule_and_the_path(backend, prepared):
    @ad.custom_rule
    def energy(p):
        return p["a"] * p["b"]

    energy.def_pullback(lambda p, y, dy: {"a": dy, "c": dy})
    with pytest.raises(ad.TangentMismatchError, match=r"pullback of `energy`.*'c'") as caught:
        call(prepared, ad.gradient, energy, backend, {"a": 2.0, "b": 3.0})
    assert caught.value.path == ("c",)
    scaled = ad.custom_rule(lambda s, w: (w * s).sum())
    scaled.def_pullback(lambda s, y, dy, w: dy * w)
    with pytest.raises(ad.TangentMismatchError, match=r"shape \(3,\) where \(\)"):
        call(prepared, ad.gradient, lambda s: scaled(s, np.array([1.0, 2.0, 4.0])), backend, 1.0)


@over(IN_EACH_MODE)
def test_a_traced_value_that_the_rule_does_not_cover_is_an_error(backend, prepared):
    with pytest.raises(ad.UntraceableError, match="argument 'slope'"):
        call(prepared, ad.gradient, lambda x: marked(x, slope=x), backend, 1.0)
    close(call(prepared, ad.gradient, lambda x: marked(x, slope=ad.stop_gradient(x)), backend, 2.0), 2)
    with pytest.raises(ad.UntraceableError, match="no rule yet"):
        call(prepared, ad.gradient, ad.custom_rule(math.sin), backend, 1.0)


@over(IN_EACH_MODE)
def test_a_complex_rule_follows_the_convention(backend):
    square = ad.custom_rule(lambda z: z * z)
    square.def_pullback(lambda z, y, dy: np.conj(2 * z) * dy)
    z, dz = 0.5 + 0.8j, 0.3 - 2j
    close(ad.pushforward(square, backend, z, dz), 2 * z * dz)
    close(ad.pullback(square, backend, z, dz), np.conj(2 * z) * dz)


def times_exp(x, factor):
    """It overwrites the exponential, which the pullback of `exp` reads."""
    result = ad.namespace(x).exp(x)
    result *= factor
    return result


@over(IN_EACH_MODE)
def test_a_rule_may_write_in_place_at_second_order(backend):
    exp, x = ad.custom_rule(np.exp), np.array([1.0, 2.0])
    exp.def_pullback(lambda x, y, dy: times_exp(x, dy))
    close(ad.hessian(lambda x: exp(x).sum(), backend, x), np.diag(np.exp(x)))


@over(EXACT)
@over(EXACT, "inner")
@pytest.mark.parametrize("prepared", [False, True])
def test_a_wrapped_function_may_write_in_place(backend, inner, prepared):
    g, x = ad.DifferentiateWith(lambda x: times_exp(x, x).sum(), inner), np.array([1.0, 2.0])
    close(call(prepared, ad.gradient, g, backend, x), (1 + x) * np.exp(x))
    close(call(prepared, ad.hessian, g, backend, x), np.diag((2 + x) * np.exp(x)))


class SquareInPlace(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(ctx, dy):
        return ctx.saved_tensors[0].mul_(2) * dy


@over(EXACT)
def test_a_backward_that_writes_to_what_it_saved_is_right_on_every_pass(backend):
    g = ad.DifferentiateWith(lambda x: SquareInPlace.apply(x * 1), ad.Torch(mode="reverse"))
    close(ad.jacobian(g, backend, np.array([1.0, 2.0, 3.0])), np.diag([2.0, 4.0, 6.0]))


@over(EXACT, "inner")
def test_the_argument_of_a_wrapped_function_may_be_overwritten_later(inner):
    exp, x = ad.DifferentiateWith(lambda x: ad.namespace(x).exp(x), inner), np.array([0.1, 0.2])

    def f(x):
        a = x * 2
        y = exp(a)
        a *= 3
        return (y * a).sum()

    close(ad.hessian(f, ad.Torch(), torch.tensor(x)), np.diag(24 * (1 + x) * np.exp(2 * x)))
