"""Recognising a view as a box: one slice along each axis of the whole array."""

from __future__ import annotations

from typing import Any

import numpy as np


def box_of(view: Any, whole: Any) -> tuple[slice, ...] | None:
    """The index that selects `view` from `whole`, which counts up from zero, or `None` if there is none."""
    if not view.size or (view.size > 1 and not np.may_share_memory(view, whole)):
        return None
    corner = [int(i) for i in np.unravel_index(view.flat[0], whole.shape)]
    axes = [(length, stride) for length, stride in zip(view.shape, view.strides, strict=True) if length > 1]
    key = []
    for start, size, unit in zip(corner, whole.shape, whole.strides, strict=True):
        length, stride = axes[0] if axes else (1, 0)
        step, rest = divmod(stride, unit)
        if step > 0 and not rest and start + (length - 1) * step < size:
            key.append(slice(start, start + (length - 1) * step + 1, step))
            axes.pop(0)
        else:
            key.append(slice(start, start + 1, 1))
    return None if axes else tuple(key)


def shape_of(box: tuple[slice, ...]) -> tuple[int, ...]:
    return tuple(len(range(part.start, part.stop, part.step)) for part in box)
