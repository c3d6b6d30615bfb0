"""anydiff's MLX backend. Importing this package does not import MLX."""

from anydiff_mlx._backend import MLX

__all__ = ["MLX"]
