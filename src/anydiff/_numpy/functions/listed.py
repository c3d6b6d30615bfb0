"""The functions that need no rule of their own."""

from anydiff._numpy.table import add

# Their Python source is traced like the user's own. Others may work as well; these are tested.
add(
    "numpy",
    """apply_along_axis apply_over_axes array_split atleast_1d atleast_2d atleast_3d column_stack
    corrcoef cov cumulative_prod cumulative_sum diff dsplit dstack ediff1d flip fliplr flipud hsplit hstack
    kron logspace matrix_transpose meshgrid moveaxis outer pad polyadd polyder polyint polysub put_along_axis
    rollaxis rot90 split tensordot trapezoid unstack vander vsplit vstack""",
    None,
    "source",
)
add(
    "numpy",
    "extract geomspace piecewise polyfit real_if_close unique_values unique_all unique_counts unique_inverse",
    None,
    "source",
    compiles=False,
)
add("numpy.fft", "fftshift ifftshift", None, "source")
add(
    "numpy.linalg",
    """cross diagonal matmul matrix_norm matrix_power matrix_transpose multi_dot outer svdvals tensordot
    tensorinv tensorsolve trace vecdot vector_norm""",
    None,
    "source",
)
add("numpy.polynomial.polynomial", "polyval polyval2d polyvander polyder", None, "source")
add("numpy.polynomial.chebyshev", "chebval chebvander", None, "source")
add("numpy.polynomial.legendre", "legval legvander", None, "source")
add("numpy.polynomial.hermite", "hermval", None, "source")
add("scipy.optimize", "rosen rosen_der rosen_hess rosen_hess_prod", None, "source")
add("scipy.integrate", "cumulative_trapezoid fixed_quad romb simpson trapezoid", None, "source")

# Their results are integers or booleans, so NumPy computes them from the values.
add(
    "numpy",
    "argpartition argwhere array_equiv digitize flatnonzero iscomplex isin isreal lexsort nonzero spacing",
    None,
    "constant",
    compiles=False,
)
add("numpy.linalg", "matrix_rank", None, "constant", compiles=False)
