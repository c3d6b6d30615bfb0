"""The Array API namespace for NumPy values: NumPy, but for a few functions that lack one of the standard's options.

array-api-compat's takes long to import, and its `clip` selects by masks, which cannot be compiled.
"""

from __future__ import annotations

from types import ModuleType
from typing import Any

import numpy as np

from anydiff._protocol.arrays import Array


def sort(a: Any, axis: Any = -1, *args: Any, descending: bool = False, **options: Any) -> Array:
    if not descending:
        return np.sort(a, axis, *args, **options)
    # Flipped twice, so that equal entries keep their order.
    return np.flip(np.sort(np.flip(a, axis), axis, *args, **options), axis)


def argsort(a: Any, axis: Any = -1, *args: Any, descending: bool = False, **options: Any) -> Array:
    if not args and "kind" not in options:
        options.setdefault("stable", True)
    if not descending:
        return np.argsort(a, axis, *args, **options)
    return np.size(a, axis) - 1 - np.flip(np.argsort(np.flip(a, axis), axis, *args, **options), axis)


def clip(a: Any, *bounds: Any, **options: Any) -> Array:
    if len(bounds) == 1 and "a_max" not in options:
        return np.clip(a, min=bounds[0], **options)
    return np.clip(a, *bounds, **options)


def expand_dims(a: Any, axis: Any = 0) -> Array:
    return np.expand_dims(a, axis)


def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Array:
    return np.take_along_axis(arr, indices, axis)


def finfo(dtype: Any) -> Any:
    return np.finfo(dtype.dtype if isinstance(dtype, (np.ndarray, np.generic)) else dtype)


def iinfo(int_type: Any) -> Any:
    return np.iinfo(int_type.dtype if isinstance(int_type, (np.ndarray, np.generic)) else int_type)


def fftfreq(n: int, d: Any = 1.0, device: Any = None, *, dtype: Any = None) -> Array:
    frequencies = np.fft.fftfreq(n, d, device)
    return frequencies if dtype is None else frequencies.astype(dtype)


def rfftfreq(n: int, d: Any = 1.0, device: Any = None, *, dtype: Any = None) -> Array:
    frequencies = np.fft.rfftfreq(n, d, device)
    return frequencies if dtype is None else frequencies.astype(dtype)


def _over(plain: ModuleType, *own: Any) -> Any:
    """A module with the name of `plain` and its attributes, except for those that are named as one of `own` is."""
    module = ModuleType(plain.__name__, __doc__)

    def find(name: str) -> Any:
        return vars(module).setdefault(name, getattr(plain, name))

    vars(module).update({item.__name__.removeprefix("numpy."): item for item in own})
    vars(module).update(__getattr__=find, __dir__=lambda: dir(plain))
    return module


NUMPY_NAMESPACE = _over(
    np, argsort, clip, expand_dims, finfo, iinfo, sort, take_along_axis, _over(np.fft, fftfreq, rfftfreq)
)
