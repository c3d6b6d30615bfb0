"""The part of a `Framework` that describes its tracing, and reads its exceptions. NumPy traces nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from anydiff._protocol.arrays import Array, Arrays, Flat, Spec
from anydiff.errors import DifferentiationError


class Tracing:
    """Telling a traced array from a plain one, and a failure of tracing from any other."""

    leaks = False
    """Whether NumPy or `float` can read a traced array unnoticed. Then native code is watched by the front end."""
    exits: frozenset[str] = frozenset()
    """The names of its own functions that drop a derivative without saying so. The front end refuses them."""

    def is_traced(self, a: Array) -> bool:
        """Whether the framework is recording what is done with `a`."""
        return self.concrete(a) is not a

    def is_live(self, a: Array) -> bool:
        """Whether a transformation that is running now would go wrong if `a` left the framework."""
        return self.is_traced(a)

    def concrete(self, a: Array) -> Array | None:
        """The untraced value of `a`, or `None` if it has none yet."""
        return a

    def export(self, a: Array) -> Array:
        """An untraced view of `a`: a NumPy array where one can share its memory, else a DLPack exporter.

        `None` if it means nothing outside the framework, and is passed on as it is.
        """
        return self.concrete(a)

    def stop_gradient(self, a: Array) -> Array:
        return self.concrete(a)

    def map(self, f: Flat, batch: Arrays) -> Arrays:
        """`f`, whose results may hold `None`, over the first axis of `batch`. Only a host with `vmap` needs it."""
        raise NotImplementedError

    def abstract(self, f: Flat, specs: Sequence[Spec]) -> None:
        """Run `f` on arrays that have no values. Raises any exception if that cannot be done."""
        raise NotImplementedError

    def watch(self) -> Callable[[Arrays], AbstractContextManager[list[Array]]] | None:
        """If a traced value could be used unnoticed now: `own -> context` that lists those used beside `own`."""
        return None

    def tether(self, results: Arrays, closed_over: Arrays, error: DifferentiationError) -> Arrays:
        """Make `results`, which depend on the traced `closed_over` in an unknown way, raise if differentiated."""
        raise error

    def recover(self, error: Exception) -> BaseException:
        """The wrapped function's exception that `error` stands for, or else `error`."""
        return error

    def blames_trace(self, error: Exception) -> bool:
        """Whether `error` says that a traced value went where it cannot."""
        return False

    def overwrote(self, error: Exception) -> bool:
        """Whether `error` says that the function wrote to an array that its pullback needed."""
        return False

    def remedy(self, error: Exception) -> Callable[[], AbstractContextManager[Any]] | None:
        """Thread-local settings under which the call that raised `error` would succeed."""
        return None

    def lacks_mode(self, error: Exception) -> bool:
        """Whether `error` says that an operation has no derivative in the mode that was tried."""
        return False
