"""The rules, by subject. Importing this package fills the table.

A few are written against the Array API. Most are NumPy code on proxies, which leads back to those few.
"""

from anydiff._numpy.functions import (  # noqa: F401
    comparisons,
    creation,
    distances,
    fft,
    filters,
    indexing,
    linalg,
    listed,
    methods,
    multivariate,
    neighbours,
    numerics,
    polynomials,
    products,
    reductions,
    scalar_math,
    scipy_linalg,
    shapes,
    sorting,
    sparse,
    special,
    splines,
    stats,
    ufuncs,
)
