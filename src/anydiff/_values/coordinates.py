"""The entries of `x`, numbered end to end as `ravel` does."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from anydiff._protocol.arrays import Array
from anydiff._protocol.backend import Coordinates
from anydiff._values import tree
from anydiff._values.describe import locate
from anydiff._values.layout import Layout


class TreeCoordinates(Coordinates):
    def __init__(self, layout: Layout) -> None:
        self._specs = layout.specs[: layout.active]
        self._layout = layout
        self.size = sum(spec.size for spec in self._specs)

    def _paths(self) -> list[tree.Path]:
        paths = tree.paths(self._layout.structure)
        return [paths[slot] for slot in self._layout.slots[: self._layout.active]]

    def name(self, position: int) -> str:
        for path, spec in zip(self._paths(), self._specs, strict=True):
            if position < spec.size:
                index = ", ".join(map(str, np.unravel_index(position, spec.shape)))
                return locate("x", path) + (f"[{index}]" if spec.shape else "")
            position -= spec.size
        raise IndexError(position)

    def spread(self, value: Any, default: float) -> Array:
        leaves = list(_cover(self._layout.structure, value, ()))
        parts = [np.zeros(0)]
        for slot, spec in zip(self._layout.slots, self._specs, strict=False):
            path, part = leaves[slot]
            try:
                a = np.asarray(default if part is None else part, dtype=float)
                parts.append(np.broadcast_to(a.reshape(()) if a.size == 1 else a, spec.shape).ravel())
            except (TypeError, ValueError):
                raise ValueError(f"it does not fit {locate('x', path)}, which is {spec}") from None
        return np.concatenate(parts)


def _cover(structure: tree.Structure, value: Any, path: tree.Path) -> Iterator[tuple[tree.Path, Any]]:
    """Each leaf's path, with the part of `value` that covers it."""
    if structure is None:
        yield path, value
        return
    _, _, keys, children = structure
    node = tree.split(value)
    if node is None:
        parts = [value] * len(keys)
    elif isinstance(node[2], range):
        parts = list(node[3])
        if len(parts) != len(keys):
            raise ValueError(f"it has {len(parts)} items for {locate('x', path)}, which has {len(keys)}")
    else:
        # Keys are matched as text, which is all that JSON keeps of them.
        given = dict(zip(map(str, node[2]), node[3], strict=True))
        for key in sorted(given.keys() - set(map(str, keys))):
            raise ValueError(f"it has {key!r}, which {locate('x', path)} lacks")
        parts = [given.get(str(key)) for key in keys]
    for key, child, part in zip(keys, children, parts, strict=True):
        yield from _cover(child, part, (*path, key))
