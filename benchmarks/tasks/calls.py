"""A task's derivative as a call without arguments: prepared by anydiff, or taken by a framework itself."""

import types

import autograd
import autograd.numpy as anp
import jax
import jax.numpy as jnp
import numpy as np
import torch

import anydiff as ad

RAW_TORCH = types.SimpleNamespace(
    **vars(torch)
    | {"max": torch.amax, "min": torch.amin, "unstack": torch.unbind}
    | {"take": lambda a, indices, axis: a.index_select(axis, indices)}
)
RAW_AUTOGRAD = types.SimpleNamespace(
    **vars(anp)
    | {"concat": anp.concatenate, "unstack": tuple}
    | {"take": lambda a, indices, axis: a[(slice(None),) * axis + (indices,)]}
)
"""Each framework's own functions under the Array API's names, with nothing of anydiff's between."""


def own_arrays(name, values):
    convert = {"jax": jnp.asarray, "torch": torch.from_numpy}.get(name, np.asarray)
    return jax.tree.map(lambda a: convert(a) if isinstance(a, np.ndarray) else a, values)


def flat(result):
    """The arrays of any call's result, as NumPy's."""
    return [np.asarray(a) for a in jax.tree.leaves(result)]


def prepared(task, backend, values):
    def f(x, *args):
        return task.portable(ad.namespace(x), x, *args)

    values = own_arrays(backend.name, values)
    call = ad.prepare(getattr(ad, task.DERIVATIVE), f, backend, *values)
    if backend.name == "jax":
        return lambda: jax.block_until_ready(call(*values))
    return lambda: call(*values)


def by_jax(task, f, values):
    def gradient_and_hvp(x, v, *args):
        return jax.jvp(lambda x: jax.grad(f)(x, *args), (x,), (v,))

    derive = {"gradient": jax.grad(f), "jacobian": jax.jacrev(f), "gradient_and_hvp": gradient_and_hvp}
    static = [i for i, value in enumerate(values) if isinstance(value, int)]
    call, values = jax.jit(derive[task.DERIVATIVE], static_argnums=static), own_arrays("jax", values)
    return lambda: jax.block_until_ready(call(*values))


def by_torch(task, f, values):
    x, *args = own_arrays("torch", values)
    x = jax.tree.map(torch.Tensor.requires_grad_, x)

    def gradient():
        return torch.autograd.grad(f(x, *args), x)

    def jacobian():
        return [torch.autograd.grad(y, x, retain_graph=True, materialize_grads=True) for y in f(x, *args)]

    def gradient_and_hvp():
        (first,) = torch.autograd.grad(f(x, *args[1:]), x, create_graph=True)
        return first.detach(), torch.autograd.grad(first, x, args[0])

    return {call.__name__: call for call in (gradient, jacobian, gradient_and_hvp)}[task.DERIVATIVE]


def by_autograd(task, f, values):
    x, *args = values

    def gradient():
        return autograd.grad(f)(x, *args)

    def jacobian():
        pull, y = autograd.make_vjp(lambda x: anp.stack(f(x, *args)))(x)
        return [pull(row) for row in np.eye(len(y))]

    def gradient_and_hvp():
        pull, first = autograd.make_vjp(autograd.grad(f))(x, *args[1:])
        return first, pull(args[0])

    return {call.__name__: call for call in (gradient, jacobian, gradient_and_hvp)}[task.DERIVATIVE]


def twin(task, backend, values):
    """The hand-written objective, differentiated by the framework of `backend`, if there is one."""
    if backend.name == "jax":
        return by_jax(task, task.in_jax, values)
    return by_torch(task, task.in_torch, values) if backend.name == "torch" else None


def bare(task, backend, values):
    """The portable objective on the framework's own functions and transformations: no part of anydiff."""
    by, xp = {"jax": (by_jax, jnp), "torch": (by_torch, RAW_TORCH), "autograd": (by_autograd, RAW_AUTOGRAD)}[
        backend.name
    ]
    return by(task, lambda x, *args: task.portable(xp, x, *args), values)
