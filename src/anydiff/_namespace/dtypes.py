"""Questions about dtypes, which NumPy answers by their names."""

from __future__ import annotations

from typing import Any

import numpy as np

from anydiff._namespace.arguments import NUMBERS, REAL, XP, kind, promoted
from anydiff._protocol.arrays import dtype_name


def _in_numpy(array_or_dtype: Any) -> np.dtype[Any]:
    # NumPy's scalar types serve as dtypes, and have an attribute `dtype` that means nothing.
    if isinstance(array_or_dtype, type):
        return np.dtype(array_or_dtype)
    return np.dtype(dtype_name(getattr(array_or_dtype, "dtype", array_or_dtype)))


def result_type(xp: XP, *arrays_and_dtypes: Any) -> Any:
    dtypes = [_in_numpy(value) for value in arrays_and_dtypes if type(value) not in NUMBERS]
    # Integers do not widen the floats that they meet.
    deciding = [dtype for dtype in dtypes if kind(dtype) >= REAL] or dtypes
    dtype = getattr(xp, np.result_type(*deciding).name)
    numbers = [value for value in arrays_and_dtypes if type(value) in NUMBERS]
    return promoted(xp, xp.zeros((), dtype=dtype), *numbers)[0].dtype if numbers else dtype


def can_cast(xp: XP, from_: Any, to: Any, /) -> bool:
    return np.can_cast(_in_numpy(from_), _in_numpy(to))


def isdtype(xp: XP, dtype: Any, kind: Any) -> bool:
    kinds = kind if isinstance(kind, tuple) else (kind,)
    return np.isdtype(_in_numpy(dtype), tuple(k if isinstance(k, str) else _in_numpy(k).type for k in kinds))


def finfo(xp: XP, type: Any, /) -> Any:
    return np.finfo(_in_numpy(type))


def iinfo(xp: XP, type: Any, /) -> Any:
    return np.iinfo(_in_numpy(type))
