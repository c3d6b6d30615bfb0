"""The `TensorFlow` backend."""

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from anydiff.extend import Arrays, Backend, Cost, Flat, Linearization, Workload

if TYPE_CHECKING:
    from anydiff_tensorflow._framework import TensorFlowFramework

_MOST_LENGTH = 4000


@dataclasses.dataclass(frozen=True)
class TensorFlow(Backend):
    """Derivatives by TensorFlow. Forward mode is the pullback of the tape's pullback.

    Attributes:
        mode: `"forward"`, `"reverse"`, or `"auto"` to choose from the sizes of `x` and `y`.
        compile: `None` gives a prepared call to `tf.function` if `f` allows it, and warns once if not. `True`
            insists, also inside `DifferentiateWith`. `False` never compiles.
        check_cuts: Whether to watch for cut traces and hidden dependences.
    """

    __module__ = "anydiff_tensorflow"  # The name under which it is pickled.
    name: ClassVar[str] = "tensorflow"
    requires: ClassVar[str] = "tensorflow"
    companions: ClassVar[tuple[str, ...]] = ("keras", "tf_keras")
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
    def load_framework(cls) -> "TensorFlowFramework":
        from anydiff_tensorflow._framework import FRAMEWORK

        return FRAMEWORK

    @classmethod
    def install_command(cls) -> str:
        return 'pip install "anydiff[tensorflow]"'

    def pushforward(self, f: Flat, xs: Arrays, dxs: Arrays) -> tuple[Arrays, Arrays]:
        ys, push, _ = self.load_framework().linearize(f, xs)
        return ys, push(dxs)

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
        if workload.length > _MOST_LENGTH:
            return f"TensorFlow would take minutes to build a graph of {workload.length:,} operations"
        call = 3e-4 + 2e-5 * workload.operations + 2e-8 * workload.scalars + 1e-3 * workload.callbacks
        return Cost(5 + workload.length / 100, call)
