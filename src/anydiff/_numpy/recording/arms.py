"""Recording both arms of a branch on a traced value. Whatever goes wrong leaves the branch to a guard."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from anydiff._numpy import escapes
from anydiff._numpy.escapes import ABSENT
from anydiff._numpy.proxy import PYTHON, Proxy
from anydiff._numpy.recording.merging import Merger
from anydiff._numpy.recording.regions import Region
from anydiff._numpy.trace import Trace, running
from anydiff._numpy.values import lift
from anydiff._program.recorder import Abandoned, NotRecordable
from anydiff._protocol.retries import outcome

_DEEPEST = 24

Changes = dict[int, tuple[Any, Any]]
"""By its identity, each container that an arm wrote to, with what it held afterwards."""


class NeedsGuard(Abandoned):
    """Its argument is the site of a branch that cannot have both arms, so the recording has to begin again."""


def _is_unknown(value: Any) -> bool:
    return type(value) is Proxy and value.tracing is running.trace and value.size == 1 and value.is_abstract


def _truth(value: Proxy) -> Any:
    """As a scalar of the recorder."""
    return lift(value.tracing, value.reshape(()) if value.ndim else value, np.dtype(bool))


def negated(value: Any) -> Any:
    """`not value`."""
    return Proxy(value.tracing, ~_truth(value), kind=PYTHON) if _is_unknown(value) else not value


class Branch:
    def __init__(
        self, site: Hashable, region: Region, extract: Callable[[Sequence[str]], types.CodeType]
    ) -> None:
        self._site, self._region, self._extract = site, region, functools.cache(extract)

    def is_open(self, condition: Any) -> bool:
        if not _is_unknown(condition):
            return False
        run = condition.tracing.recording
        return run is not None and self._site not in run.guarded

    def take_both(self, given: tuple[Any, ...]) -> Any:
        """What the code after the branch needs: the result, or the stored variables and then the stack, top first."""
        (*stack, condition), *cells = given
        trace, frame = condition.tracing, sys._getframe(1)
        run, variables = trace.recording, frame.f_locals
        bound = {name: variables[name] for name in self._region.loaded if name in variables}
        if type(variables) is dict:  # This copy would keep the old values alive.
            variables.clear()
        if condition.dtype.kind in "fc" and trace.observed is not None:
            trace.observed.doubt("branch")
        run.branches.append(self._site)
        run.is_singular_early |= trace.observed is None or bool(trace.observed.singular)
        try:
            if len(run.branches) > _DEEPEST:
                run.leave_to_guard()
            result = outcome(self._merged, trace, _truth(condition), stack, bound, frame.f_globals, cells)
            if isinstance(result, Exception) or trace.failure:
                run.leave_to_guard()
        except NotRecordable:
            run.recorder.abandoned = None
            run.leave_to_guard()
        finally:
            run.branches.pop()
        return result

    def _merged(
        self,
        trace: Trace,
        truth: Any,
        stack: list[Any],
        bound: dict[str, Any],
        names: dict[str, Any],
        cells: Any,
    ) -> Any:
        region = self._region
        function = types.FunctionType(self._extract(tuple(bound)), names, None, None, tuple(cells))
        results, changes = [], []
        for value, condition in ((True, truth), (False, ~truth)):
            result, changed = _run(
                trace, condition, functools.partial(function, *stack, value, *bound.values())
            )
            if region.join is not None:
                left, variables = result
                result = (*[variables.get(name, ABSENT) for name in region.stored], *left[::-1])
                del left, variables
            results.append(result)
            changes.append(changed)
        merger = Merger(trace, truth, self._site)
        _store(merger, *changes)
        merged = merger.merge(*results)
        return merged if region.join is None else [None if value is ABSENT else value for value in merged]


def _run(trace: Trace, condition: Any, arm: Callable[[], Any]) -> tuple[Any, Changes]:
    """The result of an arm, and its stores to objects, which are taken back. Arrays take theirs under a `where`."""
    outer, trace.touched = trace.touched, {}
    try:
        with trace.recording.recorder.within(condition):
            result = arm()
    finally:
        touched, trace.touched = trace.touched, outer
        changes = {
            key: (container, escapes.contents_of(container)) for key, (container, _) in touched.items()
        }
        escapes.undo(touched)
    return result, changes


def _is_temporary(pair: tuple[Any, Any]) -> bool:
    """Whether only `pair`, and the call that asks, refer to its container."""
    return sys.getrefcount(pair[0]) <= 2


def _store(merger: Merger, *arms: Changes) -> None:
    for key in {**arms[0], **arms[1]}:
        pair = arms[0].get(key) or arms[1][key]
        if not _is_temporary(pair):
            container = escapes.touch(pair[0])
            now = escapes.contents_of(container)
            first, second = (changes[key][1] if key in changes else now for changes in arms)
            escapes.put(container, merger.contents(first, second))
