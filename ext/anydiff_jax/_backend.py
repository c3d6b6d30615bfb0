"""The `Jax` backend."""

import dataclasses
import functools
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from anydiff.extend import Arrays, Backend, Cost, Flat, Framework, Linearization, Mode, Workload, errors
from anydiff_jax import _fork

if TYPE_CHECKING:
    from anydiff_jax._framework import JaxFramework


_OLDEST = "0.10.2"
_LONGEST = 5000


def _release(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


@functools.cache
def _jax() -> "JaxFramework":
    import jax

    if _release(jax.__version__) < _release(_OLDEST):
        raise errors.BackendUnavailableError(
            f"Jax() needs JAX {_OLDEST} or later, but {jax.__version__} is installed: pip install --upgrade jax"
        )
    from anydiff_jax._framework import JAX

    return JAX


@dataclasses.dataclass(frozen=True)
class Jax(Backend):
    """Derivatives by JAX. float64 stays float64 whatever `jax_enable_x64` says.

    Attributes:
        mode: `"forward"`, `"reverse"`, or `"auto"` to choose from the sizes of `x` and `y`.
        compile: `None` compiles a prepared call if `f` allows it, and warns once if not. `True` insists,
            also inside `DifferentiateWith`. `False` never compiles.
        check_cuts: Whether the first call checks for cut traces and hidden dependences, by further runs of `f`.
    """

    __module__ = "anydiff_jax"  # The name under which it is pickled.
    name: ClassVar[str] = "jax"
    requires: ClassVar[str] = "jax"
    prefers: ClassVar[Mode] = "forward"

    mode: Literal["auto", "forward", "reverse"] = "auto"
    compile: bool | None = None
    check_cuts: bool = True

    def __post_init__(self) -> None:
        self.check_option("mode", "auto", "forward", "reverse")
        self.check_option("compile", None, True, False)
        self.check_option("check_cuts", True, False)

    @classmethod
    def load_framework(cls) -> Framework:
        return _jax()

    @classmethod
    def check_usable(cls) -> None:
        _fork.check()

    @classmethod
    def install_command(cls) -> str:
        return 'pip install "anydiff[jax]"'

    def pushforward(self, f: Flat, xs: Arrays, dxs: Arrays) -> tuple[Arrays, Arrays]:
        return _jax().pushforward(f, xs, dxs)

    def pullback(self, f: Flat, xs: Arrays) -> tuple[Arrays, Flat]:
        return _jax().pullback(f, xs)

    def linearize(self, f: Flat, xs: Arrays) -> Linearization:
        return _jax().linearize(f, xs, self.mode == "reverse")

    def vmap(self, f: Flat, batch: Arrays) -> Arrays:
        return _jax().map(f, batch)

    def compiles(self) -> Literal["never", "try", "always"]:
        return "try" if self.compile is None else "always" if self.compile else "never"

    def jit(self, f: Callable[..., Any]) -> Callable[..., Any]:
        return _jax().jit(f, insists=self.compile is True)

    def cost(self, workload: Workload) -> Cost | str:
        if workload.length > _LONGEST:
            return (
                f"XLA would take minutes over its {workload.length:,} operations, which form no regular loop"
            )
        # An operation in a loop costs 0.15 µs, or with matrices 0.5 µs, and a call back to Python 300 µs.
        each = 5e-7 if "matmul" in workload.names else 1.5e-7
        call = 2e-5 + each * workload.operations + 1e-9 * workload.scalars + 3e-4 * workload.callbacks
        return Cost(0.8 + 6e-3 * workload.length, call)
