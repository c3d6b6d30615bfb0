"""Each wording that an extension recognises is provoked in the real framework, so that a change upstream fails here."""

import importlib
import warnings

import autograd
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from autograd.extend import primitive
from jax.extend.core import Primitive
from jax.interpreters import ad as jax_ad

from anydiff_autograd import _internals as of_autograd
from anydiff_jax import _internals as of_jax


@pytest.fixture
def of_torch():
    return importlib.import_module("anydiff_torch._internals")


def message_of(provoke):
    with pytest.raises(Exception) as caught, warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", "`torch.jit.script")
        provoke()
    return str(caught.value)


# JAX


def reverse_only(x):
    f = jax.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, None), lambda _, dy: (dy,))
    return f(x)


def new_primitive(linear):
    operation = Primitive("new")
    operation.def_impl(lambda x: x)
    operation.def_abstract_eval(lambda x: x)
    if linear:
        jax_ad.defjvp(operation, lambda dx, x: operation.bind(dx))
    return operation.bind


def called_back(x):
    return jax.pure_callback(np.sin, jax.ShapeDtypeStruct((), jnp.float32), x)


def foreign_call(x):
    return jax.ffi.ffi_call("unknown", jax.ShapeDtypeStruct((), jnp.float32))(x)


def until_large(x):
    return jax.lax.while_loop(lambda x: x < 9, lambda x: 2 * x, x)


IN_JAX = {
    "forward-mode autodiff (jvp) to a custom_vjp": lambda: jax.jvp(reverse_only, (1.0,), (1.0,)),
    "Reverse-mode differentiation does not work": lambda: jax.grad(until_large)(1.0),
    "Transpose rule (for reverse-mode": lambda: jax.grad(new_primitive(linear=True))(1.0),
    "do not support transpose": lambda: jax.linear_transpose(called_back, 1.0)(1.0),
    "do not support JVP": lambda: jax.grad(called_back)(1.0),
    "Differentiation rule for": lambda: jax.grad(new_primitive(linear=False))(1.0),
    "cannot be differentiated": lambda: jax.grad(foreign_call)(1.0),
}


@pytest.mark.parametrize("phrase", [*of_jax.NO_MODE, *of_jax.NO_TRACE])
def test_jax_still_says(phrase):
    assert phrase in message_of(IN_JAX[phrase])


def test_jax_still_keeps_custom_derivatives_under_the_known_names():
    first, second = jax.make_jaxpr(lambda x: reverse_only(jax.nn.relu(x)))(1.0).eqns
    assert (first.primitive.name, second.primitive.name) == of_jax.CUSTOM_CALLS
    assert set(of_jax.CUSTOM_RULES) <= {*first.params, *second.params}


# autograd


def test_autograd_still_says_which_rule_is_missing():
    bare = primitive(lambda x: x)
    forward, reverse = of_autograd.NO_MODE
    assert message_of(lambda: autograd.deriv(bare)(1.0)).startswith(forward)
    assert message_of(lambda: autograd.grad(bare)(1.0)).startswith(reverse)


# torch


def traced(*shape):
    return torch.ones(shape or 2, requires_grad=True)


def single():
    return torch.ones(2, 2)


def double():
    return torch.ones(2, 2, dtype=torch.float64)


def in_forward_mode(f):
    with torch.autograd.forward_ad.dual_level():
        f(torch.autograd.forward_ad.make_dual(single(), single()))


class OldStyle(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 1


class NewStyle(torch.autograd.Function):
    @staticmethod
    def forward(x):
        return x * 1

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass


class Once(OldStyle):
    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, dy):
        return dy * 1


def twice(y, x):
    (slope,) = torch.autograd.grad((y**2).sum(), x, create_graph=True)
    torch.autograd.grad(slope.sum(), x)


def attention_twice():
    x = traced(1, 1, 2, 2)
    twice(torch.nn.functional.scaled_dot_product_attention(x, x, x), x)


def overwrite():
    y = traced().exp()
    y += 1
    y.sum().backward()


def warning_always(f, *args):
    always = torch.is_warn_always_enabled()
    torch.set_warn_always(True)  # Or it warns only once in a process.
    try:
        f(*args)
    finally:
        torch.set_warn_always(always)


IN_TORCH = {
    "Can't call numpy() on Tensor that requires grad": lambda: traced().numpy(),
    "Cannot access data pointer": lambda: torch.func.vmap(lambda x: x.numpy())(single()),
    "requires_grad=True to a scalar": lambda: warning_always(float, traced(1)),
    "You must implement the jvp function": lambda: in_forward_mode(OldStyle.apply),
    "You must implement either the backward or vjp": lambda: OldStyle.apply(traced(1)).backward(),
    "Trying to use forward AD with": lambda: in_forward_mode(lambda x: torch.cdist(x, x)),
    "the derivative for": lambda: torch.igamma(traced(1), torch.ones(1)).backward(),
    "derivative for aten::": lambda: (traced(1) // 2).backward(),
    "must override the setup_context": lambda: torch.func.vmap(OldStyle.apply)(single()),
    "does not have vmap support": lambda: torch.func.vmap(NewStyle.apply)(single()),
    "numpy.": lambda: torch.maximum(single(), np.ones(2)),
    "numpy()": lambda: np.sin(traced()),
    "numpy array": lambda: torch.as_tensor(np.ones(2)[::-1]),
    "NumPy array": lambda: warning_always(torch.from_numpy, np.broadcast_to(1.0, 2)),
    "doesn't have storage": lambda: torch.func.vmap(np.sin)(single()),
    "__array_wrap__": lambda: np.sin(single()),
    "same dtype": lambda: single() @ double(),
    "scalar type": lambda: torch.bmm(single()[None], double()[None]),
    "dtypes match": lambda: single().index_put_((torch.tensor([0]),), double()[0]),
    "to have dtype": lambda: torch.mm(single(), single(), out=double()),
    "expected dtype": lambda: torch.lerp(single(), double(), 0.5),
    "step must be greater than zero": lambda: single()[::-1],
    "modified by an inplace operation": overwrite,
    "leaf Variable": lambda: traced().add_(1),
    "_scaled_dot_product": attention_twice,
}


@pytest.mark.torch
@pytest.mark.parametrize("phrase", IN_TORCH)
def test_torch_still_says(phrase):
    assert phrase in message_of(IN_TORCH[phrase])


@pytest.mark.torch
def test_each_phrase_of_torchs_is_provoked(of_torch):
    alone = of_torch.OVERWROTE, of_torch.WROTE_TO_LEAF, of_torch.FUSED_ATTENTION
    assert {*of_torch.NO_TRACE, *of_torch.NO_MODE, *of_torch.NEEDS_MIXING, *alone} == set(IN_TORCH)


@pytest.mark.torch
def test_torchs_nodes_still_have_the_known_names(of_torch):
    x, functional = traced(2, 2), torch.nn.functional
    steps = [torch.round(x), torch.floor(x), torch.ceil(x), torch.trunc(x), torch.sign(x)]
    for name, y in zip(of_torch.STEP_NODES, steps, strict=True):
        assert y.grad_fn.name().startswith(name)
    batch_norm, layer_norm, rms_norm = of_torch.FUSED_NODES
    assert batch_norm in type(functional.batch_norm(x, None, None, training=True).grad_fn).__name__
    assert layer_norm in type(functional.layer_norm(x, (2,)).grad_fn).__name__
    assert any(rms_norm in name for name in dir(torch._C._functions))  # On the CPU it is spelt out.
    (slope,) = torch.autograd.grad(Once.apply(x), x, traced(2, 2), create_graph=True)
    assert slope.grad_fn.name().endswith(of_torch.ERROR_NODE)
