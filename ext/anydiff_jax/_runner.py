"""Runs a function on JAX's tracers, and watches its first run for `.item()`, the one cut that JAX allows."""

from __future__ import annotations

import contextvars
from collections.abc import Iterator
from typing import Any

import numpy as np
from jax.core import Tracer

from anydiff.extend import Array, Arrays, Escapes, Framework, Invoke, Runner

_WATCHERS: contextvars.ContextVar[tuple[tuple[Escapes, Arrays], ...]]
_WATCHERS = contextvars.ContextVar("anydiff_jax_watchers", default=())


def _layers(a: Array) -> Iterator[Any]:
    """The tracers that differentiate `a`, from the innermost transformation outwards."""
    while isinstance(a, Tracer) and hasattr(type(a), "primal"):
        yield a
        a = a.primal


def _read(a: Array) -> Array:
    value = np.asarray(a.to_concrete_value() if isinstance(a, Tracer) else a)
    return value if value.dtype.kind in "fc" else value.astype(np.float32)


def _is_concrete(a: Array) -> bool:
    return not isinstance(a, Tracer) or a.to_concrete_value() is not None


def _depends(a: Tracer, xs: Arrays) -> bool:
    traces = [layer._trace for x in xs for layer in _layers(x)]
    return any(layer._trace in traces and type(layer.tangent).__name__ != "Zero" for layer in _layers(a))


def _item(self: Tracer, *args: Any) -> Any:
    value = self.__getattr__("item")(*args)
    if isinstance(value, (float, complex)):
        for escapes, xs in _WATCHERS.get():
            if _depends(self, xs):
                nudged = escapes.leak("`.item()`", np.asarray(value, _read(self).dtype))
                value = value if nudged is None else nudged.item()
    return value


# A tracer finds `item` through `__getattr__`, so this replaces nothing, and outside a watched run it only
# forwards. A profiler hook could see the call too, but is slow and cannot nudge the result.
Tracer.item = _item  # type: ignore[attr-defined]


class _JaxRunner:
    def __init__(self) -> None:
        self._run = Framework().runner(False)
        self._checked = False

    def __call__(self, invoke: Invoke, xs: Arrays, constants: Arrays) -> tuple[Arrays, Any]:
        # Without values, as under `jit`, `.item()` raises by itself.
        if self._checked or not any(isinstance(x, Tracer) and _is_concrete(x) for x in xs):
            return self._run(invoke, xs, constants)

        def watch(escapes: Escapes, at: Arrays) -> tuple[Arrays, Any]:
            token = _WATCHERS.set((*_WATCHERS.get(), (escapes, xs)))
            try:
                return self._run(invoke, at, constants)
            finally:
                _WATCHERS.reset(token)

        result = Escapes.check(watch, xs, read=_read, shift=lambda x, step: x + step.astype(x.dtype))
        self._checked = True
        return result


def make_runner(check_cuts: bool) -> Runner:
    return _JaxRunner() if check_cuts else Framework().runner(False)
