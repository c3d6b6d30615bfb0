"""The objective of `minimize` with its derivatives, in the form that each method takes."""

from __future__ import annotations

from typing import Any

import numpy as np

from anydiff._protocol.arrays import Array
from anydiff.scipy import _forms as forms
from anydiff.scipy._constraints import is_complex_step, is_function, is_scheme
from anydiff.scipy._forms import Function
from anydiff.scipy._problem import GRADIENT, HESSIAN, HVP, Problem, without_sparse
from anydiff.scipy._space import flat, vector

_ALWAYS_BOTH = ("cg", "bfgs", "l-bfgs-b", "tnc", "newton-cg")
"""Their line searches want the gradient with every value."""
_CAN_DIFFERENCE = ("cg", "bfgs", "l-bfgs-b", "tnc", "slsqp", "trust-constr")
"""Given no gradient, they take their own differences."""
_DENSE_HESSIAN = ("dogleg", "trust-exact")
_SPARSE_HESSIAN = ("newton-cg", "trust-constr")
_NEED_HESSIAN = (*_DENSE_HESSIAN, "trust-ncg", "trust-krylov")
"""The others that use one can make do with gradients."""
_USE_HESSIAN = (*_NEED_HESSIAN, *_SPARSE_HESSIAN, "custom")
_USE_GRADIENT = (*_CAN_DIFFERENCE, *_USE_HESSIAN)


class Objective:
    """`functions` holds SciPy's `fun`, `jac`, `hess` and `hessp`: at first the user's, on vectors."""

    def __init__(self, problem: Problem, method: str, jac: Any, hess: Any, hessp: Any) -> None:
        """`problem` is that of the user's `fun`, which returns a pair if `jac` is `True`."""
        self._given, self._method, self._jac = problem, method, jac
        self._problem = problem
        if jac is True:
            self._problem = problem.beside(forms.around(forms.value_alone, problem.f), problem.backend)
        self.functions = {"fun": self._pair if jac is True else problem.value, "jac": jac}
        self.functions |= {"hess": hess, "hessp": hessp}
        if not problem.space.is_flat:
            self._take_trees(jac, hess, hessp)

    def _pair(self, x: Array, *args: Any) -> tuple[Any, Array]:
        both = self._given.evaluate(x, *args)
        return flat(both[0]), flat(both[1])

    def _take_trees(self, jac: Any, hess: Any, hessp: Any) -> None:
        space = self._problem.space
        if callable(jac):
            self.functions["jac"] = lambda x, *args: vector(jac(space.point(x), *args))
        if is_function(hess):
            self.functions["hess"] = space.on_vectors(hess)
        if callable(hessp):
            self.functions["hessp"] = lambda x, p, *args: vector(
                hessp(space.point(x), space.tangent(p), *args)
            )

    def complete(self, start: Array, args: tuple[Any, ...], step: Any) -> None:
        """Add the derivatives that the method uses, and that it would not get from what the user gave."""
        hess, method = self.functions["hess"], self._method
        lacks_hessian = hess is None and self.functions["hessp"] is None
        if self._jac is True or callable(self._jac):
            if lacks_hessian and method in _NEED_HESSIAN:
                self.functions |= self._hessian_beside_jac(start, args)
            return
        if self._jac or method not in _USE_GRADIENT:
            return
        # SciPy does not take differences of its own differences.
        can_difference = method in _CAN_DIFFERENCE and not (method in _USE_HESSIAN and is_scheme(hess))
        if can_difference and self._problem.leaves_to_scipy(GRADIENT, start, *args, step=step):
            return
        self.functions |= self._gradient(start, args)
        if method in _USE_HESSIAN and (lacks_hessian or is_complex_step(hess)):
            self.functions |= {"hess": None, **self._hessian()}

    def _gradient(self, start: Array, args: tuple[Any, ...]) -> dict[str, Any]:
        problem = self._problem
        if self._method == "custom":  # It may want only values, or pass other `args`.
            return {"jac": problem.gradient}
        together = _Together(problem)
        together.value(start, *args)  # Shows whether `Auto` has an exact gradient.
        # Differences make a gradient cost many values, so a point that may be rejected gets the value alone.
        shares = self._method in _ALWAYS_BOTH or problem.backend_at(1).first_order().exact
        return {"fun": together.value if shares else problem.value, "jac": together.gradient}

    def _hessian(self) -> dict[str, Any]:
        problem, method = self._problem, self._method
        if method == "custom":
            return {"hess": problem.hessian, "hessp": problem.hvp}
        if problem.is_sparse and method in _SPARSE_HESSIAN:
            return {"hess": problem.hessian}
        if problem.is_sparse and method not in _DENSE_HESSIAN:
            return {"hessp": _products_with_last(problem)}
        # By differences, a few products cost as much as the whole matrix, and are not quite linear.
        if method in _DENSE_HESSIAN or self._differences_twice():
            return {"hess": problem.dense_hessian}
        return {"hessp": problem.hvp}

    def _differences_twice(self) -> bool:
        return not self._problem.backend_at(2).second_order()[1].exact

    def _hessian_beside_jac(self, start: Array, args: tuple[Any, ...]) -> dict[str, Any]:
        """The exact Hessian of the objective, or else differences of the user's gradient."""
        problem, is_dense = self._problem, self._method in _DENSE_HESSIAN
        if is_dense or problem.is_sparse:
            problem.probe(HESSIAN, start, *args)
        else:
            problem.probe(HVP, start, problem.space.tangent(np.ones(start.size)), *args)
        if not self._differences_twice():
            return self._hessian()
        jac = forms.around(forms.gradient_alone, self._given.f) if self._jac is True else self._jac
        gradient = problem.beside(jac, without_sparse(problem.backend_at(2)))

        def hess(x: Array, *args: Any) -> Array:
            matrix = gradient.jacobian(x, *args)
            return (matrix + matrix.T) / 2

        return {"hess": hess} if is_dense else {"hessp": gradient.pushforward}


class _Together:
    """The value and the gradient from one run, for a solver that asks for them one after the other."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._key: bytes | None = None
        self._y, self._dx = np.nan, np.zeros(0)

    def value(self, x: Array, *args: Any) -> float:
        if (key := x.tobytes()) != self._key:
            y, dx = self._problem.apply(GRADIENT, x, *args)
            self._y = float(y) if isinstance(y, float) else vector(y).item()
            self._key, self._dx = key, vector(dx)
        return self._y

    def gradient(self, x: Array, *args: Any) -> Array:
        if x.tobytes() != self._key:
            self.value(x, *args)
        return self._dx.copy()


def _products_with_last(problem: Problem) -> Function:
    """`hessp` from one sparse Hessian for each point, for the methods that cannot take the matrix itself."""
    last: dict[bytes, Any] = {}

    def hessp(x: Array, p: Array, *args: Any) -> Array:
        if (key := x.tobytes()) not in last:
            last.clear()
            last[key] = problem.hessian(x, *args)
        return last[key] @ p

    return hessp
