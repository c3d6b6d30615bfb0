"""Compiling: a function runs once on symbols, and later calls evaluate one flat `Function` of scalars."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from anydiff.extend import Arrays, Flat
from anydiff_casadi._array import Source, SXArray, constant, inputs, operand
from anydiff_casadi._executable import Executable
from anydiff_casadi._trace import HASTE, Haste, Trace


class Jitted:
    """`f`, compiled for each signature that it meets. Inside another trace it is simply run."""

    def __init__(self, f: Callable[..., Any]) -> None:
        self._f, self._lock = f, threading.RLock()
        self._executables: dict[Hashable, Flat | None] = {}

    def __call__(self, *given: Any) -> Arrays:
        arrays = [operand(a) for a in given]
        if not any(a.trace for a in arrays) and (executable := self.executable(arrays)):
            return [*map(constant, executable([a.value for a in arrays]))]
        return self._f(*arrays)  # type: ignore[no-any-return]

    def executable(self, arrays: list[SXArray]) -> Flat | None:
        """`None` if `f` closes over a traced value."""
        key = tuple([(a.shape, a.dtype, a.weak_type) for a in arrays])
        if key not in self._executables:
            with self._lock:
                self._executables[key] = self._executables.get(key) or self._compiled(arrays)
        return self._executables[key]

    def _compiled(self, arrays: list[SXArray]) -> Flat | None:
        quick = self._traced(arrays, haste := Haste())
        if not (quick and haste.is_used and haste.has_differentiated):
            return quick and quick.__call__
        careful = self._traced(arrays, None)
        if careful is None or haste.hides_nan or careful.callbacks:
            return careful

        def run(arrays: Arrays) -> Arrays:
            results = quick(arrays)
            return careful(arrays) if any(map(_has_nan, results)) else results

        return run

    def _traced(self, arrays: list[SXArray], haste: Haste | None) -> Executable | None:
        token = HASTE.set(haste)
        try:
            with Trace() as trace:
                symbols = inputs(Source(trace, False), arrays, has_values=False)
                outputs = [operand(y) for y in self._f(*symbols)]
        finally:
            HASTE.reset(token)
        if trace.outer or any(y.trace not in (None, trace) for y in outputs):
            return None
        return Executable(trace.variables, outputs, trace.callbacks)


def _has_nan(a: Any) -> bool:
    """On a small array, a dot product is quicker than `isnan` and `any`."""
    return a.dtype.kind == "f" and math.isnan(np.vdot(a, a))


class OnNumPy:
    """A `Jitted` function for one signature, between NumPy arrays."""

    def __init__(self, jitted: Jitted) -> None:
        self._jitted = jitted
        self.executable: Flat | None = None
        """Set by the first call."""

    def __call__(self, *arrays: Any) -> Arrays:
        if self.executable is None:
            self.executable = self._jitted.executable([operand(a) for a in arrays])
        return self.executable(arrays) if self.executable else self._jitted(*arrays)
