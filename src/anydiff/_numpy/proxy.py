"""The stand-in for a NumPy array or scalar whose value is a framework's array."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from anydiff._numpy import refusals
from anydiff._numpy.memory import Memory
from anydiff._numpy.steps import Step
from anydiff._numpy.trace import Trace, refuse
from anydiff._protocol.arrays import Array, Spec, dtype_name
from anydiff._values.arguments import standing_in
from anydiff._values.arrays import is_abstract
from anydiff._values.frames import running_line

ARRAY, SCALAR, PYTHON = range(3)
"""What a proxy stands for: an `ndarray`, a NumPy scalar, or a Python number, which adapts its precision."""

Route: TypeAlias = Literal["numpy", "framework", "native", "python"]
"""How a function is run: as one that dispatches on arrays, as a framework's, as anydiff's, or as any other."""

_PYTHON_TYPES = {"b": bool, "i": int, "u": int, "f": float, "c": complex}


@functools.cache
def numpy_dtype(dtype: Any) -> np.dtype[Any]:
    try:
        return np.dtype(dtype_name(dtype))
    except TypeError:
        refuse("NumPy", f"has no dtype {dtype_name(dtype)}")


class Proxy:
    """Every operation goes to `handle`. Operators and methods are attached by `functions.methods`."""

    __slots__ = (
        "_native",
        "_shape",
        "dtype",
        "is_constant",
        "kind",
        "locate",
        "memory",
        "real_array",
        "repeats",
        "seen",
        "step",
        "tracing",
    )
    __array_priority__ = 2000.0
    __pandas_priority__ = 5000

    handle: Callable[[Route, Any], Callable[..., Any]]
    """Gives what runs in place of a function. `calls`, which imports this module, sets it."""

    def __init__(
        self,
        trace: Trace,
        value: Array,
        dtype: np.dtype[Any] | None = None,
        kind: int | None = None,
        shape: tuple[int, ...] | None = None,
    ) -> None:
        """Some frameworks are slow to tell a `dtype` or a `shape`, so a caller that knows them passes them."""
        # Not `self.trace`, which is a method of arrays.
        self.tracing, self._native = trace, value
        self.dtype = numpy_dtype(value.dtype) if dtype is None else dtype
        self._shape = shape = (() if kind else tuple(value.shape)) if shape is None else shape
        self.kind = (ARRAY if shape else SCALAR) if kind is None else kind
        self.memory: Memory | None = None
        self.step: Step | None = None
        self.is_constant: Array | None = None
        """Set by `where`: the entries that it took from a constant."""

    # Set together with `memory`.
    seen: int
    locate: Callable[[], Any]
    """Gives its ids in `memory`."""
    real_array: Any
    """The NumPy array that it stands in for, if any."""
    repeats: bool
    """Set on a comparison that found an array to be exactly equal to a constant one."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __getitem__(self, key: Any) -> Any: ...
        def __gt__(self, other: Any) -> Any: ...
        def __invert__(self) -> Any: ...
        def __mul__(self, other: Any) -> Any: ...
        def __pow__(self, other: Any) -> Any: ...

    @property
    def native(self) -> Array:
        memory = self.memory
        if memory is not None and self.seen != memory.version:
            self._native, self.seen, self.step = memory.read(self.locate()), memory.version, None
        return self._native

    @property
    def is_stale(self) -> bool:
        """Whether its memory was written to since it was last read."""
        return self.memory is not None and self.seen != self.memory.version

    def shared(self) -> Memory:
        """Its memory, which is set up on the first view or write."""
        if self.memory is None:
            self.memory = Memory(self.tracing, self._native, self.dtype)
            self.seen, self.locate, self.memory.step = 0, self.memory.ids, self.step
        return self.memory

    def window(
        self, value: Array, of_ids: Callable[[Any], Any], shape: tuple[int, ...] | None = None
    ) -> Proxy:
        """A view with the value `value`: the entries that `of_ids` selects from an array of this shape."""
        result = Proxy(self.tracing, value, self.dtype, ARRAY, shape)
        result.memory = memory = self.shared()
        locate = self.locate
        result.seen, result.locate = memory.version, lambda: of_ids(locate())
        return result

    @property
    def is_traced(self) -> bool:
        return not self.tracing.closed and self.tracing.framework.is_traced(self.native)

    @property
    def is_abstract(self) -> bool:
        """Whether its value is not known yet, as while compiling."""
        return is_abstract(self.native)

    def concrete(self) -> Any:
        """What plain NumPy would have here. It carries no derivative."""
        if self.tracing.closed and standing_in.wrappers and self.dtype.kind in "fc":
            raise refusals.closed_over()
        return self._as_kind(self.tracing.concrete(self.native))

    def sample(self) -> Any:
        """`concrete` without a guard, or `None` if not even one value is known."""
        a = self.tracing.sample(self.native)
        return None if a is None else self._as_kind(a)

    def _as_kind(self, a: Any) -> Any:
        return a.astype(self.dtype) if self.kind == ARRAY else a[()] if self.kind == SCALAR else a.item()

    def as_step(self) -> Any:
        """`concrete`, for a result that is piecewise constant in it."""
        if self.tracing.observed is not None and self.dtype.kind in "fc" and self.is_traced:
            self.tracing.observed.doubt("branch")
        return self.concrete()

    def shown(self) -> Any:
        """`concrete`, for printing: NaN or zero stands in for what is not known yet."""
        if not self.tracing.closed and self.tracing.formatted is None and self.dtype.kind in "fc":
            self.tracing.formatted = running_line().place
        if not self.is_abstract:
            return self.concrete()
        if (sample := self.sample()) is not None:
            return sample
        return np.full(self.shape, np.nan if self.dtype.kind in "fc" else 0, self.dtype)[()]

    def leave(self, what: str) -> Any:
        """`concrete`, for code that could compute with it."""
        if self.is_traced and self.dtype.kind in "fc":
            refuse(what, "would drop its derivative")
        return self.concrete()

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """Makes `isinstance` take the branch that it takes on plain values."""
        return (
            np.ndarray if self.kind == ARRAY else self.dtype.type if self.kind == SCALAR else self.python_type
        )

    @property
    def python_type(self) -> type:
        return _PYTHON_TYPES[self.dtype.kind]

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        new: Any = np.reshape(self, shape)
        self.step, self._shape = None, new.shape
        self._native, self.memory, self.seen, self.locate = new.native, new.shared(), new.seen, new.locate

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> int:
        return math.prod(self._shape)

    def __len__(self) -> int:
        if not self._shape:
            raise TypeError("len() of unsized object")
        return int(self._shape[0])

    def __iter__(self) -> Iterator[Any]:
        if not self._shape:
            raise TypeError("iteration over a 0-d array")
        return map(functools.partial(operator.getitem, self), range(len(self)))

    def __bool__(self) -> bool:
        if self.dtype.kind == "b" and getattr(self, "repeats", False):
            refuse(*refusals.CACHE_HIT)
        return bool(self._stepped(bool))

    def __int__(self) -> int:
        return int(self._stepped(int))

    def _stepped(self, cls: type) -> Any:
        """`as_step`. A recording guards the integer or the truth value, which outlasts a small move."""
        if self.tracing.recording is None or self.dtype.kind != "f":
            return self.as_step()
        if self.tracing.observed is not None and self.is_traced:
            self.tracing.observed.doubt("branch")
        stepped = self.astype(cls)
        return stepped.concrete() if type(stepped) is Proxy else stepped

    def __index__(self) -> int:
        return operator.index(self.concrete())

    def __float__(self) -> float:
        return float(self.leave("code that takes a C double"))

    def __complex__(self) -> complex:
        return complex(self.leave("code that takes a C complex"))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.leave("code that takes a real NumPy array"), dtype)

    def __hash__(self) -> int:
        if self.kind == ARRAY:
            raise TypeError("unhashable type: 'numpy.ndarray'")
        return hash(self.leave("a set, a dict or a cache as a key"))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return operator.getitem, ([self.leave("pickle")], 0)

    def __repr__(self) -> str:
        return self._text(repr)

    def __str__(self) -> str:
        return self._text(str)

    def __format__(self, spec: str) -> str:
        return format(self.shown(), spec) if spec else str(self)

    def _text(self, render: Callable[[Any], str]) -> str:
        value = self.shown()
        return f"<traced {Spec(self.shape, self.dtype.name)}>" if self.sample() is None else render(value)

    def __array_namespace__(self, api_version: str | None = None) -> Any:
        return np

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        return Proxy.handle("numpy", ufunc if method == "__call__" else getattr(ufunc, method))(
            *args, **kwargs
        )

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return Proxy.handle("numpy", function)(*args, **kwargs)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return Proxy.handle("framework", function)(*args, **(kwargs or {}))

    def __anydiff_call__(self, function: Any, args: Any, kwargs: Any) -> Any:
        return Proxy.handle("native", function)(*args, **(kwargs or {}))
