"""Sparse Jacobians and Hessians: finding the pattern, colouring it, and checking every result."""

from anydiff._composite.sparse.backend import Sparse

__all__ = ["Sparse"]
