"""Keeping entries that are thrown away from spoiling the derivative.

In `np.where(x > 0, np.sqrt(x), 0)` reverse mode multiplies a zero cotangent by an infinite slope, and gets
NaN. So a result remembers its elementwise steps back to the first that can be singular. When `where`, an
assignment or an index discards some of its entries, the steps are taken again with harmless numbers in those
places. Reshapes, slices, joins and sums along an axis may lie between those steps.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from anydiff._numpy.trace import Trace, running
from anydiff._protocol.arrays import Array, dtype_name

_MOST_STEPS = 24
_HARMLESS = 0.625


class Turn:
    """One turn of a recorded loop. Its steps are not taken again once it is over."""

    def __init__(self, is_over: bool) -> None:
        self.is_over = is_over


class Step:
    """`function` of the framework's arrays or Python numbers, with the `earlier` step, if any, of each."""

    __slots__ = ("arguments", "earlier", "function", "is_sliced_freely", "total", "turn")

    def __init__(
        self, function: Callable[..., Array], arguments: Sequence[Any], earlier: Sequence[Step | None]
    ) -> None:
        self.turn: Turn | None = running.turn
        if self.turn is not None:
            earlier = [each if each and each.is_current else None for each in earlier]
        total = 1
        for each in earlier:
            if each is not None:
                total += each.total
        if total > _MOST_STEPS:
            earlier, total = [None] * len(arguments), 1
        self.function, self.arguments, self.earlier = function, arguments, earlier
        self.total: int = total
        self.is_sliced_freely = False
        """Set once slices of its result are known not to be worth guarding."""

    @property
    def is_current(self) -> bool:
        return self.turn is None or not self.turn.is_over


class Regrouping(Step):
    """A step in which each entry of an argument goes to at most one entry of the result, which has `shape`.

    Given an array of that shape, `spread` gives one for each argument, with what lies where each entry goes, or -1.
    """

    __slots__ = ("shape", "spread")

    def __init__(
        self,
        function: Callable[..., Array],
        arguments: Sequence[Any],
        earlier: Sequence[Step | None],
        shape: tuple[int, ...],
        spread: Callable[[Any], Sequence[Any]],
    ) -> None:
        super().__init__(function, arguments, earlier)
        self.shape, self.spread = shape, spread


def _regroup(trace: Trace, last: Regrouping, is_kept: Array) -> tuple[Array, Step]:
    xp, size = trace.xp, math.prod(last.shape)
    # A later step may have broadcast the result. An entry is needed if any of its copies is.
    whole = np.broadcast_shapes(tuple(is_kept.shape), last.shape)
    own = (1,) * (len(whole) - len(last.shape)) + last.shape
    is_needed = xp.broadcast_to(is_kept, whole)
    if axes := tuple(axis for axis, n in enumerate(own) if n != whole[axis]):
        is_needed = xp.any(is_needed, axis=axes)
    is_needed = xp.concat([xp.reshape(is_needed, (size,)), trace.constant([False], np.dtype(bool))])
    arguments, steps = list(last.arguments), list(last.earlier)
    for index, places in enumerate(last.spread(np.arange(size).reshape(last.shape))):
        if (earlier := steps[index]) is not None:
            is_used = xp.take(is_needed, trace.constant(np.ravel(places) % (size + 1), places.dtype), axis=0)
            arguments[index], steps[index] = retake(trace, earlier, xp.reshape(is_used, places.shape))
    value = last.function(*arguments)
    regrouped = Regrouping(last.function, arguments, steps, last.shape, last.spread)
    select = functools.partial(xp.where, is_kept)
    others = (value, _harmless(trace, value))
    return select(*others), Step(select, others, (regrouped, None))


def retake(trace: Trace, last: Step, is_kept: Array) -> tuple[Array, Step]:
    """The result of `last`, right in value and derivative only where `is_kept`, and the step that gave it."""
    if isinstance(last, Regrouping):
        return _regroup(trace, last, is_kept)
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

    if trace.is_hasty:
        return function

    def guarded(*arguments: Array) -> Array:
        varying = function(*[trace.xp.where(is_constant, _harmless(trace, a), a) for a in arguments])
        return trace.xp.where(is_constant, function(*map(trace.framework.stop_gradient, arguments)), varying)

    return guarded


def _harmless(trace: Trace, like: Array) -> Array:
    return trace.constant(_HARMLESS, np.dtype(dtype_name(like.dtype)))
