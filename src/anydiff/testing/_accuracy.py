"""How far a backend's results may be off, by its own account."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np

from anydiff._protocol.arrays import Array
from anydiff._protocol.backend import Backend
from anydiff.testing._arrays import is_sparse, largest
from anydiff.testing._question import Plain, Question
from anydiff.testing._table import Axis, Table
from anydiff_finitediff import ComplexStep, FiniteDiff, _estimates

SAFETY = 10.0
"""An error estimate is a typical size, not a bound."""
_NOMINAL_SAFETY = 30.0


class Accuracy:
    """What the finite differences in one run of `backend` tell, be they its own or a wrapped function's."""

    def __init__(self, backend: Backend, order: int) -> None:
        self._inner, self._order = backend.first_order(), order
        self._outer = backend.second_order()[0] if order == 2 else self._inner
        self.has_estimates = isinstance(self._outer, FiniteDiff) and self._outer.method == "adaptive"
        """Whether it estimates the error of each entry."""
        self._record, self._heard = _estimates.Record(), _estimates.Inner()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with _estimates.recording() as self._record, contextlib.ExitStack() as stack:
            if not self.has_estimates:
                self._heard = stack.enter_context(_estimates.listening())
            yield

    @property
    def warnings(self) -> list[str]:
        return [str(warning) for warning in self._record.warnings]

    def nominal(self, eps: float) -> float:
        """The relative error that is usual for its method, where it has no estimates."""
        known = self._outer.exact or isinstance(self._outer, (FiniteDiff, ComplexStep, Plain))
        return self._heard.relative if known else float(eps ** (1 / (1 + self._order)))

    def overall(self, table: Table) -> float:
        """One allowance for all entries."""
        worst = max([self._heard.absolute, *(largest(e) for batch in self._record for e in batch)])
        return SAFETY * worst + _NOMINAL_SAFETY * self.nominal(table.eps) * table.scale

    def of_product(self, table: Table) -> Array:
        """The allowance for the result of one `pushforward`."""
        found = self._rows().T
        return SAFETY * found if found.shape == table.values.shape else self.overall(table)

    def of(self, question: Question, order: int, table: Table) -> Array:
        """The allowance for one result of the operator."""
        if order == 0 or (order < self._order and self._inner.exact and not self._outer.exact):
            return 0.0
        if not self._record or not self.has_estimates or is_sparse(table.values):
            return self.overall(table)
        if self._order == 2 and self._outer == self._inner and not np.iscomplexobj(question.point):
            found = self._record[-1][order - 1]  # The stencils give the estimates of both orders.
        elif order < self._order:
            return self.overall(table)
        elif question.kind == "pullback":
            found = _by_entry(self._rows() @ abs(question.seed), question.inputs)
        elif question.kind == "gradient":
            found = _by_entry(self._rows().sum(axis=1), question.inputs)
        else:
            found = self._rows().T
        if found.size != table.values.size:
            return self.overall(table)
        return SAFETY * found.reshape(table.values.shape)

    def _rows(self) -> Array:
        """The estimates, with a row for each direction and a column for each entry of the output."""
        batches = [[e.reshape(len(e), e.size // max(len(e), 1)) for e in batch] for batch in self._record]
        if not self.has_estimates or not any(batches):
            return np.zeros((0, 0))
        return np.block(batches)


def _by_entry(errors: Array, inputs: Axis) -> Array:
    """A complex leaf takes its real directions and then its imaginary ones."""
    places = [np.tile(np.arange(s.start, s.stop), 1 + spec.is_complex) for _, spec, s in inputs.leaves()]
    return np.bincount(np.concatenate(places), errors, inputs.size)
