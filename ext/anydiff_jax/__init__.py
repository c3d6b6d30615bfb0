"""anydiff's JAX backend. Importing this package does not import JAX."""

from anydiff_jax._backend import Jax

__all__ = ["Jax"]
