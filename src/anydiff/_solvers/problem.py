"""`Problem`: the mathematics of one kind of solver, at one answer."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anydiff._numpy.trace import running
from anydiff._numpy.values import inexact
from anydiff._protocol.rule import Indices
from anydiff._solvers.derived import Derived
from anydiff._solvers.template import Captured
from anydiff._values.frames import Line
from anydiff.errors import ImplicitSolveError


class Problem:
    """An answer `y` that depends on some operands, such as limits, and on the parameters of a callback.

    Its derivative has a column for each entry of the `moving` operands, and then for each parameter. The methods
    are NumPy code. For higher derivatives they are run on proxies, whose values are always known.
    """

    def __init__(
        self,
        where: str,
        operands: Sequence[Any],
        moving: Indices,
        callback: Captured,
        outputs: Sequence[Any],
        call: Captured,
    ) -> None:
        self.where, self.operands, self.moving, self.callback = where, operands, moving, callback
        self.y, self.outputs, self._call = outputs[0], outputs, call
        self.is_traced = running.trace is not None
        self._derived: list[Derived] = []

    @functools.cached_property
    def options(self) -> dict[str, Any]:
        """The plain values of all the arguments that the solver was given."""
        keywords: dict[str, Any] = self._call.build().keywords
        return keywords

    def given(self, *names: str) -> dict[str, Any]:
        """Those of the `options` that have these names, unless they are `None`."""
        present = [name for name in self._call.keywords if name in names]
        return {name: self.options[name] for name in present if self.options[name] is not None}

    @functools.cached_property
    def matrix(self) -> Any:
        return self.jacobian()

    def jacobian(self) -> Any:
        raise NotImplementedError

    def pushforward(self, seeds: Any) -> Any:
        """A row of products for each row of `seeds`."""
        return seeds @ self.matrix.T

    def pullback(self, seeds: Any) -> Any:
        return seeds @ self.matrix

    def precisely(self, *point: Any) -> Any:
        """The answer at other operands and parameters, to many digits. It is `None` if that cannot be had."""
        return None

    def derived(self, op: Callable[..., Any], form: Callable[..., Any]) -> Derived:
        self._derived.append(Derived(op, form, self.callback))
        return self._derived[-1]

    def branches(self) -> set[Line]:
        return set().union(*[derived.operator.branches for derived in self._derived])

    def failure(self, what: str, remedy: str) -> ImplicitSolveError:
        return failure(self.where, what, remedy)


def failure(where: str, what: str, remedy: str) -> ImplicitSolveError:
    return ImplicitSolveError(f"{where} {what}, so its result has no derivative.", remedy)


def flat(value: Any) -> Any:
    """What a callback returned, as a vector of floats."""
    return inexact(value).reshape(-1)


def joined(*parts: Any) -> Any:
    return np.concatenate([part.reshape(-1) for part in parts])
