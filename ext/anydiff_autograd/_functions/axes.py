"""Arguments that name axes."""

from __future__ import annotations

import math
from typing import Any

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from anydiff.extend import Array

Axes = int | tuple[int, ...] | None


def axes_of(x: Array, axis: Axes) -> tuple[int, ...]:
    return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)


def along(x: Array, axis: int, index: Any) -> Array:
    return x[(slice(None),) * normalize_axis_index(axis, x.ndim) + (index,)]


def count_along(x: Array, axis: Axes) -> int:
    return math.prod(x.shape[i] for i in axes_of(x, axis))
