import pickle
import time
import traceback
import types

import jax.numpy as jnp
import numpy as np
import pytest
import torch

import anydiff as ad
from support import BACKENDS, EXACT, call, close, over

X = np.array([1.0, 2.0])


@over(BACKENDS)
@pytest.mark.parametrize(
    "x",
    [np.ma.array([1.0], mask=[True]), "1.0", np.array([1.0], object), {1.0}, None],
    ids=["masked", "str", "object", "set", "None"],
)
def test_an_input_that_is_no_plain_number_is_refused(backend, x, prepared):
    with pytest.raises(ad.UnsupportedInputError) as caught:
        call(prepared, ad.gradient, lambda x: 1.0, backend, x)
    assert isinstance(caught.value, TypeError) and caught.value.backend == backend


@over(BACKENDS)
def test_a_bad_output_is_named_with_its_path_and_pickles(backend, prepared):
    def solve(x):
        return x, {"status": "ok"}

    with pytest.raises(
        ad.UnsupportedOutputError, match=r"`solve` returned a str at output\[1\]\['status'\]"
    ) as caught:
        call(prepared, ad.jacobian, solve, backend, X)
    error = pickle.loads(pickle.dumps(caught.value))
    assert str(error) == str(caught.value) and error.function.startswith("solve (test_errors.py:")
    assert (error.input_type, error.output_type) == ("float64[2]", "(float64[2], {'status': str})")
    assert (error.path, error.backend) == ((1, "status"), backend)


@over(BACKENDS)
@pytest.mark.parametrize("f", [lambda x: x, lambda x: None, lambda x: x[0] * 1j, lambda x: (x[0], x[1])])
@pytest.mark.parametrize("op", [ad.gradient, ad.hessian])
def test_a_scalar_operator_refuses_any_other_output(backend, op, f):
    with pytest.raises(ad.UnsupportedOutputError):
        op(f, backend, X)


@over(BACKENDS)
def test_a_seed_must_fit(backend, prepared):
    for op, f in [(ad.pushforward, abs), (ad.pullback, abs), (ad.hvp, lambda x: x[0])]:
        with pytest.raises(ad.TangentMismatchError, match=r"shape \(3,\) where \(2,\)"):
            call(prepared, op, f, backend, X, np.ones(3))


@over(BACKENDS)
def test_ambiguous_operators_refuse_complex_and_nonscalar_inputs(backend):
    for op in (ad.jacobian, ad.hessian, ad.derivative, ad.second_derivative):
        with pytest.raises(ad.UnsupportedInputError, match="`pushforward` or `pullback`"):
            op(abs, backend, 1j)
    with pytest.raises(ad.UnsupportedInputError, match="scalar x"):
        ad.derivative(abs, backend, X)


@over(BACKENDS)
def test_a_dense_result_beyond_memory_is_refused_before_it_is_allocated(backend):
    x = np.ones(2_000_000)
    start = time.process_time()
    for op, f in [(ad.jacobian, lambda x: 2 * x), (ad.hessian, lambda x: x.sum())]:
        with pytest.raises(ad.TooLargeError, match=r"`pullback`.*`hvp`"):
            op(f, backend, x)
    assert time.process_time() - start < 60  # Only that it does not start on the passes.


def test_a_cyclic_tree_is_refused():
    x = {"a": 1.0}
    x["self"] = x
    with pytest.raises(ad.TooLargeError, match="cyclic"):
        ad.gradient(lambda x: x["a"], "finitediff", x)


@pytest.mark.parametrize(
    ("backend", "library", "fix"),
    [(ad.Jax(), torch, "Torch()"), (ad.Torch(), jnp, "Jax()"), (ad.Autograd(), torch, "Torch()")],
    ids=["torch-in-jax", "jax-in-torch", "torch-in-autograd"],
)
def test_another_frameworks_function_is_refused_with_the_wrapping_that_fixes_it(
    backend, library, fix, prepared
):
    def f(x):
        return library.sin(x).sum()

    with pytest.raises(ad.UntraceableError) as caught:
        call(prepared, ad.gradient, f, backend, X)
    text = str(caught.value)
    assert f"test_errors.py:{f.__code__.co_firstlineno + 1}" in text and fix in text
    assert len(text.splitlines()) <= 12 and caught.value.__cause__ is not None


