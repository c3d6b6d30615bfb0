"""torch's own functions, with the Array API's spelling and NumPy's tolerance for mixed arguments."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.lib.array_utils import normalize_axis_tuple
from torch import Tensor

from anydiff_torch._operands import Operands

Axes = int | tuple[int, ...] | None


def _dims(x: Tensor, axis: Axes) -> tuple[int, ...]:
    return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)


def _ints(shape: Any) -> tuple[int, ...]:
    return tuple(shape) if isinstance(shape, (tuple, list)) else (shape,)


def _reduce(op: Callable[..., Tensor], x: Tensor, axis: Axes, keepdims: bool, **options: Any) -> Tensor:
    if axis is None and not keepdims:
        return op(x, **options)
    if axis == () or x.ndim == 0:  # torch reads no axes as all axes.
        return op(x[None], 0, **options)
    return op(x, tuple(range(x.ndim)) if axis is None else axis, keepdim=keepdims, **options)


class Functions:
    """Each method has the meaning that the Array API gives its name, or else the one that NumPy does."""

    def __init__(self, operands: Operands) -> None:
        self._operands = operands
        self._tensor, self._inexact, self._promoted = operands.tensor, operands.inexact, operands.promoted

    # Creation

    def asarray(self, obj: Any, /, dtype: Any = None, *, device: Any = None, copy: Any = None) -> Tensor:
        t = self._tensor(obj, self._operands.as_dtype(dtype))
        t = t if device is None else t.to(device)
        if copy is False and t is not obj:
            raise ValueError("`asarray` cannot avoid a copy.")
        return t.clone() if copy and t is obj else t

    def copy(self, x: Any, /) -> Tensor:
        return self._tensor(x).clone()

    def astype(self, x: Any, dtype: Any, /, *, copy: Any = True, device: Any = None) -> Tensor:
        return self._tensor(x).to(device=device, dtype=self._operands.as_dtype(dtype), copy=copy)

    def arange(
        self, start: Any, /, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None
    ) -> Tensor:
        """Unlike the derived one, it can read the length off traced bounds."""
        start, stop = (0, start) if stop is None else (start, stop)
        count = max(0, math.ceil((stop - start) / step))
        start, step, stop = self._promoted(start, step, stop)
        steps = torch.arange(count, dtype=start.dtype, device=start.device)
        return self.asarray(start + step * steps, dtype, device=device)

    def full(self, shape: Any, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Tensor:
        return self.asarray(fill_value, dtype, device=device).expand(_ints(shape)).clone()

    def tril(self, x: Any, /, k: int = 0) -> Tensor:
        return torch.tril(self._tensor(x), k)

    def triu(self, x: Any, /, k: int = 0) -> Tensor:
        return torch.triu(self._tensor(x), k)

    def diag(self, x: Any, /, k: int = 0) -> Tensor:
        return torch.diag(self._tensor(x), k)

    # Elements

    def where(self, condition: Any, a: Any, b: Any, /) -> Tensor:
        if type(condition) is not Tensor or condition.dtype is not torch.bool:
            condition = self._tensor(condition, torch.bool)
        if not (type(a) is type(b) is Tensor and a.dtype is b.dtype):
            a, b = self._promoted(a, b)
        return torch.where(condition, a, b)

    def floor_divide(self, a: Any, b: Any, /) -> Tensor:
        a, b = self._promoted(a, b)
        return torch.div(a, b, rounding_mode="floor")

    def equal(self, a: Any, b: Any, /) -> Tensor:
        return torch.eq(*self._promoted(a, b))

    def isclose(self, a: Any, b: Any, /, rtol: float = 1e-5, atol: float = 1e-8) -> Tensor:
        a, b = self._promoted(a, b)
        return torch.isclose(a, b, rtol, atol)

    def conj(self, x: Any, /) -> Tensor:
        return torch.conj(self._tensor(x)).resolve_conj()

    def imag(self, x: Any, /) -> Tensor:
        t = self._tensor(x)
        return t.imag if t.is_complex() else torch.zeros_like(t)

    def sign(self, x: Any, /) -> Tensor:
        t = self._tensor(x)
        return torch.sgn(t) if t.is_complex() else torch.where(t.isnan(), t, torch.sign(t))

    def round(self, x: Any, /, decimals: int = 0) -> Tensor:
        t = self._tensor(x)
        if t.is_complex():
            return torch.complex(self.round(t.real, decimals), self.round(t.imag, decimals))
        return torch.round(t, decimals=decimals) if decimals else torch.round(t)

    # Reductions

    def sum(self, x: Any, /, axis: Axes = None, dtype: Any = None, *, keepdims: Any = False) -> Tensor:
        if type(x) is Tensor and axis is None and dtype is None and not keepdims:
            return x.sum()
        return _reduce(torch.sum, self._tensor(x), axis, keepdims, dtype=self._operands.as_dtype(dtype))

    def mean(self, x: Any, /, axis: Axes = None, *, keepdims: Any = False) -> Tensor:
        return _reduce(torch.mean, self._inexact(x), axis, keepdims)

    def prod(self, x: Any, /, axis: Axes = None, dtype: Any = None, *, keepdims: Any = False) -> Tensor:
        t = self.asarray(x, dtype)
        for dim in sorted(_dims(t, axis), reverse=True):
            t = torch.prod(t, dim, keepdim=keepdims)
        return t

    def max(self, x: Any, /, axis: Axes = None, *, keepdims: Any = False) -> Tensor:
        return _reduce(torch.amax, self._tensor(x), axis, keepdims)

    def min(self, x: Any, /, axis: Axes = None, *, keepdims: Any = False) -> Tensor:
        return _reduce(torch.amin, self._tensor(x), axis, keepdims)

    def all(self, x: Any, /, axis: Axes = None, *, keepdims: Any = False) -> Tensor:
        return _reduce(torch.all, self._tensor(x, torch.bool), axis, keepdims)

    def any(self, x: Any, /, axis: Axes = None, *, keepdims: Any = False) -> Tensor:
        return _reduce(torch.any, self._tensor(x, torch.bool), axis, keepdims)

    def var(
        self, x: Any, /, axis: Axes = None, *, correction: float = 0, ddof: float = 0, keepdims: Any = False
    ) -> Tensor:
        return _reduce(torch.var, self._inexact(x), axis, keepdims, correction=correction or ddof)

    def argmax(self, x: Any, /, axis: int | None = None, *, keepdims: Any = False) -> Tensor:
        return torch.argmax(self._tensor(x), axis, keepdims)

    def argmin(self, x: Any, /, axis: int | None = None, *, keepdims: Any = False) -> Tensor:
        return torch.argmin(self._tensor(x), axis, keepdims)

    def cumsum(self, x: Any, /, axis: int | None = None) -> Tensor:
        t = self._tensor(x)
        return torch.cumsum(t.reshape(-1) if axis is None else t, axis or 0)

    def sort(self, x: Any, /, axis: int = -1, *, descending: Any = False, stable: Any = True) -> Tensor:
        return torch.sort(self._tensor(x), dim=axis, descending=descending, stable=stable).values

    def argsort(self, x: Any, /, axis: int = -1, *, descending: Any = False, stable: Any = True) -> Tensor:
        return torch.argsort(self._tensor(x), dim=axis, descending=descending, stable=stable)

    def searchsorted(self, a: Any, v: Any, /, side: str = "left", sorter: Any = None) -> Tensor:
        a, v = (t.detach().contiguous() for t in self._promoted(a, v))
        return torch.searchsorted(a, v, side=side, sorter=self._operands.unless_plain(sorter))

    def unique_all(self, x: Any, /) -> Any:
        t = self._tensor(x)
        found = np.unique_all(t.detach().tolist())
        first, inverse, counts = map(self._tensor, found[1:])
        return type(found)(*[t.reshape(-1)[first], first, inverse, counts])  # type: ignore[arg-type]

    # Shapes

    def reshape(self, x: Any, /, shape: Any, *, copy: Any = None) -> Tensor:
        t = self._tensor(x).reshape(shape)
        return t.clone() if copy else t

    def permute_dims(self, x: Any, /, axes: Sequence[int] | None = None) -> Tensor:
        t = self._tensor(x)
        return t.permute(tuple(range(t.ndim))[::-1] if axes is None else tuple(axes))

    transpose = permute_dims

    def ravel(self, x: Any, /) -> Tensor:
        return self._tensor(x).reshape(-1)

    def moveaxis(self, x: Any, source: Any, destination: Any, /) -> Tensor:
        return torch.movedim(self._tensor(x), source, destination)

    def swapaxes(self, x: Any, axis1: int, axis2: int, /) -> Tensor:
        return torch.transpose(self._tensor(x), axis1, axis2)

    def expand_dims(self, x: Any, /, axis: Any = 0) -> Tensor:
        t = self._tensor(x)
        for dim in sorted(normalize_axis_tuple(axis, t.ndim + len(_ints(axis)))):
            t = t.unsqueeze(dim)
        return t

    def broadcast_to(self, x: Any, /, shape: Any) -> Tensor:
        return self._tensor(x).expand(_ints(shape))

    def broadcast_arrays(self, *arrays: Any) -> list[Tensor]:
        return list(torch.broadcast_tensors(*map(self._tensor, arrays)))

    def flip(self, x: Any, /, axis: Axes = None) -> Tensor:
        t = self._tensor(x)
        return torch.flip(t, _dims(t, axis))

    def roll(self, x: Any, /, shift: Any, axis: Axes = None) -> Tensor:
        if axis is None:
            return torch.roll(self._tensor(x), shift)
        shifts, dims = np.broadcast_arrays(_ints(shift), _ints(axis))
        return torch.roll(self._tensor(x), shifts.tolist(), dims.tolist())

    def repeat(self, x: Any, /, repeats: Any, axis: int | None = None) -> Tensor:
        repeats = repeats if isinstance(repeats, int) else self._tensor(repeats)
        return torch.repeat_interleave(self._tensor(x), repeats, axis)

    def tile(self, x: Any, repetitions: Any, /) -> Tensor:
        return torch.tile(self._tensor(x), _ints(repetitions))

    def take(self, x: Any, indices: Any, /, axis: int | None = None) -> Tensor:
        t = self._tensor(x).reshape(-1) if axis is None else self._tensor(x)
        before: Any = (slice(None),) * _dims(t, axis or 0)[0]
        return t[(*before, self._tensor(indices, torch.int64))]

    def take_along_axis(self, x: Any, indices: Any, /, axis: int = -1) -> Tensor:
        t = self._tensor(x)
        index, (dim,) = self._tensor(indices, torch.int64), _dims(t, axis)
        # Not `take_along_dim`, which wraps an index that is out of range.
        sizes = [-1 if i == dim or m == 1 else m for i, m in enumerate(index.shape)]
        t = t.expand(sizes)
        index = index.expand([-1 if i == dim else n for i, n in enumerate(t.shape)])
        return t.gather(dim, torch.where(index < 0, index + t.shape[dim], index))

    def diagonal(self, x: Any, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
        return torch.diagonal(self._tensor(x), offset, axis1, axis2)

    def unstack(self, x: Any, /, *, axis: int = 0) -> tuple[Tensor, ...]:
        return self._tensor(x).unbind(axis)

    # Joining

    def _parts(self, arrays: Any) -> Any:
        for a in arrays:
            if type(a) is not Tensor:
                return self._promoted(*arrays)
        return tuple(arrays)

    def concat(self, arrays: Any, /, axis: int | None = 0) -> Tensor:
        parts = self._parts(arrays)
        return torch.cat([part.reshape(-1) for part in parts]) if axis is None else torch.cat(parts, axis)

    def stack(self, arrays: Any, /, axis: int = 0) -> Tensor:
        return torch.stack(self._parts(arrays), axis)

    def hstack(self, arrays: Any, /) -> Tensor:
        return torch.hstack(self._parts(arrays))

    def vstack(self, arrays: Any, /) -> Tensor:
        return torch.vstack(self._parts(arrays))

    # Products

    def tensordot(self, a: Any, b: Any, /, axes: Any = 2) -> Tensor:
        a, b = self._promoted(a, b)
        product: Tensor = torch.tensordot(a, b, axes if isinstance(axes, int) else [*map(_ints, axes)])
        return product

    def dot(self, a: Any, b: Any, /) -> Tensor:
        if not (type(a) is type(b) is Tensor and a.dtype is b.dtype):
            a, b = self._promoted(a, b)
        if a.ndim == 0 or b.ndim == 0:
            return torch.mul(a, b)
        return torch.matmul(a, b) if b.ndim <= 2 else self.tensordot(a, b, (-1, -2))

    def cross(self, a: Any, b: Any, /, *, axis: int = -1) -> Tensor:
        a, b = torch.broadcast_tensors(*(t.movedim(axis, -1) for t in self._promoted(a, b)))
        return torch.movedim(torch.linalg.cross(a, b), -1, axis)

    def einsum(self, subscripts: str, /, *arrays: Any, optimize: Any = None) -> Tensor:
        return torch.einsum(subscripts, *self._promoted(*arrays))
