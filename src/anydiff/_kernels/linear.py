"""The derivative at one point as a linear map. Whichever direction is missing is made from the other."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from anydiff._kernels import basis
from anydiff._kernels.limits import check_dense
from anydiff._kernels.usage import counted
from anydiff._protocol.arrays import Array, Arrays, Flat, Spec
from anydiff._protocol.backend import Backend, Mode
from anydiff._protocol.registry import framework_for
from anydiff._values.arrays import cast, namespace_of, spec_of, zeros

T = TypeVar("T")

OTHER: dict[Mode, Mode] = {"forward": "reverse", "reverse": "forward"}


class Linear:
    """A linear map between lists of arrays, given by either or both of its directions.

    Seeds and results may hold `None` for zero. `like` sets their framework and device. With `reruns`, each
    pushforward runs the function again, as differences do.
    """

    def __init__(
        self,
        inputs: Sequence[Spec],
        outputs: Sequence[Spec],
        like: Array,
        maps: dict[Mode, Flat | None],
        backend: Backend | None = None,
        reruns: bool = False,
    ) -> None:
        self._seeds: dict[Mode, Sequence[Spec]] = {"forward": inputs, "reverse": outputs}
        self._sizes: dict[Mode, int] = {
            "forward": basis.dimension(inputs),
            "reverse": basis.dimension(outputs),
        }
        self.like, self._maps, self._backend, self.reruns = like, maps, backend, reruns
        self._kept: dict[Mode, list[tuple[int, Arrays]]] = {}

    def sides(self, mode: Mode) -> tuple[Sequence[Spec], Sequence[Spec]]:
        """The specs of a seed, and of its product."""
        return self._seeds[mode], self._seeds[OTHER[mode]]

    def direct(self, mode: Mode) -> Flat | None:
        """What takes a product in `mode` in one pass, unless that is known to be lacking."""
        return self._maps[mode]

    def runs_function(self, mode: Mode) -> bool:
        return self.reruns and (mode == "forward" or not (self._maps[mode] or "forward" in self._kept))

    def apply(self, mode: Mode, seeds: Arrays) -> Arrays:
        """The pushforward (`"forward"`) or the pullback (`"reverse"`) of one seed."""
        if all(seed is None for seed in seeds):
            return [None] * len(self._seeds[OTHER[mode]])
        results = self._natively(mode, 1, lambda apply: apply(self._filled(mode, seeds)))
        if results is not None:
            return results
        batch = self._transposed(mode, [None if seed is None else seed[None] for seed in seeds], 1)
        return [None if result is None else result[0] for result in batch]

    def apply_many(self, mode: Mode, seeds: Arrays, count: int) -> Arrays:
        """`apply` over a leading axis of length `count`."""
        results = self.apply_directly(mode, seeds, count)
        return self._transposed(mode, seeds, count) if results is None else results

    def apply_directly(self, mode: Mode, seeds: Arrays, count: int) -> Arrays | None:
        """`apply_many`, or `None` if `mode` would have to be made from the other."""
        filled, specs = self._filled(mode, seeds, (count,)), self._seeds[OTHER[mode]]
        return self._natively(
            mode, count, lambda apply: batched(self._backend, apply, filled, count, specs, self.like)
        )

    def blocks(self) -> list[list[Array]]:
        """The Jacobian, for real inputs: for each output, for each input, an array of the two shapes joined."""
        inputs, outputs = self._seeds["forward"], self._seeds["reverse"]
        check_dense(self._sizes["reverse"], self._sizes["forward"], [*inputs, *outputs])
        mode = self.cheaper_mode()
        try:
            chunks = list(self._sweep(mode))
        except _Lacking:
            chunks = list(self._sweep(mode := OTHER[mode]))
        is_whole = len(inputs) == len(outputs) == len(chunks) == 1 and not outputs[0].is_complex
        if is_whole and (block := chunks[0][1][0]) is not None:  # There is nothing to join or to split.
            shape = outputs[0].shape + inputs[0].shape
            return [[_shaped(_last(block) if mode == "forward" else block, shape)]]
        counts, results = [count for count, _ in chunks], self._seeds[OTHER[mode]]
        table = []
        by_leaf = counts == [spec.size for spec in self._seeds[mode]]  # Then joining them is a wasted copy.
        for index, spec in enumerate(results):
            parts = [chunk[index] for _, chunk in chunks]
            if by_leaf:
                pairs = zip(parts, counts, strict=True)
                table.append([basis.stack([part], [count], spec, self.like) for part, count in pairs])
            else:
                table.append(basis.split(basis.stack(parts, counts, spec, self.like), self._seeds[mode]))
        return [
            [
                _shaped(_last(table[i][j]) if mode == "forward" else table[j][i], y.shape + x.shape)
                for j, x in enumerate(inputs)
            ]
            for i, y in enumerate(outputs)
        ]

    def cheaper_mode(self) -> Mode:
        """Of the modes at hand, the one that sweeps the whole Jacobian in fewer passes."""
        allowed = self._backend.modes() if self._backend else tuple(OTHER)
        modes = [*filter(self._maps.get, allowed)] or [*filter(self._maps.get, OTHER)]
        if len(modes) > 1 and self._sizes["forward"] == self._sizes["reverse"]:
            return self._backend.prefers if self._backend else "reverse"
        return min(modes, key=self._sizes.__getitem__)

    def _natively(self, mode: Mode, passes: int, run: Callable[[Flat], Arrays]) -> Arrays | None:
        """`run` on the map for `mode`, or `None` if there is none or it meets an operation that lacks the mode."""
        if (apply := self._maps[mode]) is None:
            return None
        if not (self._backend and self._maps[OTHER[mode]]):
            return counted(mode, passes, run, apply)
        results = unless_lacking(self._backend, counted, mode, passes, run, apply)
        if results is None:
            self._maps[mode] = None
        return results

    def _filled(self, mode: Mode, seeds: Arrays, lead: tuple[int, ...] = ()) -> Arrays:
        """Backends take `None` among cotangents, but not among tangents."""
        if mode == "reverse" or type(None) not in map(type, seeds):
            return seeds
        specs = self._seeds[mode]
        return [
            zeros(Spec(lead + p.shape, p.dtype), self.like) if s is None else s
            for s, p in zip(seeds, specs, strict=True)
        ]

    def _sweep(self, mode: Mode) -> Iterator[tuple[int, Arrays]]:
        """The images of all basis vectors, batch by batch."""
        width = self._sizes[OTHER[mode]]
        for count, seeds in basis.batches(self._seeds[mode], self.like, width, mode == "reverse"):
            results = self.apply_directly(mode, seeds, count)
            if results is None:
                raise _Lacking
            yield count, results

    def _transposed(self, mode: Mode, seeds: Arrays, count: int) -> Arrays:
        """A batch in the direction that is missing: an entry of a result is a seed's product with an image."""
        other, specs = OTHER[mode], self._seeds[OTHER[mode]]
        if other not in self._kept and self._sizes[other] * self._sizes[mode] <= basis.CHUNK:
            self._kept[other] = list(self._sweep(other))
        counts, products = [], []
        for size, images in self._kept.get(other) or self._sweep(other):
            counts.append(size)
            products.append(basis.inner_products(images, seeds, self._seeds[mode]))
        if all(product is None for product in products):
            return [None] * len(specs)
        dtype = next(spec_of(product).dtype for product in products if product is not None)
        pieces = basis.split(basis.stack(products, counts, Spec((count,), dtype), self.like), specs)
        return [
            cast(_shaped(_last(p), (count, *s.shape)), s.dtype) for p, s in zip(pieces, specs, strict=True)
        ]


