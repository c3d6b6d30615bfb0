"""The direct and the iterative solvers of `scipy.sparse.linalg`."""

from __future__ import annotations

import functools
import importlib
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from anydiff._numpy.functions.matrix import bare
from anydiff._numpy.functions.sparse.moves import construct, converted, dense
from anydiff._numpy.functions.sparse.storage import rearranged, scipy, summed, values_of, with_values
from anydiff._numpy.functions.systems import Solver, System, approximated, factor_now, solve, system_for
from anydiff._numpy.native import reaches_proxy
from anydiff._numpy.proxy import Proxy
from anydiff._numpy.table import add
from anydiff._numpy.trace import refuse, running
from anydiff._numpy.values import concrete, is_sparse
from anydiff._values.observations import note_own_derivative
from anydiff.errors import ImplicitSolveError

MODULE = "scipy.sparse.linalg"
_TIGHT = 1e-12
"""The relative residual to which a derivative's system is iterated."""


def _linalg(name: str) -> Any:
    return getattr(importlib.import_module(MODULE), name)


def _columns(A: Any) -> Any:
    """`A` in the CSC format, without duplicates."""
    a = summed(converted("csc", A) if is_sparse(A) else construct("csc_array", A))
    if a.shape[0] != a.shape[1]:
        raise ValueError(f"matrix must be square (has shape {a.shape})")
    return a


def _system(a: Any, factorize: Callable[..., Solver], **options: Any) -> System:
    """That of a CSC matrix. `factorize` takes such a matrix of NumPy values, and the options."""
    indices, indptr, shape = a.indices.copy(), a.indptr.copy(), a.shape

    def from_values(values: Any) -> Solver:
        return factorize(scipy("csc_array")((values.copy(), indices, indptr), shape), **options)

    def make() -> System:
        return System(indices.astype(np.intp), np.repeat(np.arange(shape[1]), np.diff(indptr)), from_values)

    # An option that is an object stays alive in the system, so its address is not used again.
    settings = tuple((name, repr(v) if isinstance(v, dict | str) else id(v)) for name, v in options.items())
    return system_for(running.trace, (factorize, settings, indices.tobytes(), indptr.tobytes()), make)


def _right_side(size: int, b: Any) -> Any:
    b = dense(b) if is_sparse(b) else bare(b)
    if b.ndim not in (1, 2) or len(b) != size:
        raise ValueError(f"matrix - rhs dimension mismatch ({(size, size)} - {b.shape})")
    return b


def _with_factors(factors: Any, is_real: bool) -> Solver:
    def solver(b: Any, adjoint: bool) -> Any:
        if is_real and b.dtype.kind == "c":
            return solver(b.real, adjoint) + 1j * solver(b.imag, adjoint)
        return factors.solve(b, "H" if adjoint else "N")

    return solver


def _lu(a: Any, **options: Any) -> Solver:
    return _with_factors(_linalg("splu")(a, **options), a.dtype.kind != "c")


def _lu_or_fail(a: Any, **options: Any) -> Solver:
    try:
        return _lu(a, **options)
    except RuntimeError as error:
        raise ImplicitSolveError(
            "A sparse system that `<f>` solves is singular, so its solution has no derivative.",
            "Check for an empty row, a missing boundary condition, or entries that are not finite.",
        ) from error


def spsolve(A: Any, b: Any, permc_spec: Any = None, use_umfpack: bool = True) -> Any:
    a = _columns(A)
    x = solve(_system(a, _lu_or_fail, permc_spec=permc_spec), values_of(a), _right_side(a.shape[0], b))
    if x.shape[1:] == (1,):
        return x[:, 0]
    return rearranged(type(A) if is_sparse(A) else type(a), x) if is_sparse(b) and x.ndim == 2 else x


