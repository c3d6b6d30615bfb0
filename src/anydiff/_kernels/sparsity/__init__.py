"""Patterns of matrices that are known by their products: finding and colouring them. It needs SciPy."""
