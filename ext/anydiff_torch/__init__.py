"""anydiff's PyTorch backend. Importing this package does not import PyTorch."""

from anydiff_torch._backend import Torch

__all__ = ["Torch"]
