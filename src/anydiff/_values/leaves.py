"""Which of the user's leaves count as arrays, and their normal form."""

from __future__ import annotations

from typing import Any

import numpy as np

from anydiff._protocol.arrays import Array
from anydiff._protocol.framework import NUMPY
from anydiff._values import tree
from anydiff._values.arrays import (
    PYTHON_NUMBERS,
    at_precision,
    cast,
    convert,
    framework_of,
    leading,
    owner,
    precision,
    spec_of,
)

_NUMBER_TYPES = frozenset((*PYTHON_NUMBERS, np.float64))


def is_scalar_list(value: Any) -> bool:
    """Whether `value` is a rectangular list of scalars, which counts as an array."""
    return type(value) is list and _list_shape(value, 0) is not None


def _list_shape(value: Any, depth: int) -> tuple[int, ...] | None:
    if type(value) is not list:
        return () if isinstance(value, PYTHON_NUMBERS) or (_is_numeric(value) and value.ndim == 0) else None
    if depth >= tree.MAX_DEPTH:
        raise tree.too_deep()
    if _NUMBER_TYPES.issuperset(map(type, value)):
        return (len(value),)
    shape = _list_shape(value[0], depth + 1)
    if shape is None or any(_list_shape(item, depth + 1) != shape for item in value[1:]):
        return None
    return (len(value), *shape) if len(shape) < 32 else None


def _is_numeric(value: Any) -> bool:
    framework = owner(value)
    if framework is not NUMPY:
        return framework is not None
    # Masks, matrices and units would lose their meaning as plain arrays; no framework has long doubles.
    plain = type(value) in (np.ndarray, np.memmap) or isinstance(value, np.generic)
    dtype = value.dtype
    return plain and (dtype.kind in "biu" or dtype.char in "efdFD" or dtype.name == "bfloat16")


def as_constant(value: Any) -> Array | None:
    """A numeric array in its normal form, or `None` for anything else."""
    if not _is_numeric(value):
        return None
    if isinstance(value, np.ndarray) and not (value.dtype.isnative and type(value) is np.ndarray):
        return np.asarray(value, dtype=value.dtype.newbyteorder("="))
    return value


def as_array(value: Any) -> Array | None:
    """`as_constant`, which also takes Python numbers, lists of scalars and pandas Series."""
    if type(value) is list:
        return _stack(value)
    if isinstance(value, PYTHON_NUMBERS) and not isinstance(value, np.generic):
        huge = isinstance(value, int) and abs(value) >= 2**63
        return np.asarray(value * 1.0 if huge else value)[()]
    return as_constant(value.to_numpy() if is_series(value) else value)


def is_series(value: Any) -> bool:
    return any(c.__name__ == "Series" and c.__module__.startswith("pandas") for c in type(value).__mro__[:-2])


def _stack(items: list[Any]) -> Array:
    if _NUMBER_TYPES.issuperset(map(type, items)):
        result = np.array(items)
        return result.astype(float) if result.dtype == object else result
    parts = [as_array(item) for item in items]
    lead = leading(parts)
    framework = framework_of(lead)
    if framework is NUMPY:
        return np.stack(parts)  # type: ignore[arg-type]
    specs = [spec_of(part) for part in parts]
    widest = max(specs, key=lambda spec: (spec.is_complex, spec.is_inexact, spec.dtype != "bool"))
    real = precision(spec for spec, part in zip(specs, parts, strict=True) if framework_of(part) is framework)
    dtype, device = at_precision(widest, real).dtype, framework.device(lead)
    return framework.namespace(lead).stack([cast(convert(p, framework, device), dtype) for p in parts])
