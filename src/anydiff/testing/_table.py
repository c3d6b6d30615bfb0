"""Any result of an operator as one matrix in `ravel` order, whose entries can be named."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from anydiff._protocol.arrays import Array, Spec
from anydiff._values import tree
from anydiff._values.arrays import eps_of, spec_of
from anydiff._values.describe import a_type, locate
from anydiff._values.layout import Layout
from anydiff._values.leaves import as_array, is_scalar_list
from anydiff.testing._arrays import is_sparse, largest, widened


class MisfitError(ValueError):
    """A result lacks the structure or the shapes that its operator gives."""


class Axis(NamedTuple):
    """The differentiated leaves of a tree, end to end."""

    paths: tuple[tree.Path, ...]
    specs: tuple[Spec, ...]

    @classmethod
    def of(cls, layout: Layout) -> Axis:
        paths = tree.paths(layout.derivative)
        return cls(tuple(paths[s] for s in layout.slots[: layout.active]), layout.specs[: layout.active])

    @property
    def size(self) -> int:
        return sum(spec.size for spec in self.specs)

    def leaves(self) -> Iterator[tuple[tree.Path, Spec, slice]]:
        ends = itertools.accumulate(spec.size for spec in self.specs)
        for path, spec, end in zip(self.paths, self.specs, ends, strict=True):
            yield path, spec, slice(end - spec.size, end)

    def find(self, position: int) -> tuple[tree.Path, tuple[int, ...]]:
        path, spec, span = next(leaf for leaf in self.leaves() if position < leaf[2].stop)
        return path, tuple(map(int, np.unravel_index(position - span.start, spec.shape)))

    def cut(self, vector: Array) -> list[Array]:
        """NumPy arrays with the shapes and dtypes of the leaves."""
        return [
            (vector[span] if spec.is_complex else vector[span].real)
            .reshape(spec.shape)
            .astype("float32" if spec.dtype == "bfloat16" else spec.dtype)[()]
            for _, spec, span in self.leaves()
        ]

    def random(self, rng: np.random.Generator) -> Array:
        """A vector with no small entry, so that a fault in any one shows. Every dtype holds it exactly."""
        real, imaginary = rng.choice([-1, 1], (2, self.size)) * rng.integers(64, 192, (2, self.size)) / 128
        is_complex = np.repeat([s.is_complex for s in self.specs], [s.size for s in self.specs])
        return real + 1j * imaginary * is_complex if is_complex.any() else real


POINT = Axis(((),), (Spec((), "float64"),))
"""The second axis of a result that is shaped like one tree."""


class Table(NamedTuple):
    """`values` has the shape `(rows.size, columns.size)`, and may be sparse."""

    name: str
    rows: Axis
    columns: Axis
    values: Array
    eps: float
    """Of the narrowest dtype that it was computed with."""
    allowance: Array = 0.0
    """What the backend's own estimate allows, for each entry or for all."""
    offset: tuple[int, int] = (0, 0)
    """Where `values` begins, if it is only a piece of the result."""

    def entry(self, row: int, column: int) -> str:
        """Such as `gradient['w'][0, 2]`."""
        (outer, i), (inner, j) = (
            self.rows.find(row + self.offset[0]),
            self.columns.find(column + self.offset[1]),
        )
        return locate(self.name, outer + inner) + (f"[{', '.join(map(str, i + j))}]" if i + j else "")

    def dense(self) -> Table:
        return self._replace(values=self.values.toarray()) if is_sparse(self.values) else self

    @property
    def stored(self) -> Array:
        """Its entries, less those that a sparse matrix leaves out."""
        return self.values.data if is_sparse(self.values) else self.values

    @property
    def scale(self) -> float:
        """The size of its largest finite entry."""
        return largest(self.stored)


def read(result: Any, name: str, rows: Axis, columns: Axis, eps: float) -> Table:
    """The table of a tree, a tree of trees or a sparse matrix. Leaves are found by their paths."""
    if is_sparse(result):
        if result.shape != (rows.size, columns.size):
            raise MisfitError(f"{name} has the shape {result.shape} where {rows.size, columns.size} belongs")
        return Table(name, rows, columns, result.tocsr(), max(eps, eps_of([Spec((), result.dtype.name)])))
    leaves, structure = tree.flatten(result, is_scalar_list)
    given = dict(zip(tree.paths(structure), leaves, strict=True))
    blocks = []
    for (outer, row, down), (inner, column, across) in itertools.product(rows.leaves(), columns.leaves()):
        path, shape = outer + inner, row.shape + column.shape
        if (a := as_array(leaf := given.pop(path, None))) is None:
            raise MisfitError(f"{locate(name, path)} is {'missing' if leaf is None else a_type(leaf)}")
        if tuple(a.shape) != shape:
            raise MisfitError(f"{locate(name, path)} has the shape {tuple(a.shape)} where {shape} belongs")
        blocks.append((down, across, a))
    # A value has integers too, which no backend computes.
    for path in [path for path, leaf in given.items() if leaf is not None and name != "value"][:1]:
        raise MisfitError(f"{locate(name, path)} is given, but has no derivative")
    specs = [spec_of(a) for _, _, a in blocks]
    values = np.zeros((rows.size, columns.size), complex if any(s.is_complex for s in specs) else float)
    for down, across, a in blocks:
        values[down, across] = widened(a).reshape(values[down, across].shape)
    return Table(name, rows, columns, values, max(eps, eps_of(specs)))
