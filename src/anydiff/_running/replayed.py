"""The user's function as its recording, which a backend runs in its place."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from anydiff._protocol.arrays import Arrays
from anydiff._protocol.backend import Backend
from anydiff._running.evaluated import Caller
from anydiff._running.route import Traced
from anydiff._values.placement import Placement

if TYPE_CHECKING:
    from anydiff._numpy.recording import Recording


class Replayed(Traced):
    def __init__(
        self, f: Callable[..., Any], backend: Backend, placement: Placement, recording: Recording
    ) -> None:
        super().__init__(f, backend, placement, holds_numpy=True)
        self._program, self._build = recording.program, recording.build

    def run(self, call: Caller, xs: Arrays, constants: Arrays) -> tuple[Arrays, Any]:
        from anydiff._program.replay import replay  # It would slow `import anydiff` down.

        def invoke(xs: Arrays, _: Arrays) -> tuple[Arrays, Any]:
            arrays = [*xs, *constants]
            result = self._build(replay(self._program, self.framework, arrays))
            return call(lambda *args, **kwargs: result, arrays)

        return self.framework.runner(False)(invoke, xs, ())
