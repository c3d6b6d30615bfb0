"""The middle of a call: from arrays in the backend's framework, through a kernel, to the result's arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from anydiff._calls.request import Request
from anydiff._kernels.routine import Routine, routine_for
from anydiff._kernels.subject import Part, Subject, together
from anydiff._protocol.backend import Backend
from anydiff._protocol.framework import NO_SCOPE, Arrays
from anydiff._protocol.registry import framework_for
from anydiff._running import blame
from anydiff._running.route import Evaluated, Traced
from anydiff._values.arguments import Arguments
from anydiff._values.placement import Placement


class Computation:
    """It is what compilation wraps. Uncompiled and prepared, it takes to a routine after its first run."""

    def __init__(
        self, request: Request, backend: Backend, function: Traced | Evaluated, placement: Placement
    ) -> None:
        self._request, self._backend, self._function, self._placement = request, backend, function, placement
        outer = backend.second_order()[0] if request.operator.order == 2 else backend
        self._target, self._runs_on = framework_for(outer), framework_for(backend.first_order())
        self._replays = not outer.exact or "reverse" not in outer.modes()
        self._remedy: Callable[[], AbstractContextManager[Any]] | None = None
        self.routine: Routine | None = None
        self.may_learn = request.prepared and not (request.has_aux or self._replays)

    def __call__(self, arguments: Arguments, arrays: Arrays) -> Part:
        keep = self._request.operator.keep
        parts, aux = self._parts(arguments, arrays)
        part = parts[keep[0]] if len(keep) == 1 else together([parts[i] for i in keep])
        return together([part, aux]) if aux else part

    def _parts(self, arguments: Arguments, arrays: Arrays) -> tuple[Sequence[Part], Part | None]:
        if routine := self.routine:
            try:
                return routine(arguments, arrays), None
            except Exception as error:
                if blame.is_final(error):
                    blame.settle(error)
                    raise
                self.routine = None
        try:
            with self._remedy() if self._remedy else NO_SCOPE:
                return self._by_kernel(arguments, arrays)
        except Exception as error:
            if not self._mend(error):
                raise
        return self._parts(arguments, arrays)

    def _mend(self, error: Exception) -> bool:
        """Change how `f` is run, if there is a way in which `error` would not come."""
        # NumPy allows writes that a tape does not, and the front end knows how to make them.
        function = self._function
        if self._runs_on.overwrote(error) and isinstance(function, Traced) and function.use_front_end():
            return True
        if self._remedy or not (remedy := self._runs_on.remedy(error)):
            return False
        self._remedy, self.may_learn = remedy, False
        return True

    def _by_kernel(self, arguments: Arguments, arrays: Arrays) -> tuple[Sequence[Part], Part | None]:
        kernel, has_aux = self._request.operator.kernel, self._request.has_aux
        active, count = arguments.x.active, len(arguments.x.slots)
        seed = arguments.seed.fill(arrays[count : count + arguments.seed.active]) if arguments.seed else None
        constants = arguments.constants(arrays)
        replay = (self._runs_on.replay() or self._placement.framework.replay()) if self._replays else None
        f = Subject(
            self._function, self._runs_on, arguments, constants, self._placement.real, has_aux, replay
        )
        parts, carried = kernel(self._backend, f, arrays[:active], seed)
        if self.may_learn and isinstance(self._function, Traced) and not self._target.is_live(arrays[0]):
            self.may_learn = False
            self.routine = routine_for(
                kernel, self._backend, self._target, self._function, arguments, f.y, arrays[0]
            )
        return parts, f.aux(carried) if has_aux else None
