"""Between the solvers' NumPy vectors and the trees that a function takes and returns."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from anydiff._kernels.first_order import check_real_input
from anydiff._protocol.arrays import Array, Arrays
from anydiff._protocol.framework import NUMPY
from anydiff._running.evaluated import refuse_live
from anydiff._values import tree
from anydiff._values.arrays import cast, convert, framework_of, owner, spec_of, to_numpy
from anydiff._values.layout import Layout, read_input
from anydiff._values.leaves import as_array, is_scalar_list
from anydiff.scipy._forms import Function


class Space:
    """The trees like one example, with their floats in the order of `ravel`."""

    def __init__(self, layout: Layout, arrays: Arrays) -> None:
        self._layout, self._others = layout, arrays[layout.active :]
        self._placements = [(framework_of(a), framework_of(a).device(a)) for a in arrays[: layout.active]]
        self.sizes = [spec.size for spec in layout.specs[: layout.active]]
        self.example = vector(tuple(arrays[: layout.active]))
        self.is_flat = (
            layout.structure is None
            and self._placements == [(NUMPY, None)]
            and layout.specs[0] == ((self.example.size,), "float64")
        )
        """Whether its members are the solvers' own vectors."""
        self.holds_numpy = all(framework is NUMPY for framework, _ in self._placements)
        self.is_double = all(spec.dtype == "float64" for spec in layout.specs[: layout.active])

    @classmethod
    def of(cls, x: Any) -> Space:
        layout, arrays = read_input(x, detach_models=True)
        check_real_input(layout)
        return cls(layout, arrays)

    def point(self, x: Array) -> Any:
        return x if self.is_flat else self._layout.fill([*self._pieces(x), *self._others])

    def tangent(self, dx: Array) -> Any:
        """The seed for a vector, or the batch of seeds for the rows of a matrix."""
        return np.asarray(dx, float) if self.is_flat else self._layout.tangent(self._pieces(dx))

    def on_vectors(self, f: Function) -> Function:
        """`f(x, *args)`, for a solver that passes `x` as a vector."""
        return f if self.is_flat else lambda x, *args: f(self.point(x), *args)

    def _pieces(self, x: Array) -> list[Array]:
        # SciPy's scheme "cs" carries its step in an imaginary part.
        is_complex, pieces = np.iscomplexobj(x), []
        x, ends = np.asarray(x, complex if is_complex else float), itertools.accumulate(self.sizes)
        for spec, end, (framework, device) in zip(self._layout.specs, ends, self._placements, strict=False):
            part = x[..., end - spec.size : end].reshape(x.shape[:-1] + spec.shape)
            piece = convert(part, framework, device, copy=True)
            complex_dtype = "complex128" if spec.dtype == "float64" else "complex64"
            pieces.append(cast(piece, complex_dtype if is_complex else spec.dtype))
        return pieces


def _leaves(value: Any) -> list[Array]:
    """The arrays of a tree, as NumPy's and in double precision."""
    leaves = [leaf for leaf in tree.flatten(value, is_scalar_list)[0] if leaf is not None]
    found = [np.asarray(leaf) if (a := as_array(leaf)) is None else a for leaf in leaves]
    doubles = [cast(a, "complex128" if spec_of(a).is_complex else "float64") for a in found]
    return [to_numpy(a) if owner(a) is NUMPY else np.array(to_numpy(a)) for a in doubles]


def shaped(y: Any) -> Any:
    """An output as SciPy can read it: as it is, unless it holds a framework's arrays."""
    if isinstance(y, (np.ndarray, float)):
        return y
    foreign = [leaf for leaf in tree.parts(y)[0] if framework_of(leaf) is not NUMPY]
    if not foreign:
        return y
    refuse_live(foreign)
    parts = _leaves(y)
    return parts[0][()] if len(parts) == 1 else np.array(parts)


def flat(y: Any) -> Any:
    """Likewise, but with the entries of a matrix or a tree end to end."""
    if isinstance(y, (list, tuple)) and all(map(np.isscalar, y)):
        return y
    if not isinstance(y, (np.ndarray, float)) and tree.split(y) is not None:
        refuse_live(tree.parts(y)[0])
        return vector(y)
    y = shaped(y)
    return np.ravel(y) if getattr(y, "ndim", 0) > 1 else y


def vector(value: Any) -> Array:
    if type(value) is np.ndarray and value.ndim == 1 and value.dtype == float:
        return value
    return np.concatenate([np.zeros(0), *map(np.ravel, _leaves(value))])


def rows(batch: Any, count: int) -> Array:
    """A `vector` for each of the `count` trees in a batch."""
    parts = [a.reshape(count, math.prod(a.shape[1:])) for a in _leaves(batch)]
    return parts[0] if len(parts) == 1 else np.hstack([np.zeros((count, 0)), *parts])


def matrix(derivative: Any, sizes: list[int]) -> Array:
    """One matrix from a dense Jacobian or Hessian in an input whose leaves have these sizes."""
    blocks, count = _leaves(derivative), len(sizes)
    if len(blocks) == 1:
        return blocks[0].reshape(-1, sizes[0])
    widest = int(np.argmax(sizes))
    bands = [
        np.hstack([b.reshape(row[widest].size // sizes[widest], n) for b, n in zip(row, sizes, strict=True)])
        for row in (blocks[i : i + count] for i in range(0, len(blocks), count))
    ]
    return np.vstack(bands) if bands else np.zeros((0, sum(sizes)))
