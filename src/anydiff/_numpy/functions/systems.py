"""Linear systems that SciPy solves, differentiated in their entries and in the right-hand side.

With A x = b, a change moves x by the solution of A dx = db - dA x. So each derivative is a solve with the same
matrix or its adjoint, and takes the same factors.
"""

from __future__ import annotations

import dataclasses
import functools
import threading
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np

from anydiff._numpy.functions.indexing import getitem, scatter_add
from anydiff._numpy.functions.shared import held, peek
from anydiff._numpy.proxy import Proxy
from anydiff._numpy.trace import Trace
from anydiff._numpy.values import array, lift, result, trace_of
from anydiff._protocol.arrays import Array, Arrays, Spec
from anydiff._protocol.framework import NUMPY, Framework
from anydiff._protocol.rule import Indices, Rule
from anydiff._values.arrays import convert, leading, spec_of
from anydiff._values.observations import observing

Solver: TypeAlias = Callable[[Any, bool], Any]
"""`(columns, adjoint) -> solutions`, on NumPy arrays."""

FEW_UNKNOWNS = 32
"""A structured system up to this size is left to the framework's dense solver, which beats a call of SciPy."""
_MOST_ENTRIES_KEPT = 2**21
"""Factors are kept for matrices with this many entries in all, and for two at least."""


