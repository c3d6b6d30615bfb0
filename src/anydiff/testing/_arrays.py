"""Any framework's arrays as plain 64-bit numbers, and the precision that they had."""

from __future__ import annotations

from typing import Any

import numpy as np

from anydiff._protocol.arrays import Array, Arrays
from anydiff._values.arrays import cast, eps_of, spec_of, to_numpy


def is_sparse(value: Any) -> bool:
    return type(value).__module__.startswith("scipy.sparse")


def largest(values: Array) -> float:
    sizes = np.abs(values)
    return float(np.max(sizes, initial=0.0, where=np.isfinite(sizes)))


def is_narrow(eps: float) -> bool:
    """Whether `eps` belongs to a precision below float64."""
    return eps > eps_of([])


def widened(a: Array) -> Array:
    """Any framework's array as NumPy's float64 or complex128."""
    spec = spec_of(a)
    value = to_numpy(cast(a, "float32") if spec.dtype == "bfloat16" else a)
    return np.asarray(value, complex if spec.is_complex else float)


def joined(arrays: Arrays) -> Array:
    return np.concatenate([np.zeros(0), *(widened(a).ravel() for a in arrays)])
