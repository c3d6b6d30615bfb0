"""Turns whatever NumPy would accept as an array into a tensor, without leaving the graph."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

_SCALARS = (bool, int, float, complex)


def is_inexact(t: Tensor) -> bool:
    return t.dtype.is_floating_point or t.dtype.is_complex


def holds_tensor(value: object) -> bool:
    return isinstance(value, Tensor) or (isinstance(value, (list, tuple)) and any(map(holds_tensor, value)))


@dataclass(frozen=True)
class Operands:
    """Conversions for computing at one real precision, on one device."""

    dtype: torch.dtype
    device: torch.device

    def as_dtype(self, dtype: Any) -> torch.dtype | None:
        """torch's name for a dtype of torch, NumPy or Python."""
        if dtype is None or isinstance(dtype, torch.dtype):
            return dtype
        if dtype is float or dtype is complex:
            return self.dtype if dtype is float else torch.promote_types(self.dtype, torch.complex64)
        found: torch.dtype = getattr(torch, np.dtype(dtype).name)
        return found

    def tensor(self, value: Any, dtype: torch.dtype | None = None) -> Tensor:
        """`value` as a tensor. Python numbers are converted straight to `dtype`, so no digits are lost."""
        if isinstance(value, Tensor):
            return value if dtype is None else value.to(dtype)
        if holds_tensor(value):
            items = self.promoted(*value) if dtype is None else [self.tensor(item, dtype) for item in value]
            return torch.stack(items)
        if isinstance(value, np.ndarray) and type(value) not in (np.ndarray, np.memmap):
            raise TypeError(f"A {type(value).__name__} would lose its meaning as a tensor.")
        # A copy, since torch takes no negative strides and must not see later writes to a saved operand.
        array = np.array(value, order="C")
        if not array.dtype.isnative:
            array = array.astype(array.dtype.newbyteorder("="))
        if dtype is None and not hasattr(value, "dtype"):
            dtype = self.as_dtype({"f": float, "c": complex}.get(array.dtype.kind))
        return torch.as_tensor(array, dtype=dtype, device=self.device)

    def unless_plain(self, value: Any) -> Any:
        """A tensor for a NumPy array. Anything else may be an option, and is left alone."""
        return self.tensor(value) if isinstance(value, np.ndarray) else value

    def inexact(self, value: Any) -> Tensor:
        """A float or complex tensor. torch itself would take integers to float32, whatever our precision."""
        t = self.tensor(value)
        return t if is_inexact(t) else t.to(self.dtype)

    def promoted(self, *values: Any) -> list[Tensor]:
        """Tensors of one dtype. Python scalars take the precision of the arrays among `values`."""
        items = [value if type(value) in _SCALARS else self.tensor(value) for value in values]
        dtypes = {item.dtype for item in items if isinstance(item, Tensor)}
        dtype = functools.reduce(torch.promote_types, dtypes) if dtypes else torch.bool
        kinds = set(map(type, items))
        if int in kinds and dtype is torch.bool:
            dtype = torch.int64
        if (float in kinds or complex in kinds) and not (dtype.is_floating_point or dtype.is_complex):
            dtype = self.dtype
        if complex in kinds:
            dtype = torch.promote_types(dtype, torch.complex64)
        return [
            (item if item.dtype is dtype else item.to(dtype))
            if isinstance(item, Tensor)
            else torch.full((), item, dtype=dtype, device=self.device)
            for item in items
        ]
