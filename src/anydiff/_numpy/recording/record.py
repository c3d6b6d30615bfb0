"""`record`: one run of NumPy code, as a program and the conditions under which that stands for the function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from anydiff._numpy import escapes, front
from anydiff._numpy.proxy import ARRAY, PYTHON, Proxy
from anydiff._numpy.recording.arms import NeedsGuard
from anydiff._numpy.recording.reads import Read
from anydiff._numpy.recording.run import RecordedRun
from anydiff._numpy.recording.state import UsesFramework
from anydiff._numpy.trace import Contact, Trace, running
from anydiff._program.lessons import Lessons
from anydiff._program.program import Node, Program
from anydiff._program.recorder import Abandoned, NotRecordable
from anydiff._program.variables import Variable
from anydiff._protocol.arrays import Arrays
from anydiff._protocol.retries import outcome
from anydiff._values import tree
from anydiff._values.arguments import Arguments
from anydiff._values.arrays import PYTHON_NUMBERS
from anydiff._values.frames import Line, entrance


class Recording(NamedTuple):
    program: Program
    """From the arrays of `x` and of the other arguments, to those of the result."""
    build: Callable[[Arrays], Any]
    """The result, from its arrays."""
    guards: Program | None
    """Tells, from the same inputs, whether the function would take the same path."""
    assumed: Sequence[tuple[Line, Node]]
    reads: list[Read]
    late: list[Read]
    """What wrapped functions can reach."""
    unrepeatable: str | None
    """Why it holds for no other call, if so."""
    may_settle: bool
    """Whether that may be true of the first call only."""
    is_hasty: bool
    """Whether a derivative that is not finite may be so only because of an entry that the function throws away."""
    is_singular_early: bool
    """Whether that may be so because of a step that only an arm uses, which is not taken."""
    may_catch_call: bool
    """Whether it calls a solver or a wrapped function within reach of an `except`."""
    first_draw: Line | None


def record(
    f: Callable[..., Any], arguments: Arguments, arrays: Arrays, lessons: Lessons, rewind: Callable[[], None]
) -> Recording | str | None:
    """Run `f` on `arrays`, which have no seed among them. Failing that, why no compiler can take it, if that is known.

    `rewind` is called after each attempt that fails.
    """
    lifts_data = True
    while True:
        run = RecordedRun(lessons)
        try:
            result: Any = outcome(_attempt, run, f, arguments, arrays, lifts_data)
        except Abandoned as reason:
            result = reason
        if isinstance(result, Recording):
            return result
        rewind()
        result = run.recorder.abandoned or result
        if isinstance(result, NeedsGuard):
            lessons.guarded.add(result.args[0])
        elif isinstance(result, NotRecordable):
            return None if isinstance(result, UsesFramework) else str(result)
        elif lifts_data and len(arrays) > arguments.x.active:
            lifts_data = False  # Only real arrays may do for what it does with its data.
        else:
            return None


@entrance
def _attempt(run: RecordedRun, f: Any, arguments: Arguments, arrays: Arrays, lifts_data: bool) -> Recording:
    active, recorder = arguments.x.active, run.recorder
    inputs = [recorder.input(a, i < active) for i, a in enumerate(arrays)]
    run.trace = trace = Trace(inputs[0], Contact(lenient=False))
    trace.recording = run
    kinds = [
        PYTHON if type(a) in PYTHON_NUMBERS else ARRAY if i >= active and type(a) is np.ndarray else None
        for i, a in enumerate(arrays)
    ]
    proxies = [Proxy(trace, variable, kind=kind) for variable, kind in zip(inputs, kinds, strict=True)]
    trace.has_gaps = lifts_data and any(proxy.ndim for proxy in proxies[active:])
    run.reads.meet(f, "the function")
    run.reads.use(f)
    for leaf in arguments.statics():
        run.reads.meet(leaf, "an argument")
    outer_turn = running.turn
    with front.running_on(trace), np.errstate(all="ignore"):
        try:
            given = (
                proxies
                if lifts_data
                else [*proxies[:active], *(proxy.concrete() for proxy in proxies[active:])]
            )
            args, kwargs = arguments.bind(given)
            del proxies, given
            leaves, structure = tree.flatten(front.result_of(trace, front.guarded(trace, f, args, kwargs)))
            _check_end(run)
            reads = run.reads.finish(trace.shadows)
        except BaseException:
            escapes.undo(trace.touched)
            trace.is_abandoned = True
            raise
        finally:
            running.turn, trace.recording = outer_turn, None
    places = [i for i, leaf in enumerate(leaves) if type(leaf) is Variable]
    program, guards = recorder.programs([leaves[i] for i in places])
    others = [None if type(leaf) is Variable else leaf for leaf in leaves]

    def build(outputs: Arrays) -> Any:
        filled = dict(zip(places, outputs, strict=True))
        return tree.unflatten(structure, [filled.get(i, leaf) for i, leaf in enumerate(others)])

    changed = [read for read in reads if not read.check(True)]
    causes = [f"its result depends on {read.name}, which it changes" for read in changed]
    why = run.unrepeatable or next(iter(causes), None)
    may_settle = not run.unrepeatable and any(read.was_unset for read in changed)
    late = [read for _, reads in run.late.values() for read in reads]
    traits = run.is_hasty, run.is_singular_early, run.may_catch_call, run.first_draw
    return Recording(program, build, guards, recorder.assumed, reads, late, why, may_settle, *traits)


def _check_end(run: RecordedRun) -> None:
    if run.recorder.abandoned:  # The function has caught it.
        raise run.recorder.abandoned
    for check, site in run.unchanged:
        if not check(True):
            run.leave_to_guard(site)
    run.check_late([value for value, _ in run.late.values()])
