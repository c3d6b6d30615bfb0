"""JAX's own forms of `scipy.special`, for the NumPy front end."""

from types import SimpleNamespace

import jax.numpy as jnp
import jax.scipy.special

from anydiff.extend import Array


def scatter_add(size: int, positions: Array, values: Array) -> Array:
    return jnp.zeros((size, *values.shape[1:]), values.dtype).at[positions].add(values)


_NAMES = ("digamma", "erf", "erfc", "erfinv", "expit", "gammaln", "i0e", "i1e", "ndtri")
special = SimpleNamespace(
    scatter_add=scatter_add, **{name: getattr(jax.scipy.special, name) for name in _NAMES}
)