@over(BACKENDS)
def test_the_functions_own_exception_passes_through_with_its_frames_first(backend, prepared):
    error = KeyError("mine")

    def f(x):
        raise error

    with pytest.raises(KeyError) as caught:
        call(prepared, ad.gradient, f, backend, X)
    frames = traceback.extract_tb(error.__traceback__)
    assert caught.value is error and frames[-1].name == "f" and len(frames) <= 5


@over(BACKENDS)
def test_a_bug_in_the_function_is_not_blamed_on_tracing(backend):
    with pytest.raises(KeyError, match="missing"):
        ad.gradient(lambda x: x["missing"], backend, {"a": 1.0})
    with pytest.raises(ZeroDivisionError):
        ad.gradient(lambda x: x * (1 // 0), backend, 1.0)


@over(EXACT)
def test_the_next_call_works_after_an_interrupt(backend):
    def interrupted(x):
        x * x
        raise KeyboardInterrupt

    for op in (ad.gradient, ad.hessian):
        with pytest.raises(KeyboardInterrupt):
            op(interrupted, backend, X)
    assert torch.is_grad_enabled() and jnp.ones(1).dtype == "float32"
    assert not torch.overrides._get_current_function_mode_stack()
    close(ad.hessian(lambda x: (x**3).sum(), backend, X), np.diag(6 * X))


def test_arguments_in_the_wrong_order_are_explained():
    with pytest.raises(ad.BackendConfigError, match="right after `f`"):
        ad.gradient(abs, X, ad.Jax())
    with pytest.raises(ad.UnsupportedInputError, match="operator itself first"):
        ad.prepare(abs, ad.gradient, ad.Jax(), X)
    with pytest.raises(ad.UnsupportedOutputError, match="has_aux"):
        ad.gradient(lambda x: x[0], "autograd", X, has_aux=True)


@over([ad.Torch(), ad.Autograd(), ad.FiniteDiff()])
def test_an_index_out_of_range_is_the_functions_own_fault(backend):
    with pytest.raises(IndexError):
        ad.gradient(lambda x: x[2] * x[0], backend, X)


def test_auto_finds_torch_for_a_float32_layer():
    layer = torch.nn.Linear(2, 1)
    np.testing.assert_allclose(
        ad.gradient(lambda x: layer(x), ad.Auto(), X), layer.weight.detach()[0], rtol=1e-6
    )


@over([ad.Jax(), ad.Autograd(), ad.FiniteDiff()])
def test_a_sparse_tensor_works_on_torch_and_is_refused_elsewhere(backend):
    x, matrix = torch.ones(2), torch.tensor([[1.0, 0.0], [2.0, 3.0]]).to_sparse()

    def f(x, matrix):
        return (matrix @ x).sum()

    close(ad.gradient(f, ad.Torch(), x, matrix), [3.0, 3.0])
    with pytest.raises(ad.UnsupportedInputError, match="to_dense"):
        ad.gradient(f, backend, x, matrix)
    with pytest.raises(ad.UnsupportedInputError, match="to_dense"):
        ad.gradient(lambda x: x.sum(), backend, matrix)


@over([ad.Jax(), ad.Autograd()])
@pytest.mark.parametrize("prepared", [False, True])
def test_a_tracer_does_not_leave_in_an_opaque_aux(backend, prepared):
    def f(x):
        return x.sum(), {"log": types.SimpleNamespace(parts=[2 * x])}

    with pytest.raises(ad.UnsupportedOutputError, match="SimpleNamespace") as caught:
        call(prepared, ad.gradient, f, backend, np.ones(2), has_aux=True)
    assert caught.value.path == ("log",)
