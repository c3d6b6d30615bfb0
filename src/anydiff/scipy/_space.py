"""Between the solvers' NumPy vectors and the trees that a function takes and returns."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from anydiff._kernels.first_order import check_real_input
from anydiff._protocol.arrays import Array, Arrays
from anydiff._protocol.framework import NUMPY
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

    @classmethod
    def of(cls, x: Any) -> Space:
        layout, arrays = read_input(x, detach_models=True)
        check_real_input(layout)
        return cls(layout, arrays)

    @classmethod
    def of_guess(cls, x0: Any) -> Space:
        """As in SciPy, a number or a flat sequence of them, of any dtype, is a vector of float64."""
        plain = list(x0) if isinstance(x0, range) or type(x0) is tuple else x0
        if tree.flatten(plain, is_scalar_list)[1] is None:
            a = as_array(plain)
            if a is not None and owner(a) is NUMPY and a.ndim < 2 and a.dtype.kind != "c":
                x0 = np.atleast_1d(a).astype(float)
        return cls.of(x0)

    def point(self, x: Array) -> Any:
        if self.is_flat:
            return np.asarray(x, float)
        return self._layout.fill([*self._pieces(x), *self._others])

    def tangent(self, dx: Array) -> Any:
        return np.asarray(dx, float) if self.is_flat else self._layout.tangent(self._pieces(dx))

    def on_vectors(
        self, f: Function, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Function:
        """`f(x, *extra, *args, **kwargs)`, for a solver that passes `x` as a vector, and then `extra`."""
        keywords = kwargs or {}
        return lambda x, *extra: f(self.point(x), *extra, *args, **keywords)

    def _pieces(self, x: Array) -> list[Array]:
        x, ends = np.asarray(x, float), itertools.accumulate(self.sizes)
        return [
            cast(
                convert(x[end - spec.size : end].reshape(spec.shape), framework, device, copy=True),
                spec.dtype,
            )
            for spec, end, (framework, device) in zip(
                self._layout.specs, ends, self._placements, strict=False
            )
        ]


def _leaves(value: Any) -> list[Array]:
    """The arrays of a tree, as NumPy's and in double precision."""
    found = [as_array(leaf) for leaf in tree.flatten(value, is_scalar_list)[0] if leaf is not None]
    wide = [cast(a, "complex128" if spec_of(a).is_complex else "float64") for a in found]
    return [to_numpy(a) if owner(a) is NUMPY else np.array(to_numpy(a)) for a in wide]


def shaped(y: Any) -> Array:
    """What `np.asarray` makes of an output."""
    parts = _leaves(y)
    return parts[0] if len(parts) == 1 else np.array(parts)


def vector(value: Any) -> Array:
    if type(value) is np.ndarray and value.ndim == 1 and value.dtype == float:
        return value
    return np.concatenate([np.zeros(0), *map(np.ravel, _leaves(value))])


def matrix(derivative: Any, sizes: list[int]) -> Array:
    """One matrix from a dense Jacobian or Hessian in an input whose leaves have these sizes."""
    blocks, count = _leaves(derivative), len(sizes)
    if len(blocks) == 1:
        return blocks[0].reshape(-1, sizes[0])
    widest = int(np.argmax(sizes))
    rows = [
        np.hstack([b.reshape(row[widest].size // sizes[widest], n) for b, n in zip(row, sizes, strict=True)])
        for row in (blocks[i : i + count] for i in range(0, len(blocks), count))
    ]
    return np.vstack(rows) if rows else np.zeros((0, sum(sizes)))