def spsolve_triangular(
    A: Any,
    b: Any,
    lower: bool = True,
    overwrite_A: bool = False,
    overwrite_b: bool = False,
    unit_diagonal: bool = False,
) -> Any:
    def triangle(a: Any) -> Any:
        return scipy("tril")(a, -unit_diagonal) if lower else scipy("triu")(a, int(unit_diagonal))

    a = rearranged(triangle, _columns(A))
    if unit_diagonal:
        a = rearranged(operator.add, a, scipy("eye_array")(a.shape[0], dtype=a.dtype))
    a = _columns(a)
    system = _system(a, _lu_or_fail, permc_spec="NATURAL", diag_pivot_thresh=0)
    return solve(system, values_of(a), _right_side(a.shape[0], b))


class Factors:
    """Stands in for `SuperLU`."""

    def __init__(self, system: System, values: Any, size: int) -> None:
        self._system, self._values, self.shape = system, values, (size, size)

    def solve(self, rhs: Any, trans: str = "N") -> Any:
        if trans not in ("N", "T", "H"):
            raise ValueError("trans must be N, T, or H")
        b = _right_side(self.shape[0], rhs)
        if trans == "T":
            return np.conj(solve(self._system, self._values, np.conj(b), adjoint=True))
        return solve(self._system, self._values, b, adjoint=trans == "H")

    def __getattr__(self, name: str) -> NoReturn:
        if name in ("L", "U", "perm_c", "perm_r", "nnz"):
            refuse(f"SuperLU.{name}", hint="Only its `solve` is differentiated.")
        raise AttributeError(f"'SuperLU' object has no attribute {name!r}")


def splu(A: Any, permc_spec: Any = None, diag_pivot_thresh: Any = None, *more: Any, **options: Any) -> Any:
    a = _columns(A)
    options |= dict(zip(("relax", "panel_size", "options"), more, strict=False))
    system = _system(a, _lu, permc_spec=permc_spec, diag_pivot_thresh=diag_pivot_thresh, **options)
    factor_now(system, values_of(a))
    return Factors(system, values_of(a).copy(), a.shape[0])


def solve_factored(factors: Any, rhs: Any, trans: str = "N") -> Any:
    """`SuperLU.solve`, for a constant matrix. As a system, it has no entries to differentiate in."""
    none, dtype = np.zeros(0, np.intp), factors.solve(np.zeros(factors.shape[0], np.float32)).dtype
    own = _with_factors(factors, dtype.kind != "c")

    def solver(b: Any, adjoint: bool) -> Any:
        return own(b.astype(np.result_type(dtype, 1j) if b.dtype.kind == "c" else dtype), adjoint)

    system = system_for(running.trace, id(factors), lambda: System(none, none, lambda values: solver))
    return Factors(system, np.zeros(0, dtype), factors.shape[0]).solve(rhs, trans)


class Operator:
    """Stands in for a `LinearOperator` whose products are traced, such as a preconditioner."""

    def __init__(self, shape: Any, matvec: Any, rmatvec: Any = None, *_: Any, **options: Any) -> None:
        self.shape, self.dtype = tuple(shape), np.dtype(options.get("dtype"))
        self._products = matvec, rmatvec

    def matvec(self, x: Any) -> Any:
        return Proxy.handle("python", self._products[0])(x)

    def rmatvec(self, x: Any) -> Any:
        return Proxy.handle("python", self._products[1])(x)

    def dot(self, x: Any) -> Any:
        return self.matvec(x) if np.ndim(x) == 1 else np.stack([self.matvec(column) for column in x.T], 1)

    __call__ = __matmul__ = __mul__ = matmat = dot


class IncompleteFactors:
    """What `spilu` gives for traced entries. It is of use as a preconditioner only."""

    def __init__(self, A: Any, *args: Any, **options: Any) -> None:
        self._matrix, self.shape = A, A.shape

    def solve(self, *args: Any, **options: Any) -> NoReturn:
        refuse("the solve of scipy.sparse.linalg.spilu", "is only approximate", "Use `splu` for it.")


