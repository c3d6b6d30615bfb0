"""The standard basis of a list of arrays, seen as one real vector. A complex entry counts twice."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Sequence

from anydiff._protocol.arrays import Array, Arrays, Spec
from anydiff._values.arrays import add, cast, framework_of, namespace_of, zeros

CHUNK = 2**24
"""The most entries in one batch of seeds or results."""
_FEW_LEAVES = 8


def dimension(specs: Sequence[Spec]) -> int:
    return sum(map(_dimension, specs))


@functools.lru_cache(maxsize=1024)
def _dimension(spec: Spec) -> int:
    return spec.size * (2 if spec.is_complex else 1)


def batches(
    specs: Sequence[Spec], like: Array, width: int, by_leaf: bool
) -> Iterator[tuple[int, list[Array]]]:
    """`(count, seeds)` for the basis vectors in order, each seed with a leading axis of that length.

    `width` is the dimension of the results. With `by_leaf`, a batch touches one leaf and the others are `None`.
    """
    framework = framework_of(like)
    xp, device = framework.namespace(like), framework.device(like)
    offsets = [0, *itertools.accumulate(map(_dimension, specs))]
    total = offsets[-1]
    step = max(1, CHUNK // max(total, width, 1))
    if len(specs) == 1 and (total,) == specs[0].shape and 0 < total <= step:  # One real vector, in one batch.
        yield total, [xp.eye(total, dtype=getattr(xp, specs[0].dtype), device=device)]
        return
    edges = offsets if by_leaf and len(specs) <= _FEW_LEAVES else [0, total]

    def seed(spec: Spec, offset: int, start: int, count: int) -> Array:
        def eye(shift: int) -> Array:
            dtype = getattr(xp, spec.dtype)
            return xp.eye(count, spec.size, k=start - offset - shift, dtype=dtype, device=device)

        flat = eye(0) + 1j * eye(spec.size) if spec.is_complex else eye(0)
        return flat if len(spec.shape) == 1 else xp.reshape(flat, (count, *spec.shape))

    for first, last in itertools.pairwise(edges):
        for start in range(first, last, step):
            count = min(step, last - start)
            spans = zip(specs, offsets, offsets[1:], strict=False)
            yield (
                count,
                [seed(s, a, start, count) if a < start + count and b > start else None for s, a, b in spans],
            )


def split(rows: Array, specs: Sequence[Spec]) -> list[Array]:
    """Cut the first axis of `rows`, which runs over the basis, into one piece for each leaf."""
    pieces, start = [], 0
    for spec in specs:
        whole = start == 0 and spec.size == rows.shape[0]
        piece = rows if whole else rows[start : start + spec.size]
        start += spec.size
        if spec.is_complex:
            piece = cast(piece, spec.dtype) + 1j * cast(rows[start : start + spec.size], spec.dtype)
            start += spec.size
        pieces.append(piece)
    return pieces


def inner_products(rows: Arrays, seeds: Arrays, specs: Sequence[Spec]) -> Array | None:
    """Re<row, seed> for every row and every seed. Both are batches of arrays with the given `specs`."""
    total = None
    for row, seed, spec in zip(rows, seeds, specs, strict=True):
        if row is None or seed is None:
            continue
        xp = namespace_of(row, seed)
        a = xp.reshape(cast(row, spec.dtype), (row.shape[0], spec.size))
        b = xp.reshape(cast(seed, spec.dtype), (seed.shape[0], spec.size))
        product = xp.matmul(xp.conj(a) if spec.is_complex else a, xp.permute_dims(b, (1, 0)))
        total = add(total, xp.real(product) if spec.is_complex else product)
    return total


def stack(parts: Arrays, counts: Sequence[int], spec: Spec, like: Array) -> Array:
    """Join batches of arrays of one `spec`, any of which may be `None`, along their first axis."""
    if len(parts) == 1 and parts[0] is not None:
        return parts[0]
    if len(parts) <= 1:
        return zeros(Spec((sum(counts), *spec.shape), spec.dtype), like)
    filled = [stack([part], [count], spec, like) for part, count in zip(parts, counts, strict=True)]
    return namespace_of(like, *filled).concat(filled)
