"""The structured errors and warnings: each gives the cause, the facts of the call, and the next step."""

from __future__ import annotations

import pickle
from typing import Any

__all__ = [
    "AccuracyWarning",
    "BackendConfigError",
    "BackendUnavailableError",
    "DifferentiationError",
    "ImplicitSolveError",
    "PerformanceWarning",
    "PreparationMismatchError",
    "TangentMismatchError",
    "TooLargeError",
    "UnsupportedInputError",
    "UnsupportedOutputError",
    "UntraceableError",
]


class DifferentiationError(Exception):
    """The base of every error that anydiff raises. An attribute that does not apply is `None`.

    Attributes:
        function: The function's name and place, as printed.
        backend: The backend's config object.
        input_type: The type of `x`, as printed, such as `float64[9]`.
        output_type: The type of the output, as printed.
        path: The keys that lead to the leaf at fault.
    """

    def __init__(
        self,
        message: str,
        advice: str = "",
        *,
        function: str | None = None,
        backend: Any = None,
        input_type: str | None = None,
        output_type: str | None = None,
        path: tuple[Any, ...] | None = None,
    ) -> None:
        super().__init__(message)
        self.function = function
        self.backend = backend
        self.input_type = input_type
        self.output_type = output_type
        self.path = path
        self._advice = advice
        self._wrapper: str | None = None
        self._caller: str | None = None

    def __str__(self) -> str:
        called = [self.function] if self.function else []
        if self._wrapper:
            called.append(f"wrapped in {self._wrapper}")
        if self._caller:
            called.append(f"called under {self._caller}")
        facts = {"function": ", ".join(called), "input": self.input_type, "output": self.output_type}
        lines = [f"  {label + ':':<9} {fact}" for label, fact in facts.items() if fact]
        text = "\n".join([self.args[0], *lines, self._advice]).rstrip()
        # An error is often raised far below the call that knows which function is meant.
        return text.replace("<f>", self.function.split(" (")[0] if self.function else "f")

    def __reduce__(self) -> tuple[Any, ...]:
        state = {**vars(self), "__cause__": self.__cause__}
        return type(self), self.args, {name: _if_picklable(value) for name, value in state.items()}


def _if_picklable(value: object) -> object:
    try:
        pickle.loads(pickle.dumps(value))
    except Exception:
        return None
    return value


class UnsupportedInputError(DifferentiationError, TypeError):
    """An input cannot be differentiated, or does not suit the operator."""


class UnsupportedOutputError(DifferentiationError, TypeError):
    """An output cannot be differentiated, or does not suit the operator."""


class UntraceableError(DifferentiationError, TypeError):
    """A traced value reached code that the backend cannot see into, or the trace was cut."""


class TangentMismatchError(DifferentiationError, ValueError):
    """A seed or a rule's result does not fit its primal."""


class PreparationMismatchError(DifferentiationError, ValueError):
    """An operator prepared for one signature was called with another."""


class BackendUnavailableError(DifferentiationError, ImportError):
    """A package that the call needs is not installed."""

    path: Any


class BackendConfigError(DifferentiationError, ValueError):
    """A backend's name or one of its options is unknown or invalid."""


class TooLargeError(DifferentiationError, ValueError):
    """A documented limit was passed."""


class ImplicitSolveError(DifferentiationError, ValueError):
    """A solver failed, the point that it returned is no root, or the system is singular there."""


class AccuracyWarning(UserWarning):
    """A derivative may be wrong: it disagrees with plain runs, is not finite, or has a poor error estimate."""


class PerformanceWarning(UserWarning):
    """A prepared function runs uncompiled, and so more slowly than it could."""


def advise_for_many(error: UntraceableError, name: str = "g", hint: str = "") -> None:
    """Give `error` the advice that it has in place of finite differences if `x` turns out to be large."""
    vars(error)["_advice_for_many"] = (
        f"{hint} Finite differences would take several runs for each of the <n> inputs. Give the function that "
        "makes this call its derivative, or use `implicit` if it solves equations:\n"
        f"    {name} = anydiff.custom_rule({name})\n"
        f"    {name}.def_pullback(lambda x, y, dy: ...)"
    ).lstrip()