def _iterated(a: Any, method: Callable[..., Any], M: Any) -> Solver:
    """By the user's method to nearly full precision, and directly where that is out of its reach."""
    direct = functools.cache(lambda: _lu_or_fail(a))
    goal = max(_TIGHT, 50 * float(np.finfo(a.dtype).eps))

    def column(b: Any, adjoint: bool) -> Any:
        matrix, size = a.conj().T if adjoint else a, np.linalg.norm(b)
        if not 0 < size < np.inf:
            return b * 0
        # Some methods take small numbers for a breakdown, so the right side is scaled.
        with np.errstate(all="ignore"):
            x = size * method(matrix, b / size, rtol=goal, M=M, maxiter=min(10 * len(b), 5000))[0]
        return x if np.linalg.norm(matrix @ x - b) <= 1e3 * goal * size else direct()(b, adjoint)

    return lambda columns, adjoint: np.stack([column(b, adjoint) for b in columns.T], 1)


def _iterative(name: str, A: Any, b: Any, x0: Any = None, *, M: Any = None, **options: Any) -> Any:
    if isinstance(A, Operator | _linalg("LinearOperator")):
        refuse(
            f"{MODULE}.{name} of a LinearOperator",
            "hides the entries of its matrix",
            "Pass a sparse matrix, or give the solve to `implicit`, with the residual A(x) - b.",
        )
    if options.get("shift"):
        refuse(f"the `shift` of {MODULE}.{name}")
    note_own_derivative()
    a, method, options = _columns(A), _linalg(name), concrete(options)
    b = _right_side(a.shape[0], b).reshape(a.shape[0])
    if isinstance(M, Operator):  # It cannot be run apart from the trace. The limit does not depend on it.
        return spsolve(a, b), 0
    is_traced = reaches_proxy(M)
    exact = solve(_system(a, _iterated, method=method, M=None if is_traced else M), values_of(a), b)
    given = {"A": a, "b": b, "x0": x0, "M": M}
    varying = {key: v for key, v in given.items() if not (v is None or isinstance(v, str) or callable(v))}
    # The callback holds the structure of each matrix, but none of the proxies.
    forms = {key: with_values(v, np.zeros(v.data.shape)) for key, v in _matrices(varying).items()}
    fixed = options | {key: v for key, v in given.items() if key not in varying}
    arrays = [values_of(_columns(v)) if key in forms else bare(v) for key, v in varying.items()]
    return approximated(exact, functools.partial(_own_result, name, [*varying], forms, fixed), *arrays), 0


def _matrices(arguments: dict[str, Any]) -> dict[str, Any]:
    return {key: _columns(value) for key, value in arguments.items() if is_sparse(value)}


def _own_result(
    name: str, keys: list[str], forms: dict[str, Any], fixed: dict[str, Any], *arrays: Any
) -> Any:
    given = {
        key: with_values(forms[key], a) if key in forms else a for key, a in zip(keys, arrays, strict=True)
    }
    x, info = _linalg(name)(**given, **fixed)
    if info:
        raise ImplicitSolveError(
            f"{MODULE}.{name} did not converge in `<f>` (info = {info}), so its result has no derivative.",
            "Raise `maxiter`, pass a preconditioner `M`, or use `spsolve`.",
        )
    return x


_RULES: dict[str, Callable[..., Any]] = {
    "spsolve": spsolve,
    "spsolve_triangular": spsolve_triangular,
    "inv": lambda A: spsolve(A, scipy("eye_array")(A.shape[0])),
    "splu": splu,
    "factorized": lambda A: splu(A).solve,
    "spilu": IncompleteFactors,
    "LinearOperator": Operator,
    **{name: functools.partial(_iterative, name) for name in ("bicgstab", "cg", "gmres", "lgmres", "minres")},
}
for _name, _rule in _RULES.items():
    add(MODULE, _name, _rule, on_holders=True)
