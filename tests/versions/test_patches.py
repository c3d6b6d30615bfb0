"""What anydiff changes in a framework makes no difference to code outside its calls."""

import warnings

import autograd
import autograd.numpy as anp
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from processes import python

import anydiff as ad
from support import close

X = np.array([1.0, 2.0])

OUTSIDE = """
import autograd, autograd.numpy as anp, jax, jax.numpy as jnp, numpy as np

def outcome(f, *args):
    try:
        return repr(f(*args))
    except (TypeError, AttributeError) as error:
        return "TypeError" if isinstance(error, TypeError) else "AttributeError"

def under_autograd():
    seen = []
    def f(x):
        names = "conj conjugate copy device dot imag item mT real to_device tolist __array__ __int__ __round__"
        seen.extend((name, hasattr(x, name)) for name in names.split())
        uses = [int, round, lambda y: +y, lambda y: y // 2, lambda y: 2 // y, lambda y: f"{y:.1f}", lambda y: y.real]
        seen.extend(outcome(use, x[0]) for use in uses)
        seen.append(np.asarray(x).dtype)
        return anp.sum(x.astype(int) * x + x.prod())
    return seen, autograd.grad(f)(np.array([1.5, 2.5]))

def under_jax():
    def refills(x):
        buffer = np.ones(20, np.float32)
        y = x * buffer
        buffer[:] = 2
        return (y + x * buffer).sum()
    thirds = np.full(20, 1 / 3)
    kept = jax.make_jaxpr(lambda x: jax.lax.mul(x, thirds))(jnp.ones(20))
    with jax.enable_x64(True):
        precision = outcome(lambda: jax.make_jaxpr(lambda: jax.lax.neg(thirds))().out_avals)
    return jax.jit(jax.grad(refills))(jnp.ones(20))[0], precision, jax.core.Tracer.item

print(under_autograd(), under_jax())

import anydiff as ad
cubes = lambda x: ad.namespace(x).sum(x**3)
for backend in "autograd", "jax":
    ad.gradient(ad.DifferentiateWith(cubes, backend), backend, np.ones(2))
autograd.grad(cubes)(np.ones(2))

print(under_autograd(), under_jax())
"""


def test_plain_autograd_and_jax_do_the_same_before_and_after_anydiff_is_used():
    before, after = python(OUTSIDE).splitlines()
    assert before == after


def test_a_trace_of_autograds_that_uses_the_namespace_has_the_standards_attributes():
    def f(x):
        earlier = 2 * x
        xp = ad.namespace(x)
        return xp.sum(earlier.mT @ xp.ones(2, device=x.device)) * int(x[0, 0])

    close(autograd.grad(f)(np.full((2, 2), 3.0)), np.full((2, 2), 6))
    with pytest.raises(AttributeError, match="mT"):
        autograd.grad(lambda x: anp.sum(x.mT))(np.eye(2))


def test_rules_and_numpy_code_have_them_under_autograds_own_derivatives():
    square = ad.custom_rule(lambda x: x @ x, portable=True)
    square.def_pullback(lambda x, y, dy: 2 * dy * x.copy().real)
    close(autograd.hessian(square)(X), 2 * np.eye(2))
    close(autograd.grad(ad.from_numpy(lambda x: x.dot(x.conj())))(X), 2 * X)


@pytest.mark.parametrize("through", ["closure", "argument", "wrapped"])
def test_an_array_that_jax_has_met_in_float32_is_not_rounded_in_a_float64_call(through, prepared):
    thirds = np.full(20, 1 / 3)
    kept = jax.make_jaxpr(lambda x: jax.lax.mul(x, thirds))(jnp.ones(20))
    product = ad.DifferentiateWith(lambda x, c: x @ c, ad.Autograd())
    f = {
        "closure": lambda x, c: jax.lax.mul(jnp.asarray(x), thirds).sum(),
        "argument": lambda x, c: jnp.dot(x, c),
        "wrapped": lambda x, c: product(x, c),
    }[through]
    gradient = ad.prepare(ad.gradient, f, ad.Jax(compile=prepared), thirds, thirds)
    close([gradient(thirds, thirds), gradient(thirds, thirds)], [thirds] * 2)
    assert kept.out_avals[0].dtype == np.float32


def test_a_float64_call_leaves_jax_no_float64_constant_for_later():
    thirds = np.full(20, 1 / 3)
    gradient = ad.prepare(ad.gradient, lambda x: jax.lax.mul(jnp.asarray(x), thirds).sum(), ad.Jax(), thirds)
    close(gradient(thirds), thirds)
    assert jax.lax.mul(jnp.ones(20), thirds).dtype == np.float32


@pytest.mark.parametrize("action", ["error", "always"])
@pytest.mark.parametrize("product", [np.dot, np.vdot, np.inner])
def test_numpy_code_on_tensors_needs_no_patch_and_leaves_no_warning(product, action):
    methods, kept = dict(vars(torch.Tensor)), []

    def f(x):
        assert vars(torch.Tensor)["__array__"] is methods["__array__"]
        kept.append(y := 2 * x)
        return product(y, x)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter(action)
        close(ad.gradient(f, ad.Torch(), torch.tensor(X)), 4 * X)
    assert not caught
    assert not any(vars(y) for y in kept if isinstance(y, torch.Tensor))
