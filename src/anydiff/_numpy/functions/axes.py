"""Reading the `axis` argument as NumPy does."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple


def axes_of(a: Any, axis: Any) -> tuple[int, ...]:
    """The axes that a reduction runs over. `None` means all."""
    return tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(axis, a.ndim)


def along(a: Any, axis: Any) -> tuple[Any, int]:
    """The array and the one axis to work along. `None` means the flattened array."""
    return (a.reshape(-1), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))


def merged(a: Any, axes: tuple[int, ...]) -> Any:
    """`a` with `axes` joined into one, which comes first."""
    a = np.moveaxis(a, axes, range(len(axes)))
    return a.reshape(-1, *a.shape[len(axes) :])