def batched(
    backend: Backend | None, apply: Flat, seeds: Arrays, count: int, results: Sequence[Spec], like: Array
) -> Arrays:
    """`apply` over the first axis of `seeds`: by the backend's `vmap`, or else in a loop."""
    if backend and count > 1 and (mapped := backend.vmap(apply, seeds)) is not None:
        return mapped
    each = [apply([None if seed is None else seed[k] for seed in seeds]) for k in range(count)]
    return [_stacked([images[index] for images in each], spec, like) for index, spec in enumerate(results)]


class _Lacking(Exception):
    """A sweep met an operation that lacks its mode."""


def _last(a: Array) -> Array:
    """`a` with its first axis moved to the end."""
    if a.ndim == 2 and type(a) is np.ndarray:
        return a.T
    return a if a.ndim < 2 else namespace_of(a).permute_dims(a, (*range(1, a.ndim), 0))


def _shaped(a: Array, shape: tuple[int, ...]) -> Array:
    return a if tuple(a.shape) == shape else namespace_of(a).reshape(a, shape)


def _stacked(parts: Arrays, spec: Spec, like: Array) -> Array | None:
    kinds = set(map(type, parts))
    if kinds <= {type(None)}:
        return None
    if type(None) in kinds or len(parts) == 1:
        return basis.stack(
            [None if part is None else part[None] for part in parts], [1] * len(parts), spec, like
        )
    if kinds == {np.ndarray}:
        return np.array(parts)  # Quicker than `stack`.
    # Arrays of one type have one framework.
    return namespace_of(*(parts if len(kinds) > 1 else parts[:1])).stack(parts)


def unless_lacking(backend: Backend, run: Callable[..., T], *args: Any) -> T | None:
    """`run(*args)`, or `None` if it meets an operation that has no derivative in the mode that it takes."""
    try:
        return run(*args)
    except Exception as error:
        if framework_for(backend).lacks_mode(error):
            return None
        raise
