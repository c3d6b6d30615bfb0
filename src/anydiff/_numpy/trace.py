"""The state of one run of a function under the front end."""

from __future__ import annotations

import functools
import threading
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from anydiff._numpy import refusals
from anydiff._protocol.framework import Array, Framework, dtype_name
from anydiff._values.arrays import framework_of, to_numpy

if TYPE_CHECKING:
    from anydiff._numpy.memory import Shadow

_NARROW = {"float64": "float32", "complex128": "complex64", "int64": "int32", "uint64": "uint32"}


class Trace:
    def __init__(self, like: Array, outer: Trace | None = None) -> None:
        self.framework: Framework = framework_of(like)
        self.xp = self.framework.namespace(like)
        self.device = self.framework.device(like)
        self.closed = False
        self.shadows: dict[int, Shadow] = dict(outer.shadows) if outer else {}
        """The NumPy arrays that traced values were written into, by the identity of their memory's owner."""
        self.lent: dict[int, tuple[Any, Array]] = {}
        """Read-only NumPy views of untraced arguments, by identity, each with the argument itself."""
        self.touched: dict[int, tuple[Any, Any]] = {}
        """Containers that may outlive the run with a proxy inside, each with what it held before."""
        self.failure: Exception | None = None
        """Raised in the end even if the function catches it, since plain NumPy would not have."""
        self.suspicion: Exception | None = None
        """Raised in the end if no result is traced."""
        self.formatted: str | None = None
        """Where a traced value first became text."""

    @functools.cached_property
    def _x64(self) -> bool:
        return dtype_name(self.xp.result_type(self.xp.float64, self.xp.float32)) == "float64"

    def available(self, dtype: np.dtype[Any]) -> str:
        """The name of `dtype`, or of its 32-bit form where the framework is set to have no other."""
        name = dtype_name(dtype)
        return _NARROW[name] if name in _NARROW and not self._x64 else name

    def constant(self, a: Any, dtype: np.dtype[Any]) -> Array:
        """The framework's array for a NumPy value. It is a copy: the function may write to `a` later."""
        name = self.available(dtype)
        if id(a) in self.lent and dtype_name(a.dtype) == name:
            return self.lent[id(a)][1]
        return self.framework.adopt(np.array(a, dtype=name, order="C"), self.device)

    def concrete(self, value: Array) -> Any:
        """`value` as a NumPy array. If it is abstract, the framework's own error for a branch is raised."""
        result = to_numpy(value)
        if result is None:
            if self.closed:
                raise refusals.stale()
            try:
                bool(self.xp.any(value != 0))
            except Exception as error:
                self.fail(error)
            self.fail(refusals.unsupported("code that needs its value", "is not known while compiling"))
        return result

    def fail(self, error: Exception) -> NoReturn:
        if not self.closed:
            self.failure = self.failure or error
        raise error


class _Running(threading.local):
    trace: Trace | None = None


running = _Running()


def refuse(what: str, why: str = "has no derivative in the NumPy front end", hint: str = "") -> NoReturn:
    error = refusals.unsupported(what, why, hint)
    if running.trace:
        running.trace.fail(error)
    raise error
