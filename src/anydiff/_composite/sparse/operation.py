"""`jacobian` and `hessian` under `Sparse`: evaluate, check, and grow the pattern if the check fails."""

from __future__ import annotations

from typing import Any

import numpy as np

from anydiff._calls.operation import Inputs, Operation
from anydiff._composite.sparse import check
from anydiff._composite.sparse.backend import Sparse
from anydiff._composite.sparse.derivative import LinearMap, Point
from anydiff._composite.sparse.detection import pattern_near, probed, unreported
from anydiff._composite.sparse.entrywise import Entrywise, Found
from anydiff._composite.sparse.evaluation import Assembled, Evaluation
from anydiff._composite.sparse.runs import FormChanged
from anydiff._kernels.sparsity import patterns
from anydiff._kernels.sparsity.patterns import Pattern
from anydiff._kernels.sparsity.search import Search
from anydiff._kernels.usage import USAGE
from anydiff._protocol.arrays import Array
from anydiff._protocol.backend import Mode
from anydiff._protocol.registry import why_unavailable
from anydiff._values.coordinates import TreeCoordinates
from anydiff._values.layout import read_input
from anydiff.errors import BackendConfigError, UnsupportedOutputError

_LINES: dict[Mode, str] = {"forward": "columns", "reverse": "rows"}
_DRAWS = (1, 2, 3)
"""For the searches after a failed check. The first detection took draw 0, which would miss the same rows."""
_MAX_GROWTHS = 16
"""In one call. A function whose runs all agree needs one or two."""


