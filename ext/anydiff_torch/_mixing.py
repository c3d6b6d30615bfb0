"""Lets NumPy arrays, and tensors of another precision, meet tensors in operators as they would in NumPy."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from anydiff.extend import Arrays, Invoke
from anydiff_torch._internals import NEEDS_MIXING
from anydiff_torch._operands import Operands, is_inexact

_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor"
_COMPARISONS = "lt le gt ge eq ne"
_TO_FLOAT = frozenset(
    """add sub rsub mul div true_divide pow __rsub__ __rdiv__ __rtruediv__ __rpow__ __pow__
    sqrt exp log sin cos reciprocal""".split()  # noqa: SIM905
)
FLOOR_DIVISIONS = ("__floordiv__", "__rfloordiv__", "floor_divide")
"""torch runs these on floats, but fails later for want of their derivative."""


def needs_mixing(error: Exception) -> bool:
    """Whether `error` may be torch's refusal of a NumPy operand, of two precisions, or of `x[::-1]`."""
    return any(fault in str(error) for fault in NEEDS_MIXING)


def widened(func: Any, args: tuple[Any, ...], out: Tensor, dtype: torch.dtype) -> Tensor | None:
    """If `out` is float32 only because torch made it from integers, as in `k / 3`: the same in `dtype`."""
    if out.dtype is not torch.float32 or dtype is not torch.float64:
        return None
    if getattr(func, "__name__", "") not in _TO_FLOAT or any(
        isinstance(a, Tensor) and is_inexact(a) for a in args
    ):
        return None
    wide: Tensor = func(*(a.to(dtype) if isinstance(a, Tensor) else a for a in args))
    return wide


class _Mixed(Tensor):
    """A tensor's class during a mixed run. A mode alone never sees an operator with a NumPy operand."""

    __torch_function__ = torch.nn.Parameter.__torch_function__  # Like a parameter, it overrides no function.
    __array_ufunc__ = None  # NumPy then leaves `array * tensor` to the reflected operator.
    __hash__ = Tensor.__hash__


def _operator(name: str) -> Callable[[Tensor, Any], Any]:
    native = getattr(Tensor, name)

    def operator(self: Tensor, other: Any) -> Any:
        if isinstance(other, np.ndarray):
            other = Operands(torch.float64, self.device).tensor(other)
        elif isinstance(other, np.generic):
            other = other.item()
        return native(self, other)

    return operator


for _name in [side + op for op in _ARITHMETIC.split() for side in ("", "r", "i")] + _COMPARISONS.split():
    if hasattr(Tensor, f"__{_name}__"):
        setattr(_Mixed, f"__{_name}__", _operator(f"__{_name}__"))


class _Mixing(TorchFunctionMode):
    """Converts NumPy arguments, promotes where torch will not, and gives each result the class `_Mixed`."""

    def __init__(self, operands: Operands) -> None:
        super().__init__()
        self._operands = operands
        self._marked: list[weakref.ref[Tensor]] = []

    def mark(self, value: Any) -> Any:
        # Changing the class in place, unlike `as_subclass`, can be undone wherever the tensor ends up.
        if type(value) is Tensor:
            value.__class__ = _Mixed
            self._marked.append(weakref.ref(value))
        elif isinstance(value, (tuple, list)) and value and isinstance(value[0], Tensor):
            for item in value:
                self.mark(item)
        return value

    def unmark(self) -> None:
        for ref in self._marked:
            if (t := ref()) is not None:
                t.__class__ = Tensor

    def _convert(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(self._convert, value))
        return self._operands.unless_plain(value)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        kwargs = kwargs or {}
        if name not in ("tensor", "as_tensor", "asarray", "new_tensor", "__array_wrap__"):
            args = self._convert(args)
            kwargs = {key: self._convert(value) for key, value in kwargs.items()}
        if name in FLOOR_DIVISIONS:
            a, b = self._operands.promoted(*(args[::-1] if name == "__rfloordiv__" else args))
            return self.mark(torch.div(a, b, rounding_mode="floor"))
        if name in ("__getitem__", "__setitem__") and _steps_back(args[1]):
            return self.mark(_index_backwards(*args))
        try:
            out = func(*args, **kwargs)
        except RuntimeError as error:
            writes = name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))
            if not needs_mixing(error):
                raise
            out = func(*_promoted(args, writes), **kwargs)
        if isinstance(out, Tensor) and not kwargs:
            wide = widened(func, args, out, self._operands.dtype)
            out = out if wide is None else wide
        return self.mark(out)


def _steps_back(index: Any) -> bool:
    items = index if isinstance(index, tuple) else (index,)
    return any(isinstance(item, slice) and item.step is not None and item.step < 0 for item in items)


def _index_backwards(t: Tensor, index: Any, *value: Any) -> Tensor | None:
    """`t[index]`, or `t[index] = value`, with each backward slice taken forwards on a flipped tensor."""
    items = list(index) if isinstance(index, tuple) else [index]
    widths = [
        0
        if item is None or item is ... or isinstance(item, bool)
        else 1
        if not isinstance(item, Tensor) or item.dtype is not torch.bool
        else item.ndim
        for item in items
    ]
    dim, flipped = 0, []
    for i, item in enumerate(items):
        if _steps_back(item):
            last = t.shape[dim] - 1
            start, stop, step = item.indices(last + 1)
            items[i] = slice(last - start, last - stop, -step)
            flipped.append(dim)
        dim += t.ndim - sum(widths) if item is ... else widths[i]
    mirror = t.flip(flipped)
    if not value:
        return mirror[tuple(items)]
    mirror[tuple(items)] = value[0]
    t.copy_(mirror.flip(flipped))
    return None


def _promoted(args: tuple[Any, ...], writes: bool) -> list[Any]:
    """`args` with their tensors in one dtype: the first's if it is written to, else the widest."""
    tensors = [a for a in args if isinstance(a, Tensor)]
    dtype = tensors[0].dtype if tensors else torch.bool
    for t in () if writes else tensors:
        dtype = torch.promote_types(dtype, t.dtype)
    return [a.to(dtype) if isinstance(a, Tensor) else a for a in args]


def precision(xs: Arrays) -> torch.dtype:
    """The widest real dtype among `xs`."""
    dtypes = [x.dtype.to_real() for x in xs if isinstance(x, Tensor)]
    return max(dtypes, key=lambda dtype: dtype.itemsize, default=torch.float64)


def mixed(invoke: Invoke) -> Invoke:
    """`invoke`, with NumPy operands allowed. It costs a few microseconds an operation."""

    def run(xs: Arrays, constants: Arrays) -> tuple[Arrays, Any]:
        mode = _Mixing(Operands(precision(xs), xs[0].device if xs else torch.device("cpu")))
        try:
            # Aliases, since the caller's own tensors may be in use on another thread.
            xs, constants = (
                [
                    mode.mark(a.view_as(a)) if type(a) is Tensor and a.layout is torch.strided else a
                    for a in group
                ]
                for group in (xs, constants)
            )
            with mode:
                return invoke(xs, constants)
        finally:
            mode.unmark()

    return run
