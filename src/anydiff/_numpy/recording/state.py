"""What a recorded run keeps track of, and where the turns of its loops begin."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NoReturn

from anydiff._numpy.recording import snapshots
from anydiff._numpy.recording.arms import NeedsGuard
from anydiff._numpy.recording.reads import Read, Reads
from anydiff._numpy.steps import Turn
from anydiff._numpy.trace import Trace, running
from anydiff._program.lessons import FULL_CARE, Lessons
from anydiff._program.recorder import NotRecordable, Recorder
from anydiff._program.rolling import FEWEST_TURNS, Marks
from anydiff._values.frames import Line, running_line


class UsesFramework(NotRecordable):
    """The function has to be compiled on its framework's own arrays."""


class RunState:
    trace: Trace

    def __init__(self, lessons: Lessons) -> None:
        self._care = lessons.care
        self.is_hasty = False
        """Whether it has taken less than full care."""
        self.recorder, self.reads = Recorder(), Reads()
        self.guarded = lessons.guarded
        """The sites of the branches that are left to guards."""
        self.branches: list[Hashable] = []
        """Those of the branches whose arms are running."""
        self.catching = 0
        """How many of the functions that are running have an `except`."""
        self.may_catch_call = False
        """Whether one of those has led to a call that compiled code makes again."""
        self.is_singular_early = False
        """Whether a step that can be singular came before a branch, whose arm that is not taken may be its only use."""
        self.unchanged: list[tuple[snapshots.Check, Hashable]] = []
        """What must hold to the end for a branch to keep both arms."""
        self.late: dict[int, tuple[Any, list[Read]]] = {}
        """What the calls that are made again later can reach."""
        self.unrepeatable: str | None = None
        self.first_draw: Line | None = None
        self._turns: dict[Marks, Turn] = {}
        self._lengths: dict[Hashable, int] = {}
        self._short: set[Hashable] = set()

    def leave_to_guard(self, site: Hashable = None) -> NoReturn:
        self.recorder.abandon(NeedsGuard(site or self.branches[-1]))

    def needs_framework(self, why: str) -> NoReturn:
        self.recorder.abandon(UsesFramework(why))

    def _effect(self) -> None:
        if self.branches:
            self.leave_to_guard()

    # Loops

    def enter_for(self, iterator: Any, site: Hashable) -> None:
        """A short loop is not marked, unless its length changes."""
        length = operator.length_hint(iterator, FEWEST_TURNS)
        if length < FEWEST_TURNS and self._lengths.setdefault(site, length) == length:
            self._short.add(site)
        else:
            self._lengths[site] = -1
            self._short.discard(site)
            self.enter(site)

    def enter(self, site: Hashable) -> None:
        self.recorder.begin(site)

    def turn(self, site: Hashable) -> None:
        if site in self._short or not (ended := self.recorder.turn(site)):
            return
        if self._care >= FULL_CARE:
            return
        # Steps that were taken again across turns would make each turn differ from the last.
        for loop in ended:
            if loop in self._turns:
                self._turns.pop(loop).is_over = True
        running.turn = self._turns[ended[0]] = Turn(is_over=not self._care)
        self.trace.stop_guarding_slices()
        self.is_hasty = True
        if not self._care:
            self.trace.is_hasty, self.trace.has_gaps = True, False

    def in_turns(self, items: Iterable[Any]) -> Iterator[Any]:
        """`items`, for a loop that is not written in Python."""
        site = running_line()
        self.enter_for(iterator := iter(items), site)
        for item in iterator:
            self.turn(site)
            yield item
        self.turn(site)
