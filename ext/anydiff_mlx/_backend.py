"""The `MLX` backend."""

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from anydiff.extend import Arrays, Backend, Cost, Flat, Linearization, Workload

if TYPE_CHECKING:
    from anydiff_mlx._framework import MLXFramework

_MOST_OPERATIONS = 2000


@dataclasses.dataclass(frozen=True)
class MLX(Backend):
    """Derivatives by MLX. float64 is computed on the CPU, and there is no complex128.

    Attributes:
        mode: `"forward"`, `"reverse"`, or `"auto"` to choose from the sizes of `x` and `y`.
        compile: `None` gives a prepared call to `mx.compile` if `f` allows it, and warns once if not. `True`
            insists, also inside `DifferentiateWith`. `False` never compiles.
        check_cuts: Whether to watch for cut traces and hidden dependences.
    """

    __module__ = "anydiff_mlx"  # The name under which it is pickled.
    name: ClassVar[str] = "mlx"
    requires: ClassVar[str] = "mlx"
    by_default: ClassVar[bool] = False

    mode: Literal["auto", "forward", "reverse"] = "auto"
    compile: bool | None = None
    check_cuts: bool = True

    def __post_init__(self) -> None:
        self.check_option("mode", "auto", "forward", "reverse")
        self.check_option("compile", None, True, False)
        self.check_option("check_cuts", True, False)

    @classmethod
    @functools.cache
    def load_framework(cls) -> "MLXFramework":
        from anydiff_mlx._framework import FRAMEWORK

        return FRAMEWORK

    @classmethod
    def install_command(cls) -> str:
        return 'pip install "anydiff[mlx]"'

    def pushforward(self, f: Flat, xs: Arrays, dxs: Arrays) -> tuple[Arrays, Arrays]:
        return self.load_framework().pushforward(f, xs, dxs)

    def pullback(self, f: Flat, xs: Arrays) -> tuple[Arrays, Flat]:
        ys, _, pull = self.load_framework().linearize(f, xs)
        return ys, pull

    def linearize(self, f: Flat, xs: Arrays) -> Linearization:
        ys, push, pull = self.load_framework().linearize(f, xs)
        return ys, None if self.mode == "reverse" else push, pull

    def vmap(self, f: Flat, batch: Arrays) -> Arrays | None:
        return self.load_framework().vmap(f, batch)

    def compiles(self) -> Literal["never", "try", "always"]:
        return "try" if self.compile is None else "always" if self.compile else "never"

    def jit(self, f: Callable[..., Any]) -> Callable[..., Any]:
        return self.load_framework().jit(f)

    def cost(self, workload: Workload) -> Cost | str:
        if workload.callbacks:
            return "MLX cannot call Python from compiled code"
        if workload.operations > _MOST_OPERATIONS:
            return f"MLX has no loops, and would take minutes to compile {workload.operations:,} operations"
        # On the CPU, each run of elementwise operations takes a second of a C++ compiler.
        return Cost(2 + workload.length / 2, 1e-4 + 2e-5 * workload.operations + 2e-8 * workload.scalars)
