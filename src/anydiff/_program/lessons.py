"""What one recording of a function hands on to the next."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable

FULL_CARE = 2


@dataclasses.dataclass
class Lessons:
    guarded: set[Hashable] = dataclasses.field(default_factory=set)
    """The sites of the branches that cannot have both arms."""
    care: int = 0
    """How far it goes, in loops, to keep discarded entries from making the derivative NaN.

    At 0 it takes no steps for that, at 1 those within a turn, and at `FULL_CARE` all, which may make the turns differ.
    """
