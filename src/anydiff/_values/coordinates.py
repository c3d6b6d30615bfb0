"""The entries of `x`, numbered end to end as `ravel` does."""

from __future__ import annotations

from typing import Any

import numpy as np

from anydiff._framework import Array
from anydiff._values import tree
from anydiff._values.arrays import to_numpy
from anydiff._values.describe import locate
from anydiff._values.layout import Layout
from anydiff._values.leaves import as_array


class Coordinates:
    """Translates between a position in the raveled `x` and the tree that the user knows."""

    def __init__(self, layout: Layout) -> None:
        self._specs = layout.specs[: layout.active]
        self._layout = layout

    def _paths(self) -> list[tree.Path]:
        paths = tree.paths(self._layout.structure)
        return [paths[slot] for slot in self._layout.slots[: self._layout.active]]

    def name(self, position: int) -> str:
        """Such as `x['w'][0, 2]`."""
        for path, spec in zip(self._paths(), self._specs, strict=True):
            if position < spec.size:
                index = ", ".join(map(str, np.unravel_index(position, spec.shape)))
                return locate("x", path) + (f"[{index}]" if spec.shape else "")
            position -= spec.size
        raise IndexError(position)

    def spread(self, value: Any, default: float) -> Array:
        """One float for each entry, from a tree like `x` in which a number or `None` may cover a subtree.

        Raises `ValueError` if `value` does not fit.
        """
        parts = []
        for path, spec in zip(self._paths(), self._specs, strict=True):
            part = value
            for key in path:
                if (node := tree.split(part)) is not None:
                    children = dict(zip(node[2], node[3], strict=True))
                    if key not in children:
                        raise ValueError(f"it has nothing for {locate('x', path)}")
                    part = children[key]
            a = as_array(default if part is None else list(part) if type(part) is tuple else part)
            try:
                parts.append(np.broadcast_to(np.asarray(to_numpy(a), dtype=float), spec.shape).ravel())
            except (TypeError, ValueError, AttributeError):
                raise ValueError(f"it does not fit {locate('x', path)}, which is {spec}") from None
        return np.concatenate(parts)
