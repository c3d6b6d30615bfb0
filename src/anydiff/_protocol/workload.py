"""The size of a recorded program, from which a backend tells what compiling it would cost."""

from __future__ import annotations

from typing import NamedTuple


class Workload(NamedTuple):
    """What one run of a recorded function does."""

    length: int
    """Its array operations, with the body of each loop counted once."""
    operations: int
    """Its array operations, with each turn counted."""
    scalars: int
    """Its arithmetic, in operations on single numbers."""
    callbacks: int
    """How many of its operations call Python, as wrapped functions do."""
    names: frozenset[str]
    """The functions of the namespace that it uses, such as `"linalg.solve"`."""
    is_complex: bool
    wrapped: int = 0
    """The most numbers that one wrapped function takes or returns. It may be differentiated at each call."""


class Cost(NamedTuple):
    """Rough seconds for a gradient."""

    preparation: float
    call: float
