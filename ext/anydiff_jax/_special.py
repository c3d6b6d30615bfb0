"""JAX's own forms of `scipy.special`, for the NumPy front end."""

from types import SimpleNamespace

import jax.numpy as jnp
import jax.scipy.special

from anydiff.extend import Array, Arrays


def scatter_add(size: int, positions: Array, values: Array) -> Array:
    return jnp.zeros((size, *values.shape[1:]), values.dtype).at[positions].add(values)


def update(a: Array, box: tuple[slice, ...], value: Array) -> Array:
    if any(part.step != 1 for part in box):
        return a.at[box].set(value)
    return jax.lax.dynamic_update_slice(a, value, [part.start for part in box])


@jax.custom_jvp
def _digamma(x: Array) -> Array:
    return jax.scipy.special.digamma(x)


@_digamma.defjvp
def _(primals: Arrays, tangents: Arrays) -> tuple[Array, Array]:
    """By reflection for negative numbers, since JAX's own slope is wrong below about -10."""
    x, is_left = primals[0], primals[0] < 0
    right = jax.scipy.special.polygamma(1, jnp.where(is_left, 1 - x, x))
    sine = jnp.sin(jnp.pi * jnp.where(is_left, x - jnp.round(x), 0.5))
    return _digamma(x), jnp.where(is_left, (jnp.pi / sine) ** 2 - right, right) * tangents[0]


@jax.custom_jvp
def _gammaln(x: Array) -> Array:
    return jax.scipy.special.gammaln(x)


_gammaln.defjvps(lambda dx, y, x: _digamma(x) * dx)

special = SimpleNamespace(
    scatter_add=scatter_add,
    update=update,
    # Under `jit` all calls share one jaxpr, so that the turns of a loop stay alike.
    digamma=jax.jit(_digamma),
    gammaln=jax.jit(_gammaln),
    **{
        name: getattr(jax.scipy.special, name)
        for name in ("erf", "erfc", "erfinv", "expit", "i0e", "i1e", "ndtri")
    },
)
