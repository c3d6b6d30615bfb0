"""When the arithmetic may not tell the whole story: comparing one directional derivative with plain runs of `f`.

A false alarm is a fault, so whatever is unclear counts as agreement.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from anydiff._kernels.usage import reporting_to
from anydiff._protocol.arrays import Array, Arrays
from anydiff._protocol.framework import NUMPY
from anydiff._protocol.retries import outcome
from anydiff._running import generators
from anydiff._running.evaluated import Evaluated
from anydiff._running.flat import FlatFunction
from anydiff._values import tree
from anydiff._values.arguments import read_arguments
from anydiff._values.arrays import eps_of, real_vector
from anydiff._values.layout import Layout
from anydiff._values.leaves import is_scalar_list, is_series
from anydiff._values.observations import observing

_COARSE, _FINE = 1e-4, 2.3e-5
"""The steps, as parts of `|x|`. Neither is a multiple of the other, so that no grid can hold both."""
_EPS = float(np.finfo(float).eps)


class Claim(NamedTuple):
    """The derivative of some `order` of `weights @ y` (or else of `y`) along `direction`, by the backend."""

    order: int
    direction: Array
    derivative: Array
    scale: Array
    """What `derivative` would be if its terms did not cancel."""
    weights: Array | None = None


class PlainRuns:
    """The plain call `f(x, *args, **kwargs)`, as a function between real vectors in double precision."""

    def __init__(
        self, f: Callable[..., Any], x: Any, args: Sequence[Any], kwargs: Any, has_aux: bool
    ) -> None:
        arguments, arrays = read_arguments(x, args, kwargs)
        self.x: Layout = arguments.x
        self.point = real_vector(arrays[: self.x.active])
        self.eps = eps_of(self.x.specs[: self.x.active])
        self.centre: Array | None = None
        constants = arguments.constants(arrays)
        self.labelled, self.unlabelled = (
            FlatFunction(Evaluated(g, [NUMPY], True), arguments, constants, has_aux)
            for g in (functools.partial(_with_labels, f, x), f)
        )

    def random_direction(self) -> Array:
        rng, size = np.random.default_rng(0), self.point.size
        return (
            np.where(self.point == 0, 1, abs(self.point))
            * rng.uniform(0.5, 1, size)
            * rng.choice([-1, 1], size)
        )

    def at(self, shift: Array | float, f: FlatFunction | None = None) -> Array | None:
        """`y` at `x + shift`, or `None` if `f` fails there."""
        xs = arrays_from(self.point + shift, self.x)
        with reporting_to(None), observing(None), np.errstate(all="ignore"):
            result = outcome(f or self.labelled, xs)
        return None if isinstance(result, Exception) else real_vector(result[0])

    @functools.cached_property
    def output(self) -> Layout | None:
        """The layout of `y`, which takes a run."""
        self.centre = self.at(0.0)
        return None if self.centre is None else self.labelled.y

    def repeats(self, y: Array) -> bool:
        """Whether `y`, from the last run at `x`, comes again. It does not if `f` is random or has state."""
        return np.array_equal(self.at(0.0), y)  # type: ignore[arg-type]


def arrays_from(vector: Array, layout: Layout) -> Arrays:
    """The differentiated arrays of `layout` whose `real_vector` is `vector`, in double precision."""
    arrays = []
    for spec in layout.specs[: layout.active]:
        part, vector = np.split(vector, [spec.size * (1 + spec.is_complex)])
        if spec.is_complex:
            part = part[: spec.size] + 1j * part[spec.size :]
        arrays.append(part.reshape(spec.shape)[()])
    return arrays


def _with_labels(f: Callable[..., Any], original: Any, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`f`, given each Series of the `original` input as a Series again, where an operator gives it an array."""
    old, structure = tree.flatten(original, is_scalar_list)
    if any(map(is_series, old)):
        new = tree.flatten(x)[0]
        x = tree.unflatten(
            structure, [type(a)(b, a.index) if is_series(a) else b for a, b in zip(old, new, strict=True)]
        )
    return f(x, *args, **kwargs)


@generators.undisturbed()
def labels_matter(runs: PlainRuns) -> bool:
    """Whether `f` treats a Series in another way than the array of its values, at a point where nothing is zero."""
    shift = _COARSE * runs.random_direction()
    labelled, unlabelled = runs.at(shift), runs.at(shift, runs.unlabelled)
    if labelled is None or unlabelled is None:
        return False
    alike = labelled.shape == unlabelled.shape and np.allclose(labelled, unlabelled, 1e-9, 0, equal_nan=True)
    return not alike and np.array_equal(runs.at(shift), labelled, equal_nan=True)  # type: ignore[arg-type]


