"""What a running operator tells `explain` about itself."""

from __future__ import annotations

import contextvars
import dataclasses

from anydiff._backend import Backend, Mode


@dataclasses.dataclass
class Usage:
    sweeps: dict[int, tuple[Mode, int]] = dataclasses.field(default_factory=dict)
    """The mode and the passes so far at each depth of differentiation, the outermost being 0."""
    depth: int = 0
    rules: dict[str, int] = dataclasses.field(default_factory=dict)
    backend: Backend | None = None
    """The backend that did the work, where another one chose it."""
    notes: list[str] = dataclasses.field(default_factory=list)

    def count(self, mode: Mode, passes: int) -> None:
        before = self.sweeps.get(self.depth, (mode, 0))
        self.sweeps[self.depth] = mode, passes + (before[1] if before[0] == mode else 0)


USAGE: contextvars.ContextVar[Usage | None] = contextvars.ContextVar("anydiff_usage", default=None)
