"""The namespace's `linalg`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from anydiff_torch._functions import Axes, Functions
from anydiff_torch._operands import Operands

_SMALL_MATRIX = 32
"""Beyond this order, a determinant without division is slow and loses too many digits."""


def _has_zero(t: Tensor) -> bool:
    try:
        return bool((t == 0).any())
    except RuntimeError:  # It has no single value, as under `vmap`.
        return False


def _det_by_products(t: Tensor) -> Tensor:
    """The determinant without division."""
    n, product = t.shape[-1], t
    for _ in range(n - 1):
        diagonal = product.diagonal(0, -2, -1)
        later = diagonal.flip(-1).cumsum(-1).flip(-1) - diagonal
        product = (product.triu(1) - torch.diag_embed(later)) @ t
    return product[..., 0, 0] if n % 2 else -product[..., 0, 0]


class Linalg:
    """What `linalg` does not take from array-api-compat."""

    def __init__(self, functions: Functions, operands: Operands) -> None:
        self._inexact, self._promoted = operands.inexact, operands.promoted
        self.cross, self.outer = functions.cross, functions.outer
        self.tensordot, self.vecdot = functions.tensordot, functions.vecdot

    def solve(self, a: Any, b: Any, /) -> Tensor:
        a, b = map(self._inexact, self._promoted(a, b))
        if b.ndim > 1:  # Else torch may read a stack of matrices as a stack of vectors.
            b = b[(None,) * (a.ndim - b.ndim)]
        solution: Tensor = torch.linalg.solve(a, b)
        return solution

    def det(self, x: Any, /) -> Tensor:
        t = self._inexact(x)
        value: Tensor = torch.linalg.det(t)
        if not (t.requires_grad and t.shape[-1] <= _SMALL_MATRIX and _has_zero(value)):
            return value
        # torch's own derivative is zero at a singular matrix, which is wrong.
        smooth = _det_by_products(t)
        return value.detach() + (smooth - smooth.detach())

    def norm(self, x: Any, /, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
        norm: Tensor = torch.linalg.norm(self._inexact(x), ord, axis, keepdims)
        return norm
