"""What one backend gives for a question: whole results, or their products with a few directions."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._calls.operators import hvp, pushforward
from anydiff._calls.prepare import prepare
from anydiff._composite.sparse import Sparse
from anydiff._protocol.arrays import Array
from anydiff._protocol.backend import Backend
from anydiff._values.observations import Observations, observing
from anydiff.testing._accuracy import Accuracy
from anydiff.testing._arrays import is_sparse
from anydiff.testing._question import MOST_DENSE, Question
from anydiff.testing._table import POINT, Axis, Table, read


class Answer:
    """Tables by order. An order that has none is known only through `along`."""

    def __init__(self, question: Question, backend: Backend | None, label: str = "") -> None:
        self.question, self.backend, self.label = question, backend, label or str(backend)
        self.tables: dict[int, Table] = {}
        self.result: Any = None
        """What the operator returned, if it was run."""
        self.seconds = 0.0
        self.exception: Exception | None = None
        self.warnings: list[str] = []
        self.has_estimates = False
        """Whether the backend estimates its own error."""
        self.nominal = 0.0
        """Otherwise, the relative error that is usual for it."""
        self._sketches: dict[int, list[Table]] = {}

    def run(self, prepared_at: Question | None = None, prepared: bool = False) -> Answer:
        """Run the operator, prepared at another point if one is given. Any exception is kept.

        With `prepared`, it is prepared at its own point, unless it only takes differences or is too large.
        """
        start = time.perf_counter()
        try:
            # A NaN is better reported as an entry than as a warning.
            with np.errstate(all="ignore"), observing(Observations(expects_nan=True)):
                if prepared_at or self._can_afford():
                    self._run_whole(self.question if prepared and not self.only_evaluates else prepared_at)
                else:
                    self._run_along_directions()
        except Exception as error:
            self.exception = error
        self.seconds = self.seconds or time.perf_counter() - start
        return self

    @property
    def only_evaluates(self) -> bool:
        """Whether it comes from values of `f` alone, with no rule and no trace."""
        return self.backend is not None and not self.backend.first_order().exact

    def _can_afford(self) -> bool:
        question, backend = self.question, self.backend
        assert backend is not None
        if not question.is_large:
            return True
        if question.kind in ("jacobian", "hessian"):
            if isinstance(backend, Sparse):
                return True
            _, rows, columns = question.form(question.operator.order, backend)
            if rows.size * columns.size > MOST_DENSE:
                return False
        return not self._is_forward_only()

    def _is_forward_only(self) -> bool:
        assert self.backend is not None
        return "reverse" not in self.backend.first_order().modes()

    def _run_whole(self, prepared_at: Question | None) -> None:
        question, backend = self.question, self.backend
        assert backend is not None
        accuracy = Accuracy(backend, question.operator.order)
        call: Callable[..., Any] = functools.partial(question.op, question.f, backend, **question.options)
        if prepared_at:
            call = prepare(
                question.op, question.f, backend, prepared_at.x, *question.args, **question.options
            )
        with accuracy.watching():
            start = time.perf_counter()
            self.result = call(question.x, *question.args)
            self.seconds = time.perf_counter() - start
        for order, table in question.tables(question.without_aux(self.result), backend).items():
            self.tables[order] = table._replace(allowance=accuracy.of(question, order, table))
        self._note(accuracy)

    def _run_along_directions(self) -> None:
        question = self.question
        for order in question.operator.keep:
            if order:
                self.sketches(order)
            else:
                self.tables[0] = question.table(0, question.value(self.backend), self.backend)

    def _note(self, accuracy: Accuracy) -> None:
        self.warnings += accuracy.warnings
        self.has_estimates, self.nominal = accuracy.has_estimates, accuracy.nominal(self.question.eps)

    def whole(self, order: int) -> Table | None:
        """The dense table, if there is one of bearable size."""
        table = self.tables.get(order)
        if table is None or (is_sparse(table.values) and table.rows.size * table.columns.size > MOST_DENSE):
            return None
        return table.dense()

    def sketches(self, order: int) -> list[Table]:
        if order not in self._sketches:
            self._sketches[order] = [self.along(order, u, v) for u, v in self.question.directions]
        return self._sketches[order]

    def has_nan(self) -> bool:
        tables = [*self.tables.values(), *(t for tables in self._sketches.values() for t in tables)]
        return any(np.isnan(t.stored).any() for t in tables)

    def along(self, order: int, u: Array, v: Array) -> Table:
        """One column: `J u` for a Jacobian, `u H v` for a Hessian, and Re<result, u> for the rest."""
        question = self.question
        name, rows, columns = question.form(order, self.backend)
        if (table := self.tables.get(order)) is None:
            v = question.seed if name == "hvp" else v
            if order == 1 or self._is_forward_only():
                table = self._push(order, u, v)
                if name == "jacobian":
                    return table._replace(name=name)
                u = question.seed if name == "pullback" else np.ones(table.rows.size)
            else:
                table = self._measure(2, hvp, v, rows)
        elif columns is not POINT:
            table = _times(table, u if name == "jacobian" else v)
            if name == "jacobian":
                return table
        column = table._replace(values=table.values.T.conj(), allowance=np.transpose(table.allowance))
        product = _times(column, u)
        return product._replace(name=name, values=product.values.real)

    def _push(self, order: int, u: Array, v: Array) -> Table:
        assert self.backend is not None
        question, rows = self.question.without_models(), Axis.of(self.question.output(self.backend))
        if order == 1:
            return self._measure(1, pushforward, u, rows)
        outer, inner = self.backend.second_order()
        slope = functools.partial(_slope, question, inner, question.tangent(v))
        again = Answer(Question(pushforward, slope, question.x, (None,)), outer)
        table = again._measure(1, pushforward, u, rows)
        self.warnings += again.warnings
        self.has_estimates, self.nominal = again.has_estimates, again.nominal
        return table

    def _measure(self, order: int, op: Callable[..., Any], seed: Array, rows: Axis) -> Table:
        assert self.backend is not None
        accuracy = Accuracy(self.backend, order)
        with accuracy.watching():
            result = self.question.ask(op, self.backend, self.question.tangent(seed))
        self._note(accuracy)
        table = read(result, op.__name__, rows, POINT, self.question.eps)
        return table._replace(allowance=accuracy.of_product(table))


def _slope(question: Question, backend: Backend, v: Any, x: Any) -> Any:
    return question.without_aux(
        pushforward(question.f, backend, x, v, *question.constants, **question.options)
    )


def _times(table: Table, vector: Array) -> Table:
    """The product, whose allowances add as random errors do. Entries that meet a zero stay out, even NaN."""
    used = np.flatnonzero(vector)
    values, weights = table.values[:, used], abs(vector[used]) ** 2
    allowance = np.asarray(table.allowance)
    squares = allowance[:, used] ** 2 @ weights if allowance.ndim else allowance**2 * weights.sum()
    squares = squares + (2 * table.eps) ** 2 * (abs(values) ** 2 @ weights)
    product = (values @ vector[used])[:, None]
    return table._replace(columns=POINT, values=product, allowance=np.sqrt(squares)[:, None])
