"""Results stay on the device of `x`. Each test runs on the CPU too, unless it is about leaving the host."""

import contextlib
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import anydiff as ad
from support import call, over

ON_DEVICE = [ad.Jax(), ad.Torch()]
X = np.array([0.5, 1.0, 2.0], np.float32)

frameworks = pytest.mark.parametrize("framework", ["jax", "torch"])
prepared_or_not = pytest.mark.parametrize("prepared", [False, True], ids=["direct", "prepared"])
only_on_gpu = pytest.mark.parametrize("device", [pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True)


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """`"cpu"` matters on a machine with a GPU too: there, JAX computes on the GPU by default."""
    if request.param == "gpu" and not (torch.cuda.is_available() and jax.default_backend() == "gpu"):
        pytest.skip("needs a GPU that both JAX and torch can use")
    return request.param


def put(a, framework, device):
    if framework == "jax":
        return jax.device_put(a, jax.devices(device)[0])
    return torch.tensor(a, device="cuda" if device == "gpu" else "cpu")


def assert_beside(result, x, expected, tolerance=1e-5):
    """`result` has the array type, precision and device of `x`, and the values of `expected`."""
    assert isinstance(result, torch.Tensor if isinstance(x, torch.Tensor) else jax.Array)
    assert (result.dtype, result.device, result.shape) == (x.dtype, x.device, np.shape(expected))
    np.testing.assert_allclose(result.tolist(), expected, rtol=tolerance, atol=tolerance)


def cubes(x):
    return ad.namespace(x).sum(x**3)


@over([*ON_DEVICE, ad.Autograd()])
@frameworks
@prepared_or_not
def test_a_count_in_the_function_keeps_float32(backend, framework, device, prepared):
    def f(x):
        return cubes(x) / ad.namespace(x).count_nonzero(x > 3)

    x = put(np.arange(1, 10, dtype=np.float32), framework, device)
    expected = [0.5, 2, 4.5, 8, 12.5, 18, 24.5, 32, 40.5]
    assert_beside(call(prepared, ad.gradient, f, backend, x), x, expected)


@over(ON_DEVICE)
@frameworks
@prepared_or_not
def test_each_operator_answers_beside_x(backend, framework, device, prepared):
    x = put(X, framework, device)
    y, gradient = call(prepared, ad.value_and_gradient, cubes, backend, x)
    assert_beside(y, x, np.sum(X**3))
    assert_beside(gradient, x, 3 * X**2)
    assert_beside(call(prepared, ad.pushforward, lambda x: x**2, backend, x, x), x, 2 * X**2)
    assert_beside(call(prepared, ad.pullback, lambda x: x**2, backend, x, x), x, 2 * X**2)
    assert_beside(call(prepared, ad.jacobian, lambda x: x**2, backend, x), x, np.diag(2 * X))
    assert_beside(call(prepared, ad.hvp, cubes, backend, x, x), x, 6 * X**2)
    assert_beside(call(prepared, ad.hessian, cubes, backend, x), x, np.diag(6 * X))


@frameworks
def test_finite_differences_answer_beside_x(framework, device):
    x = put(X, framework, device)
    assert_beside(ad.gradient(cubes, ad.FiniteDiff(), x), x, 3 * X**2, tolerance=1e-3)


@over(ON_DEVICE)
@frameworks
def test_the_zeros_of_an_unused_input_are_beside_it(backend, framework, device):
    x = put(X, framework, device)
    assert_beside(ad.gradient(lambda pair: cubes(pair[0]), backend, (x, x))[1], x, np.zeros(3))
    assert_beside(ad.hessian(lambda x: x[0], backend, x), x, np.zeros((3, 3)))


@over(ON_DEVICE)
@frameworks
@prepared_or_not
def test_numpy_seeds_arguments_and_constants_join_x(backend, framework, device, prepared):
    def f(x, weights):
        return weights * x + X * x + ad.namespace(x).ones(3) * x

    x = put(X, framework, device)
    assert_beside(call(prepared, ad.pushforward, f, backend, x, X, 2 * X), x, (3 * X + 1) * X)


@prepared_or_not
def test_a_module_gets_gradients_beside_its_parameters(device, prepared):
    data = put(np.stack([X, 2 * X]), "torch", device)
    model = torch.nn.Sequential(torch.nn.Linear(3, 1), torch.nn.Dropout(0.0)).to(data.device)
    gradient = call(prepared, ad.gradient, lambda model, data: model(data).sum(), ad.Torch(), model, data)
    assert_beside(gradient["0.weight"], data, [3 * X])
    assert_beside(gradient["0.bias"], data, [2.0])
    assert all(p.grad is None for p in model.parameters())


@over(ON_DEVICE)
@prepared_or_not
def test_a_portable_rule_runs_on_the_device(backend, device, prepared):
    x, seen = put(X, backend.name, device), []

    @ad.custom_rule(portable=True)
    def square(x):
        return x**2

    @square.def_pullback
    def _(x, y, dy):
        seen.append(dy)
        return 5 * x * dy  # Not the true derivative, to show that the rule is used.

    assert_beside(call(prepared, ad.gradient, lambda x: square(x).sum(), backend, x), x, 5 * X)
    assert seen
    assert not any(isinstance(dy, np.ndarray) for dy in seen)
    assert all(dy.device == x.device for dy in seen if isinstance(dy, torch.Tensor))


@over(ON_DEVICE)
@prepared_or_not
def test_a_numpy_rule_answers_beside_x(backend, device, prepared):
    sine = ad.custom_rule(lambda x: np.sin(x))
    sine.def_pullback(lambda x, y, dy: np.cos(x) * dy)
    x = put(X, backend.name, device)
    assert_beside(call(prepared, ad.gradient, lambda x: sine(x).sum(), backend, x), x, np.cos(X))


def bridged(host):
    """The gradient of sum(sin(x)) by the host's own transformation, with the sine in the other framework."""
    if host == "jax":
        sine = ad.DifferentiateWith(torch.sin, ad.Torch())
        return jax.grad(lambda x: sine(x).sum())
    sine = ad.DifferentiateWith(jnp.sin, ad.Jax())
    return lambda x: torch.autograd.grad(sine(x.requires_grad_()).sum(), x)[0]


@frameworks
def test_a_bridge_answers_beside_x(framework, device):
    x = put(X, framework, device)
    assert_beside(bridged(framework)(x), x, np.cos(X))


@contextlib.contextmanager
def no_way_to_the_host():
    def refuse(*args, **kwargs):
        pytest.fail("An array was copied to the host.")

    with pytest.MonkeyPatch.context() as patch, jax.transfer_guard_device_to_host("disallow_explicit"):
        for name in "cpu", "numpy", "tolist", "__array__":
            patch.setattr(torch.Tensor, name, refuse)
        patch.setattr(np, "from_dlpack", refuse)
        yield


@only_on_gpu
@frameworks
def test_a_bridge_does_not_pass_through_the_host(framework, device):
    gradient, x = bridged(framework), put(X, framework, device)
    gradient(x)  # The first run may read values, to check the function.
    with no_way_to_the_host():
        result = gradient(x)
    assert_beside(result, x, np.cos(X))


@only_on_gpu
@over(ON_DEVICE)
@frameworks
def test_a_prepared_call_does_not_pass_through_the_host(backend, framework, device):
    x = put(X, framework, device)
    gradient = ad.prepare(ad.gradient, lambda x, scale: cubes(scale * x), backend, x, x)
    with no_way_to_the_host():
        result = gradient(x, x)
    assert_beside(result, x, 3 * X**5)


def test_torch_inside_compiled_jax_works_on_the_device(device):
    x, weights = put(X, "jax", device), put(2 * X, "torch", device)
    g = ad.DifferentiateWith(lambda t: weights * torch.sin(t), ad.Torch(), output_like=X)
    gradient = jax.jit(jax.grad(lambda x: (g(3 * x) ** 2).sum()))
    gradient(x).block_until_ready()
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(jax.interpreters.mlir, "emit_python_callback")  # It copies its operands to the host.
        result = jax.jit(lambda x: gradient(x) + g(x))(x).block_until_ready()
    assert_beside(result, x, 12 * X**2 * np.sin(6 * X) + 2 * X * np.sin(X), tolerance=1e-4)


SECOND_DEVICE = """
import jax, numpy as np, anydiff as ad
jax.config.update("jax_num_cpu_devices", 2)
x = jax.device_put(np.ones(3, np.float32), jax.devices("cpu")[1])
for backend in ad.Jax(), ad.Autograd():
    for op, f in (ad.gradient, lambda x: x @ x), (ad.jacobian, lambda x: 2 * x), (ad.hessian, lambda x: x[0]):
        for result in op(f, backend, x), ad.prepare(op, f, backend, x)(x):
            assert result.device == x.device, (backend, op)
square = ad.DifferentiateWith(lambda x: x @ x, ad.Autograd())
assert square(x).device == jax.grad(square)(x).device == x.device
"""


def test_results_follow_x_to_a_device_that_is_not_the_default():
    """A second CPU device stands in for a second GPU. It must be asked for before JAX starts."""
    run = subprocess.run([sys.executable, "-c", SECOND_DEVICE], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
