"""`ComplexStep`: its side of the backend protocol."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, ClassVar

from anydiff.extend import Arrays, Backend, Coordinates, Flat, Linearization, Mode
from anydiff_finitediff._backend import FiniteDiff

if TYPE_CHECKING:
    from anydiff_finitediff._imaginary import ImaginarySteps


@dataclasses.dataclass(frozen=True)
class ComplexStep(Backend):
    """`f(x + ih).imag / h`: exact to rounding for a real, analytic `f` that takes complex input.

    Each result is checked against real differences, and a function that fails the check is refused.

    >>> import numpy as np, anydiff as ad
    >>> float(ad.derivative(np.sin, ad.ComplexStep(), 0.0))
    1.0
    """

    name: ClassVar[str] = "complexstep"
    exact: ClassVar[bool] = False
    prefers: ClassVar[Mode] = "forward"

    def bind(self, x: Coordinates) -> ComplexStep:
        bound = type(self)()
        vars(bound).update(_bound_to=x)
        return bound

    def _at(self, f: Flat, xs: Arrays) -> ImaginarySteps:
        from anydiff_finitediff._imaginary import ImaginarySteps

        return ImaginarySteps(f, xs, vars(self).get("_bound_to"))

    def pushforward(self, f: Flat, xs: Arrays, dxs: Arrays) -> tuple[Arrays, Arrays]:
        push = self._at(f, xs)
        return push.site.ys, push(dxs)

    def linearize(self, f: Flat, xs: Arrays) -> Linearization:
        push = self._at(f, xs)
        return push.site.ys, push, None

    def vmap(self, f: Flat, batch: Arrays) -> Arrays | None:
        from anydiff_finitediff._imaginary import ImaginarySteps

        return f.batch(batch) if isinstance(f, ImaginarySteps) else None

    def second_order(self) -> tuple[Backend, Backend]:
        # There is only one imaginary unit, so the outer derivative is a real difference.
        x = vars(self).get("_bound_to")
        return FiniteDiff() if x is None else FiniteDiff().bind(x), self
