"""Catching NumPy code that runs when it is traced but means something else, by comparing it with a plain run."""

from __future__ import annotations

from typing import Any

import numpy as np

from anydiff._kernels.linear import linearize
from anydiff._kernels.subject import Subject
from anydiff._kernels.usage import reporting_to
from anydiff._protocol.backend import Backend
from anydiff._protocol.framework import NUMPY, Array, Arrays
from anydiff._protocol.registry import framework_for
from anydiff._running.route import Evaluated, Traced
from anydiff._running.suspects import may_differ_from_numpy
from anydiff._values.arguments import Arguments
from anydiff._values.arrays import convert, owner, to_numpy
from anydiff._values.placement import Placement, place


def takes_another_path(
    f: Any, backend: Backend, has_aux: bool, arguments: Arguments, arrays: Arrays, placement: Placement
) -> bool:
    """Whether `f`, given NumPy arrays, has one result under `backend` and another, twice over, without it."""
    framework, active = framework_for(backend), arguments.x.active
    if any(owner(a) not in (None, NUMPY) for a in arrays):
        return False
    has_subclass = any(isinstance(leaf, np.ndarray) for leaf in arguments.statics())
    if not has_subclass and not may_differ_from_numpy(f, framework.unlike_numpy):
        return False

    def subject(function: Traced | Evaluated, arrays: Arrays) -> Subject:
        runs_on = framework if isinstance(function, Traced) else NUMPY
        return Subject(function, runs_on, arguments, arguments.constants(arrays), placement.real, has_aux)

    plain = subject(Evaluated(f, [NUMPY], placement.x64), arrays)
    try:
        with reporting_to(None), np.errstate(all="ignore"):
            expected = plain(arrays[:active])[0]
            with framework.scope(placement.x64, True):
                own = [
                    convert(a, framework) if owner(a) else a
                    for a in place(arguments, arrays, placement, framework)[1]
                ]
                ys = linearize(backend, subject(Traced(f, backend), own), own[:active], pull_once=True)[0]
            return not agree(ys, expected) and agree(plain(arrays[:active])[0], expected)
    except Exception:
        return False  # It is no NumPy code, or the call itself will meet the exception.


def agree(ys: Arrays, expected: Arrays, *, roughly: bool = False) -> bool:
    """Whether two results are equal to rounding, or `roughly`, to what finite differences can repeat."""
    pairs = [(np.asarray(to_numpy(y)), np.asarray(to_numpy(e))) for y, e in zip(ys, expected, strict=False)]
    return len(ys) == len(expected) and all(y.shape == e.shape and _close(y, e, roughly) for y, e in pairs)


def _close(y: Array, e: Array, roughly: bool) -> bool:
    if e.dtype.kind not in "fc":
        return roughly or bool(np.array_equal(y, e))
    eps, scale = np.finfo(e.dtype).eps, np.max(np.abs(e), initial=0, where=np.isfinite(e))
    return np.allclose(y, e, 0, eps**0.2 * scale + eps**0.4 if roughly else eps**0.6 * scale, equal_nan=True)
