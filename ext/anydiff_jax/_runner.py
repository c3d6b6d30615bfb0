"""Runs a function on JAX's tracers, and watches its first run for `.item()`, the one cut that JAX allows."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
from jax.core import Tracer

from anydiff.extend import Array, Arrays, Escapes, Framework, Invoke, Runner
from anydiff_jax._internals import depends

_WATCHERS: contextvars.ContextVar[tuple[tuple[Escapes, Arrays], ...]]
_WATCHERS = contextvars.ContextVar("anydiff_jax_watchers", default=())


def _read(a: Array) -> Array:
    value = np.asarray(a.to_concrete_value() if isinstance(a, Tracer) else a)
    return value if value.dtype.kind in "fc" else value.astype(np.float32)


def _is_concrete(a: Array) -> bool:
    return not isinstance(a, Tracer) or a.to_concrete_value() is not None


class _ItemHook:
    """Wraps `Tracer.item` while any thread is in a watched run. For other threads it only forwards.

    A profiler hook could see the call too, but it is slow and cannot nudge the result.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._original = Tracer.item

    @contextlib.contextmanager
    def watching(self, escapes: Escapes, xs: Arrays) -> Iterator[None]:
        token = _WATCHERS.set((*_WATCHERS.get(), (escapes, xs)))
        self._count(1)
        try:
            yield
        finally:
            self._count(-1)
            _WATCHERS.reset(token)

    def _count(self, change: int) -> None:
        with self._lock:
            self._users += change
            method = functools.partialmethod(_item, self._original) if self._users else self._original
            Tracer.item = method  # type: ignore[method-assign, assignment]


def _item(tracer: Array, original: Any, *args: Any) -> Any:
    value = original(tracer, *args)
    for escapes, xs in _WATCHERS.get() if isinstance(value, (float, complex)) else ():
        if depends(tracer, xs):
            nudged = escapes.leak("`.item()`", np.asarray(value, _read(tracer).dtype))
            value = value if nudged is None else nudged.item()
    return value


_HOOK = _ItemHook()


class _JaxRunner:
    def __init__(self) -> None:
        self._run = Framework().runner(False)
        self._checked = False

    def __call__(self, invoke: Invoke, xs: Arrays, constants: Arrays) -> tuple[Arrays, Any]:
        # Without values, as under `jit`, `.item()` raises by itself.
        if self._checked or not any(isinstance(x, Tracer) and _is_concrete(x) for x in xs):
            return self._run(invoke, xs, constants)

        def watch(escapes: Escapes, at: Arrays) -> tuple[Arrays, Any]:
            with _HOOK.watching(escapes, xs):
                return self._run(invoke, at, constants)

        result = Escapes.check(watch, xs, read=_read, shift=lambda x, step: x + step.astype(x.dtype))
        self._checked = True
        return result


def make_runner(check_cuts: bool) -> Runner:
    return _JaxRunner() if check_cuts else Framework().runner(False)