class System:
    """A square matrix, given by where its entries lie and by what makes a `Solver` from their values."""

    def __init__(self, rows: Any, columns: Any, factorize: Callable[[Any], Solver]) -> None:
        self.rows, self.columns, self._factorize = rows, columns, factorize
        self.uses = 0
        """How many matrices of this form one run has. The pullback needs the factors of each again."""
        self._solvers: dict[bytes, Solver] = {}
        self._lock = threading.Lock()

    def solver(self, values: Any) -> Solver:
        """Factors are looked up by the values themselves, so they cannot go stale."""
        key = values.dtype.char.encode() + values.tobytes()
        with self._lock:
            if key not in self._solvers:
                room = min(self.uses, max(2, _MOST_ENTRIES_KEPT // max(len(values), 1)))
                if len(self._solvers) >= room:
                    del self._solvers[next(iter(self._solvers))]
                self._solvers[key] = self._factorize(values)
            return self._solvers[key]


_systems: weakref.WeakKeyDictionary[Trace, dict[Hashable, System]] = weakref.WeakKeyDictionary()


def system_for(trace: Trace | None, form: Hashable, make: Callable[[], System]) -> System:
    """One `System` for each `form` in a run, so that the turns of a loop are the same operation."""
    known = {} if trace is None else _systems.setdefault(trace, {})
    if form not in known:
        known[form] = make()
    known[form].uses += 1
    return known[form]


def solve(system: System, values: Any, b: Any, adjoint: bool = False) -> Any:
    """The solution for a vector or a matrix `b`."""
    dtype = np.result_type(values.dtype, b.dtype, np.float32)
    columns = b.reshape(len(b), b.size // max(len(b), 1))
    if (trace := trace_of((values, b))) is None:
        return system.solver(values.astype(dtype))(columns.astype(dtype), adjoint).reshape(b.shape)
    xs = [lift(trace, values, dtype), lift(trace, columns, dtype)]
    rule = _Solve(system, adjoint, tuple(map(spec_of, xs)))
    return result(trace, trace.framework.primitive(rule, xs)[0]).reshape(b.shape)


def factor_now(system: System, values: Any) -> None:
    """Raise here for a singular matrix, as SciPy does, if its values are known."""
    if (known := peek(values)) is not None:
        system.solver(known.astype(np.result_type(known.dtype, np.float32)))


@dataclasses.dataclass(frozen=True)
class _Solve(Rule):
    """`(values, columns) -> solutions`."""

    system: System
    adjoint: bool
    inputs: tuple[Spec, ...]
    reads_outputs = True

    def outputs(self) -> Sequence[Spec]:
        return self.inputs[1:]

    def evaluate(self, xs: Arrays, active: Indices = ()) -> Arrays:
        values, b = (convert(x, NUMPY) for x in xs)
        return [np.ascontiguousarray(self.system.solver(values)(b, self.adjoint), b.dtype)]

    def evaluate_many(self, xs: Arrays, batched: Indices, count: int) -> Arrays:
        if batched != (1,) or not count:
            return super().evaluate_many(xs, batched, count)
        side_by_side = np.concatenate(list(convert(xs[1], NUMPY)), axis=1)
        return [np.stack(np.split(self.evaluate([xs[0], side_by_side])[0], count, axis=1))]

    def _places(self) -> tuple[Any, Any]:
        rows, columns = self.system.rows, self.system.columns
        return (columns, rows) if self.adjoint else (rows, columns)

    def pushforward(self, host: Framework, xs: Arrays, ys: Arrays, dxs: Arrays) -> Arrays:
        (dvalues, db), (rows, columns) = dxs, self._places()

        def change(x: Any, dvalues: Any) -> Any:
            entries = np.conj(dvalues) if self.adjoint else dvalues
            return -scatter_add(len(x), rows, entries[:, None] * getitem(x, columns))

        def tangent(values: Array, x: Array) -> Array:
            terms = [] if db is None else [db]
            if dvalues is not None:
                terms.append(_on_host(change, x, dvalues))
            return host.primitive(self, [values, sum(terms[1:], terms[0])])[0] if terms else None

        if nested := getattr(host.special(), "in_pushforward", None):
            return [nested(tangent, xs[0], ys[0])]
        return [tangent(xs[0], ys[0])]

    def pullback(self, host: Framework, xs: Arrays, ys: Arrays, dys: Arrays, wanted: Indices) -> Arrays:
        if dys[0] is None:
            return [None, None]
        rows, columns = self._places()
        (db,) = host.primitive(dataclasses.replace(self, adjoint=not self.adjoint), [xs[0], dys[0]])

        def in_entries(x: Any, db: Any) -> Any:
            if x.shape[1] == 1:  # Gathering from a vector is quicker.
                x, db = x.reshape(-1), db.reshape(-1)
            products = getitem(-db, rows) * getitem(np.conj(x), columns)
            sums = products if x.ndim == 1 else np.sum(products, 1)
            return np.conj(sums) if self.adjoint else sums

        return [_on_host(in_entries, ys[0], db) if 0 in wanted else None, db if 1 in wanted else None]


def _on_host(formula: Callable[..., Any], *arrays: Array) -> Array:
    """NumPy code, on the host's arrays."""
    with observing(None):
        trace = Trace(leading(arrays))
        return lift(trace, array(formula(*[Proxy(trace, a) for a in arrays])))


@dataclasses.dataclass(frozen=True)
class _Evaluate(Rule):
    """A function of NumPy arrays that is never differentiated."""

    function: Callable[..., Any]
    inputs: tuple[Spec, ...]
    output: Spec

    def outputs(self) -> Sequence[Spec]:
        return [self.output]

    def evaluate(self, xs: Arrays, active: Indices = ()) -> Arrays:
        value = self.function(*[convert(x, NUMPY, copy=True) for x in xs])
        return [np.array(value, self.output.dtype).reshape(self.output.shape)]

    def pushforward(self, host: Framework, xs: Arrays, ys: Arrays, dxs: Arrays) -> Arrays:
        return [None]

    def pullback(self, host: Framework, xs: Arrays, ys: Arrays, dys: Arrays, wanted: Indices) -> Arrays:
        return [None] * len(xs)


def approximated(exact: Any, function: Callable[..., Any], *operands: Any) -> Any:
    """The value of `function(*operands)`, an iteration of SciPy's, with the derivatives of its limit `exact`."""
    if type(exact) is not Proxy:
        return function(*operands)
    trace = exact.tracing
    xs = [lift(trace, held(a)) for a in operands]
    rule = _Evaluate(function, tuple(map(spec_of, xs)), spec_of(exact.native))
    return held(result(trace, trace.framework.primitive(rule, xs)[0])) + (exact - held(exact))


def solve_in_bands(below: int, above: int, bands: Any, b: Any, factorize: Callable[..., Solver]) -> Any:
    """For a matrix in LAPACK's band storage. `factorize` takes `below`, `above` and such an array."""
    size = bands.shape[1]
    band, columns = np.indices(bands.shape).reshape(2, -1)
    rows = columns + band - above
    inside = np.flatnonzero((rows >= 0) & (rows < size))

    def make() -> System:
        unpack = functools.partial(_unpacked, factorize, below, above, inside, bands.shape)
        return System(rows[inside], columns[inside], unpack)

    system = system_for(trace_of((bands, b)), (factorize, below, above, size), make)
    return solve(system, getitem(bands.reshape(-1), inside), b)


def _unpacked(
    factorize: Callable[..., Solver], below: int, above: int, inside: Any, shape: Any, values: Any
) -> Solver:
    bands = np.zeros(shape, values.dtype)
    bands.reshape(-1)[inside] = values
    return factorize(below, above, bands)
