"""The `Torch` backend."""

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from anydiff.extend import Arrays, Backend, Flat, Framework, Linearization
from anydiff_torch import _fork

if TYPE_CHECKING:
    from anydiff_torch._framework import TorchFramework


@functools.cache
def _torch() -> "TorchFramework":
    from anydiff_torch._framework import TORCH

    return TORCH


@dataclasses.dataclass(frozen=True)
class Torch(Backend):
    """Derivatives by PyTorch's tape. No `.grad` field is touched.

    Attributes:
        mode: `"forward"`, `"reverse"`, or `"auto"` to choose from the sizes of `x` and `y`.
        compile: Whether a prepared call goes through `torch.compile`. If it cannot, it warns once.
        check_cuts: Whether the first call checks for cut traces and hidden dependences, by further runs of `f`.
    """

    __module__ = "anydiff_torch"  # The name under which it is pickled.
    name: ClassVar[str] = "torch"
    requires: ClassVar[str] = "torch"

    mode: Literal["auto", "forward", "reverse"] = "auto"
    compile: bool = False
    check_cuts: bool = True

    def __post_init__(self) -> None:
        self.check_option("mode", "auto", "forward", "reverse")
        self.check_option("compile", True, False)
        self.check_option("check_cuts", True, False)

    @classmethod
    def load_framework(cls) -> Framework:
        return _torch()

    @classmethod
    def check_usable(cls) -> None:
        _fork.check()

    @classmethod
    def install_command(cls) -> str:
        return 'pip install "anydiff[torch]"'

    def pushforward(self, f: Flat, xs: Arrays, dxs: Arrays) -> tuple[Arrays, Arrays]:
        return _torch().pushforward(f, xs, dxs)

    def pullback(self, f: Flat, xs: Arrays) -> tuple[Arrays, Flat]:
        return _torch().pullback(f, xs)

    def linearize(self, f: Flat, xs: Arrays) -> Linearization:
        return _torch().linearize(f, xs)

    def vmap(self, f: Flat, batch: Arrays) -> Arrays | None:
        return _torch().try_map(f, batch)

    def compiles(self) -> Literal["never", "try", "always"]:
        return "try" if self.compile else "never"

    def jit(self, f: Callable[..., Any]) -> Callable[..., Any]:
        from anydiff_torch._compile import jit

        return jit(f)
