"""What a running operator tells `explain` and `benchmark` about itself."""

from __future__ import annotations

import collections
import contextlib
import contextvars
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from anydiff._protocol.backend import Mode

T = TypeVar("T")


@dataclasses.dataclass
class Usage:
    sweeps: dict[int, tuple[Mode, int]] = dataclasses.field(default_factory=dict)
    """The mode and the passes so far at each depth of differentiation, the outermost being 0."""
    depth: int = 0
    rules: dict[str, int] = dataclasses.field(default_factory=dict)
    runs: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)
    """How many times each operator's function was called, by its `id`."""
    notes: list[str] = dataclasses.field(default_factory=list)

    def count(self, mode: Mode, passes: int) -> None:
        before = self.sweeps.get(self.depth, (mode, 0))
        self.sweeps[self.depth] = mode, passes + (before[1] if before[0] == mode else 0)


USAGE: contextvars.ContextVar[Usage | None] = contextvars.ContextVar("anydiff_usage", default=None)


def counted(mode: Mode | None, passes: int, run: Callable[..., T], *args: Any) -> T:
    """`run(*args)`, which makes `passes` passes, told to `explain` apart from any that are nested in them."""
    if (usage := USAGE.get()) is None:
        return run(*args)
    usage.depth += 1
    try:
        result = run(*args)
    finally:
        usage.depth -= 1
    if mode:
        usage.count(mode, passes)
    return result


def uncounted(run: Callable[..., T], *args: Any) -> T:
    """`run(*args)`, whose passes belong to a wrapped function and not to either order of the operator."""
    return run(*args) if USAGE.get() is None else counted(None, 0, counted, None, 0, run, *args)


@contextlib.contextmanager
def reporting_to(usage: Usage | None) -> Iterator[None]:
    """With `None`, it hides the runs within from `explain`."""
    token = USAGE.set(usage)
    try:
        yield
    finally:
        USAGE.reset(token)
