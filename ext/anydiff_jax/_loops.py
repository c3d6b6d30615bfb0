"""Finding what a Python loop left in a jaxpr: the same equations, wired in the same way, many times over."""

from __future__ import annotations

import bisect
import collections
import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.extend import core

from anydiff_jax._equations import kind, name, weight

SHORT_PROGRAM = 512
"""With fewer equations, a program compiles in a second or two as it is."""
_LONG_PROGRAM = 8192
_SHORT_LOOP = 128
_FEWEST_TURNS = 8
LONGEST_LAG = 4
"""How many turns back a turn may read."""
_LONGEST_PERIOD = 4096
_MOST_TRIES = 8
_LARGE = 1024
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


class Program:
    """A jaxpr's equations, by their kinds and by where their operands come from."""

    def __init__(self, eqns: Sequence[Any]) -> None:
        self._eqns, self._before = eqns, [0, *itertools.accumulate(map(weight, eqns))]
        numbers: dict[Hashable, int] = {}
        self._kinds = [numbers.setdefault(kind(eqn), len(numbers)) for eqn in eqns]
        self._places: dict[int, list[int]] = collections.defaultdict(list)
        for position, number in enumerate(self._kinds):
            self._places[number].append(position)
        made = {v: (position, i) for position, eqn in enumerate(eqns) for i, v in enumerate(eqn.outvars)}
        self.sources = [
            [_INPUT if isinstance(v, core.Literal) else made.get(v, _INPUT) for v in eqn.invars]
            for eqn in eqns
        ]
        self._reads = collections.Counter(origin for own in self.sources for origin, _ in own)

    def loops(self, results: int) -> list[Loop]:
        """Those that are worth rolling, in a program that returns `results` arrays."""
        found = [loop for loop in self._all_loops() if not self._has_layers(loop)]
        # Loops over the leaves of a tree run faster as they are: a scan would stack them and take them apart.
        if all(loop.turns <= results and not self._has_state(loop) for loop in found):
            return []
        # XLA fuses a chain of elementwise steps into code that is up to five times as fast as a scan.
        is_chain = any(self._passing(loop).min() <= 1 for loop in found) and all(
            eqn.primitive.name in _ELEMENTWISE for loop in found for eqn in self._eqns[loop.start : loop.stop]
        )
        return [] if is_chain and len(self._kinds) < _LONG_PROGRAM else found

    def _has_layers(self, loop: Loop) -> bool:
        """Whether each turn has a large input of its own. A scan would copy them all on every call."""
        typical = loop.start + LONGEST_LAG * loop.period
        for position in range(typical, typical + loop.period):
            now, then = self._eqns[position].invars, self._eqns[position + loop.period].invars
            for a, b, source in zip(now, then, self.sources[position], strict=True):
                if source == _INPUT and a.aval.size >= _LARGE and name(a) != name(b):
                    return True
        return False

    def _has_state(self, loop: Loop) -> bool:
        """Whether a turn reads anything from earlier ones, other than a sum that only the next turn adds to."""
        typical = loop.start + LONGEST_LAG * loop.period
        for position in range(typical, typical + loop.period):
            adds = self._eqns[position].primitive.name in ("add", "add_any")
            for origin, _ in self.sources[position]:
                is_total = adds and origin == position - loop.period and self._reads[origin] == 1
                if loop.start <= origin < typical and not is_total:
                    return True
        return False

    def _all_loops(self) -> Iterator[Loop]:
        start = 0
        while start < len(self._kinds):
            loop = self._longest(start)
            if self._before[loop.stop] - self._before[start] >= _SHORT_LOOP:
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
