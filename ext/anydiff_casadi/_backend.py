"""The `CasADi` backend."""

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from anydiff.extend import (
    Array,
    Arrays,
    Backend,
    Cost,
    Flat,
    Framework,
    Linearization,
    Mode,
    Workload,
    errors,
)
from anydiff_casadi import _limits

if TYPE_CHECKING:
    from anydiff_casadi._framework import CasADiFramework

_OLDEST = (3, 7)
"""The first release whose scalar expressions can call a function."""


@functools.cache
def _casadi() -> "CasADiFramework":
    import casadi

    version = casadi.CasadiMeta.version()
    if tuple(map(int, version.split(".")[:2])) < _OLDEST:
        raise errors.BackendUnavailableError(
            f"CasADi() needs CasADi {_OLDEST[0]}.{_OLDEST[1]} or later, but {version} is installed.",
            "Upgrade it with: pip install --upgrade casadi",
        )
    from anydiff_casadi._framework import CASADI

    return CASADI


@dataclasses.dataclass(frozen=True)
class CasADi(Backend):
    """Derivatives by CasADi, which spells a function out in real scalars. It suits loops over small arrays.

    Attributes:
        mode: `"forward"`, `"reverse"`, or `"auto"` to choose from the sizes of `x` and `y`.
        compile: `None` compiles a prepared call if `f` allows it, and warns once if not. `True` insists,
            also inside `DifferentiateWith`. `False` never compiles.
        check_cuts: Whether the first call checks for cut traces and hidden dependences, by further runs of `f`.
    """

    __module__ = "anydiff_casadi"  # The name under which it is pickled.
    name: ClassVar[str] = "casadi"
    requires: ClassVar[str] = "casadi"
    prefers: ClassVar[Mode] = "forward"
    by_default: ClassVar[bool] = False

    mode: Literal["auto", "forward", "reverse"] = "auto"
    compile: bool | None = None
    check_cuts: bool = True

    def __post_init__(self) -> None:
        self.check_option("mode", "auto", "forward", "reverse")
        self.check_option("compile", None, True, False)
        self.check_option("check_cuts", True, False)

    @classmethod
    def load_framework(cls) -> Framework:
        return _casadi()

    @classmethod
    def install_command(cls) -> str:
        return 'pip install "anydiff[casadi]"'

    def pushforward(self, f: Flat, xs: Arrays, dxs: Arrays) -> tuple[Arrays, Arrays]:
        run = _casadi().run(f, xs)
        return run.ys, run.pushforward(dxs)

    def pullback(self, f: Flat, xs: Arrays) -> tuple[Arrays, Flat]:
        run = _casadi().run(f, xs)
        return run.ys, run.pullback

    def linearize(self, f: Flat, xs: Arrays) -> Linearization:
        run = _casadi().run(f, xs)
        return run.ys, run.pushforward, run.pullback

    def sparsity(self, f: Flat, xs: Arrays) -> tuple[Array, Array] | None:
        return _casadi().sparsity(f, xs)

    def compiles(self) -> Literal["never", "try", "always"]:
        return "try" if self.compile is None else "always" if self.compile else "never"

    def jit(self, f: Callable[..., Any]) -> Callable[..., Any]:
        return _casadi().jit(f)

    def cost(self, workload: Workload) -> Cost | str:
        return _limits.cost(workload)
