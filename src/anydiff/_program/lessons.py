"""What one recording of a function hands on to the next."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable


@dataclasses.dataclass
class Lessons:
    guarded: set[Hashable] = dataclasses.field(default_factory=set)
    """The sites of the branches that cannot have both arms."""
    is_careful: bool = False
    """Whether a hasty recording has given NaN."""
