"""The forms of an operator's results: which arrays each has, in which precision, and how they become a tree."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from anydiff._protocol.arrays import Array, Arrays, Spec
from anydiff._running.flat import FlatFunction
from anydiff._values.arrays import at_precision, cast, zeros
from anydiff._values.layout import Layout

Build: TypeAlias = Callable[[Arrays], Any]
Result: TypeAlias = tuple[Build, Arrays]
"""`build(arrays)` is what the user gets. `build` holds no array, so that it can outlive a compiled trace."""
Form: TypeAlias = Callable[[FlatFunction, Any, Array, str], Result]
"""`(f, what the kernel gave, an array of x, the precision of x) -> result`."""

ONLY = operator.itemgetter(0)


def _builder(layout: Layout, build: Build) -> Build:
    """`build`, which is a method of `layout`; or for a lone array, a quicker way to the same."""
    return ONLY if layout.structure is None and layout.active else build


def value(f: FlatFunction, ys: Arrays, like: Array, real: str) -> Result:
    return _builder(f.y, f.y.fill), [*like_y(f, ys, like, real)[1], *f.output.integers]


def aux(f: FlatFunction, carried: Arrays) -> Result:
    assert f.output.aux is not None
    return f.output.aux.fill, [*carried, *f.output.others]


def itself(f: FlatFunction, found: Any, like: Array, real: str) -> Result:
    """What holds no array for the user."""
    return (lambda _: found), []


def like_x(f: FlatFunction, dxs: Arrays, like: Array, real: str) -> Result:
    x = f.arguments.x
    if x.structure is None and dxs[0] is not None:
        return ONLY, [cast(dxs[0], x.specs[0].dtype)]
    return _builder(x, x.tangent), _fitted(dxs, x.specs, like)


def like_y(f: FlatFunction, dys: Arrays, like: Array, real: str) -> Result:
    return _builder(f.y, f.y.tangent), _fitted(dys, [at_precision(spec, real) for spec in f.y.specs], like)


def _fitted(arrays: Arrays, specs: Sequence[Spec], like: Array) -> Arrays:
    return [
        zeros(spec, like) if a is None else cast(a, spec.dtype)
        for a, spec in zip(arrays, specs, strict=False)
    ]


def jacobian_blocks(f: FlatFunction, blocks: Sequence[Arrays], like: Array, real: str) -> Result:
    return _nested(blocks, f.y, f.arguments.x)


def hessian_blocks(f: FlatFunction, blocks: Sequence[Arrays], like: Array, real: str) -> Result:
    return _nested(blocks, f.arguments.x, f.arguments.x)


def _nested(blocks: Sequence[Arrays], outer: Layout, x: Layout) -> Result:
    """A tree like `outer` whose leaves are trees like `x`. Each block takes the precision of its input."""
    arrays = [
        cast(block, at_precision(row_spec, spec.dtype).dtype)
        for row, row_spec in zip(blocks, outer.specs, strict=False)
        for block, spec in zip(row, x.specs, strict=False)
    ]
    if outer.structure is None and x.structure is None and arrays:
        return ONLY, arrays

    def build(arrays: Arrays) -> Any:
        return outer.tangent([x.tangent(arrays[i : i + x.active]) for i in range(0, len(arrays), x.active)])

    return build, arrays


def together(results: Sequence[Result]) -> Result:
    """Several results as one tuple."""
    if all(build is ONLY and len(arrays) == 1 for build, arrays in results):
        return tuple, [arrays[0] for _, arrays in results]
    pieces, start = [], 0
    for build, arrays in results:
        pieces.append((build, slice(start, start + len(arrays))))
        start += len(arrays)

    def build_all(arrays: Arrays) -> tuple[Any, ...]:
        return tuple([build(arrays[span]) for build, span in pieces])

    return build_all, [a for _, arrays in results for a in arrays]
