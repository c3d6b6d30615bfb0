"""The part of a `Framework` that sets the stage for a user's function, and for compiled code."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

import numpy as np

from anydiff._protocol.arrays import Array, Arrays, Flat
from anydiff._protocol.retries import retrying

Invoke: TypeAlias = Callable[[Arrays, Arrays], tuple[Arrays, Any]]
"""`(inputs, constants) -> (differentiated outputs, anything else)`: one run of the user's function."""
Runner: TypeAlias = Callable[[Invoke, Arrays, Arrays], tuple[Arrays, Any]]

NO_SCOPE = contextlib.nullcontext()


class Execution:
    """Settings that last for one call on one thread. NumPy needs none."""

    jit_takes_numpy = False
    """Whether the functions that `Backend.jit` returns accept NumPy arrays."""

    def scope(self, wide: bool, detached: bool = False) -> AbstractContextManager[Any]:
        """Thread-local settings for a call: `wide` if it has 64-bit floats, `detached` if its results leave."""
        return NO_SCOPE

    def isolate(self, wide: bool) -> AbstractContextManager[Any]:
        """Thread-local settings that make operations run at once, outside any running transformation."""
        return NO_SCOPE

    def eagerly(self) -> AbstractContextManager[Any]:
        """Thread-local settings under which compiled functions and loops run step by step on real values."""
        return NO_SCOPE

    def runner(self, check_cuts: bool) -> Runner:
        """What runs one function, time after time, so that it cannot write to the caller's arrays."""
        return Lender()

    def replay(self) -> Callable[[], None] | None:
        """A function that sets the random generators back to where they are now."""
        return None

    def shield(self, f: Callable[..., Any]) -> Callable[..., Any]:
        """`f`, hidden from a compiler that traces Python bytecode."""
        return f

    def for_numpy(self, jitted: Callable[..., Any]) -> Callable[..., Any]:
        """`jitted` for calls of one signature that give it only NumPy arrays, and take its results away."""
        return jitted

    def on_buffers(self, platform: str) -> Callable[[Flat, Arrays, Arrays, int | None], None] | None:
        """If it computes on `platform`, such as `"cuda"`: a way to run it inside another's compiled code.

        That is `(f, inputs, outputs, stream)`, which writes `f(inputs)` to `outputs`. Both are DLPack exporters
        that last for this call only, and the work that makes the inputs may still be queued on `stream`.
        """
        return None

    def calls_back(self) -> bool:
        """Whether any compiled code calls a wrapped function, which is when `wait` is needed."""
        return False

    def wait(self, results: Arrays) -> None:
        """Raise, as itself, any exception that a wrapped function met while `results` were computed."""


class Lender:
    """A `Runner` that keeps a function from writing to the caller's NumPy arrays.

    The first run gets copies. Constants may be large, so later runs get read-only views, until one objects.
    """

    def __init__(self) -> None:
        self._has_run = self._writes = False

    def __call__(self, invoke: Invoke, xs: Arrays, constants: Arrays) -> tuple[Arrays, Any]:
        if constants and self._has_run and not self._writes:
            return retrying(self._lend, self._stop_lending, invoke, xs, constants)
        self._has_run = True
        return invoke([*map(_copied, xs)], [*map(_copied, constants)])

    def _lend(self, invoke: Invoke, xs: Arrays, constants: Arrays) -> tuple[Arrays, Any]:
        return invoke([*map(_copied, xs)], [*map(_copied if self._writes else _read_only, constants)])

    def _stop_lending(self, error: Exception) -> bool:
        objects = any(word in str(error) for word in ("read-only", "readonly", "writeable", "writable"))
        if self._writes or not objects:
            return False
        self._writes = True
        return True


def _copied(a: Array) -> Array:
    return a.copy() if type(a) is np.ndarray else a


def _read_only(a: Array) -> Array:
    if type(a) is np.ndarray:
        a = a.view()
        a.flags.writeable = False
    return a
