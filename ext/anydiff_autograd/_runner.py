"""Runs a function on autograd's boxes."""

from __future__ import annotations

from typing import Any

import numpy as np

from anydiff.extend import Array, Arrays, Framework, Invoke, Runner, errors
from anydiff_autograd._internals import isbox
from anydiff_autograd._snapshots import with_snapshots


def make_runner() -> Runner:
    """A box cannot be written to or turned into a number, so no extra runs look for cuts."""
    run = Framework().runner(False)

    def runner(invoke: Invoke, xs: Arrays, constants: Arrays) -> tuple[Arrays, Any]:
        result = run(invoke, xs, constants)
        for y in result[0]:
            if isbox(y) and _hides_boxes(y):
                raise errors.UntraceableError(
                    "`<f>` gave a list of traced values to an `autograd.numpy` function that takes an array, "
                    "so part of its derivative would be lost.",
                    "Make the list an array first, with `autograd.numpy.array` or `ad.namespace(x).asarray`.",
                )
        return result

    return with_snapshots(runner)


def _hides_boxes(y: Array) -> bool:
    """Whether the value in the box `y` holds boxes that autograd did not see when it made `y`."""
    value = y._value
    if isbox(value):
        return bool(value._trace >= y._trace) or _hides_boxes(value)
    return type(value) is np.ndarray and value.dtype.kind == "O"
