"""What takes the place of `Auto` in a solve once it has found no exact derivative."""

from __future__ import annotations

import dataclasses

from anydiff._composite.auto import NeedsDifferences
from anydiff._composite.second_order import SecondOrder
from anydiff._protocol.backend import Backend
from anydiff._running import blame
from anydiff._values import frames
from anydiff._values.describe import name_of
from anydiff.errors import UntraceableError
from anydiff.scipy._forms import Function


@dataclasses.dataclass
class Notice:
    """The one warning of a solve. Its functions share it, and the first reason is the one that is told."""

    reason: Warning | None = None
    is_given: bool = False

    def give(self) -> None:
        if self.reason and not self.is_given:
            self.is_given = True
            frames.warn(self.reason)


class Fallback:
    """For one function: the backend at each order of derivative, which is `auto` until that fails."""

    def __init__(self, f: Function, auto: Backend, differences: Backend, notice: Notice) -> None:
        self._f, self.differences, self._notice = f, differences, notice
        self.backends = {1: auto, 2: auto}

    def take_over(self, order: int, error: Exception, of_gradient: Backend | None) -> bool:
        """Turn to differences, if `error` says that nothing exact will do. Returns whether it did."""
        if not isinstance(error, (NeedsDifferences, UntraceableError)):
            return False
        self._notice.reason = self._notice.reason or self._reason(error)
        if order == 1:
            self.backends = {1: self.differences, 2: self.differences}
        elif of_gradient:
            self.backends[2] = SecondOrder(self.differences, of_gradient)
        else:
            self.backends[2] = self.differences
        return True

    def _reason(self, error: Exception) -> Warning:
        if isinstance(error, NeedsDifferences):
            warning: Warning = error.args[0]
            return warning
        # `Auto` had chosen already, and this point takes a branch that no earlier one did.
        return UserWarning(
            f"Auto() takes finite differences for `{name_of(self._f)}` from here on: {blame.summary(error)}."
            "\nPass FiniteDiff() to accept that."
        )
