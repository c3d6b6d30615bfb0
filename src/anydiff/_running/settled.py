"""The user's function on later calls, in the commonest case: from one array to another, by a route that is known."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from anydiff._kernels.usage import USAGE
from anydiff._protocol.arrays import Arrays
from anydiff._protocol.execution import Runner
from anydiff._running import blame
from anydiff._running.flat import FlatFunction, Output
from anydiff._running.route import Traced


class Unsettled(Exception):
    """The function has not done as before, so the call has to be made again with a `FlatFunction`."""


class SettledFunction(FlatFunction):
    """It has nothing to find out, which saves a tenth of a small gradient. All calls share one."""

    def __init__(self, first: FlatFunction, f: Callable[..., Any], runner: Runner) -> None:
        super().__init__(first.function, first.arguments)
        self.y, self.output, self._f, self._runner = first.y, first.output, f, runner
        self._fingerprint = self.framework.fingerprint
        self._expected: Any = None

    def __call__(self, xs: Arrays, run: None = None) -> tuple[Arrays, Arrays]:  # type: ignore[override]
        return self.alone(xs), ()

    def alone(self, xs: Arrays) -> Arrays:
        """Its outputs alone, since it carries no others. `puller` gives this straight to the backend."""
        try:
            return self._runner(self._invoke, xs, ())[0]
        except Exception as error:
            if blame.is_final(error):
                raise
        raise Unsettled

    def _invoke(self, xs: Arrays, _: Arrays) -> tuple[Arrays, Output]:
        if usage := USAGE.get():
            usage.runs[id(self.function.f)] += 1
        y = self._f(xs[0])
        if type(y) is not type(xs[0]):
            raise Unsettled
        if (found := self._fingerprint(y)) != self._expected:
            if self.framework.spec(y) != self.y.specs[0]:
                raise Unsettled
            self._expected = found
        return [y], self.output


def settled(first: FlatFunction) -> SettledFunction | None:
    """What can stand in for `first`, which has run, on later calls with the same signature."""
    function, arguments, y = first.function, first.arguments, first.y
    is_lone = arguments.x.structure is None and not arguments.structures and y.structure is None and y.active
    if not (is_lone and first.output.aux is None and isinstance(function, Traced)):
        return None
    direct = function.direct()
    return direct and SettledFunction(first, *direct)
