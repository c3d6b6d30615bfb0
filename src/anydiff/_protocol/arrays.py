"""The part of a `Framework` that describes its arrays and containers. The defaults are NumPy's."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Array: TypeAlias = Any
Arrays: TypeAlias = Sequence[Array]
"""The leaves of a tree. Among tangents and cotangents, `None` is a zero that is never computed with."""
Flat: TypeAlias = Callable[[Arrays], Arrays]


class Spec(NamedTuple):
    """The shape of an array and the name of its dtype."""

    shape: tuple[int, ...]
    dtype: str

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_complex(self) -> bool:
        return self.dtype.startswith("complex")

    @property
    def is_inexact(self) -> bool:
        return self.dtype.startswith(("float", "complex", "bfloat"))


@functools.cache
def dtype_name(dtype: Hashable) -> str:
    """`"float32"` for any library's float32. Cached because NumPy takes microseconds to print a dtype."""
    return str(getattr(dtype, "name", dtype)).rpartition(".")[2]


class ArrayLibrary:
    """Recognising arrays, computing with them, and taking in those of other libraries."""

    name = "NumPy"
    mutable = True
    """Whether its arrays can be written to."""
    takes_numpy = True
    """Whether its functions accept NumPy arrays."""
    traces_numpy = False
    """Whether its plain arrays are NumPy's own."""
    unlike_numpy: frozenset[str] = frozenset()
    """The array methods that have the name of NumPy's but another meaning."""
    fingerprint: Callable[[Array], Hashable] = operator.attrgetter("shape", "dtype")
    """A cheap value that differs whenever an array's shape, dtype or device does."""

    def owns(self, cls: type) -> bool:
        """Whether `cls` is one of this framework's array or tracer types."""
        return issubclass(cls, (np.ndarray, np.generic))

    def namespace(self, like: Array) -> Any:
        """The Array API namespace for computing with `like`."""
        return np

    def special(self) -> Any:
        """A namespace with those functions of `scipy.special` that the framework can differentiate."""
        return None

    def spec(self, a: Array) -> Spec:
        return Spec(tuple(a.shape), dtype_name(a.dtype))

    def default_real(self) -> str:
        """The precision of a computation in which only integers are this framework's."""
        return "float64"

    def device(self, a: Array) -> Any:
        """What to pass as `device` for an array that will meet `a`."""
        return None

    def adopt(self, a: Array, device: Any = None, *, copy: bool = False) -> Array:
        """This framework's array for a NumPy array or a DLPack exporter; it may share memory unless `copy`."""
        if not isinstance(a, (np.ndarray, np.generic)):
            a, copy = np.from_dlpack(a, device="cpu"), True  # Such a view may be read-only.
        return a[()] if a.ndim == 0 else a.copy() if copy else a

    def copy(self, a: Array) -> Array:
        return a[()] if a.ndim == 0 else a.copy()

    def ones_like(self, a: Array) -> Array:
        """Untraced ones."""
        return np.ones(a.shape, a.dtype)

    def astype(self, a: Array, dtype: str) -> Array:
        return a.astype(dtype)

    def split_tree(self, node: object) -> tuple[Sequence[Any], tuple[Any, ...], Hashable] | None:
        """`(children, keys, recipe)` if `node` is one of the framework's own containers."""
        return None

    def join_tree(self, recipe: Any, children: Sequence[Any]) -> Any:
        """The inverse of `split_tree`."""
        raise NotImplementedError

    def parameters(self, model: object) -> dict[str, Array] | None:
        """The trainable arrays, by name, if `model` is a stateful model that may serve as `x`."""
        return None

    def with_parameters(self, model: Any, parameters: dict[str, Array]) -> Any:
        """A copy of `model` that uses `parameters` and shares no state with it."""
        raise NotImplementedError
