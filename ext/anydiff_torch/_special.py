"""torch's own forms of `scipy.special`, for the NumPy front end."""

from collections.abc import Callable
from types import SimpleNamespace

import torch
from torch.autograd import forward_ad

from anydiff.extend import Array


def scatter_add(size: int, positions: Array, values: Array) -> Array:
    zeros = torch.zeros((size, *values.shape[1:]), dtype=values.dtype, device=values.device)
    return zeros.index_add(0, positions, values)


def in_pushforward(formula: Callable[..., Array], *arrays: Array) -> Array:
    """`formula` within the `jvp` of a rule, where torch turns forward mode off, even for enclosing transforms.

    They would get zeros for its derivative. Leaving inference mode is the public way to turn it on again.
    """
    is_recording = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(is_recording):
        return formula(*[forward_ad.unpack_dual(a).primal for a in arrays])


_NAMES = ("digamma", "erf", "erfc", "erfcx", "erfinv", "expit", "gammaln", "log_ndtr", "ndtri")
special = SimpleNamespace(
    scatter_add=scatter_add,
    in_pushforward=in_pushforward,
    **{name: getattr(torch.special, name) for name in _NAMES},
)
