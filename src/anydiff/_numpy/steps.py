"""Keeping entries that are thrown away from spoiling the derivative.

In `np.where(x > 0, np.sqrt(x), 0)` reverse mode multiplies a zero cotangent by an infinite slope, and gets
NaN. So a result remembers its elementwise steps back to the first that can be singular. When `where`, an
assignment or an index discards some of its entries, the steps are taken again with harmless numbers in those
places.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anydiff._numpy.trace import Trace
from anydiff._protocol.arrays import Array, dtype_name

_MOST_STEPS = 24
_HARMLESS = 0.625


class Step:
    """`function` of the framework's arrays or Python numbers, with the `earlier` step, if any, of each."""

    __slots__ = ("arguments", "earlier", "function", "total")

    def __init__(
        self, function: Callable[..., Array], arguments: Sequence[Any], earlier: Sequence[Step | None]
    ) -> None:
        total = 1
        for each in earlier:
            if each is not None:
                total += each.total
        if total > _MOST_STEPS:
            earlier, total = [None] * len(arguments), 1
        self.function, self.arguments, self.earlier = function, arguments, earlier
        self.total: int = total


def retake(trace: Trace, last: Step, is_kept: Array) -> tuple[Array, Step]:
    """The result of `last`, right in value and derivative only where `is_kept`, and the step that gave it."""
    arguments, steps = [], []
    for a, earlier in zip(last.arguments, last.earlier, strict=True):
        if earlier is not None:
            a, earlier = retake(trace, earlier, is_kept)
        elif type(a) not in (int, float):
            a = trace.xp.where(is_kept, a, _harmless(trace, a))
        arguments.append(a)
        steps.append(earlier)
    with np.errstate(all="ignore"):
        return last.function(*arguments), Step(last.function, arguments, steps)


def around_constants(
    trace: Trace, function: Callable[..., Array], is_constant: Array
) -> Callable[..., Array]:
    """`function` with no slope at constant entries, such as the zeros in `sqrt(maximum(x, 0))`."""

    def guarded(*arguments: Array) -> Array:
        varying = function(*[trace.xp.where(is_constant, _harmless(trace, a), a) for a in arguments])
        return trace.xp.where(is_constant, function(*map(trace.framework.stop_gradient, arguments)), varying)

    return guarded


def _harmless(trace: Trace, like: Array) -> Array:
    return trace.constant(_HARMLESS, np.dtype(dtype_name(like.dtype)))
