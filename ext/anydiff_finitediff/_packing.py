"""Lists of arrays as float64 vectors, in which a complex entry takes two places."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from anydiff.extend import Array, Arrays


@functools.cache
def _limits(dtype: np.dtype[Any]) -> tuple[float, float]:
    info = np.finfo(np.float32 if dtype.name == "bfloat16" else dtype)
    return 2.0**-7 if dtype.name == "bfloat16" else float(info.eps), float(info.tiny)


class Packing:
    """The shapes and dtypes of a list of arrays. A batch of such lists is a matrix with a row for each."""

    def __init__(self, arrays: Arrays) -> None:
        self.shapes = [a.shape for a in arrays]
        self.dtypes = [a.dtype for a in arrays]
        self.wide_dtypes = [complex if a.dtype.kind == "c" else float for a in arrays]
        self.widths = [a.size * (2 if a.dtype.kind == "c" else 1) for a in arrays]
        self.size = sum(self.widths)
        self.is_complex = any(dtype.kind == "c" for dtype in self.dtypes)

    def limits(self) -> tuple[Array, Array]:
        """For each place, the relative spacing of its dtype and its smallest normal number."""
        if not self.dtypes:
            return np.zeros(0), np.zeros(0)
        eps, tiny = zip(*map(_limits, self.dtypes), strict=True)
        return np.repeat(eps, self.widths), np.repeat(tiny, self.widths)

    def pack(self, batch: Arrays, rows: int) -> Array:
        parts = []
        for a, dtype, shape in zip(batch, self.wide_dtypes, self.shapes, strict=True):
            wide = np.ascontiguousarray(a, dtype=dtype)
            parts.append(wide.reshape(rows, math.prod(shape)).view(float))
        return parts[0] if len(parts) == 1 else np.concatenate([np.zeros((rows, 0)), *parts], axis=1)

    def unpack(self, matrix: Array, dtypes: Sequence[Array] | None = None) -> list[Array]:
        """A batch of arrays, with their own dtypes unless others are given."""
        batch, start = [], 0
        for index, (shape, width) in enumerate(zip(self.shapes, self.widths, strict=True)):
            part = matrix[:, start : start + width]
            if self.dtypes[index].kind == "c":
                part = np.ascontiguousarray(part).view(complex)
            batch.append(part.reshape(len(matrix), *shape).astype((dtypes or self.dtypes)[index], copy=False))
            start += width
        return batch

    def magnitudes(self, matrix: Array) -> list[Array]:
        """`unpack` for errors: real float64 arrays."""
        return [abs(a) for a in self.unpack(matrix, self.wide_dtypes)]

    def entry(self, place: int) -> tuple[int, str]:
        """The entry that a place belongs to, and which part of it."""
        before = 0
        for dtype, shape, width in zip(self.dtypes, self.shapes, self.widths, strict=True):
            if place < width:
                if dtype.kind == "c":
                    return before + place // 2, (".real", ".imag")[place % 2]
                break
            place, before = place - width, before + math.prod(shape)
        return before + place, ""
