"""Finding what a Python loop left in a jaxpr: the same equations, wired in the same way, many times over."""

from __future__ import annotations

import bisect
import collections
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax._src import core

SHORT_PROGRAM = 512
"""With fewer equations, a program compiles in a second or two as it is."""
_LONG_PROGRAM = 8192
_SHORT_LOOP = 128
_FEWEST_TURNS = 8
LONGEST_LAG = 4
"""How many turns back a turn may read."""
_LONGEST_PERIOD = 4096
_MOST_TRIES = 8
_ELEMENTWISE = frozenset(
    ("add", "add_any", "sub", "mul", "div", "neg", "square", "integer_pow", "pow", "sqrt")
) | {"sin", "cos", "tanh", "exp", "log", "logistic", "convert_element_type"}

Source = tuple[int, int]
"""The position of an equation, and which of its results."""
_INPUT: Source = (-1, 0)


class Loop(NamedTuple):
    """`turns` times `period` equations, from the one at `start`."""

    start: int
    period: int
    turns: int

    @property
    def stop(self) -> int:
        return self.start + self.period * self.turns


def corner(eqn: Any) -> tuple[int, ...] | None:
    """Where `a[i]`, or its transpose, reads or writes. That may change from turn to turn."""
    name, params = eqn.primitive.name, eqn.params
    if name == "slice" and set(params["strides"] or ()) <= {1}:
        return tuple(params["start_indices"])
    if name == "pad" and all(min(low, high) >= 0 and not gap for low, high, gap in params["padding_config"]):
        return tuple(low for low, _, _ in params["padding_config"])
    return None


def _kind(eqn: Any) -> Hashable:
    """Equal for two equations that one can stand for. One that cannot be in a loop is equal to no other."""
    avals = tuple([v.aval for v in (*eqn.invars, *eqn.outvars)])
    if eqn.effects or any(type(a) is not core.ShapedArray or a.dtype == jax.dtypes.float0 for a in avals):
        return object()
    kind = eqn.primitive, eqn.ctx, avals, tuple(eqn.params.items()) if corner(eqn) is None else None
    try:
        hash(kind)
    except TypeError:
        return object()
    return kind


class Program:
    """A jaxpr's equations, by their kinds and by where their operands come from."""

    def __init__(self, eqns: Sequence[Any]) -> None:
        self._names = [eqn.primitive.name for eqn in eqns]
        numbers: dict[Hashable, int] = {}
        self._kinds = [numbers.setdefault(_kind(eqn), len(numbers)) for eqn in eqns]
        self._places: dict[int, list[int]] = collections.defaultdict(list)
        for position, kind in enumerate(self._kinds):
            self._places[kind].append(position)
        made = {v: (position, i) for position, eqn in enumerate(eqns) for i, v in enumerate(eqn.outvars)}
        self.sources = [
            [_INPUT if isinstance(v, core.Literal) else made.get(v, _INPUT) for v in eqn.invars]
            for eqn in eqns
        ]

    def loops(self) -> list[Loop]:
        """Those that are worth rolling."""
        found = list(self._all_loops())
        # XLA fuses a chain of elementwise steps into code that is up to five times as fast as a scan.
        is_chain = any(self._passing(loop).min() <= 1 for loop in found) and all(
            _ELEMENTWISE.issuperset(self._names[loop.start : loop.start + loop.period]) for loop in found
        )
        return [] if is_chain and len(self._kinds) < _LONG_PROGRAM else found

    def _all_loops(self) -> Iterator[Loop]:
        start = 0
        while start < len(self._kinds):
            loop = self._longest(start)
            if loop.stop - start >= _SHORT_LOOP:
                yield (loop := self._narrowest(loop))
                start = loop.stop
            else:
                start += 1

    def _longest(self, start: int) -> Loop:
        kinds, places = self._kinds, self._places[self._kinds[start]]
        reach = start + min(_LONGEST_PERIOD, (len(kinds) - start) // _FEWEST_TURNS)
        best, tries = Loop(start, 1, 0), 0
        for again in places[bisect.bisect(places, start) : bisect.bisect(places, reach)]:
            period = again - start
            end = start + _FEWEST_TURNS * period
            if (best.turns and period % best.period == 0 and end <= best.stop) or any(
                kinds[i] != kinds[start] for i in range(again, end, period)
            ):
                continue
            if kinds[start : end - period] == kinds[again:end]:
                loop, tries = Loop(start, period, self._turns(start, period)), tries + 1
                if loop.turns >= _FEWEST_TURNS and loop.stop > best.stop:
                    best = loop
                if tries == _MOST_TRIES:
                    break
        return best

    def _narrowest(self, loop: Loop) -> Loop:
        """`loop`, with its turns divided where the fewest values pass from one to the next."""
        start = loop.start + int(self._passing(loop).argmin())
        shifted = Loop(start, loop.period, self._turns(start, loop.period))
        return shifted if shifted.turns >= loop.turns - 1 else loop

    def _passing(self, loop: Loop) -> np.ndarray:
        """For each equation of a turn, how many of the loop's values are made before it and used from it on."""
        start, period, _ = loop
        typical = start + LONGEST_LAG * period
        lives: dict[Source, int] = {}
        for position in range(typical, typical + period):
            for origin, index in self.sources[position]:
                if origin >= start:
                    source = (origin - start) % period, index
                    lives[source] = max(lives.get(source, 0), position - origin)
        passing = np.zeros(period, int)
        for (origin, _), life in lives.items():
            np.add.at(passing, np.arange(origin + 1, origin + life + 1) % period, 1)
        return passing

    def _turns(self, start: int, period: int) -> int:
        """How many turns are like a typical one: the first that is far enough in to read no initial value."""
        typical = start + LONGEST_LAG * period
        for position in range(start, len(self._kinds)):
            model = typical + (position - start) % period
            if self._kinds[position] != self._kinds[model] or not self._is_wired_like(position, model, start):
                return (position - start) // period
        return (len(self._kinds) - start) // period

    def _is_wired_like(self, position: int, model: int, start: int) -> bool:
        for source, (origin, index) in zip(self.sources[position], self.sources[model], strict=True):
            expected = origin + position - model
            inside = origin >= start and expected >= start
            if source != (expected, index) if inside else source[0] >= start:
                return False
        return True
