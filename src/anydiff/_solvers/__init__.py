"""Rules for SciPy's solvers. The front end imports this package when it first meets one of them.

`capture` takes a call apart into a `template` and numbers, and `rule` makes it one operation. Its derivative is
that of a `Problem`: `sensitivities`, `integrals` or `equations`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from anydiff._numpy.table import SOLVERS
from anydiff._solvers import integrals, odes, optima, roots, trees
from anydiff._solvers.call import arguments_of

Adapter = Callable[[Any, dict[str, Any]], Any]
"""Takes a solver and its arguments by name. It returns `NotImplemented` if nothing that they lead to is traced."""

_ADAPTERS: dict[str, dict[Adapter, str]] = {
    "scipy.integrate": {
        odes.solve_ivp: "solve_ivp",
        odes.odeint: "odeint",
        integrals.quad: "quad",
        integrals.quad_vec: "quad_vec",
        integrals.dblquad: "dblquad tplquad",
        integrals.nquad: "nquad",
    },
    "scipy.optimize": {
        roots.scalar: "brentq brenth bisect ridder toms748 newton",
        roots.vector: "fsolve fixed_point newton_krylov broyden1 broyden2 anderson",
        roots.root_scalar: "root_scalar",
        roots.root: "root",
        optima.minimize: "minimize",
        optima.minimize_scalar: "minimize_scalar",
        optima.older: "fmin fmin_bfgs fmin_cg fminbound brent golden",
        optima.least_squares: "least_squares",
        optima.leastsq: "leastsq",
        optima.make_bounds: "Bounds.__init__",
        optima.curve_fit: "curve_fit",
    },
    "anydiff.scipy": {
        odes.solve_ivp: "solve_ivp",
        roots.root: "root",
        optima.minimize: "minimize",
        optima.least_squares: "least_squares",
        optima.curve_fit: "curve_fit",
    },
}


def _run(adapter: Adapter, solver: Any, /, *args: Any, **kwargs: Any) -> Any:
    given = arguments_of(solver, args, kwargs)
    is_tree = "x0" in given and solver.__module__.startswith("anydiff.") and trees.is_tree(given["x0"])
    result = trees.flattened(adapter, solver, given) if is_tree else adapter(solver, given)
    return solver(*args, **kwargs) if result is NotImplemented else result


SOLVERS.update(
    (f"{module}.{name}", functools.partial(_run, adapter))
    for module, adapters in _ADAPTERS.items()
    for adapter, names in adapters.items()
    for name in names.split()
)
