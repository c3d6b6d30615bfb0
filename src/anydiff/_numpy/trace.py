"""The state of one run of a function under the front end."""

from __future__ import annotations

import contextlib
import functools
import math
import sys
import threading
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from anydiff._namespace.complete import complete_namespace
from anydiff._numpy import refusals
from anydiff._program.variables import Variable
from anydiff._protocol.arrays import Array, dtype_name
from anydiff._protocol.framework import Framework
from anydiff._protocol.retries import outcome
from anydiff._values.arrays import framework_of, to_numpy
from anydiff._values.observations import OBSERVED

if TYPE_CHECKING:
    from anydiff._numpy.memory import Shadow

_NARROW = {"float64": "float32", "complex128": "complex64", "int64": "int32", "uint64": "uint32"}


class Contact:
    """How one run stands to the framework beneath it."""

    def __init__(self, lenient: bool) -> None:
        self.lenient = lenient
        """Whether proxies may also do what only the framework's arrays can, so that no plain call would run."""
        self.called_framework = False
        self.asked_for_native = False
        """Whether the function would have done something else, or would have got further, on those arrays."""
        self.used_ambiguous_method = False
        """Whether it called a method that means something else on the framework's arrays."""
        self.did_more = False
        """Whether it took a step that the framework's own indexing or constructors would have taken otherwise."""
        self.undid_store = False
        """Whether it stored a value that was not known, as while compiling, so that the store was taken back."""


class Trace:
    def __init__(self, like: Array, contact: Contact | None = None) -> None:
        self.contact = contact or Contact(lenient=True)
        self.observed = OBSERVED.get()
        self.has_gaps = False
        """Whether data may hold NaN, for missing values, so that any step can spoil a discarded entry's slope."""
        self.guarded_slices = 0
        """How many slices have had their steps taken again, in case what they leave out is singular."""
        self.framework: Framework = framework_of(like)
        self.like = like
        self.xp = complete_namespace(self.framework.namespace(like))
        self.device = self.framework.device(like)
        self.closed = False
        self.shadows: dict[int, Shadow] = {}
        """The NumPy arrays that traced values were written into, by the identity of their memory's owner."""
        self.lent: dict[int, Any] = {}
        """The read-only arguments, by identity. They cannot change, so they need not be copied."""
        self.touched: dict[int, tuple[Any, Any]] = {}
        """Containers that may outlive the run with a proxy inside, each with what it held before."""
        self.matrices: dict[int, Any] = {}
        """The sparse matrices whose `data` were asked for, by the identity of that memory's owner."""
        self.failure: Exception | None = None
        """Raised in the end even if the function catches it, since plain NumPy would not have."""
        self.guarded_error: Exception | None = None
        """The latest that a real function raised on a recording's samples, under a guard that it would again."""
        self.suspicion: Exception | None = None
        """Raised in the end if no result is traced."""
        self.formatted: str | None = None
        """Where a traced value first became text."""
        self.recording: Any = None
        """The `RecordedRun`, if this is one."""
        self.is_hasty = False
        """Whether it leaves out what only keeps a derivative from being NaN. A recording does so in loops, at first."""
        self.is_abandoned = False
        """Whether its writes to real arrays are to be taken back."""

    def stop_guarding_slices(self) -> None:
        self.guarded_slices = sys.maxsize

    @property
    def condition(self) -> Array | None:
        """While an arm of a branch is recorded: whether that arm is taken."""
        arm = self.recording and self.recording.recorder.arm
        return arm.condition if arm else None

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
        is_lent = id(a) in self.lent and dtype_name(a.dtype) == name
        a = _writable(a) if is_lent else np.array(a, dtype=name, order="C")
        if dtype.kind == "f" and a.ndim and not self.has_gaps:
            self.has_gaps = not math.isfinite(np.vdot(a, a))
        return self.framework.adopt(a, self.device)

    def peek(self, value: Array) -> Any:
        """`value` as a NumPy array, or `None` if it is abstract. Nothing that `f` computes may depend on it."""
        return to_numpy(value)

    @property
    def may_catch(self) -> bool:
        """Whether it records code with an `except`, for which compiled code's NaN is no stand-in for an error."""
        return bool(self.recording and self.recording.catching)

    def has_failed(self, value: Array) -> bool:
        """Whether `value` is known not to be finite, so that the real function may have raised."""
        if (known := to_numpy(value)) is not None:
            return not np.isfinite(known).all()
        if not self.may_catch:
            return False
        is_finite, condition = self.xp.all(self.xp.isfinite(value)), self.condition
        return not self.concrete(is_finite if condition is None else is_finite | ~condition)

    def sample(self, value: Array) -> Any:
        """`peek`, which in a recording gives the value at the point of that. It is for prints and stores."""
        return np.array(value.sample) if type(value) is Variable else to_numpy(value)

    def concrete(self, value: Array) -> Any:
        """`value` as a NumPy array. A recording guards it. If it is abstract, the framework's own error is raised."""
        result = to_numpy(value)
        if result is None and type(value) is Variable:
            return self.recording.recorder.guard(value) if self.recording else self.sample(value)
        if result is None:
            if self.closed:
                raise refusals.stale()
            if isinstance(error := outcome(bool, self.xp.any(value != 0)), Exception):
                self.fail(error)
            self.fail(refusals.unsupported("code that needs its value", "is not known while compiling"))
        return result

    def fail(self, error: Exception) -> NoReturn:
        if not self.closed:
            self.failure = self.failure or error
        raise error


def _writable(a: Any) -> Any:
    """A view that a framework will share rather than copy. Nothing writes to it."""
    view = a.view()
    with contextlib.suppress(ValueError):
        view.flags.writeable = True
    return view


class _Running(threading.local):
    trace: Trace | None = None
    turn: Any = None
    """While recording, the turn of the latest loop."""


running = _Running()


def refuse(what: str, why: str = "has no derivative in the NumPy front end", hint: str = "") -> NoReturn:
    error = refusals.unsupported(what, why, hint)
    if running.trace:
        running.trace.fail(error)
    raise error
