"""The symbols of one run of a function, and how runs nest."""

from __future__ import annotations

import contextvars
import itertools
import math
from collections.abc import Iterable
from typing import Any, Self

import casadi as ca

from anydiff_casadi import _limits

_numbers = itertools.count()


class Haste:
    """Leave to take a power without the care that a base of zero needs, which would double its cost.

    Values stay exact, and a derivative is either right or NaN.
    """

    def __init__(self) -> None:
        self.is_used = self.has_differentiated = False
        self.hides_nan = False
        """Whether a derivative may have gone into a comparison, from which a NaN would not come out."""


HASTE: contextvars.ContextVar[Haste | None] = contextvars.ContextVar("anydiff_casadi_haste", default=None)


class Variable:
    """One input of a run.

    A derivative at this very input takes an `alias`: one more symbol for it, which no other expression holds.
    Its results are then expressions of the outer run as they stand, where a substitution would copy them.
    """

    def __init__(self, shape: tuple[int, ...], value: Any, parent: Variable | None = None) -> None:
        self.shape, self.value, self.parent = shape, value, parent
        self.symbols: list[Any] = []
        self.alias()

    def alias(self) -> Any:
        symbol = self.parent.alias() if self.parent else ca.SX.sym("x", math.prod(self.shape))
        self.symbols.append(symbol)
        return symbol


class Trace:
    """An array belongs to the newest trace whose symbols it holds. Leaving the `with` block ends the run."""

    def __init__(self, *, is_differentiated: bool = False) -> None:
        self.number, self.is_differentiated = next(_numbers), is_differentiated
        self.variables: list[Variable] = []
        self.outer: set[Trace] = set()
        """The older traces whose arrays have met its own."""
        self.callbacks: list[Any] = []
        """CasADi does not keep alive the Python objects that an expression calls."""
        self.is_closed = False
        self._scalars = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.is_closed = True

    def spend(self, scalars: int) -> None:
        """Count operations before they are built."""
        self._scalars += scalars
        if self._scalars > _limits.MAX_SCALARS:
            raise _limits.too_large(_limits.MAX_SCALARS)

    def with_outer(self) -> list[Trace]:
        """All the traces whose symbols its expressions may hold, itself first."""
        found = [self]
        for trace in found:
            found += [each for each in trace.outer if each not in found]
        return found


def join(traces: Iterable[Trace | None]) -> Trace | None:
    """The trace of a result whose operands have these."""
    newest = None
    for trace in traces:
        if newest is None:
            newest = trace
        elif trace is not None and trace is not newest:
            newest, older = (trace, newest) if trace.number > newest.number else (newest, trace)
            newest.outer.add(older)
    return newest