class Disagreement(NamedTuple):
    order: int
    ours: float
    plain: float


def compare(runs: PlainRuns, claim: Claim, value: Array | None) -> Disagreement | None:
    """Where `value` or the `claim` is clearly not that of the plain function, from at most six runs."""
    # The run at x comes last, so that what f has stored is true in the end.
    ys = [runs.at(step * claim.direction) for step in (-_COARSE, _COARSE, -_FINE, _FINE)]
    ys.append(runs.at(0.0) if runs.centre is None else runs.centre)
    if any(y is None for y in ys) or len({y.shape for y in ys if y is not None}) > 1:
        return None
    table: Array = np.array(ys)
    with np.errstate(all="ignore"):
        found = None if value is None else _other_value(value, table, runs.eps)
        found = found or _other_derivative(claim, table, runs.eps)
    return found if found and runs.repeats(table[-1]) else None


def _other_value(value: Array, table: Array, eps: float) -> Disagreement | None:
    y = table[-1]
    if value.shape != y.shape:
        return Disagreement(0, np.nan, np.nan)
    # Rounding may have taken the traced run to the other side of a jump, as one of the steps then has.
    tolerance = abs(table - y).max(axis=0) + eps**0.4 * abs(y).max(initial=0) + _noise(table, eps)
    is_lost = np.isnan(value) & np.isfinite(table).all(axis=0)
    return _worst(0, value, y, (abs(value - y) > tolerance) | is_lost)


def _other_derivative(claim: Claim, table: Array, eps: float) -> Disagreement | None:
    size = abs(table).max(axis=0)
    if claim.weights is not None:
        table, size = table @ claim.weights[:, None], size @ abs(claim.weights[:, None])
    far_left, far_right, left, right, y = table
    coarse = _derivatives((-_COARSE, 0, _COARSE), (far_left, y, far_right))
    fine = _derivatives((-_FINE, 0, _FINE), (left, y, right))
    sides = [
        _derivatives((0, sign * _FINE, sign * _COARSE), (y, near, far))[claim.order - 1]
        for sign, near, far in ((-1, left, far_left), (1, right, far_right))
    ]
    plain = fine[claim.order - 1]
    tolerance = (
        10 * abs(coarse[claim.order - 1] - plain)  # Differences that do not settle prove nothing.
        + max(1e-4, eps**0.3) * claim.scale
        + 2 * abs(sides[0] - sides[1])  # At a true kink, any slope between its two sides will do.
        + 16 * _EPS * size / _FINE**claim.order  # The rounding of the differences,
        + 100 * eps * (size + abs(coarse[1]))  # and that of ours.
        + _noise(table, eps)
    )
    differs = abs(claim.derivative - plain) > tolerance
    is_resolved = _is_resolved(table, coarse[claim.order - 1], plain, claim.order, 16 * _EPS * size)
    return _worst(claim.order, claim.derivative, plain, differs & is_resolved)


def _is_resolved(table: Array, coarse: Array, fine: Array, order: int, rounding: Array) -> Array:
    """Whether the steps are short enough for `f`. They are not for `x / (abs(x) + 1e-12)` at 0, or for chaos.

    The differences are then far smaller than the derivative, so their agreement must be judged by their own size.
    """
    far, near = abs(table[:2] - table[-1]).max(axis=0), abs(table[2:4] - table[-1]).max(axis=0)
    shrinks = near <= 1.5 * _FINE / _COARSE * far + rounding
    settles = abs(coarse - fine) <= 0.2 * abs(fine) + rounding / _FINE**order
    vanishes = abs(fine) <= 0.3 * abs(coarse)
    return shrinks & (settles | vanishes)


def _derivatives(steps: Sequence[float], ys: Arrays) -> tuple[Array, Array]:
    """The first and the second derivative, at zero, of the parabola through three points."""
    (a, b, c), (ya, yb, yc) = steps, ys
    slope = (yb - ya) / (b - a)
    bend = ((yc - yb) / (c - b) - slope) / (c - a)
    return slope - bend * (a + b), 2 * bend


def _noise(table: Array, eps: float) -> Array:
    """An output that is constant has no size to measure the traced run's rounding by."""
    return np.where(np.ptp(table, axis=0) == 0, eps**0.6, 0.0)


def _worst(order: int, ours: Array, plain: Array, differs: Array) -> Disagreement | None:
    if not differs.any():
        return None
    index = np.argmax(np.where(differs, abs(ours - plain), 0))
    return Disagreement(order, float(ours[index]), float(plain[index]))
