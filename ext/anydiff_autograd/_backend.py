"""The `Autograd` backend."""

import dataclasses
import functools
from typing import TYPE_CHECKING, ClassVar, Literal

from anydiff.extend import Arrays, Backend, Flat, Framework, Linearization

if TYPE_CHECKING:
    from anydiff_autograd._framework import AutogradFramework


@functools.cache
def _autograd() -> "AutogradFramework":
    from anydiff_autograd._framework import AUTOGRAD

    return AUTOGRAD


@dataclasses.dataclass(frozen=True)
class Autograd(Backend):
    """Derivatives by autograd, on NumPy arrays.

    Attributes:
        mode: `"forward"`, `"reverse"`, or `"auto"` to choose from the sizes of `x` and `y`.
        check_cuts: Whether the first call checks for cut traces and hidden dependences, by further runs of `f`.
    """

    __module__ = "anydiff_autograd"  # The name under which it is pickled.
    name: ClassVar[str] = "autograd"
    requires: ClassVar[str] = "autograd"

    mode: Literal["auto", "forward", "reverse"] = "auto"
    check_cuts: bool = True

    def __post_init__(self) -> None:
        self.check_option("mode", "auto", "forward", "reverse")
        self.check_option("check_cuts", True, False)

    @classmethod
    def load_framework(cls) -> Framework:
        return _autograd()

    @classmethod
    def install_command(cls) -> str:
        return 'pip install "anydiff[autograd]"'

    def pushforward(self, f: Flat, xs: Arrays, dxs: Arrays) -> tuple[Arrays, Arrays]:
        return _autograd().pushforward(f, xs, dxs)

    def pullback(self, f: Flat, xs: Arrays) -> tuple[Arrays, Flat]:
        return _autograd().pullback(f, xs)

    def linearize(self, f: Flat, xs: Arrays) -> Linearization:
        return _autograd().linearize(f, xs)
