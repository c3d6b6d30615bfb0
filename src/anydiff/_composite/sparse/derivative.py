"""A function's Jacobian or Hessian as something to multiply NumPy seeds by, whatever the backend."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from anydiff._calls.operation import Composite, Inputs, Operation
from anydiff._composite.sparse.kernels import Products, Structure, refuse_half_precision
from anydiff._composite.sparse.runs import (
    FormChanged,
    Outcome,
    read_outcome,
    refuse_transformed,
    running,
    running_alone,
)
from anydiff._protocol.arrays import Array
from anydiff._protocol.backend import Backend, Mode
from anydiff._protocol.registry import framework_for
from anydiff._values import tree
from anydiff._values.arrays import framework_of, owner, precision, to_numpy
from anydiff._values.layout import read_input
from anydiff.errors import UnsupportedInputError

_BATCH = 16
_BATCH_ENTRIES = 2**23


def raveled(value: Any) -> Array:
    """The floats of a tree, end to end."""
    leaves = [a for a in tree.flatten(value)[0] if owner(a) and framework_of(a).spec(a).is_inexact]
    return np.concatenate([np.zeros(0), *(np.ravel(a) for a in map(to_numpy, leaves) if a is not None)])


class LinearMap:
    """The matrix of one function, at any point. Making one runs the function, and settles the backend."""

    def __init__(self, whole: Operation, call: Inputs) -> None:
        self.whole, self.symmetric = whole, whole.operator.order == 2
        self._operations: dict[tuple[Mode, bool], Operation] = {}
        self._modes: dict[Mode, bool] = {}
        layout, arrays = read_input(call.x)
        specs = layout.specs[: layout.active]
        refuse_transformed(arrays[: layout.active])
        refuse_half_precision(layout, "x", UnsupportedInputError)
        self.real = precision(specs)
        size = sum(spec.size for spec in specs)
        self.batch = max(1, min(_BATCH, size, _BATCH_ENTRIES // max(size, 1)))
        self._pads, self._placement = True, framework_of(arrays[0])
        is_open = isinstance(whole.backend, Composite)
        if not is_open:
            self._read_backend()
        first = self._try("forward", call, size)
        self.form, self._modes["forward"] = first.form, bool(first.arrays)
        self.first = self._operations["forward", False]
        if is_open:
            self.whole = whole.like(backend=self.first.report.backend, quiet=True)
            self._read_backend()

    def _read_backend(self) -> None:
        backend = self.whole.backend
        outer, inner = backend.second_order() if self.symmetric else (backend.first_order(),) * 2
        self.frameworks = framework_for(inner), self._placement
        self.exact = outer.exact and inner.exact
        self.differences_twice = self.symmetric and not inner.exact and inner == outer
        self.entrywise = self.differences_twice and type(outer).hessian_entries is not Backend.hessian_entries
        self._reads_structure = outer == inner and type(outer).sparsity is not Backend.sparsity
        self.scales = not outer.exact and getattr(outer, "step", None) is None
        compiles = (backend if self.symmetric else outer).compiles() != "never"
        self.compiles = compiles and self.whole.prepared
        # A compiler, even one that takes an operation at a time, starts anew for each size of batch.
        self._pads = self.compiles or not framework_for(outer).mutable

    def structure(self, call: Inputs) -> tuple[Array, Array] | None:
        """The rows and columns of the entries, if the backend can tell them without products."""
        if not self._reads_structure:
            return None
        result = running_alone(Structure(self.whole.operator.order, self.form), self.whole)(call)
        _, *found = result[0] if self.whole.has_aux else result
        return (found[0], found[1]) if found else None

    def has_mode(self, mode: Mode, call: Inputs) -> bool:
        """Whether a product in `mode` takes one pass."""
        if mode not in self._modes:
            self._modes[mode] = bool(self._try(mode, call, self.form.sizes(mode)[0]).arrays)
        return self._modes[mode]

    def times(self, mode: Mode, call: Inputs, seeds: Array) -> Outcome:
        """The products with at most `batch` seeds."""
        count = len(seeds)
        if self._pads and count < self.batch:
            seeds = np.vstack([seeds, np.zeros((self.batch - count, seeds.shape[1]), seeds.dtype)])
        outcome = self._run(mode, not self._modes.get(mode, True), call, seeds)
        if outcome.form != self.form:
            raise FormChanged
        if not outcome.arrays:
            outcome = self._run(mode, True, call, seeds)
        return outcome._replace(arrays=[outcome.arrays[0][:count]])

    def _try(self, mode: Mode, call: Inputs, width: int) -> Outcome:
        """A run with seeds of zero, which gives no products if `mode` is not at hand."""
        return self._run(mode, False, call, np.zeros((self.batch if self._pads else 1, width)))

    def _run(self, mode: Mode, insist: bool, call: Inputs, seeds: Array) -> Outcome:
        if (operation := self._operations.get((mode, insist))) is None:
            kernel = Products(self.whole.operator.order, mode, insist)
            operation = self._operations[mode, insist] = running(kernel, self.whole, seeded=True, quiet=True)
        result = operation(call._replace(args=(seeds.astype(self.real, copy=False), *call.args)))
        return read_outcome(result, self.whole.has_aux)


class Point:
    """The matrix at one point. Every run of the function there sees the same random numbers."""

    def __init__(self, derivative: LinearMap, call: Inputs) -> None:
        self.derivative, self.call, self.form = derivative, call, derivative.form
        self._replay = next(filter(None, (kind.replay() for kind in derivative.frameworks)), None)
        self._has_run = False
        self.scale: Array | None = None
        """A difference moves all of a seed's entries at once, so each is as large as its part of `x`."""
        if derivative.scales:
            layout, arrays = read_input(call.x)
            self.scale = np.fmax(abs(raveled(arrays[: layout.active])), 1)

    def can(self, mode: Mode) -> bool:
        # A function that has neither mode is sent forward, to fail with the core's own error.
        has = self.derivative.has_mode
        return has(mode, self.call) or (mode == "forward" and not has("reverse", self.call))

    def scaled(self, seeds: Array) -> Array:
        return seeds if self.scale is None else seeds * self.scale

    def replay(self) -> None:
        """Call before each run."""
        if self._replay and self._has_run:
            self._replay()
        self._has_run = True

    def batches(
        self, mode: Mode, count: int, seeds: Callable[[int, int], Array]
    ) -> Iterator[tuple[int, Outcome]]:
        """`(start, products)` for `count` seeds, of which `seeds(start, stop)` makes a few at a time."""
        step = self.derivative.batch
        for start in range(0, count, step):
            stop = min(start + step, count)
            self.replay()
            yield start, self.derivative.times(mode, self.call, self.scaled(seeds(start, stop)))
