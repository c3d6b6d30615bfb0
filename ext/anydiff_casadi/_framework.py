"""The backend's arrays and tracing, as the core needs them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anydiff.extend import Array, Arrays, Backend, Flat, Framework, Rule, Spec, Turn
from anydiff_casadi import _compile, _primitive, _scan, _transforms
from anydiff_casadi._array import NeedsValue, Source, SXArray, constant, symbol
from anydiff_casadi._backend import CasADi
from anydiff_casadi._namespace import SPECIAL, xp
from anydiff_casadi._trace import Trace

_NUMPY = Framework()


class CasADiFramework(Framework):
    name = "CasADi"
    mutable = False
    jit_takes_numpy = True

    # For the backend, which reaches them without importing the framework itself.
    run = _transforms.Run
    jit = _compile.Jitted
    sparsity = staticmethod(_transforms.sparsity)

    def owns(self, cls: type) -> bool:
        return cls is SXArray

    def namespace(self, like: Array) -> Any:
        return xp

    def special(self) -> Any:
        return SPECIAL

    def adopt(self, a: Array, device: Any = None, *, copy: bool = False) -> Array:
        return constant(
            _NUMPY.adopt(a, copy=True)
        )  # A derivative may read it after its owner has written to it.

    def export(self, a: Array) -> Array:
        return a.known()

    def fetch(self, a: Array) -> Array:
        return a if type(a) is not SXArray or self.is_traced(a) else _NUMPY.copy(a.known())

    def copy(self, a: Array) -> Array:
        return a

    def ones_like(self, a: Array) -> Array:
        return constant(np.ones(a.shape, a.dtype))

    def is_traced(self, a: Array) -> bool:
        return type(a) is SXArray and a.trace is not None and not a.trace.is_closed

    def concrete(self, a: Array) -> Array | None:
        return a if a.trace is None else None if a.value is None else constant(a.value)

    def stop_gradient(self, a: Array) -> Array:
        return _transforms.stop_gradient(a)

    def host(self) -> Backend:
        return CasADi()

    def primitive(self, rule: Rule, xs: Arrays) -> Arrays:
        return _primitive.bind(self, rule, xs)

    def scan(
        self, turn: Turn, carried: Arrays, scanned: Arrays, fixed: Arrays, turns: int
    ) -> tuple[Arrays, Arrays]:
        is_unknown = any(type(a) is SXArray and a.value is None for a in (*carried, *scanned, *fixed))
        return (_scan.scan if is_unknown and turns > 1 else super().scan)(
            turn, carried, scanned, fixed, turns
        )

    def abstract(self, f: Flat, specs: Sequence[Spec]) -> None:
        with Trace() as trace:
            f([symbol(Source(trace, False), spec) for spec in specs])

    def for_numpy(self, jitted: Callable[..., Any]) -> Callable[..., Any]:
        return _compile.OnNumPy(jitted) if isinstance(jitted, _compile.Jitted) else jitted

    def fetching(self, compiled: Callable[..., Any], wide: bool, build: Flat) -> Flat:
        if isinstance(compiled, _compile.OnNumPy) and (run := compiled.executable):
            return lambda arrays: build(run(arrays))
        return super().fetching(compiled, wide, build)

    def blames_trace(self, error: Exception) -> bool:
        return isinstance(error, NeedsValue) or (type(error) is TypeError and "'SXArray'" in str(error))


CASADI = CasADiFramework()
