"""What the tests of the core and of the rules share."""

import importlib.util
from pathlib import Path

import autograd
import jax
import numpy as np
import pytest
import torch

import anydiff as ad

HAS_TORCH = importlib.util.find_spec("torch") is not None
"""False only where it is left out on purpose: see `without_torch.py`."""
EXACT = [ad.Jax(), ad.Torch(), ad.Autograd()] if HAS_TORCH else [ad.Jax(), ad.Autograd()]
"""A test that loops over these keeps its other backends where torch is left out."""
BACKENDS = [*EXACT, ad.FiniteDiff()]
IN_EACH_MODE = [type(b)(mode=mode) for b in EXACT for mode in ("forward", "reverse")]


def over(backends, name="backend"):
    return pytest.mark.parametrize(name, backends, ids=str)


def call(prepared, op, f, backend, *args, **options):
    if prepared:
        return ad.prepare(op, f, backend, *args, **options)(*args)
    return op(f, backend, *args, **options)


def plain(a):
    return a.detach().numpy() if isinstance(a, torch.Tensor) else np.asarray(a)


def close(actual, expected, *backends, order=1):
    """Equal shapes, and equal values to rounding, or to the accuracy of differences if a backend takes them."""
    tolerance = 1e-12 if all(b.exact for b in backends) else 1e-8 if order == 1 else 1e-5
    actual, expected = plain(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def only_on(backend, f):
    """`f(xp, x, ...)` as a function that no other exact backend can see into."""

    def guarded(x, *args, **kwargs):
        first = jax.tree.leaves(x)[0]
        kinds = {
            "jax": jax.Array,
            "torch": torch.Tensor,
            "autograd": (autograd.tracer.Box, np.ndarray, np.generic),
            "finitediff": (np.ndarray, np.generic),
        }
        assert isinstance(first, kinds[backend.name]), type(first)
        return f(ad.namespace(first), x, *args, **kwargs)

    return guarded


def import_beside_jax(name):
    """A library that uses JAX's private names. It may lag behind the newest JAX, but must work with the pinned one."""
    if f"jax=={jax.__version__}" in (Path(__file__).parents[1] / "constraints.txt").read_text().split():
        return importlib.import_module(name)
    return pytest.importorskip(name, exc_type=ImportError)


def opaque(x):
    """A copy of `x` by way of its bytes, as C code would take it."""
    x = np.asarray(x)
    return np.frombuffer(bytes(memoryview(np.ascontiguousarray(x))), x.dtype).reshape(x.shape).copy()
