"""Second derivatives by a backend's own formulas, which come as matrices over all entries end to end."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from anydiff._kernels.first_order import Function, check_scalar_output
from anydiff._kernels.products import Joined
from anydiff._kernels.usage import counted
from anydiff._protocol.arrays import Array, Arrays
from anydiff._protocol.backend import Backend
from anydiff._values.arrays import dense
from anydiff._values.layout import Layout

Found: TypeAlias = tuple[Arrays, Arrays, Array, Array]
"""`(ys, carried, first, second)`, the last two as `Backend.quadratic` gives them."""
Stencil: TypeAlias = Callable[[Function, Arrays, Arrays | None], Found | None]


def of(backend: Backend, x: Layout, scalar: bool) -> Stencil | None:
    """`(f, xs, dxs) -> found`, if `backend` may have such formulas."""
    outer, inner = backend.second_order()
    if outer.exact or outer != inner or any(spec.is_complex for spec in x.specs):
        return None

    def stencil(f: Function, xs: Arrays, dxs: Arrays | None) -> Found | None:
        joined = Joined(functools.partial(_one_number, f) if scalar else f, False)
        passes = 1 if dxs else sum(a.size for a in xs)
        result = counted("forward", passes, outer.quadratic, joined, xs, dxs and dense(dxs, xs))
        return result and (*joined.part(result[0]), result[1], result[2])

    return stencil


def entries(backend: Backend, f: Function, xs: Arrays, rows: Array, columns: Array) -> Found:
    """`(ys, carried, gradient, entries)`, the last two as `Backend.hessian_entries` gives them."""
    joined, outer = Joined(functools.partial(_one_number, f), False), backend.second_order()[0]
    result = counted("forward", 1, outer.hessian_entries, joined, xs, rows, columns)
    return *joined.part(result[0]), result[1], result[2]


def _one_number(f: Function, xs: Arrays) -> tuple[Arrays, Arrays]:
    """`f(xs)`, checked for a scalar output before a whole stencil is spent on it."""
    result = f(xs)
    check_scalar_output(f.y)
    return result


def pieces(vector: Array, like: Arrays) -> list[Array]:
    """Cut the first axis of `vector` into the shapes of `like`."""
    ends = np.cumsum([a.size for a in like])
    parts = [vector[end - a.size : end] for a, end in zip(like, ends, strict=True)]
    return [
        (p if a.dtype.kind == "c" else p.real).reshape(a.shape + p.shape[1:])
        for p, a in zip(parts, like, strict=True)
    ]


def blocks(matrix: Array, xs: Arrays) -> list[list[Array]]:
    """Cut both axes of `matrix` into the shapes of `xs`."""
    columns = [np.moveaxis(rows, -1, 0) for rows in pieces(matrix, xs)]
    return [
        [np.moveaxis(b, range(x.ndim), range(-x.ndim, 0)) for b, x in zip(pieces(c, xs), xs, strict=True)]
        for c in columns
    ]