class SparseOperation(Operation):
    """Calls whose check passes take no lock."""

    public = ("pattern", "colors", "plot")
    backend: Sparse
    _evaluation: Evaluation | None = None
    _reported: Evaluation | None = None

    def __call__(self, inputs: Inputs) -> Any:
        return (
            self._result(inputs) if self._evaluation else self.checked(lambda: self._result(inputs), inputs)
        )

    def _result(self, call: Inputs) -> Any:
        if self._evaluation and why_unavailable(self._evaluation.derivative.whole.backend):
            self._evaluation = None  # `Auto` chose it before a fork.
        try:
            found = self._covering(self._evaluation or self._start(call, None), call)
        except FormChanged:
            try:
                found = self._covering(self._start(call, self._evaluation), call)
            except FormChanged:
                raise _unsteady("size") from None
        if self._reported is not self._evaluation:
            self._reported, report = self._evaluation, self._current.report()
            self.report = report._replace(backend=Sparse(report.backend, self._given))
        results = (*found.outcome.values, found.matrix)
        result = results if len(self.operator.keep) > 1 else found.matrix
        return (result, found.outcome.aux) if self.has_aux else result

    @property
    def _given(self) -> Pattern | None:
        return self.backend.pattern

    def _start(self, call: Inputs, stale: Evaluation | None) -> Evaluation:
        with self._lock:
            if self._evaluation is None or self._evaluation is stale:
                whole = stale.derivative.whole if stale else self.like(backend=self.backend.backend)
                derivative = LinearMap(whole, call)
                point = Point(derivative, call)
                pattern = pattern_near(point) if self._given is None else _fitted(self._given, derivative)
                self._adopt(point, pattern)
            assert self._evaluation is not None
            return self._evaluation

    def _adopt(self, point: Point, pattern: Pattern) -> Evaluation:
        if point.derivative.symmetric:
            pattern = pattern + patterns.transposed(pattern)
        self._evaluation = Evaluation(point, pattern, quiet=self._evaluation is not None)
        return self._evaluation

    def _covering(self, evaluation: Evaluation, call: Inputs) -> Assembled:
        point = Point(evaluation.derivative, call)
        for _ in range(_MAX_GROWTHS):
            found = self._evaluate(evaluation, point)
            suspects = found.residual.suspects(evaluation.tolerance)
            if not len(suspects):
                return found
            with self._lock:
                current = self._evaluation
                if (
                    current is not None
                    and current is not evaluation
                    and current.derivative is point.derivative
                ):
                    evaluation = current  # Another thread has grown the pattern.
                    continue
                with unreported():
                    if evaluation.entrywise and found.found:
                        missing = self._beside(evaluation.entrywise, point, found.found)
                    else:
                        missing = self._missing(evaluation, point, found.residual, suspects)
                    if missing is None:
                        return found
                    evaluation = self._adopt(point, evaluation.coloring.pattern + missing)
        raise _unsteady("pattern")

    def _evaluate(self, evaluation: Evaluation, point: Point) -> Assembled:
        if (usage := USAGE.get()) is None:
            return evaluation(point)
        usage.sweeps.clear()
        usage.rules.clear()
        found, coloring = evaluation(point), evaluation.coloring
        mode = usage.sweeps.get(0, (evaluation.mode, 0))[0] if point.derivative.symmetric else evaluation.mode
        usage.sweeps[0] = mode, coloring.passes
        ways = " and ".join(f"{s.passes} for {_LINES[s.mode]}" for s in coloring.sweeps)
        usage.notes[:] = [note for note in usage.notes if not note.startswith("  sparse:")]
        how = "each by itself" if evaluation.entrywise else f"passes: {ways}, and 1 more to check"
        usage.notes.append(f"  sparse:   {coloring.pattern.nnz:,} entries; {how}")
        return found

    def _beside(self, entrywise: Entrywise, point: Point, found: Found) -> Pattern | None:
        """The entries that the backend found beside those of the pattern."""
        missing = entrywise.missing(found, self._given is not None)
        if missing.nnz and self._given is not None:
            raise _not_covered(missing, point.call)
        return missing if missing.nnz else None

    def _missing(
        self, evaluation: Evaluation, point: Point, residual: check.Residual, suspects: Array
    ) -> Pattern | None:
        """The entries that the pattern lacks. If the check failed from noise alone, it is loosened."""
        noise = check.measure_noise(point, evaluation.mode)
        suspects = suspects[~(residual.error[suspects] <= noise.level[suspects])]
        floor = noise.floor(point, self._given is not None)
        for draw in _DRAWS:
            if not len(suspects):
                break
            search = Search(probed(point), evaluation.mode, floor, counts_nan=True, draw=draw)
            missing = search.run(suspects) > evaluation.coloring.pattern
            if missing.nnz and self._given is not None:
                raise _not_covered(missing, point.call)
            if missing.nnz:
                return missing
            # The rounding of a long row is not worth another search.
            suspects = np.intersect1d(suspects, residual.suspects(point.form.eps**0.5))
        evaluation.tolerance = noise.tolerance(point.derivative, residual)
        return None

    # What a prepared operator's user may ask.

    @property
    def _current(self) -> Evaluation:
        if self._evaluation is None:
            raise AttributeError("An operator that was unpickled has no pattern until it is called.")
        return self._evaluation

    @property
    def pattern(self) -> Pattern:
        """A copy of the pattern as it is now, as a boolean `csr_array`."""
        return self._current.coloring.pattern.copy()

    @property
    def colors(self) -> int:
        """How many passes an evaluation takes, the check aside."""
        return self._current.coloring.passes

    def plot(self, ax: Any = None) -> Any:
        """Draw the pattern, each entry in the colour of its pass, and return the Matplotlib axes."""
        from anydiff._composite.sparse.plot import plot

        return plot(self._current.coloring, ax)


def _fitted(given: Pattern, derivative: LinearMap) -> Pattern:
    if given.shape != derivative.form.shape:
        raise BackendConfigError(
            f"The pattern has the shape {given.shape}, but the "
            f"{'Hessian' if derivative.symmetric else 'Jacobian'} of `<f>` has {derivative.form.shape}.",
            "Give it a row for each entry of the output (for a Hessian, of x) and a column for each of x.",
        )
    return given.copy()


def _not_covered(missing: Pattern, call: Inputs) -> BackendConfigError:
    row, column = int(patterns.rows_of(missing)[0]), int(missing.indices[0])
    name = TreeCoordinates(read_input(call.x)[0]).name(column)
    more = f" It misses at least {missing.nnz - 1:,} more." if missing.nnz > 1 else ""
    return BackendConfigError(
        f"The pattern misses an entry of the derivative of `<f>`: row {row}, column {column} ({name}).{more}",
        "Add it to the pattern, or leave the pattern out to have it detected.",
    )


def _unsteady(what: str) -> UnsupportedOutputError:
    return UnsupportedOutputError(
        f"The {what} of the derivative of `<f>` keeps changing from one run to the next at the same x.",
        "Draw random numbers outside the function and pass them as an argument.",
    )
