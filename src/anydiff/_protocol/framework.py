"""What the core needs to know about an array library. The base class describes NumPy."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from anydiff._protocol.arrays import Array, ArrayLibrary, Arrays, Flat
from anydiff._protocol.execution import Execution
from anydiff._protocol.tracing import Tracing
from anydiff.errors import UntraceableError

if TYPE_CHECKING:
    from anydiff._protocol.backend import Backend
    from anydiff._protocol.rule import Rule

Turn: TypeAlias = Callable[[Arrays, Arrays, Arrays], tuple[Arrays, Arrays]]


class Framework(ArrayLibrary, Tracing, Execution):
    """An array library and its tracing. Subclass it only for a backend with its own array or tracer type."""

    def __reduce__(self) -> Any:
        return "NUMPY" if self is NUMPY else (type(self.host()).load_framework, ())

    def host(self) -> Backend:
        """The backend that differentiates with this framework."""
        from anydiff._protocol.registry import host_for

        return host_for(self)

    def primitive(self, rule: Rule, xs: Arrays) -> Arrays:
        """Apply `rule` to `xs`, some of them traced, as one operation of this framework."""
        raise UntraceableError(
            f"{self.name} cannot host the wrapped function `<f>`.",
            "Implement `Framework.primitive` in its extension, or use another backend outside the wrapper.",
        )

    def scan(
        self, turn: Turn, carried: Arrays, scanned: Arrays, fixed: Arrays, turns: int
    ) -> tuple[Arrays, Arrays]:
        """A loop of `carried, outputs = turn(carried, the next row of each of scanned, fixed)`.

        It returns the last `carried`, which keep their shapes and dtypes, and each of the outputs stacked.
        `turn` reads nothing but its arguments, and may hold loops. Python numbers may be among `fixed`.
        """
        rows = []
        for t in range(turns):
            carried, outputs = turn(carried, [a[t] for a in scanned], fixed)
            rows.append(outputs)
        return carried, [self.namespace(column[0]).stack(column) for column in zip(*rows, strict=True)]

    def fetch(self, a: Array) -> Array:
        """A NumPy copy of `a`, or `a` itself if it is live."""
        if self is NUMPY:
            return a[()] if a.ndim == 0 else a.copy()
        return a if self.is_live(a) else NUMPY.adopt(self.export(a), copy=True)

    def fetching(self, compiled: Callable[..., Any], wide: bool, build: Flat) -> Flat:
        """`compiled` within its `scope`, then `fetch` on each of its results, and `build` on them all."""

        def run(arrays: Arrays) -> Arrays:
            with self.scope(wide):
                results = [*map(self.fetch, compiled(*arrays))]
            return build(results)

        return run


NUMPY = Framework()
