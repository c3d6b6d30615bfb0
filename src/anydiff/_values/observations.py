"""What a watched run shows about how far its arithmetic can be trusted to give the derivative."""

from __future__ import annotations

import collections
import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator
from typing import Literal, TypeAlias

from anydiff._protocol.arrays import Arrays
from anydiff._values.frames import Line, running_line

Doubt: TypeAlias = Literal["labels", "layout", "repeated eigenvalue", "tie", "branch"]
"""A way in which a dependence on `x` can hide from the arithmetic. The likeliest culprits come first."""


@dataclasses.dataclass
class Observations:
    doubts: collections.Counter[tuple[Doubt, Line]] = dataclasses.field(default_factory=collections.Counter)
    compared: set[Line] = dataclasses.field(default_factory=set)
    """The lines that have compared arrays."""
    steps: set[Line] = dataclasses.field(default_factory=set)
    """The lines that have applied a function that jumps, such as `sign`."""
    singular: dict[Line, bool] = dataclasses.field(default_factory=dict)
    """The lines whose slope can be infinite or undefined, each with whether it was."""
    on_purpose: bool = False
    """Whether `stop_gradient` or a rule was used, so that the derivative is not meant to be that of the values."""
    expects_nan: bool = False
    """Whether the caller reports a derivative that is not finite by itself."""
    value: Arrays | None = None
    route: str | None = None
    """The outputs of the first run, and how it was made."""

    def suspects(self) -> list[Line]:
        """The lines that may have made a derivative infinite or NaN, as few as can be told."""
        met = [line for line, was_singular in self.singular.items() if was_singular]
        return met or [*dict.fromkeys([*(line for _, line in self.doubts), *self.singular])]

    def doubt(self, kind: Doubt) -> None:
        self.doubts[kind, running_line()] += 1


OBSERVED: contextvars.ContextVar[Observations | None] = contextvars.ContextVar(
    "anydiff_observed", default=None
)


@contextlib.contextmanager
def observing(observations: Observations | None) -> Iterator[None]:
    """With `None`, the runs within are not watched."""
    token = OBSERVED.set(observations)
    try:
        yield
    finally:
        OBSERVED.reset(token)


def note_own_derivative() -> None:
    """Called by `stop_gradient` and by whatever applies a rule."""
    if (observations := OBSERVED.get()) is not None:
        observations.on_purpose = True
