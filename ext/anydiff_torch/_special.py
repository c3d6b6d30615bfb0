"""torch's own forms of `scipy.special`, for the NumPy front end."""

from types import SimpleNamespace

import torch

from anydiff.extend import Array


def scatter_add(size: int, positions: Array, values: Array) -> Array:
    zeros = torch.zeros((size, *values.shape[1:]), dtype=values.dtype, device=values.device)
    return zeros.index_add(0, positions, values)


_NAMES = ("digamma", "erf", "erfc", "erfcx", "erfinv", "expit", "gammaln", "log_ndtr", "ndtri")
special = SimpleNamespace(scatter_add=scatter_add, **{name: getattr(torch.special, name) for name in _NAMES})
