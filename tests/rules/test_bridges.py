"""The ways in which a bridge between frameworks goes silently wrong, or hangs."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import autograd
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import anydiff as ad
import train_through_jax
from support import BACKENDS, EXACT, call, close, opaque, over

X = np.array([0.5, 2.0])


@over(BACKENDS, "inner")
def test_on_plain_values_the_result_has_the_callers_type_and_precision(inner):
    g = ad.DifferentiateWith(lambda x: (x * x, 7), inner)
    for x in (X.astype("float32"), X, jnp.array(X), torch.tensor(X), np.float64(3)):
        y, count = g(x)
        assert type(y) is type(x) and y.dtype == x.dtype and type(count) is int
        close(y, np.asarray(x) ** 2)


@over(EXACT, "host")
@over(EXACT, "inner")
def test_the_body_runs_once_for_a_gradient(host, inner):
    runs = []
    g = ad.DifferentiateWith(lambda x: runs.append(1) or x**2, inner)
    close(ad.gradient(lambda x: g(x).sum(), host, X), 2 * X)
    assert len(runs) == 1


@over(EXACT, "host")
def test_a_random_function_is_not_run_anew_for_its_pullback(host):
    g = ad.DifferentiateWith(lambda x: x * torch.rand(2, dtype=x.dtype), ad.Torch())
    y, gradient = ad.value_and_gradient(lambda x: g(x).sum(), host, X)
    close(gradient @ X, y)


def test_a_random_function_is_refused_where_it_must_be_run_anew():
    g = ad.DifferentiateWith(lambda x: x * torch.rand(2, dtype=x.dtype), ad.Torch())
    with pytest.raises(ad.UntraceableError, match="two results for one input"):
        ad.prepare(ad.gradient, lambda x: g(x).sum(), ad.Jax(), X)


@over(EXACT, "host")
@over(EXACT, "inner")
def test_an_unused_output_keeps_its_zero_symbolic(host, inner, prepared):
    g = ad.DifferentiateWith(lambda x: (x**2, (x - 0.5) ** 0.5), inner)
    close(call(prepared, ad.gradient, lambda x: g(x)[0].sum(), host, X), 2 * X)


@over(EXACT, "host")
def test_a_black_box_may_write_to_its_input_and_reuse_its_output(host, prepared):
    buffer = np.zeros(2)

    def box(x):
        x *= x
        buffer[:] = opaque(x)
        return buffer

    g = ad.DifferentiateWith(box, ad.FiniteDiff())
    y, gradient = call(prepared, ad.value_and_gradient, lambda x: (g(x) * g(2 * x) * x).sum(), host, X)
    close(y, (4 * X**5).sum())
    close(gradient, 20 * X**4, ad.FiniteDiff())


@over(EXACT, "host")
@over(BACKENDS, "inner")
def test_nothing_is_remembered_between_calls(host, inner):
    state = {"k": 1.0}
    g = ad.DifferentiateWith(lambda x: state["k"] * x**2, inner)
    for state["k"] in (1.0, 5.0):
        close(ad.derivative(g, host, 3.0), 6 * state["k"], inner)


@over(EXACT, "host")
@over(BACKENDS, "inner")
@pytest.mark.parametrize("argument", [lambda x: x, lambda x: 3.0], ids=["traced", "plain"])
def test_a_closure_over_a_traced_value_is_an_error(host, inner, argument, prepared):
    def f(x):
        return ad.DifferentiateWith(lambda z: z * x, inner)(argument(x)) + x

    with pytest.raises(ad.UntraceableError):
        call(prepared, ad.gradient, f, host, 3.0)


@pytest.mark.parametrize(
    "use", [float, lambda w: w.item(), lambda w: w.detach().numpy(), lambda w: w.data.item()]
)
@pytest.mark.filterwarnings("ignore:Converting a tensor with requires_grad")
def test_backward_refuses_a_parameter_that_a_black_box_read(use):
    weight, x = torch.tensor(2.0, requires_grad=True), torch.tensor(3.0, requires_grad=True)
    y = ad.DifferentiateWith(lambda z: z * use(weight), ad.FiniteDiff())(x)
    assert torch.autograd.grad(y, x, retain_graph=True)[0].item() == pytest.approx(2, rel=1e-3)
    with pytest.raises(ad.UntraceableError, match="closure"):
        y.backward()


@over([ad.Jax(), ad.Autograd()], "host")
def test_a_torch_module_is_a_constant_to_other_hosts(host, prepared):
    layer = torch.nn.Linear(2, 1).double()
    result = call(prepared, ad.gradient, ad.DifferentiateWith(layer, ad.Torch()), host, X)
    close(result, layer.weight.detach()[0])
    assert layer.weight.grad is None


@over(EXACT, "host")
def test_differences_inside_a_float32_host_take_a_step_that_it_can_see(host):
    result = ad.derivative(ad.DifferentiateWith(np.log, ad.FiniteDiff()), host, np.float32(300))
    assert result.dtype == np.float32 and result == pytest.approx(1 / 300, rel=1e-3)


@over(BACKENDS, "host")
@over(BACKENDS, "inner")
@pytest.mark.parametrize("output", ["text", {1.0}, None, object()], ids=["str", "set", "None", "object"])
def test_an_output_that_is_no_number_carries_the_wrappers_facts(host, inner, output):
    def simulate(x):
        return output

    with pytest.raises(ad.UnsupportedOutputError, match="wrapped in DifferentiateWith") as caught:
        ad.jacobian(lambda x: ad.DifferentiateWith(simulate, inner)(x), host, X)
    error = caught.value
    assert error.function.startswith("simulate") and error.input_type == "float64[2]"
    assert error.output_type == ("None" if output is None else type(output).__name__)


def test_a_shape_is_never_found_at_a_made_up_point():
    points = []

    def box(x):
        points.append(opaque(x))
        return np.log(x - 0.25)[:1]

    def f(x, **options):
        return ad.DifferentiateWith(box, ad.FiniteDiff("central"), **options)(x).sum()

    with pytest.raises(ad.UntraceableError, match="output_like="):
        jax.jit(f)(X)
    assert not points
    assert ad.explain(ad.gradient, f, ad.Jax(), X).compiled
    close(ad.prepare(ad.gradient, f, ad.Jax(), X)(X), [4, 0], ad.FiniteDiff())
    for output_like in (np.zeros(1), lambda x: x[:1]):
        assert jax.jit(lambda x, o=output_like: f(x, output_like=o))(X) == pytest.approx(np.log(0.25))
    np.testing.assert_allclose(points, np.broadcast_to(X, (len(points), 2)), atol=1e-3)
    with pytest.raises(ad.UnsupportedOutputError, match="output_like="):
        ad.prepare(ad.value_and_gradient, lambda x: f(x, output_like=X), ad.Jax(), X)


def test_a_scan_over_a_black_box_learns_its_shape_at_the_real_point(prepared):
    g = ad.DifferentiateWith(lambda x: opaque(x) ** 2, ad.FiniteDiff())

    def f(x):
        return jax.lax.scan(lambda x, _: (g(x), None), x, length=2)[0].sum()

    close(call(prepared, ad.gradient, f, ad.Jax(), X), 4 * X**3, ad.FiniteDiff())


@over(EXACT, "host")
@over([ad.Torch(), ad.Autograd(), ad.FiniteDiff()], "inner")
def test_an_exception_reaches_the_caller_as_itself_and_the_next_call_works(host, inner):
    class DivergedError(Exception):
        pass

    def box(x):
        if x[0] > 5:
            raise DivergedError(42)
        return x**2

    g = ad.DifferentiateWith(box, inner)
    grad = ad.prepare(ad.gradient, lambda x: g(x).sum(), host, X)
    with pytest.raises(DivergedError) as caught:
        grad(X + 10)
    assert caught.value.args == (42,)
    close(grad(X), 2 * X, inner)


def test_float64_survives_a_callback_on_a_worker_thread():
    g = ad.DifferentiateWith(lambda x: (x - 1e8) ** 2, ad.Torch())

    def f(x):
        matrix = jnp.ones((200, 200)) * x[0]  # Enough work that XLA does not run it on the calling thread.
        return g(x + 0 * (matrix @ matrix).sum()).sum()

    x = np.full(2, 1e8 + 1)
    grad = ad.prepare(ad.value_and_gradient, f, ad.Jax(), x)
    with ThreadPoolExecutor(4) as pool:
        assert all(y == 2 and (dx == 2).all() for y, dx in pool.map(grad, [x] * 40))


@pytest.mark.torch
def test_many_queued_calls_of_jax_inside_torch_inside_jax_do_not_hang():
    code = """
