"""`SecondOrder`: a backend made of two."""

import dataclasses
from typing import ClassVar, Literal

from anydiff._protocol.backend import Backend, Coordinates
from anydiff._protocol.names import public
from anydiff._protocol.registry import BackendSpec, backend, framework_for


@public
@dataclasses.dataclass(frozen=True, init=False)
class SecondOrder(Backend):
    """`outer` differentiates the derivative that `inner` computes. First-order operators use `inner` alone.

    No exact backend can see into another framework. For such a pair `inner` differentiates its own
    derivative, in `outer`'s mode, just as it does inside `DifferentiateWith`.

    >>> import anydiff as ad
    >>> both = ad.SecondOrder(ad.Jax(mode="forward"), ad.Jax(mode="reverse"))
    >>> float(ad.second_derivative(lambda t: t**3, both, 2.0))
    12.0
    """

    name: ClassVar[str] = "second_order"

    outer: Backend
    inner: Backend

    def __init__(self, outer: BackendSpec, inner: BackendSpec) -> None:
        object.__setattr__(self, "outer", backend(outer))
        object.__setattr__(self, "inner", backend(inner))

    def first_order(self) -> Backend:
        return self.inner.first_order()

    def second_order(self) -> tuple[Backend, Backend]:
        outer, (own_outer, inner) = self.outer.second_order()[0], self.inner.second_order()
        if inner.exact and not outer.exact:
            return self.outer.first_order(), inner  # An exact derivative needs no wider step around it.
        if not outer.exact or framework_for(outer) is framework_for(inner):
            return outer, inner
        if hasattr(own_outer, "mode"):
            own_outer = dataclasses.replace(own_outer, **{"mode": getattr(outer, "mode", "auto")})
        return own_outer, inner

    def bind(self, x: Coordinates) -> Backend:
        return SecondOrder(self.outer.bind(x), self.inner.bind(x))

    def compiles(self) -> Literal["never", "try", "always"]:
        both = {part.compiles() for part in self.second_order()}
        return "never" if "never" in both else "always" if "always" in both else "try"
