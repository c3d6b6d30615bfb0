"""The namespace's `linalg`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from anydiff_torch._functions import Axes
from anydiff_torch._operands import Operands

_SMALL_MATRIX = 64
"""Beyond this order the derived determinant is slow, and is kept for matrices that are exactly singular."""


def _may_be_singular(t: Tensor) -> bool:
    """Whether one pivot is tiny beside another."""
    pivots = torch.linalg.lu_factor_ex(t.detach()).LU.diagonal(0, -2, -1).abs()
    tolerance = torch.finfo(t.dtype).eps ** 0.5 if t.shape[-1] <= _SMALL_MATRIX else 0
    is_tiny = pivots.amin(-1) <= tolerance * pivots.amax(-1)
    try:
        return bool(is_tiny.any())
    except RuntimeError:  # It has no single value, as under `vmap`.
        return t.shape[-1] <= _SMALL_MATRIX


class Linalg:
    """What `linalg` does not take from array-api-compat."""

    def __init__(self, xp: Any, operands: Operands) -> None:
        self._xp, self._inexact, self._promoted = xp, operands.inexact, operands.promoted

    def solve(self, a: Any, b: Any, /) -> Tensor:
        a, b = map(self._inexact, self._promoted(a, b))
        if b.ndim > 1:  # Else torch may read a stack of matrices as a stack of vectors.
            b = b[(None,) * (a.ndim - b.ndim)]
        solution: Tensor = torch.linalg.solve(a, b)
        return solution

    def det(self, x: Any, /) -> Tensor:
        # torch's own derivative is zero at a singular matrix, which is wrong.
        t = self._inexact(x)
        value: Tensor = (
            self._xp.derived.linalg.det(t) if t.numel() and _may_be_singular(t) else torch.linalg.det(t)
        )
        return value

    def norm(self, x: Any, /, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
        norm: Tensor = torch.linalg.norm(self._inexact(x), ord, axis, keepdims)
        return norm
