"""Native code whose output has no link to `x` at all: is it constant, or did its values go round the trace?"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from anydiff._protocol.arrays import Array, Arrays
from anydiff._protocol.framework import Framework
from anydiff._protocol.retries import outcome
from anydiff._running import generators
from anydiff._values.arrays import convert, framework_of, is_abstract, is_traced, owner, spec_of, to_numpy
from anydiff._values.observations import OBSERVED, Observations, observing
from anydiff.errors import UntraceableError

_STEP = 1e-3

Run = Callable[[Arrays], tuple[Arrays, Any]]


def checked(run: Run, xs: Arrays, framework: Framework) -> tuple[Arrays, Any]:
    """`run(xs)`, unless its outputs move with `xs` although none of them is traced."""
    with observing(seen := OBSERVED.get() or Observations()):
        result = run(xs)
    ys = result[0]
    if not ys or seen.on_purpose or any(map(is_traced, ys)):
        return result
    if not any(map(is_traced, xs)) or any(map(is_abstract, xs)):
        return result
    with generators.undisturbed(), observing(None), np.errstate(all="ignore"):
        if _follows(run, xs, ys) and not _is_cut_on_purpose(run, xs, ys, framework):
            raise UntraceableError(
                f"The output of `<f>` changes with x, but {framework.name} sees no link between them: the values "
                "went through code that reads an array's memory, another thread, or a cache.",
                "Wrap the function that does so: `g = anydiff.DifferentiateWith(g, anydiff.FiniteDiff())`.\n"
                "If the cut is meant, take the value from `anydiff.stop_gradient(...)`.",
            )
    return result


def _follows(run: Run, xs: Arrays, ys: Arrays) -> bool:
    """Whether the outputs move with the step. Those of a step function or of noise do not move evenly."""
    start = _vector(ys)

    def change(step: float) -> Array:
        result = outcome(run, [_shifted(x, step) for x in xs])
        moved = start if isinstance(result, Exception) else _vector(result[0])
        return moved - start if moved.shape == start.shape else 0 * start

    whole = change(_STEP)
    if not np.any(np.abs(whole) > 0):
        return False
    half, none = change(_STEP / 2), change(0.0)
    return bool(np.any((np.abs(half / whole - 0.4) < 0.35) & (none == 0)))


def _is_cut_on_purpose(run: Run, xs: Arrays, ys: Arrays, framework: Framework) -> bool:
    """Code that runs on arrays without values takes none out, so it used the framework's own `stop_gradient`."""
    if not all(owner(y) is framework for y in ys):
        return False
    return not isinstance(outcome(framework.abstract, lambda xs: run(xs)[0], [*map(spec_of, xs)]), Exception)


def _shifted(x: Array, step: float) -> Array:
    value, framework = np.asarray(to_numpy(x)), framework_of(x)
    shift = step * np.maximum(np.abs(value), 1) * np.random.default_rng(0).uniform(0.5, 1, value.shape)
    return x + convert(np.asarray(shift, value.dtype), framework, framework.device(x))


def _vector(ys: Arrays) -> Array:
    return np.concatenate([np.zeros(0), *(np.ravel(np.asarray(to_numpy(y))) for y in ys)])
