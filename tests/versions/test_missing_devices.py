"""An array on a device that the other framework lacks goes through the host. Stand-ins play the devices."""

import jax
import numpy as np
import pytest
import torch

import anydiff as ad
from support import call, close, over

X = np.array([1.0, 2.0])
CPU, CUDA, METAL = 1, 2, 8


def on_device(kind):
    """A tensor class that DLPack reports on `kind`, and that gives its memory only to one who asks for a host copy."""

    class Remote(torch.Tensor):
        is_cpu = False

        def __dlpack_device__(self):
            return kind, 0

        def __dlpack__(self, *, dl_device=None, **options):
            assert dl_device is not None and dl_device[0] == CPU
            return self.as_subclass(torch.Tensor).clone().__dlpack__(**options)

    return Remote


@over([ad.Jax(), ad.Autograd(), ad.FiniteDiff()])
@pytest.mark.parametrize("kind", [CUDA, METAL])
def test_a_tensor_on_an_accelerator_reaches_a_backend_on_the_cpu(backend, kind, prepared):
    if jax.default_backend() != "cpu":
        pytest.skip("needs a JAX that has only the CPU")
    x = torch.tensor(X).as_subclass(on_device(kind))
    found = call(prepared, ad.gradient, lambda x, c: ad.namespace(x).sum(c * x**2), backend, x, x)
    assert isinstance(found, torch.Tensor)
    close(found, 2 * X**2, backend)
    close(ad.DifferentiateWith(lambda x: x**2, backend)(x), X**2)


def test_an_array_on_a_gpu_reaches_a_torch_that_has_none():
    if torch.cuda.is_available():
        pytest.skip("needs a torch that has only the CPU")

    class Remote:
        def __dlpack_device__(self):
            return CUDA, 0

        def __dlpack__(self, *, dl_device=None, **options):
            assert dl_device is not None and dl_device[0] == CPU
            return X.__dlpack__(**options)

    close(ad.Torch.load_framework().adopt(Remote()), X)
