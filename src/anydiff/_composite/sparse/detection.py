"""Finding a pattern from products alone, unless the backend can read it off the function."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import numpy as np

from anydiff._composite.sparse import check
from anydiff._composite.sparse.derivative import Point
from anydiff._composite.sparse.entrywise import Entrywise
from anydiff._kernels.sparsity import patterns
from anydiff._kernels.sparsity.patterns import Pattern
from anydiff._kernels.sparsity.search import Probed, Search, Seeds
from anydiff._kernels.usage import reporting_to
from anydiff._protocol.arrays import Array
from anydiff._protocol.backend import Mode
from anydiff._values.arrays import cast, convert, framework_of, spec_of, to_numpy
from anydiff._values.layout import read_input

_NUDGE = 0.01


@contextlib.contextmanager
def unreported() -> Iterator[None]:
    """Hide a search from `explain`, and the NaN that it may meet from the user."""
    with reporting_to(None), np.errstate(all="ignore"):
        yield


def pattern_near(point: Point) -> Pattern:
    """The pattern a little way off, where no entry is zero by accident, as it may be at `x = 0`."""
    layout, arrays = read_input(point.call.x, detach_models=True)
    rng = np.random.default_rng(0)
    moved = [_nudged(a, rng) for a in arrays[: layout.active]]
    near = Point(point.derivative, point.call._replace(x=layout.fill([*moved, *arrays[layout.active :]])))
    with unreported():
        try:
            if point.derivative.entrywise:
                return Entrywise(near, patterns.empty(point.form.shape))(near)[0].pattern(point.form.shape)
            if (structure := point.derivative.structure(near.call)) is not None:
                return patterns.from_entries(*structure, point.form.shape)
            mode: Mode = "forward" if point.can("forward") else "reverse"
            floor = 0.0 if point.derivative.exact else check.measure_noise(near, mode).floor(near, False)
            return Search(probed(near), mode, floor, counts_nan=False).run(
                np.arange(point.form.sizes(mode)[1])
            )
        except Exception:
            # It may be outside the function's domain. The check then has the pattern grow at `x` itself.
            return patterns.empty(point.form.shape)


def _nudged(a: Array, rng: np.random.Generator) -> Array:
    framework, spec = framework_of(a), spec_of(a)
    value = np.asarray(to_numpy(a))
    step = _NUDGE * rng.uniform(0.1, 1, spec.shape)
    # Towards zero, so that a fraction stays one; and from zero itself upwards, so that an amount does.
    moved = np.asarray(np.where((value == 0) | np.isnan(value), step, value * (1 - step)), value.dtype)
    return cast(convert(moved, framework, framework.device(a), copy=True), spec.dtype)


def probed(point: Point) -> Probed:
    def batches(mode: Mode, count: int, seeds: Seeds) -> Iterator[Array]:
        return (outcome.arrays[0] for _, outcome in point.batches(mode, count, seeds))

    return Probed(point.form.sizes, batches, point.can, point.derivative.real, point.derivative.symmetric)
