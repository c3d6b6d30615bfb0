"""The backend protocol. One of `pushforward` and `pullback` gives a backend every operator."""

from __future__ import annotations

import dataclasses
import difflib
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Literal, Self, TypeAlias

from anydiff._protocol.arrays import Array, Arrays, Flat
from anydiff._protocol.framework import NUMPY, Framework
from anydiff._protocol.workload import Cost, Workload
from anydiff.errors import BackendConfigError

Mode: TypeAlias = Literal["forward", "reverse"]
Linearization: TypeAlias = tuple[Arrays, Flat | None, Flat | None]

BACKEND_CLASSES: list[type[Backend]] = []


class Coordinates:
    """Translates between a position in the raveled `x` and the tree that the user knows."""

    size: int

    def name(self, position: int) -> str:
        """Such as `x['w'][0, 2]`."""
        raise NotImplementedError

    def spread(self, value: Any, default: float) -> Array:
        """One float for each entry, from a tree like `x` in which a number or `None` may cover a subtree.

        A mapping or a sequence may stand for any container. Raises `ValueError` if `value` does not fit.
        """
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class Backend:
    """A way to differentiate. Subclasses are frozen dataclasses whose fields are the user's options.

    Its methods see flat functions: `f(xs) -> ys`, between sequences of the framework's float or complex
    arrays. Fields named `mode` and `check_cuts` are understood by the core.
    """

    name: ClassVar[str] = ""
    """Its name in specs."""
    requires: ClassVar[str | None] = None
    """The module that must be installed."""
    companions: ClassVar[tuple[str, ...]] = ()
    """Other packages that are written for its arrays, which the NumPy front end leaves as they are."""
    exact: ClassVar[bool] = True
    """False if it only evaluates `f` on plain arrays, the first time at `xs` itself."""
    prefers: ClassVar[Mode] = "reverse"
    """The cheaper mode when both take as many passes."""
    by_default: ClassVar[bool] = True
    """False if `check_rule` and the pytest fixture are to use it only when it is named."""

    def __init_subclass__(cls) -> None:
        BACKEND_CLASSES.append(cls)

    def __new__(cls, *args: Any, **options: Any) -> Self:
        known = [field.name for field in dataclasses.fields(cls)] if options else []
        for option in options:
            if option not in known:
                raise BackendConfigError(f"{cls.__name__} has no option {option!r}.", suggest(option, known))
        return super().__new__(cls)

    def __str__(self) -> str:
        options = (f"{k}={v if isinstance(v, Backend) else repr(v)}" for k, v in self._changed().items())
        return f"{type(self).__name__}({', '.join(options)})"

    def to_dict(self) -> dict[str, Any]:
        """The spec from which `anydiff.backend` rebuilds this backend. Defaults are left out."""
        options = {k: v.to_dict() if isinstance(v, Backend) else v for k, v in self._changed().items()}
        return {"name": self.name, **options}

    def _changed(self) -> dict[str, Any]:
        values = ((field, getattr(self, field.name)) for field in dataclasses.fields(self))
        return {field.name: value for field, value in values if value != field.default}

    def check_option(self, option: str, *allowed: object) -> None:
        """Raise `BackendConfigError` unless the field `option` has one of the `allowed` values."""
        value = getattr(self, option)
        if not any(isinstance(value, type(choice)) and value == choice for choice in allowed):
            raise BackendConfigError(
                f"{type(self).__name__} does not accept {option}={value!r}.", suggest(value, allowed)
            )

    # Supply at least one of these two.

    def pushforward(self, f: Flat, xs: Arrays, dxs: Arrays) -> tuple[Arrays, Arrays]:
        """`(ys, dys)`. Any of `dys` may be `None` for zero."""
        raise NotImplementedError

    def pullback(self, f: Flat, xs: Arrays) -> tuple[Arrays, Flat]:
        """`(ys, dys -> dxs)`, the adjoint under Re<u, v>. Any of `dys` and `dxs` may be `None` for zero.

        The map is called many times, unless the backend has `linearize`.
        """
        raise NotImplementedError

    # The rest is optional.

    @classmethod
    def load_framework(cls) -> Framework:
        """Import the array library that `f` is run on."""
        return NUMPY

    @classmethod
    def check_usable(cls) -> None:
        """Raise `BackendUnavailableError` if its framework, though loaded, cannot run in this process."""

    @classmethod
    def install_command(cls) -> str:
        return f"pip install {cls.requires}"

    def linearize(self, f: Flat, xs: Arrays) -> Linearization | None:
        """`(ys, dxs -> dys, dys -> dxs)` from one run of `f`, for many passes. Either map may be `None`."""
        return None

    def vmap(self, f: Flat, batch: Arrays) -> Arrays | None:
        """`f` mapped over the first axis of `batch` in one go, or `None` to have the core loop."""
        return None

    def quadratic(self, f: Flat, xs: Arrays, dxs: Arrays | None) -> tuple[Arrays, Array, Array] | None:
        """`(ys, first, second)` by the backend's own stencils, or `None` to differentiate twice.

        `xs` are real. With m and n entries in `ys` and `xs` end to end, `first` has the shape (m, n).
        `second` has the shape (m, n, n), or (m, n) when it is multiplied by `dxs`.
        """
        return None

    def hessian_entries(
        self, f: Flat, xs: Arrays, rows: Array, columns: Array
    ) -> tuple[Arrays, Array, Arrays]:
        """`(ys, gradient, (rows, columns, values, errors))` of a scalar `f`, for `Sparse` to use in place of passes.

        They are the Hessian's entries that were asked for, then any others of its upper triangle that may not be zero.
        """
        raise NotImplementedError

    def sparsity(self, f: Flat, xs: Arrays) -> tuple[Array, Array] | None:
        """`(rows, columns)` of the Jacobian's entries that may not be zero, if the backend can read them off `f`.

        They are NumPy's integers, and count through `ys` and `xs` end to end. `Sparse` otherwise takes products.
        """
        return None

    def bind(self, x: Coordinates) -> Backend:
        """This backend for one input, if it has options by entry of `x` or names entries in its messages."""
        return self

    def compiles(self) -> Literal["never", "try", "always"]:
        """Whether prepared calls go through `jit`. With `"try"`, a failure is a warning."""
        return "never"

    def jit(self, f: Callable[..., Any]) -> Callable[..., Any]:
        """Compile `f`, which takes arrays and floats and returns a tuple of arrays that share no memory."""
        raise NotImplementedError

    def cost(self, workload: Workload) -> Cost | str | None:
        """What it would take to compile and run such a program, or why it cannot. It imports no framework.

        A backend that has this method gets prepared NumPy code as a recorded program, with `Framework.scan`
        for its loops. `Auto` chooses by the answers.
        """
        return None

    def second_order(self) -> tuple[Backend, Backend]:
        """`(outer, inner)`: the backends for the derivative of a derivative."""
        return self, self

    def first_order(self) -> Backend:
        """The backend that runs the user's function."""
        return self

    def modes(self) -> tuple[Mode, ...]:
        """The modes that it has and may use."""
        cls, chosen = type(self), getattr(self, "mode", "auto")
        forward = cls.pushforward is not Backend.pushforward and chosen != "reverse"
        reverse = cls.pullback is not Backend.pullback and chosen != "forward"
        return ("forward", "reverse") if forward and reverse else ("forward",) if forward else ("reverse",)


def suggest(wrong: object, known: Iterable[object]) -> str:
    """The advice for a misspelt name: the nearest, then all."""
    choices = list(known)
    if not choices:
        return "It takes no options."
    nearest = difflib.get_close_matches(str(wrong).lower(), [c for c in choices if isinstance(c, str)], n=1)
    hint = f"Did you mean {nearest[0]!r}? " if nearest else ""
    return f"{hint}Choose from {', '.join(map(repr, choices))}."