import anydiff as ad, jax, jax.numpy as jnp, torch
inner = ad.DifferentiateWith(jnp.sin, ad.Jax())
middle = ad.DifferentiateWith(lambda x: inner(x) * 2, ad.Torch())
step = jax.jit(jax.grad(lambda x: middle(x @ x).sum()))
x = jnp.eye(200)
results = [step(x) for _ in range(80)]
print(round(float(results[-1][0, 1]), 3))"""
    done = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=240, check=True
    )
    assert float(done.stdout) == pytest.approx(4)


def test_writing_to_a_result_does_not_spoil_the_inner_tape():
    x = torch.zeros(10_000, dtype=torch.float64, requires_grad=True)
    for inner, exp in [(ad.Jax(), jnp.exp), (ad.Torch(), torch.exp), (ad.Autograd(), autograd.numpy.exp)]:
        y = ad.DifferentiateWith(exp, inner)(x)
        y *= 3
        close(torch.autograd.grad(y.sum(), x)[0], np.full(10_000, 3))


class Simulator:
    rate = 3.0

    def _step(self, x):
        return self.rate * opaque(x) ** 2

    step = ad.DifferentiateWith(_step, ad.FiniteDiff())


@over(EXACT, "host")
def test_a_wrapper_works_as_a_method_and_after_pickling(host):
    close(ad.jacobian(Simulator().step, host, X), np.diag(6 * X), ad.FiniteDiff())
    g = pickle.loads(pickle.dumps(ad.DifferentiateWith(np.sin, ad.FiniteDiff())))
    close(ad.jacobian(g, host, X), np.diag(np.cos(X)), ad.FiniteDiff())


def test_autograds_own_boxed_containers_are_trees():
    g = ad.DifferentiateWith(lambda p: p["a"] * p["b"][0], ad.Torch())
    assert autograd.grad(g)({"a": 2.0, "b": (3.0,)}) == {"a": 3, "b": (2,)}


def test_a_torch_layer_trains_through_a_jax_simulator():
    losses = train_through_jax.main()
    assert losses[-1] < 1e-3 * losses[0]


@over(EXACT, "host")
@over(BACKENDS, "inner")
def test_a_closure_that_is_handed_on_to_another_wrapper_is_an_error_too(host, inner):
    product = ad.DifferentiateWith(lambda a, b: a * b, inner)
    with pytest.raises(ad.UntraceableError):
        ad.gradient(lambda x: ad.DifferentiateWith(lambda z: product(z, x), inner)(x), host, 3.0)


@over(EXACT, "host")
@over(BACKENDS, "inner")
def test_an_array_that_is_refilled_after_the_call_counts_as_it_was(host, inner):
    def f(x):
        weights = np.ones(2)
        y = ad.DifferentiateWith(lambda z, w: (z * w).sum(), inner)(x, weights)
        weights.fill(9)
        return y

    close(ad.gradient(f, host, X), [1, 1], inner)


@over(EXACT, "host")
def test_a_model_that_changes_before_it_is_run_again_is_an_error(host):
    model = Simulator()

    def f(x, inner):
        model.rate = 2.0
        y = ad.DifferentiateWith(lambda z, m: m.rate * z**2, inner)(x, model)
        model.rate = 5.0
        return y

    close(ad.gradient(f, host, 1.0, ad.Autograd()), 4)
    for op, inner in [(ad.gradient, ad.FiniteDiff()), (ad.hessian, ad.Autograd())]:
        with pytest.raises(ad.UntraceableError, match="two results for one input"):
            op(f, type(host)(mode="reverse"), 1.0, inner)


@over(EXACT, "host")
def test_the_complex_step_serves_as_an_inner_backend(host):
    g = ad.DifferentiateWith(np.sin, ad.ComplexStep())
    close(ad.derivative(g, host, 1.0), np.cos(1))
    close(ad.second_derivative(g, host, 1.0), -np.sin(1), ad.FiniteDiff(), order=2)


@over(EXACT, "host")
@over(BACKENDS, "inner")
def test_a_loop_variable_counts_as_it_was_at_each_call(host, inner, prepared):
    def f(x):
        total = 0
        for k in (1.0, 2.0, 3.0):
            total = total + ad.DifferentiateWith(lambda z: k * z**2, inner)(x)  # noqa: B023
        return total

    close(call(prepared, ad.gradient, f, host, 1.0), 12, inner)


@over(EXACT, "host")
def test_a_dict_that_is_refilled_counts_as_it_was_at_each_call(host):
    g = ad.custom_rule(lambda z, settings: settings["k"] * z)
    g.def_pullback(lambda z, y, dy, settings: settings["k"] * dy)

    def f(x):
        settings, total = {}, 0
        for settings["k"] in (1.0, 2.0, 3.0):
            total = total + g(x, settings)
        return total

    close(ad.gradient(f, host, 1.0), 6)
    close(call(True, ad.gradient, f, host, 1.0), 6)


@over(BACKENDS, "host")
def test_a_module_may_be_differentiated_from_any_host(host):
    g = ad.DifferentiateWith(lambda layer: layer(torch.tensor(X)).sum(), ad.Torch())
    close(ad.gradient(g, host, torch.nn.Linear(2, 1).double())["weight"], [X], host)


def test_torchs_legacy_batching_is_refused_with_the_way_that_works():
    with pytest.raises(ad.UntraceableError, match="jacrev"):
        torch.autograd.functional.jacobian(
            ad.DifferentiateWith(jnp.sin, ad.Jax()), torch.ones(2), vectorize=True
        )
