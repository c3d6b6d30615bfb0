"""`ComplexStep`: its side of the backend protocol."""

import dataclasses
from typing import TYPE_CHECKING, ClassVar

from anydiff.extend import Arrays, Backend, Flat
from anydiff_finitediff._backend import FiniteDiff
from anydiff_finitediff._stepping import Stepping

if TYPE_CHECKING:
    from anydiff_finitediff._imaginary import ImaginarySteps


@dataclasses.dataclass(frozen=True)
class ComplexStep(Stepping):
    """`f(x + ih).imag / h`: exact to rounding for a real, analytic `f` that takes complex input.

    Each result is checked against real differences, and a function that fails the check is refused.

    >>> import numpy as np, anydiff as ad
    >>> float(ad.derivative(np.sin, ad.ComplexStep(), 0.0))
    1.0
    """

    __module__ = "anydiff_finitediff"  # The name under which it is pickled.
    name: ClassVar[str] = "complexstep"

    def _at(self, f: Flat, xs: Arrays) -> "ImaginarySteps":
        from anydiff_finitediff._imaginary import ImaginarySteps

        return ImaginarySteps(f, xs, self._coordinates)

    def second_order(self) -> tuple[Backend, Backend]:
        # There is only one imaginary unit, so the outer derivative is a real difference.
        x = self._coordinates
        return FiniteDiff() if x is None else FiniteDiff().bind(x), self
