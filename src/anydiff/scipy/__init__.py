"""SciPy's solvers with their derivatives supplied. Each takes SciPy's own arguments, and `backend=`."""

from anydiff._composite.sparse.backend import require_scipy as _require_scipy

_require_scipy("anydiff.scipy")

from anydiff.scipy._constraints import constraint  # noqa: E402
from anydiff.scipy._equations import curve_fit, least_squares, root  # noqa: E402
from anydiff.scipy._ivp import solve_ivp  # noqa: E402
from anydiff.scipy._linear_operators import hessian_operator, jacobian_operator  # noqa: E402
from anydiff.scipy._minimize import minimize  # noqa: E402

__all__ = [
    "constraint",
    "curve_fit",
    "hessian_operator",
    "jacobian_operator",
    "least_squares",
    "minimize",
    "root",
    "solve_ivp",
]
